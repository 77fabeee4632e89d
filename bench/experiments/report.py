"""The whole report: an overview, and a page for each study and dataset."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from ...baselines.method import INCREMENTAL
from ...datasets.declarations import PAPER_DATASETS, STUDY_DATASETS
from ...datasets.files import write_file
from ..analysis.comparison import summarize_groups
from ..analysis.grouping import add_reference_records
from ..analysis.measures import MRR, RECALL
from ..analysis.published import is_reference_data
from ..analysis.results import ComparisonGroup
from ..plugin_names import add_plugin_references
from ..rendering.files import Block, Page, write_pages
from ..rendering.table import Cell, Note, Number, Table
from ..run_spec import RunSpec
from ..storage.format import Record
from ..storage.store import Store
from . import claims
from .diagnostics import build_ranking_table, build_stage_figure
from .experiment import Artifact
from .missing_runs import build_missing_runs_table
from .provenance import build_provenance_tables
from .registry import ARTIFACTS, EXPERIMENTS, build_groups
from .sa_caisr.accuracy import add_published
from .sa_caisr.table1 import build_overall_table1

_DATASET_ORDER = [*PAPER_DATASETS, *STUDY_DATASETS]
# The overview leaves these notes to the datasets' pages.
_DETAIL_NOTE_IDS = {"test", "protocol", "precision", "seeds", "settings", "add-seeds", "rule"}


def write_full_report(
    store: Store,
    output_directory: Path,
    updates: int | None,
    include_reference: bool | None,
    cites_papers: bool | None,
) -> Path:
    """Write the report on the records of `store`, and return the path of its HTML page."""
    records = load_report_records(store, updates, include_reference)
    return write_report(build_report(records, updates, cites_papers), output_directory)


def load_report_records(
    store: Store, updates: int | None, include_reference: bool | None
) -> list[Record]:
    """The records of `store`, with `add_reference_records` and the paths of their plugins."""
    records = add_reference_records(store.require_records(), updates, include_reference)
    return add_plugin_references(records, store)


def write_report(pages: Sequence[Page], output_directory: Path) -> Path:
    """Write `pages` as Markdown and as one HTML page, and return the path of the latter."""
    from ..rendering.interactive import format_html  # Slow to import.

    write_pages(pages, output_directory)
    write_file(path := output_directory / "report.html", format_html(pages).encode())
    return path


def summarize_store(
    store: Store, updates: int | None, include_reference: bool | None
) -> pd.DataFrame:
    """Tables 2 and 3 as numbers, by default over the `updates` that all methods have."""
    records = load_report_records(store, updates, include_reference)
    return summarize_groups([g.select_shared_stages() for g in build_groups(records, updates)])


def build_report(
    records: Sequence[Record], updates: int | None = None, cites_papers: bool | None = None
) -> list[Page]:
    """The overview, and then the other pages.

    Args:
        records: Reference records decide no verdict and count as no work done.
        updates: The last update to score.
        cites_papers: Whether to judge the papers. By default, unless a user's data or method ran.
    """
    groups = sorted(build_groups(records, updates), key=_get_group_order)
    provenance = Page("provenance", "Provenance", build_provenance_tables(groups), "Appendix")
    if cites_papers is None:
        is_imported = all(group.dataset.origin == "imported" for group in groups)
        cites_papers = not (is_imported or any(map(_has_user_runs, groups)))
    if cites_papers:
        overview, pages = _build_paper_pages(records, updates)
    else:
        groups = [group.detach_from_papers() for group in groups]
        groups.sort(key=lambda group: (not group.has_plugin, not _has_user_runs(group)))
        shared = [group.select_shared_stages() for group in groups]
        first, *others = (table for group in shared for table in build_ranking_table(group))
        overview = [first, *_build_headline_figure(shared[0]), *others]
        pages = [_build_dataset_page(group) for group in groups]
    pages = [Page("report", "isrbench report", overview), *pages, provenance]
    return [page for page in pages if page.blocks]


def _build_headline_table(group: ComparisonGroup) -> Table:
    """The ranking of `group`, beside any published Recall@20 and MRR@20."""
    (table,) = build_ranking_table(group, columns := [RECALL, MRR])
    results, rows = {each.label: each for each in group.main}, list[list[Cell]]()
    for label, *cells, seed_count in table.rows:
        rows.append(row := [label])
        for cell, measure in zip(cells, columns, strict=True):
            cited = add_published(cell, results[str(label)], "table2", measure)
            row += [cell, Number(getattr(cited, "published", None) or math.nan)]
        row.append(seed_count)
    if any(str(row[2]) for row in rows):
        titles = [f"{m.title}{suffix}" for m in columns for suffix in ("", " published")]
        table = replace(table, header=["Method", *titles, "Seeds"], rows=rows)
    return _drop_details(replace(table, name="headline"))


def _build_paper_pages(
    records: Sequence[Record], updates: int | None
) -> tuple[list[Block], list[Page]]:
    """The overview's blocks, and the pages of the studies, the datasets and the missing runs."""
    user_records = [record for record in records if not record.is_reference]
    groups = build_groups([*records, *_create_missing_records(records)], updates)
    groups.sort(key=_get_group_order)
    dataset_pages = [_build_dataset_page(group) for group in groups]
    claim_groups = build_claim_groups(user_records, updates)
    verdicts = {e.id: claims.evaluate_claims(e, claim_groups) for e in EXPERIMENTS if e.claims}
    studies, study_pages = [each for each in EXPERIMENTS if each.claims], []
    for study in studies:
        summaries = build_summaries(study.artifacts, groups)
        page = Page(f"study-{study.id}", study.title, summaries, "Studies")
        tables = claims.build_verdict_tables(study, verdicts[study.id], [page, *dataset_pages])
        study_pages.append(replace(page, blocks=[*tables, *summaries]))
    headline_group = min(build_groups(records, updates), key=_get_group_order)
    if not headline_group.is_mostly_finished:
        headline_group = headline_group.select_shared_stages()
    overview = [
        claims.build_tally_table(studies, verdicts),
        _build_headline_table(headline_group),
        *_build_headline_figure(headline_group),
        *(_drop_details(page.blocks[0]) for page in study_pages),
        *build_overall_table1([group for group in groups if group.protocol.is_incremental]),
    ]
    missing = Page(
        "not-run", "What has not run", build_missing_runs_table(user_records), "Appendix"
    )
    return overview, [*study_pages, *dataset_pages, missing]


