"""One table of chosen datasets, methods and metrics, for a user's own paper."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import pandas as pd

from ...datasets.errors import InputError
from ..analysis.comparison import compare_with_highlighted
from ..analysis.measures import ACCURACY, MRR, NDCG, RECALL, Measure
from ..analysis.results import ComparisonGroup, MethodResults
from ..analysis.statistics import SIGNIFICANCE_LEVEL
from ..rendering.latex import format_latex
from ..rendering.table import Cell, Note, Number, Table, escape_markdown, format_csv
from ..storage.format import Record
from .blocks import Rows, format_scope
from .notes import Notes, create_notes, describe_caveats, describe_evidence
from .registry import build_groups

FORMATS_BY_SUFFIX = {".tex": "latex", ".md": "markdown", ".csv": "csv"}
_MISSING = "–"


@dataclass(frozen=True)
class Selection:
    """The options of `isrbench table`. None takes the default."""

    datasets: Sequence[str] | None = None
    methods: Sequence[str] | None = None
    metrics: Sequence[str] | None = None
    highlight: str | None = None

    @property
    def method_names(self) -> list[str]:
        """`methods` and `highlight`."""
        return [*(self.methods or []), *filter(None, [self.highlight])]


@dataclass(frozen=True)
class ResultsTable:
    """A table, with its `frame` from `compare_with_highlighted` and what its author must know."""

    frame: pd.DataFrame
    table: Table
    caveats: Sequence[Note]

    def format_text(self, file_format: str) -> str:
        """The table in `file_format`, a value of `FORMATS_BY_SUFFIX`."""
        if file_format == "markdown":
            return f"{self.table.to_markdown_grid()}\n\n{escape_markdown(self.table.title)}\n"
        return format_csv(self.frame) if file_format == "csv" else format_latex(self.table)


def build_results_table(
    records: Sequence[Record], selection: Selection, updates: int | None = None
) -> ResultsTable:
    """The table of `selection`, on each dataset over the updates that its methods share.

    Raises:
        InputError: If a name in `selection` matches nothing, or the highlight is ambiguous.
    """
    measures = _find_measures(selection.metrics)
    # A paper's row labels do not say where a record came from. A caveat does.
    packaged = {record.header.run_id for record in records if record.is_reference}
    groups = build_groups([replace(record, is_reference=False) for record in records], updates)
    groups = _select_groups(groups, selection)
    results = [each for group in groups for each in group.finished]
    highlighted = _find_highlighted(results, selection.highlight)
    frame = compare_with_highlighted(groups, measures, highlighted)

    by_key = {(group.label, each.label): each for group in groups for each in group.finished}
    tested, by_metric = frame.dropna(subset="best_other"), {m.key: m for m in measures}
    notes = describe_evidence(
        (by_key[row["dataset"], row[column]], by_metric[row["metric"]])
        for row, column in product(tested.to_dict("records"), ("method", "best_other"))
    )
    caveats = []
    for group in groups:
        origins: Notes = {
            "reference": (
                "From the packaged reference records",
                [each.label for each in group.finished if each.header.run_id in packaged],
            ),
            "not-run": ("No finished run", [e.label for e in group.results if not e.records]),
        }
        for note in create_notes(describe_caveats(group, group.results) | origins):
            caveats += [replace(note, text=f"{group.label}: {note}")] * (note.id != "protocol")
    caveats += create_notes(notes)

    named = (
        e for n in selection.methods or [] for g in groups for e in _find_variants(g.finished, n)
    )
    labels = list(dict.fromkeys(each.label for each in [*named, *results]))
    labels.sort(key=lambda label: label == highlighted)
    caption = _format_caption(frame, any(note.id == "borrowed-variance" for note in caveats))
    return ResultsTable(frame, _build_table(frame, groups, measures, labels, caption), caveats)


def _find_measures(metrics: Sequence[str] | None) -> list[Measure]:
    measures = {measure.key: measure for measure in ACCURACY}
    for metric in metrics or []:
        if metric.lower() not in measures:
            raise InputError(f"Unknown metric {metric!r}: expected one of {', '.join(measures)}.")
    selected = dict.fromkeys(measures[metric.lower()] for metric in metrics or [])
    return list(selected) or [RECALL, MRR, NDCG]


def _find_variants(results: Sequence[MethodResults], name: str) -> list[MethodResults]:
    """Those of `results` labelled `name`, or else that method's variants with the fewest changes.

    A method is named by its name, its label, or FILE.py:CLASS in any directory.
    """
    variants = [
        each
        for each in results
        if name.casefold() in (each.header.method.casefold(), each.header.label.casefold())
        or name.rpartition("/")[2] == each.header.source_name
    ]
    fewest = min((len(each.header.changes) for each in variants), default=0)
    labelled = [each for each in results if each.label == name]
    return labelled or [each for each in variants if len(each.header.changes) == fewest]


def _select_groups(
    groups: Sequence[ComparisonGroup], selection: Selection
) -> list[ComparisonGroup]:
    """The selected datasets with their selected variants, under the protocol of the first."""
    choices = "; ".join(dict.fromkeys(group.label for group in groups))
    if selection.datasets:
        matches = (
            g for name in selection.datasets for g in groups if name in (g.dataset.name, g.label)
        )
        groups = list({id(group): group for group in matches}.values())
    selected: list[ComparisonGroup] = []
    for group in groups:
        named = [e for name in selection.method_names for e in _find_variants(group.results, name)]
        results = dict.fromkeys(named if selection.methods else [*group.main, *named])
        subset = replace(group.detach_from_papers(), results=list(results))
        subset = subset.select_stages(group.last_stage).select_shared_stages()
        if subset.finished and (not selected or group.protocol is selected[0].protocol):
            selected.append(subset)

    scope = f" under the {selected[0].protocol.label} protocol" if selected else ""
    for name in selection.datasets or []:
        if not any(name in (group.dataset.name, group.label) for group in selected):
            raise InputError(
                f"No selected method has a finished run on {name!r}{scope}. Datasets: {choices}."
            )
    for name in selection.method_names:
        if not any(_find_variants(group.finished, name) for group in selected):
            choices = "; ".join(dict.fromkeys(each.label for g in groups for each in g.results))
            raise InputError(f"No finished run of {name!r}{scope}. Methods: {choices}.")
    if not selected:
        raise InputError("No run has finished an update, so the table would be empty.")
    return selected


def _find_highlighted(results: Sequence[MethodResults], name: str | None) -> str | None:
    """The label of the variant `name`, or without a name that of the only plugin."""
    matches = _find_variants(results, name) if name else [e for e in results if e.is_plugin]
    labels = sorted({each.label for each in matches})
    if name and len(labels) > 1:
        raise InputError(f"highlight {name!r} is ambiguous: name one of {'; '.join(labels)}.")
    return labels[0] if len(labels) == 1 else None


def _format_caption(frame: pd.DataFrame, has_borrowed_variance: bool) -> str:
    """Under 50 words. It has no name in it, as a name may have any length."""
    low, high = frame["seeds"].min(), frame["seeds"].max()
    seeds = f"{low} to {high}" if low < high else high
    spread = f"mean ± standard deviation over {seeds} seeds" if high > 1 else "one seed"
    caveats = ", some seed variances borrowed" * has_borrowed_variance
    caveats += ", some columns untested" * bool(
        frame["p_value"].count() < frame["best_other"].count()
    )
    sentences = [
        f"Full-catalogue next-item accuracy, {spread}.",
        "Best in bold, second underlined." * (frame["method"].nunique() > 1),
        "Improvement: the last method over the best other." * bool(frame["best_other"].count()),
        f"† marks p < {SIGNIFICANCE_LEVEL} (paired test, Holm-corrected{caveats})."
        * bool(frame["p_value"].count()),
    ]
    return " ".join(filter(None, sentences))


def _build_table(
    frame: pd.DataFrame,
    groups: Sequence[ComparisonGroup],
    measures: Sequence[Measure],
    labels: Sequence[str],
    caption: str,
) -> Table:
    values = frame.set_index(["dataset", "metric", "method"]).to_dict("index")
    columns = list(product(groups, measures))

    def create_cell(group: ComparisonGroup, measure: Measure, label: str) -> Cell:
        if not (row := values.get((group.label, measure.key, label))):
            return _MISSING
        return Number(
            row["mean"], measure.style, row["std"], row["rank"] * (len(group.finished) > 1)
        )

    def create_improvement(group: ComparisonGroup, measure: Measure) -> Cell:
        row = values.get((group.label, measure.key, labels[-1]))
        if not row or pd.isna(row["improvement"]):
            return _MISSING
        return Number(
            row["improvement"], "+.1%", is_significant=row["p_value"] < SIGNIFICANCE_LEVEL
        )

    def format_heading(group: ComparisonGroup) -> str:
        is_partial = len(group.stages) < group.dataset.updates
        return group.label + format_scope(group, group.stages).replace("PARTIAL: ", "") * is_partial

    rows: Rows = [[label, *(create_cell(*column, label) for column in columns)] for label in labels]
    footer: Rows = [["Improvement", *(create_improvement(*column) for column in columns)]]
    return Table(
        caption,
        ["Method", *(measure.title for _, measure in columns)],
        rows,
        name="-".join(["results", *(group.dataset_slug for group in groups)]),
        footer=footer if frame["best_other"].count() else [],
        column_groups=["", *(format_heading(group) for group, _ in columns)],
    )
