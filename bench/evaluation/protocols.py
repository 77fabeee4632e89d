"""Evaluation protocols: the stages that a method trains on, its test cases and its probes."""

__lazy_modules__ = [
    "isrbench.baselines.method",
    "isrbench.baselines.negatives",
    "isrbench.bench.evaluation.case_ranks",
    "isrbench.bench.evaluation.perturbation",
    "isrbench.bench.evaluation.probes",
]

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, override

import numpy as np

from ...baselines.metadata import INCREMENTAL, LEAVE_LAST_TWO
from ...baselines.method import Method
from ...baselines.negatives import sample_candidates
from ...datasets.cases import Cases, IntArray
from ...datasets.errors import InputError
from ...datasets.staged import DatasetInfo, Stage, StagedDataset
from ..storage.format import CategoryShares, Retention, Robustness
from .case_ranks import compute_item_ages
from .perturbation import evaluate_perturbations
from .probes import measure_category_shares, measure_forgetting, measure_robustness


@dataclass(frozen=True)
class ProbeResults:
    """The fields of a `StageRecord` that the probes fill."""

    robustness: Robustness | None
    sampled: Robustness | None = None
    forgetting: list[Retention] = field(default_factory=list)
    categories: list[CategoryShares] = field(default_factory=list)


@dataclass(frozen=True)
class Catalogue:
    """The items that a stage's test cases are drawn from, whichever method is tested.

    Attributes:
        event_counts: Each item's events before the test. Shape (item_count,).
        item_ages: The number of stages since each item's first. Shape (item_count,).
        cold_start_share: The share of the test stage's events that are on other items.
    """

    event_counts: IntArray
    item_ages: IntArray
    cold_start_share: float


class EvaluationProtocol(ABC):
    """How cases are drawn and ranked. Results of different protocols are never compared.

    Attributes:
        name: The value that run ids hash and records store.
        label: The name in messages.
        is_incremental: Whether there are updates after stage 0, so that `--stages` applies.
        first_scored_stage: The first stage that counts in a mean over stages.
    """

    name: ClassVar[str]
    label: ClassVar[str]
    is_incremental: ClassVar[bool]
    first_scored_stage: ClassVar[int]

    def get_stages(self, dataset: DatasetInfo, updates: int | None = None) -> range:
        """Return the stage indices of a run on `dataset` with at most `updates` updates."""
        return range(self.get_last_stage(dataset, updates) + 1)

    def get_scored_stages(self, dataset: DatasetInfo, updates: int | None = None) -> range:
        """Return those of `get_stages(dataset, updates)` that count in a mean over stages."""
        return self.get_stages(dataset, updates)[self.first_scored_stage :]

    @abstractmethod
    def get_last_stage(self, dataset: DatasetInfo, updates: int | None = None) -> int:
        """Return the last stage index of a run on `dataset` with at most `updates` updates."""

    @abstractmethod
    def supports_dataset(self, dataset: DatasetInfo) -> bool:
        """Return whether the split of `dataset` provides this protocol's cases."""

    @abstractmethod
    def count_training_events(self, stage_events: Sequence[int], stages: range) -> int:
        """Return the event count of an update that is given `stages`, from `stage_events`."""

    @abstractmethod
    def get_training_stage(
        self, method: Method[Any], dataset: StagedDataset, new_stages: range
    ) -> Stage:
        """Return all the data of `dataset` that `method` may read in an update on `new_stages`."""

    @abstractmethod
    def describe_catalogue(
        self, dataset: StagedDataset, index: int, test_cases: Cases
    ) -> Catalogue:
        """Return the catalogue of the `test_cases` of stage `index` of `dataset`."""

    @abstractmethod
    def get_test_cases(self, dataset: StagedDataset, index: int) -> Cases:
        """Return the cases of `dataset` that test the model of stage `index`."""

    @abstractmethod
    def run_probes(
        self, method: Method[Any], dataset: StagedDataset, stage: Stage, test_cases: Cases
    ) -> ProbeResults:
        """Probe `method`, which has trained on `stage` of `dataset`, with `test_cases`."""


