"""The runs that the experiments still lack, with the command that adds them and its cost."""

import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import product

from ...baselines.registry import METHODS
from ...datasets.declarations import DATASETS
from ..analysis.published import load_published, load_reference_records
from ..evaluation.protocols import get_protocol
from ..rendering.table import Table, TextCell
from ..runner.estimate import TimeEstimator, Workload, get_core_seconds
from ..storage.format import Record
from ..storage.versions import select_latest_revisions
from .experiment import RunGrid
from .notes import Notes, create_notes
from .registry import ARTIFACTS

_DEFAULT_EVENT_COUNT = 100_000  # more than Amazon Beauty has after filtering
_EXPLANATION = (
    "Each command trains only what its results directory lacks: add --results if yours is not the "
    "default. Table 3 and Figure 4 use Table 2's runs. Costs are rough: a method's CPU seconds per "
    "event in these and the reference records, scaled by events and catalogue size. They are for "
    "the most used CPU, where the method has run there. An unfinished chain counts in full."
)


def build_missing_runs_table(records: Sequence[Record]) -> list[Table]:
    """A row for each target and dataset that `records` do not complete."""
    records = select_latest_revisions(records)
    environments = (stage.environment for record in records for stage in record.stages.values())
    machines = Counter(environment.machine for environment in environments if not environment.gpu)
    usual_machine = max(machines, key=machines.__getitem__, default=None)
    estimator = TimeEstimator(get_core_seconds, usual_machine)
    for record in [*records, *load_reference_records()]:
        if (header := record.header).method in METHODS and not (header.source or header.changes):
            estimator.add_stages(METHODS[header.method], header.dataset, record.stages.values())

    rows, listed = [], list[RunGrid]()
    for artifact in (each for each in ARTIFACTS if not each.required_column):
        grids = [grid for grid in artifact.grids if grid.datasets and grid not in listed]
        seconds = defaultdict[str, dict[str, float]](lambda: defaultdict(float))
        listed += grids
        for work in (each for grid in grids for each in _list_missing_workloads(grid, records)):
            estimate, by_method = estimator.estimate_seconds(work), seconds[work.dataset_name]
            by_method[work.method.name] += math.nan if estimate is None else estimate
        for dataset, by_method in seconds.items():
            command = f"isrbench reproduce {artifact.target} --dataset {shlex.quote(dataset)}"
            if by_method.keys() != {name for grid in grids for name in grid.methods}:
                command += f" --method {','.join(by_method)}"
            rows.append([command, _create_hours_cell(sum(by_method.values()))])
    datasets = [record.header.dataset for record in records]
    imported = sorted(dataset.name for dataset in datasets if dataset.origin == "imported")
    notes: Notes = {"core-hours": _EXPLANATION, "imported": ("Elsewhere, first import", imported)}
    titles, title = ["Command", "Core-hours"], "What has not run"
    return [Table(title, titles, rows, create_notes(notes), name="not-run")] if rows else []


def _list_missing_workloads(grid: RunGrid, records: Sequence[Record]) -> Iterator[Workload]:
    protocol = get_protocol(METHODS[grid.methods[0]].protocol)
    records = [record for record in records if record.header.protocol == protocol.name]
    # `reproduce --dataset D` runs every grid on D, so each grid applies to each recorded dataset.
    for dataset in dict.fromkeys([*sorted(r.header.dataset.name for r in records), *grid.datasets]):
        recorded = [record for record in records if record.header.dataset.name == dataset]
        stage_events, item_count = _get_dataset_size(dataset, recorded)
        stages = range(len(stage_events) - 1 if protocol.is_incremental else 1)
        for method, variant in product(map(METHODS.__getitem__, grid.methods), grid.variants):
            defaults = method.settings_type().model_dump()
            changes = {key: value for key, value in variant.items() if value != defaults[key]}
            runs = (r for r in recorded if r.header.method == method.name)
            seeds = (run.stages.keys() for run in runs if run.header.changes == changes)
            if missing := min(({*stages} - seed for seed in seeds), key=len, default=stages):
                indices = stages if method.carries_state else missing
                yield Workload.from_stages(method, dataset, stage_events, indices, item_count)


def _get_dataset_size(dataset: str, records: Sequence[Record]) -> tuple[Sequence[int], int]:
    """The events of each stage and the number of items, from `records` or else from Table 1."""
    table1 = load_published("sa-caisr-table1")
    item_count = int(table1.get((dataset, "total", "items"), 0))
    if records:
        counts = (stage.items for record in records for stage in record.stages.values())
        longest = max((record.header.dataset.stage_events for record in records), key=len)
        return longest, item_count or max(counts, default=0)
    stage_events = [
        int(count)
        for (name, stage, metric), count in table1.items()
        if (name, metric) == (dataset, "interactions") and stage != "total"
    ]
    return stage_events or [DATASETS[dataset].rows or _DEFAULT_EVENT_COUNT], item_count


def _create_hours_cell(seconds: float) -> TextCell:
    hours = float(f"{seconds / 3600:.2g}")
    text = "unknown" if math.isnan(hours) else f"{hours:,g}" if seconds > 360 else "under 0.1"
    return TextCell(text, hours)
