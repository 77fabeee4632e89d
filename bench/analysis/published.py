"""The packaged results: the values that the papers print, and the reference records."""

import csv
import math
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from ...datasets.staged import DatasetInfo
from ..storage.format import Record
from ..storage.store import Store

PACKAGED_RESULTS_DIRECTORY = Path(__file__).parents[2] / "results"
STEP_COSTS_PATH = PACKAGED_RESULTS_DIRECTORY / "step-costs.json"
# The paper's reader of Amazon Sports has faults, so correct counts may differ a little.
_MAX_TABLE1_DISTANCE = 0.02


@cache
def load_published(table: str) -> dict[tuple[str, str, str], float]:
    """The values of `results/published/{table}.csv` by dataset, row and metric."""
    text = (PACKAGED_RESULTS_DIRECTORY / "published" / f"{table}.csv").read_text("utf-8")
    rows = csv.reader(text.splitlines()[1:])
    return {(dataset, row, metric): float(value) for dataset, row, metric, value in rows}


@cache
def load_reference_records() -> list[Record]:
    """The packaged records, including the demo's."""
    stores = (Store(PACKAGED_RESULTS_DIRECTORY / name) for name in ("reference", "demo"))
    return [record for store in stores for record in store.read_records()]


def is_reference_data(dataset: DatasetInfo) -> bool:
    """Whether the packaged records include a run on `dataset`."""
    hashes = (record.header.dataset.content_hash for record in load_reference_records())
    return dataset.content_hash in hashes


def get_published_row(table: str, dataset: str, row: str, keys: Iterable[object]) -> list[float]:
    """The values of a `row` of SA-CAISR's `table` for these metric `keys`. NaN if it has none."""
    values = load_published(f"sa-caisr-{table}")
    return [values.get((dataset, row, str(key)), math.nan) for key in keys]


def compute_table1_distance(dataset: DatasetInfo) -> float:
    """The largest relative difference between a stage's events and Table 1's. 0 if unlisted."""
    table = load_published("sa-caisr-table1")
    differences = (
        abs(events / expected - 1)
        for stage, events in enumerate(dataset.stage_events)
        if (expected := table.get((dataset.name, str(stage), "interactions")))
    )
    return max(differences, default=0.0)


def is_unverified(dataset: DatasetInfo) -> bool:
    """Whether `dataset` was fetched from a file that could not be checked as the published one."""
    return dataset.recipe.get("verified") is False


def is_published_data(dataset: DatasetInfo) -> bool:
    """Table 1's counts decide where it has them, and the source's checksum elsewhere."""
    if dataset.origin != "published":
        return False
    if (dataset.name, "0", "interactions") in load_published("sa-caisr-table1"):
        return compute_table1_distance(dataset) <= _MAX_TABLE1_DISTANCE
    return not is_unverified(dataset)
