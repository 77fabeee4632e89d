"""The tolerances that a user sets, and their parsing."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from ...datasets.errors import InputError
from ..evaluation.metrics import METRICS

SAMPLED_NDCG, SAMPLED_RBO = "sampled-ndcg@10", "sampled-rbo"
TOLERANCE_KEYS = (*METRICS, SAMPLED_NDCG, SAMPLED_RBO)


@dataclass(frozen=True)
class Tolerance:
    """The largest change that passes: `amount`, or if `is_relative` that share of the old value."""

    amount: float
    is_relative: bool = False

    def compute_limit(self, old_value: float) -> float:
        """Return the absolute tolerance at `old_value`."""
        return self.amount * abs(old_value) if self.is_relative else self.amount


def parse_tolerance(text: str, option: str) -> Tolerance:
    """Parse `text`, a number or a percentage that was given to `option`."""
    number = text.strip().removesuffix("%")
    try:
        amount = float(number)
    except ValueError:
        amount = math.nan
    if not 0 <= amount < math.inf:
        raise InputError(
            f"Invalid {option} {text!r}: expected a non-negative number or percentage, such as 5%."
        )
    is_relative = number != text.strip()
    return Tolerance(amount / 100 if is_relative else amount, is_relative)


def parse_metric_tolerances(assignments: Iterable[str]) -> dict[str, Tolerance]:
    """Return the tolerances by key of `TOLERANCE_KEYS`, from `assignments` like `[METRIC=]X[%]`.

    An assignment without a metric applies to each metric that no other one names.
    """
    tolerances: dict[str, Tolerance] = {}
    for assignment in assignments:
        name, _, text = assignment.partition("=") if "=" in assignment else ("", "", assignment)
        key = name.strip().lower()
        if "=" in assignment and key not in TOLERANCE_KEYS:
            raise InputError(
                f"Invalid metric {name!r} in --tolerance: expected one of "
                f"{', '.join(TOLERANCE_KEYS)}."
            )
        if key in tolerances:
            raise InputError(f"--tolerance is given twice for {key or 'all metrics'}.")
        tolerances[key] = parse_tolerance(text, "--tolerance")
        if tolerances[key].amount > 1:
            raise InputError(f"Invalid --tolerance {assignment!r}: expected at most 1, or 100%.")
    default = tolerances.pop("", None)
    return (dict.fromkeys(TOLERANCE_KEYS, default) if default else {}) | tolerances
