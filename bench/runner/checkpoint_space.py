"""Estimates the disk space of the checkpoints that planned runs will keep."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise

import numpy as np

from ...baselines.non_neural.cooccurrence import CountSettings
from ...baselines.non_neural.popularity import Popularity
from ...baselines.non_neural.sequential_rules import SequentialRulesSettings
from ...baselines.non_neural.session_knn import NeighbourSettings
from ...baselines.strategies.ader import ADERSettings
from ...baselines.strategies.ewc import EWC
from ...baselines.strategies.frozen import Frozen
from ...baselines.strategies.replay import ReplaySettings
from ...baselines.training.settings import NeuralSettings
from ...datasets.cases import IntArray
from ...datasets.staged import StagedDataset
from ...datasets.store import get_prepared_path, read_dataset
from ..evaluation.profiling import MEGABYTE
from ..run_spec import RunSpec
from ..storage.store import Store
from .display import format_count, format_size
from .plan import Job

_BYTES_PER_VALUE = 8
_BYTES_PER_PAIR = 12  # a count and a column index
_BYTES_PER_SESSION = 16  # its length, its time and its first event
_BYTES_PER_EVENT = 4
_MATRICES_PER_BLOCK = 6  # as in SASRec, which stands for every backbone


def describe_checkpoint_space(
    runs: Iterable[RunSpec], jobs: Iterable[Job], store: Store
) -> str | None:
    """Return the plan's line on the checkpoints that the `jobs` of `runs` keep in `store`."""
    runs_by_id = {each.id: each for run in runs for each in (run, run.base) if each}
    runs_by_data = defaultdict(list)
    for job in jobs:
        if job.run.method.carries_state and job.run.method.resumable:
            runs_by_data[job.run.dataset.name, job.last_stage].append(runs_by_id[job.run.id])
    sizes = []
    for (name, last_stage), data_runs in runs_by_data.items():
        estimator = CheckpointSizeEstimator(read_dataset(get_prepared_path(name)), last_stage)
        sizes += [estimator.estimate_bytes(run, store) for run in data_runs]
    if not sizes:
        return None
    known_sizes = [size for size in sizes if size is not None]
    parts = [f"about {format_size(sum(known_sizes))}"] if known_sizes else []
    if unknown_count := sizes.count(None):
        parts.append(f"{format_count(unknown_count, 'state')} of unknown size")
    return f"Checkpoints will keep {' and '.join(parts)} on disk; `isrbench clean` frees them."


class CheckpointSizeEstimator:
    """Estimates the size of checkpoints after stage `last_stage` of `dataset`."""

    def __init__(self, dataset: StagedDataset, last_stage: int) -> None:
        self._dataset, self._bounds = dataset, dataset.bounds[: last_stage + 2]
        self._item_count = dataset.get_catalogue_size(last_stage)

    def estimate_bytes(self, run: RunSpec, store: Store) -> float | None:
        """Return the size for `run`, or None if it is a plugin with no stage in `store` yet."""
        if run.method.source or run.backbone_source:
            stages = store.read_record(run.header).stages
            if stages and (last := stages[max(stages)]).cost.state_mb is not None:
                return last.cost.state_mb * MEGABYTE * self._item_count / last.items
        return self._sum_component_bytes(run) or None

    def _sum_component_bytes(self, run: RunSpec) -> int:
        settings, item_count, byte_count = run.settings, self._item_count, 0
        if isinstance(settings, NeuralSettings):
            block_row_count = _MATRICES_PER_BLOCK * settings.blocks * settings.width
            vector_count = 3 + issubclass(run.method, EWC)  # weights, two moments, Fisher
            if issubclass(run.method, Frozen):
                item_count, vector_count = self._dataset.get_catalogue_size(0), 1
            row_count = item_count + run.dataset.max_length + block_row_count
            element_bytes = 8 if settings.precision == "float64" else 4
            byte_count += vector_count * row_count * settings.width * element_bytes
        if isinstance(settings, ADERSettings | ReplaySettings):
            case_count, pair_count = self._case_and_pair_counts
            value_count = 3 * case_count + pair_count  # target, user, length and the prefix
            kept_count = min(settings.exemplars, case_count)
            byte_count += _BYTES_PER_VALUE * value_count * kept_count // case_count
        if isinstance(settings, NeighbourSettings):
            byte_count += _BYTES_PER_EVENT * self._case_and_pair_counts[0]
            byte_count += _BYTES_PER_SESSION * sum(int((n > 1).sum()) for n in self._stage_lengths)
        # An upper bound: repeated pairs share an entry.
        if isinstance(settings, CountSettings | SequentialRulesSettings):
            byte_count += _BYTES_PER_PAIR * min(self._case_and_pair_counts[1], item_count**2)
        if isinstance(settings, CountSettings) or issubclass(run.method, Popularity):
            byte_count += _BYTES_PER_VALUE * item_count
        return byte_count

    @cached_property
    def _stage_lengths(self) -> list[IntArray]:
        """The lengths of each stage's sequences."""
        counts = (np.bincount(self._dataset.users[a:b]) for a, b in pairwise(self._bounds))
        return [each[each > 0].clip(max=self._dataset.info.max_length) for each in counts]

    @cached_property
    def _case_and_pair_counts(self) -> tuple[int, int]:
        """The number of cases, and of the pairs of a prefix's event with the case's target."""
        case_count = pair_count = 0
        for lengths in self._stage_lengths:
            case_count += int((lengths - 1).sum())
            pair_count += int(lengths @ (lengths - 1)) // 2
        return case_count, pair_count