def _build_dataset_page(full: ComparisonGroup) -> Page:
    """If the methods reach different updates, blocks are repeated over the shared ones."""
    shared, blocks = full.select_shared_stages(), dict[str, Block]()
    for group in [full] if shared is full else [full, shared]:
        artifacts = [
            a for a in ARTIFACTS if group is full or a.is_headline or not full.is_mostly_finished
        ]
        ranking = [] if group.cites_papers else build_ranking_table(group)
        for block in [*ranking, *build_blocks(artifacts, group)]:
            blocks.setdefault(block.title, block)
    title = full.label + f", {full.protocol.label}" * (not full.protocol.is_incremental)
    return Page(full.page_name, title, [*blocks.values()], "Datasets")


def _get_group_order(group: ComparisonGroup) -> tuple[int, bool]:
    """The papers' datasets in their order, then other real data, then synthetic data."""
    dataset = group.dataset
    is_listed = dataset.origin == "published" and dataset.name in _DATASET_ORDER
    index = _DATASET_ORDER.index(dataset.name) if is_listed else len(_DATASET_ORDER)
    return index, dataset.origin == "synthetic"


def _has_user_runs(group: ComparisonGroup) -> bool:
    """The stand-ins of the reference records are imported too, but are no user's data."""
    is_user_data = group.dataset.origin == "imported" and not is_reference_data(group.dataset)
    return group.has_plugin or is_user_data


def _build_headline_figure(group: ComparisonGroup) -> list[Block]:
    figures = build_stage_figure(group) if group.protocol.is_incremental else []
    return [
        _drop_details(replace(each, name="headline", charts=[row[:1] for row in each.charts]))
        for each in figures
    ]


def _drop_details[T: Block](block: T) -> T:
    notes = [n for n in block.notes if isinstance(n, Note) and n.id not in _DETAIL_NOTE_IDS]
    return replace(block, notes=notes)


def build_claim_groups(records: Sequence[Record], updates: int | None) -> list[ComparisonGroup]:
    """The groups on which to check claims, the most complete first.

    Tuned incremental runs come last, so that the other verdicts keep the updates that tuning saw.
    """
    untuned = [r for r in records if not (r.header.tuned and r.header.protocol == INCREMENTAL)]
    groups = build_groups(untuned, updates)
    groups += build_groups(records, updates) if len(untuned) < len(records) else []
    return groups + [group.select_shared_stages() for group in groups]


def build_blocks(artifacts: Sequence[Artifact], group: ComparisonGroup) -> list[Block]:
    """The tables and figures of those `artifacts` that apply to `group`."""
    return [
        block
        for artifact in artifacts
        if artifact.protocol is group.protocol and (group.cites_papers or artifact.is_general)
        for block in artifact.build(group)
    ]


def build_summaries(
    artifacts: Sequence[Artifact], groups: Sequence[ComparisonGroup]
) -> list[Block]:
    """The tables and figures of `artifacts` that span `groups`."""
    return [
        block
        for artifact in artifacts
        for block in artifact.summarize([g for g in groups if g.protocol is artifact.protocol])
    ]


def _create_missing_records(records: Sequence[Record]) -> list[Record]:
    """Empty records for the papers' methods that a dataset lacks, so that they read "not run"."""
    return [
        Record(RunSpec.from_overrides(group.dataset, method).header, {})
        for group in build_groups(records)
        for experiment in EXPERIMENTS
        for method in experiment.expected_methods
        if experiment.protocol is group.protocol
        and all(each.header.method != method.name for each in group.results)
    ]
