"""Checks time and memory against limits on their increase."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..analysis.costs import are_costs_comparable
from ..analysis.measures import GPU_MEMORY, RAM, TIME, Measure
from ..analysis.results import MethodResults
from ..storage.format import Record
from .compare import Delta, Direction, Mismatch
from .tolerances import Tolerance

_SECONDS = replace(TIME, title="Time (s)", read=lambda stage: stage.cost.seconds)


def compare_costs(
    run_name: str,
    old_group: Sequence[Record],
    new_group: Sequence[Record],
    time_limit: Tolerance | None,
    memory_limit: Tolerance | None,
) -> Iterator[Delta | Mismatch]:
    """Yield a row for each cost that has a limit, over the updates of `old_group`.

    Args:
        run_name: The name in each row.
        old_group: The expected records, one for each seed. All have the same stages.
        new_group: The records to check, which have at least those stages.
        time_limit: The largest increase of the total time, in seconds if absolute.
        memory_limit: The largest increase of each memory peak, in MB if absolute.
    """
    indices = [index for index in old_group[0].stages if index] or [0]
    old, new = (_select_stages(group, indices) for group in (old_group, new_group))
    limits: list[tuple[Measure, Tolerance | None]] = [(_SECONDS, time_limit), (RAM, memory_limit)]
    if not np.isnan(GPU_MEMORY.compute_by_seed(old)).any():
        limits.append((GPU_MEMORY, memory_limit))
    for measure, limit in limits:
        if limit is None:
            continue
        if not are_costs_comparable(old, new, measure):
            yield Mismatch(run_name, "NOT COMPARABLE", measure.title)
            continue
        old_value, new_value = measure.compute_mean(old), measure.compute_mean(new)
        tolerance = limit.compute_limit(old_value)
        yield Delta(run_name, measure.title, old_value, new_value, tolerance, Direction.UP, ".1f")


def _select_stages(records: Sequence[Record], indices: Sequence[int]) -> MethodResults:
    """Renumber the stages `indices` from 0, because independent stages can have gaps."""
    renumbered = [Record(r.header, dict(enumerate(r.stages[i] for i in indices))) for r in records]
    return MethodResults("", renumbered, range(len(indices)))