class IncrementalProtocol(EvaluationProtocol):
    """Update on stage t and test on stage t + 1, against the full catalogue."""

    name = INCREMENTAL
    label = "incremental"
    is_incremental = True
    first_scored_stage = 1

    @override
    def get_last_stage(self, dataset: DatasetInfo, updates: int | None = None) -> int:
        return dataset.updates if updates is None else min(updates, dataset.updates)

    @override
    def supports_dataset(self, dataset: DatasetInfo) -> bool:
        return dataset.is_incremental

    @override
    def count_training_events(self, stage_events: Sequence[int], stages: range) -> int:
        return sum(stage_events[stages.start : stages.stop])

    @override
    def get_training_stage(
        self, method: Method[Any], dataset: StagedDataset, new_stages: range
    ) -> Stage:
        seed, stages = method.context.seed, method.get_training_stages(method.settings, new_stages)
        if len(stages) > 1:
            return dataset.get_history(stages[-1], seed, stages.start)
        return dataset.get_stage(stages.start, seed)

    @override
    def describe_catalogue(
        self, dataset: StagedDataset, index: int, test_cases: Cases
    ) -> Catalogue:
        return Catalogue(
            np.bincount(dataset.items[: dataset.bounds[index + 1]]),
            compute_item_ages(dataset, index),
            dataset.compute_cold_start_share(index),
        )

    @override
    def get_test_cases(self, dataset: StagedDataset, index: int) -> Cases:
        return dataset.get_test_cases(index)

    @override
    def run_probes(
        self, method: Method[Any], dataset: StagedDataset, stage: Stage, test_cases: Cases
    ) -> ProbeResults:
        forgetting = []
        if not method.knows_validation:
            forgetting = measure_forgetting(method, dataset, stage.index)
        return ProbeResults(
            forgetting=forgetting,
            robustness=measure_robustness(method.score, test_cases, stage.index, stage.items),
            categories=measure_category_shares(method.score, dataset, test_cases, stage.items),
        )


class LeaveLastTwoProtocol(EvaluationProtocol):
    """One stage: test on each user's last event, and validate on the one before it."""

    name = LEAVE_LAST_TWO
    label = "leave-last-two"
    is_incremental = False
    first_scored_stage = 0

    @override
    def get_last_stage(self, dataset: DatasetInfo, updates: int | None = None) -> int:
        return 0

    @override
    def supports_dataset(self, dataset: DatasetInfo) -> bool:
        return True

    @override
    def count_training_events(self, stage_events: Sequence[int], stages: range) -> int:
        return sum(stage_events)

    @override
    def get_training_stage(
        self, method: Method[Any], dataset: StagedDataset, new_stages: range
    ) -> Stage:
        return dataset.split_leave_last_two()[0]

    @override
    def describe_catalogue(
        self, dataset: StagedDataset, index: int, test_cases: Cases
    ) -> Catalogue:
        counts = np.bincount(dataset.items)
        counts -= np.bincount(test_cases.targets, minlength=len(counts))
        return Catalogue(counts, np.zeros_like(counts), 0.0)

    @override
    def get_test_cases(self, dataset: StagedDataset, index: int) -> Cases:
        return dataset.split_leave_last_two()[1]

    @override
    def run_probes(
        self, method: Method[Any], dataset: StagedDataset, stage: Stage, test_cases: Cases
    ) -> ProbeResults:
        candidates = sample_candidates(test_cases, stage.items, "test negatives")
        full, sampled = evaluate_perturbations(method.score, test_cases, stage.items, candidates)
        return ProbeResults(robustness=full, sampled=sampled)


INCREMENTAL_PROTOCOL = IncrementalProtocol()
LEAVE_LAST_TWO_PROTOCOL = LeaveLastTwoProtocol()
PROTOCOLS = {
    protocol.name: protocol for protocol in (INCREMENTAL_PROTOCOL, LEAVE_LAST_TWO_PROTOCOL)
}


def get_protocol(name: str) -> EvaluationProtocol:
    """Return the protocol that a method class or a record header calls `name`."""
    if name not in PROTOCOLS:
        raise InputError(f"Unknown protocol {name!r}: expected one of {', '.join(PROTOCOLS)}.")
    return PROTOCOLS[name]
