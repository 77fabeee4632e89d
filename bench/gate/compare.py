"""Metric deltas, each checked against a tolerance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from statistics import fmean, stdev
from typing import Any

from ..rendering.table import BoldCell, Table
from ..storage.format import StageRecord

MIN_TOLERANCE = 0.001
STANDARD_ERRORS = 6  # wide, because the variance comes from few seeds and many metrics are checked
MIN_SEED_COUNT = 3  # for a variance estimate
STAGE_0_RECALL = "stage 0 recall@20"
SAMPLED_NDCG_NAME, SAMPLED_RBO_NAME = "sampled ndcg@10", "sampled rbo, 1 removed"


class Direction(Enum):
    """The direction in which a change can fail."""

    UP = auto()
    DOWN = auto()
    EITHER = auto()


@dataclass(frozen=True)
class Delta:
    """The `old` and `new` value of a `metric` of a run.

    Attributes:
        tolerance: The largest change in `direction` that passes.
        style: The format of all its numbers, if it is not that of its comparison.
    """

    run_name: str
    metric: str
    old: float
    new: float
    tolerance: float
    direction: Direction = Direction.EITHER
    style: str | None = None

    @property
    def excess(self) -> float:
        """The amount by which the change in `direction` exceeds `tolerance`."""
        change = self.new - self.old
        changes = {Direction.UP: change, Direction.DOWN: -change, Direction.EITHER: abs(change)}
        return changes[self.direction] - self.tolerance

    @property
    def passed(self) -> bool:
        """Whether the change in `direction` is within `tolerance`."""
        return self.excess <= 0

    @property
    def outcome(self) -> str:
        """The label of the row. Those of failures are in upper case."""
        if not self.passed:
            return "MOVED" if self.direction is Direction.EITHER else "REGRESSED"
        return "improved" if abs(self.new - self.old) > self.tolerance else "ok"


@dataclass(frozen=True)
class Mismatch:
    """A run, or one `metric` of it, that cannot be compared. `outcome` names the reason."""

    run_name: str
    outcome: str
    metric: str | None = None
    passed = False


@dataclass
class Comparison:
    """The `rows` of one check. `delta_format` is the format of their deltas and tolerances."""

    title: str
    notes: list[str]
    rows: list[Delta | Mismatch] = field(default_factory=list)
    delta_format: str = ".4f"

    @property
    def failure_count(self) -> int:
        """The number of rows that did not pass."""
        return sum(not row.passed for row in self.rows)

    @property
    def passed(self) -> bool:
        """A comparison without rows fails."""
        return bool(self.rows) and not self.failure_count

    def to_table(self) -> Table:
        """Return the rows as text, with the outcome in the title."""
        detail = f"{self.failure_count} of {len(self.rows)}" if self.rows else "nothing to compare"
        title = f"{self.title}: {'passed' if self.passed else f'FAILED, {detail}'}"
        header = ["Run", "Metric", "Outcome", "Old", "New", "Delta", "Tolerance"]
        return Table(title, header, list(map(self._format_row, self.rows)), self.notes, 3)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON values. Every row has the same keys, and unrounded numbers."""
        rows = []
        for row in self.rows:
            numbers: Sequence[float | None] = [None] * 4
            if isinstance(row, Delta):
                numbers = [row.old, row.new, row.new - row.old, row.tolerance]
            labels = {"run": row.run_name, "metric": row.metric, "outcome": row.outcome}
            values = dict(zip(("old", "new", "delta", "tolerance"), numbers, strict=True))
            rows.append({**labels, "passed": row.passed, **values})
        return {"passed": self.passed, "rows": rows, "notes": self.notes}

    def _format_row(self, row: Delta | Mismatch) -> list[str]:
        outcome = row.outcome if row.passed else BoldCell(row.outcome)
        if isinstance(row, Mismatch):
            return [row.run_name, row.metric or "", outcome, "", "", "", ""]
        style, delta_style = row.style or ".4f", row.style or self.delta_format
        values = [f"{row.old:{style}}", f"{row.new:{style}}"]
        values += [f"{row.new - row.old:+{delta_style}}", f"{row.tolerance:{delta_style}}"]
        return [row.run_name, row.metric, outcome, *values]


def compute_seed_tolerance(old_values: Sequence[float], new_seed_count: int) -> float:
    """Return how far a mean over `new_seed_count` other seeds may be from that of `old_values`."""
    if len(old_values) < MIN_SEED_COUNT:
        return MIN_TOLERANCE
    standard_error = stdev(old_values) * math.sqrt(1 / len(old_values) + 1 / new_seed_count)
    return max(MIN_TOLERANCE, STANDARD_ERRORS * standard_error)


def compute_gated_metrics(stages: Sequence[StageRecord]) -> dict[str, float]:
    """Return the means over the updates among `stages`, and stage 0's Recall@20 separately."""
    scored = [stage for stage in stages if stage.stage] or stages
    metrics = {name: fmean(stage.metrics[name] for stage in scored) for name in scored[0].metrics}
    if len(scored) < len(stages):
        metrics[STAGE_0_RECALL] = stages[0].metrics["recall@20"]
    if sampled := stages[0].sampled:
        metrics[SAMPLED_NDCG_NAME] = stages[0].sampled_metrics["ndcg@10"]
        metrics[SAMPLED_RBO_NAME] = sampled.removals[1].similarity["rbo"]
    return metrics
