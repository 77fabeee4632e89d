"""Estimates how long stages will take, from the seconds per event of measured ones."""

__lazy_modules__ = ["isrbench.baselines.method"]

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from ...baselines.method import Method
from ...datasets.staged import DatasetInfo
from ..evaluation.protocols import get_protocol
from ..evaluation.schedule import EVERY_STAGE, UpdateSchedule
from ..storage.format import StageRecord
from .description import MethodDescription

type _AnyMethod = type[Method[Any]] | MethodDescription

# A step's backbone costs about as much as the catalogue products of this many items.
_BACKBONE_COST_IN_ITEMS = 19_000


@dataclass(frozen=True)
class Workload:
    """Some stages of one method on one dataset.

    Attributes:
        method: The method class, or its description.
        dataset_name: The dataset's name.
        event_count: The training events, summed over the stages.
        item_count: The catalogue size. If None, rates from other datasets are not used.
    """

    method: _AnyMethod
    dataset_name: str
    event_count: int
    item_count: int | None = None

    @classmethod
    def from_stages(
        cls,
        method: _AnyMethod,
        dataset_name: str,
        stage_events: Sequence[int],
        indices: Iterable[int],
        item_count: int | None = None,
        schedule: UpdateSchedule = EVERY_STAGE,
    ) -> Self:
        """Return the workload of the stages `indices` under `schedule`, from `stage_events`."""
        protocol = get_protocol(method.protocol)
        updates = (schedule.get_new_stages(i) for i in indices if not schedule.is_stale(i))
        stages = (_get_training_stages(method, new_stages) for new_stages in updates)
        counts = (protocol.count_training_events(stage_events, each) for each in stages)
        return cls(method, dataset_name, sum(counts), item_count)

    @property
    def weighted_event_count(self) -> float:
        """The event count, scaled by the relative cost of an event on this catalogue."""
        if not get_protocol(self.method.protocol).is_incremental:  # its loss samples negatives
            return self.event_count
        return self.event_count * (1 + (self.item_count or 0) / _BACKBONE_COST_IN_ITEMS)


def _get_training_stages(method: _AnyMethod, new_stages: range) -> range:
    if isinstance(method, MethodDescription):  # it lacks the stages that were appended since
        return method.training_stages.get(new_stages, new_stages)
    return method.get_training_stages(method.settings_type(), new_stages)


@dataclass(frozen=True)
class _RateKey:
    method_name: str
    dataset_name: str
    machine: str
    is_synthetic: bool


@dataclass
class _Totals:
    seconds: float = 0.0
    event_count: int = 0
    weighted_event_count: float = 0.0
    test_seconds: float = 0.0
    has_steps: bool = False


def get_wall_seconds(stage: StageRecord) -> float:
    """Return the wall-clock time of `stage`, process start included."""
    return stage.cost.total_seconds


def get_core_seconds(stage: StageRecord) -> float | None:
    """Return the CPU time of `stage`, or None if it ran on a GPU."""
    cost = stage.cost
    return (
        None if stage.environment.gpu else cost.cpu_seconds + cost.test_seconds + cost.probe_seconds
    )


class TimeEstimator:
    """Predicts the time of a `Workload` from the most similar measurements.

    It uses the same method on the same dataset; else the same method on another dataset, real
    data first; else any neural method on the same dataset, whose testing alone counts for a method
    without gradient updates. Within each of those, it prefers measurements from one machine.

    Args:
        get_seconds: Returns the time of a recorded stage, or None to ignore the stage.
        machine: The preferred `Environment.machine`. The default is that of the latest stage.
    """

    def __init__(
        self,
        get_seconds: Callable[[StageRecord], float | None] = get_wall_seconds,
        machine: str | None = None,
    ) -> None:
        self._get_seconds, self._machine = get_seconds, machine
        self._latest_stage: StageRecord | None = None
        self._totals: dict[_RateKey, _Totals] = defaultdict(_Totals)

    def add_stages(
        self,
        method: _AnyMethod,
        dataset: DatasetInfo,
        stages: Iterable[StageRecord],
        schedule: UpdateSchedule = EVERY_STAGE,
    ) -> None:
        """Add the recorded `stages` of `method` on `dataset`, except a shared base model's copy.

        A stale stage of `schedule` adds time and no events, so the rate covers the extra tests.
        """
        for stage in stages:
            if stage.shared_base or (seconds := self._get_seconds(stage)) is None:
                continue
            if not self._latest_stage or stage.finished > self._latest_stage.finished:
                self._latest_stage = stage
            self.add_measurement(
                Workload.from_stages(
                    method, dataset.name, dataset.stage_events, [stage.stage], stage.items, schedule
                ),
                seconds,
                machine=stage.environment.machine,
                is_synthetic=dataset.origin == "synthetic",
                has_steps=stage.training.steps > 0,
                test_seconds=stage.cost.test_seconds + stage.cost.probe_seconds,
            )

    def add_measurement(
        self,
        workload: Workload,
        seconds: float,
        *,
        machine: str = "",
        is_synthetic: bool = False,
        has_steps: bool = False,
        test_seconds: float = 0.0,
    ) -> None:
        """Add that `workload` took `seconds` on `machine`, `test_seconds` of them after training.

        Only a measurement that `has_steps` (gradient steps) is used for other methods.
        """
        key = _RateKey(workload.method.name, workload.dataset_name, machine, is_synthetic)
        totals = self._totals[key]
        totals.seconds += seconds
        totals.test_seconds += test_seconds
        totals.event_count += workload.event_count
        totals.weighted_event_count += workload.weighted_event_count
        totals.has_steps |= has_steps

    def estimate_seconds(self, workload: Workload) -> float | None:
        """Return the time of `workload`, or None if no measurement applies to it."""
        measured = [key for key, totals in self._totals.items() if totals.event_count]
        same_method = [key for key in measured if key.method_name == workload.method.name]
        same_dataset = [key for key in measured if key.dataset_name == workload.dataset_name]
        if keys := [key for key in same_method if key in same_dataset]:
            return workload.event_count * self._compute_rate(keys)
        if same_method and workload.item_count is not None:
            keys = [key for key in same_method if not key.is_synthetic] or same_method
            return workload.weighted_event_count * self._compute_rate(keys, is_weighted=True)
        if keys := [key for key in same_dataset if self._totals[key].has_steps]:
            is_test_only = not workload.method.updates_by_gradient
            return workload.event_count * self._compute_rate(keys, is_test_only=is_test_only)
        return None

    def _compute_rate(
        self, keys: Sequence[_RateKey], *, is_weighted: bool = False, is_test_only: bool = False
    ) -> float:
        machine = self._machine or (self._latest_stage and self._latest_stage.environment.machine)
        totals = [self._totals[key] for key in [k for k in keys if k.machine == machine] or keys]
        event_count = sum(t.weighted_event_count if is_weighted else t.event_count for t in totals)
        return sum(t.test_seconds if is_test_only else t.seconds for t in totals) / max(
            event_count, 1
        )
