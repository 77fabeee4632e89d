"""Table 1, and whether a dataset is the one that the paper describes."""

from collections.abc import Sequence

import pandas as pd

from ....datasets.declarations import PAPER_DATASETS
from ....datasets.staged import DatasetInfo, StagedDataset
from ....datasets.statistics import add_totals, compute_stage_statistics
from ....datasets.store import get_prepared_path, read_dataset, read_info
from ...analysis import published
from ...analysis.results import ComparisonGroup
from ...rendering.table import Note, Number, Table
from ..blocks import Rows
from ..notes import Notes, create_notes

type Counts = dict[str, dict[str, Number]]  # by stage and column

_COLUMNS = {
    "users": ("Users", ",.0f"),
    "new_users": ("New users", ",.0f"),
    "items": ("Items", ",.0f"),
    "new_items": ("New items", ",.0f"),
    "interactions": ("Events", ",.0f"),
    "actions_per_user": ("Per user", ".2f"),
    "actions_per_item": ("Per item", ".2f"),
}
_MISCOUNTED = {(d, key) for d in ("diginetica", "yoochoose") for key in ("new_users", "new_items")}
_MISCOUNTED_TEXT = (
    "The paper counted new users and items in the alphabetical order of the stage files "
    "(0, 1, 10, …, 2, …). isrbench counts them in time order."
)


def build_table1(dataset: StagedDataset) -> Table:
    """The counts of each stage of `dataset`, with the published ones."""
    return _build_stage_table(
        dataset.info, _add_published(dataset.info, compute_stage_statistics(dataset))
    )


def build_recorded_table1(group: ComparisonGroup) -> list[Table]:
    """Table 1 of the dataset of `group`, if its counts are available."""
    counts = _load_counts(group.dataset)
    return [_build_stage_table(group.dataset, counts)] if counts else []


def build_overall_table1(groups: Sequence[ComparisonGroup]) -> list[Table]:
    """The totals of those of the paper's datasets that `groups` have."""
    keys = [key for key in _COLUMNS if not key.startswith("new_")]
    rows: Rows = [
        [group.label, Number(group.dataset.stages, ".0f"), *(counts["total"][key] for key in keys)]
        for group in groups
        if group.dataset.name in PAPER_DATASETS and (counts := _load_counts(group.dataset))
    ]
    header = ["Dataset", "Stages", *(_COLUMNS[key][0] for key in keys)]
    notes = [Note("stages", "A dataset's page has the counts of each stage.")]
    return [Table("Table 1: the datasets", header, rows, notes, name="table1")] if rows else []


def list_dataset_caveats(dataset: StagedDataset) -> list[str]:
    """The warnings to show when `dataset` is fetched or imported."""
    info, warnings = dataset.info, []
    if mismatches := _list_mismatches(
        info, _add_published(info, compute_stage_statistics(dataset))
    ):
        warnings.append(
            f"{info.name} differs from the paper's Table 1 in {len(mismatches)} figures, such as "
            f"{mismatches[0]}. See: isrbench reproduce table1 --dataset {info.name}"
        )
    if published.is_unverified(info):
        warnings.append(f"{info.name} was made from a file for which no checksum is known.")
    return warnings


def _load_counts(info: DatasetInfo) -> Counts:
    """Empty if unavailable. Reference data never reads the cache, so its report is reproducible."""
    if published.is_reference_data(info):
        path = published.PACKAGED_RESULTS_DIRECTORY / "statistics" / f"{info.name}.csv"
        return _add_published(info, pd.read_csv(path)) if path.exists() else {}
    path = get_prepared_path(info.name)
    is_cached = path.exists() and read_info(path).content_hash == info.content_hash
    return _add_published(info, compute_stage_statistics(read_dataset(path))) if is_cached else {}


def _add_published(info: DatasetInfo, statistics: pd.DataFrame) -> Counts:
    values = published.load_published("sa-caisr-table1")
    return {
        str(stage): {
            key: Number(row[key], style, published=values.get((info.name, str(stage), key)))
            for key, (_, style) in _COLUMNS.items()
        }
        for stage, row in add_totals(statistics).iterrows()
    }


def _list_mismatches(info: DatasetInfo, counts: Counts) -> list[str]:
    return [
        f"stage {stage} {key} {cell}, published {cell.published_texts[0]}"
        for stage, cells in counts.items()
        for key, cell in cells.items()
        if cell.published_texts[1] and (info.name, key) not in _MISCOUNTED
    ]


def _build_stage_table(info: DatasetInfo, counts: Counts) -> Table:
    rows: Rows = [[stage, *cells.values()] for stage, cells in counts.items()]
    is_miscounted = (info.name, "new_users") in _MISCOUNTED
    is_match = info.name in PAPER_DATASETS and not _list_mismatches(info, counts)
    notes: Notes = {
        "miscounted": _MISCOUNTED_TEXT * is_miscounted,
        "match": f"Every {'other ' * is_miscounted}figure matches." * is_match,
        "splits": "Stages 0, 1 and 2 are training, validation and test."
        * (not info.is_incremental),
    }
    title = f"Table 1: statistics of {info.label}"
    header = ["Stage", *(heading for heading, _ in _COLUMNS.values())]
    return Table(title, header, rows, create_notes(notes), name=f"table1-{info.name}")
