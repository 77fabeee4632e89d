"""The quantities that are read from stage records and aggregated over stages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

import numpy as np

from ..evaluation.metrics import RBO_PERSISTENCE, FloatArray
from ..evaluation.perturbation import LIST_DEPTH
from ..storage.format import Removal, StageRecord
from .results import MethodResults

# A metric's sum and the number of cases, in each user bucket.
type Buckets = tuple[Sequence[float], Sequence[float]]
type Ranking = Literal["sampled", "full"]


def _average_known(grid: FloatArray, axis: int) -> FloatArray:
    is_known = np.isfinite(grid)
    with np.errstate(invalid="ignore"):  # NaN where no value is known
        return np.asarray(np.where(is_known, grid, 0).sum(axis) / is_known.sum(axis))


@dataclass(frozen=True)
class Measure:
    """One quantity of a run.

    Attributes:
        key: Its column in DataFrames, and its name among the published values.
        style: Its format specification.
        read: Its value at a stage, or None if unknown.
        aggregate: Reduces the stages to a seed's result. Takes the argument `axis`.
        resource: What it measures, if that depends on the hardware.
        read_buckets: If given, tests pair user buckets. Otherwise they pair updates.
        is_relative: Whether its noise grows with its size.
    """

    key: str
    title: str
    style: str
    read: Callable[[StageRecord], float | None]
    aggregate: Callable[..., FloatArray] = _average_known
    resource: Literal["time", "memory"] | None = None
    read_buckets: Callable[[StageRecord], Sequence[Buckets]] | None = None
    is_relative: bool = True

    def __str__(self) -> str:
        return self.key

    def compute_by_seed(self, results: MethodResults) -> FloatArray:
        """Shape (seed_count,)."""
        return self.aggregate(self._read_grid(results, self.read), axis=1)

    def compute_mean(self, results: MethodResults) -> float:
        """The mean over seeds."""
        return float(self.compute_by_seed(results).mean())

    def compute_by_unit(self, results: MethodResults) -> FloatArray:
        """Shape (seed_count, unit_count). A row's mean is that seed's result."""
        if self.read_buckets:
            # Axes: seed, stage, removal count, sums or cases, bucket.
            grid = self._read_grid(results, self.read_buckets)
            grid = grid[..., grid[..., 1, :].any((0, 1, 2))]  # An empty bucket is no unit.
            sums, cases = grid[..., 0, :], grid[..., 1, :]
            total = cases.sum(-1, keepdims=True).clip(min=1)
            residuals = (sums - cases * sums.sum(-1, keepdims=True) / total) / total
            units = grid.shape[-1] * residuals.mean((1, 2))
        else:
            scale = len(results.stages) if self.aggregate is np.sum else 1
            units = scale * self._read_grid(results, self.read)
        return np.asarray(units + (self.compute_by_seed(results) - units.mean(1))[:, None])

    @staticmethod
    def _read_grid(results: MethodResults, read: Callable[[StageRecord], object]) -> FloatArray:
        values = [[read(record.stages[i]) for i in results.stages] for record in results.records]
        return np.array(values, float)


def _create_metric_measure(title: str) -> Measure:
    key = title.lower()
    measure = Measure(key, title, ".4f", lambda stage: stage.metrics[key], is_relative=False)
    return replace(measure, read_buckets=lambda s: [(s.buckets[key], s.buckets["cases"])])


ACCURACY = [_create_metric_measure(f"{n}@{k}") for k in (10, 20) for n in ("MRR", "Recall", "NDCG")]
ACCURACY_AT_20 = MRR, RECALL, NDCG = ACCURACY[3:]
TIME = Measure("minutes", "Time (min)", ",.2f", lambda s: s.cost.seconds / 60, np.sum, "time")
CPU_TIME = replace(TIME, key="cpu_minutes", read=lambda s: s.cost.cpu_seconds / 60)
RAM = Measure("memory_mb", "Peak RAM (MB)", ",.0f", lambda s: s.cost.peak_rss_mb, np.max, "memory")
GPU_MEMORY = replace(RAM, key="gpu_mb", title="GPU peak (MB)", read=lambda s: s.cost.gpu_peak_mb)
STATE = Measure("state_mb", "State (MB)", ",.1f", lambda s: s.cost.state_mb, np.max)
STEPS = Measure("steps", "Steps", ",.0f", lambda s: s.training.steps, np.sum)
BEST_EPOCH = Measure(
    "best_epoch", "Best epoch", ".1f", lambda s: None if s.is_stale else s.training.best_epoch
)
VALIDATION = Measure(
    "validation", "Validation", ".4f", lambda s: max(s.training.validation_curve, default=None)
)

# By quantity: its title, its value in a `Removal`, and its key among that removal's buckets.
PERTURBATION_QUANTITIES: dict[str, tuple[str, Callable[[Removal], float | None], str]] = {
    "hit_rate": ("HR@10", lambda r: r.metrics["recall@10"], "recall@10"),
    "ndcg": ("NDCG@10", lambda r: r.metrics["ndcg@10"], "ndcg@10"),
    "rbo": ("RBO@10", lambda r: r.similarity["rbo"], "rbo"),
    "frbo": ("FRBO@10", lambda r: r.similarity["frbo"], "rbo"),
    "jaccard": ("Jaccard@10", lambda r: r.similarity["jaccard"], "jaccard"),
    "rank_drop": ("Top item's rank drop", lambda r: r.top_item_mean_fall, "fall"),
    "median_rank_drop": ("Median rank drop", lambda r: r.top_item_median_fall, ""),
}


def create_perturbation_measure(quantity: str, ranking: Ranking, *counts: int) -> Measure:
    """A key of `PERTURBATION_QUANTITIES`, averaged over these `counts` of removed events."""
    title, read_removal, bucket_key = PERTURBATION_QUANTITIES[quantity]
    scale = 1 / (1 - RBO_PERSISTENCE**LIST_DEPTH) if quantity == "frbo" else 1

    def get_removals(stage: StageRecord) -> list[Removal]:
        probe = stage.sampled if ranking == "sampled" else stage.robustness
        return [probe.removals[count] for count in counts] if probe else []

    def read_value(stage: StageRecord) -> float | None:
        values = [value for value in map(read_removal, get_removals(stage)) if value is not None]
        return fmean(values) if values else None

    def read_buckets(stage: StageRecord) -> list[Buckets]:
        cases_key = "fall_cases" if bucket_key == "fall" else "cases"
        buckets = [removal.buckets for removal in get_removals(stage)]
        return [([scale * x for x in each[bucket_key]], each[cases_key]) for each in buckets]

    key, is_rank = f"{quantity} {ranking} {counts}", quantity.endswith("rank_drop")
    return Measure(key, title, ".4f", read_value, read_buckets=read_buckets, is_relative=is_rank)


def compute_retention(results: MethodResults) -> FloatArray:
    """Recall@20 with shape (seed, stage of the model, stage of the cases). NaN if not probed."""
    size = results.stages.stop
    grid = np.full((len(results.records), size, size), np.nan)
    for seed_index, record in enumerate(results.records):
        for index in range(size):
            for probe in record.stages[index].forgetting:
                grid[seed_index, index, probe.stage] = probe.metrics["recall@20"]
    return grid


def compute_backward_transfer(retention: FloatArray) -> FloatArray:
    """For each seed of `retention`, the last model's mean change on the probed earlier stages."""
    return _average_known(_compute_retention_changes(retention), 1)


def _compute_retention_changes(retention: FloatArray) -> FloatArray:
    changes = retention[:, -1] - retention.diagonal(axis1=1, axis2=2)
    # The last probed stage is the last model's own.
    return np.asarray(changes[:, np.flatnonzero(np.isfinite(changes[0]))[:-1]])


class _BackwardTransfer(Measure):
    """Its units are the probed earlier stages."""

    def compute_by_seed(self, results: MethodResults) -> FloatArray:
        return compute_backward_transfer(compute_retention(results))

    def compute_by_unit(self, results: MethodResults) -> FloatArray:
        return _compute_retention_changes(compute_retention(results))


BACKWARD_TRANSFER = _BackwardTransfer("bwt", "BWT", ".3f", lambda stage: None, is_relative=False)
