"""The rules that turn estimates into a verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from .comparison import build_sample, estimate_difference
from .costs import Pair, select_pair_seeds
from .measures import CPU_TIME, Measure
from .results import MethodResults
from .statistics import SIGNIFICANCE_LEVEL, Estimate, adjust_p_values, estimate_relative_change

type Status = Literal["reproduced", "not reproduced", "inconclusive"]
type KeyPair = tuple[str, str]


@dataclass(frozen=True)
class Finding:
    """What the records say of a claim.

    Attributes:
        estimates: Those that decide `status`, by description. Empty if costs do not compare.
        style: Their format specification.
        evidence: Each result that was used, with the measure that was read from it.
        missing_runs: The runs that a firmer `status` needs.
    """

    status: Status
    estimates: Mapping[str, Estimate]
    style: str
    evidence: Sequence[tuple[MethodResults, Measure]]
    missing_runs: str = ""

    def withhold_status(self, status: Status, missing_runs: str) -> Self:
        """The finding, but inconclusive in place of `status` if `missing_runs` names any."""
        if missing_runs and self.status == status:
            return replace(self, status="inconclusive", missing_runs=missing_runs)
        return self


def check_superiority(
    results: Mapping[str, MethodResults], keys: Sequence[KeyPair], measures: Sequence[Measure]
) -> Finding | None:
    """Judge that in each pair of `keys` the first has more of all `measures` than the second.

    Returns None if `results` lacks one of the keys.
    """
    if not all(key in results for pair in keys for key in pair):
        return None
    pairs = [(results[first], results[second]) for first, second in keys]
    differences = {
        f"{measure.title}, {a.label} against {b.label}": estimate_difference(a, b, measure)
        for a, b in pairs
        for measure in measures
    }
    evidence = [(each, measure) for pair in pairs for each in pair for measure in measures]
    return Finding(*check_lower_bound(differences, 0), measures[0].style, evidence)


def check_lower_bound(
    estimates: Mapping[str, Estimate], bound: float
) -> tuple[Status, dict[str, Estimate]]:
    """Judge that all `estimates` exceed `bound`. Also returns the least favourable one."""
    p_values = _test_against(list(estimates.values()), bound)
    refuting = [
        (name, estimate)
        for (name, estimate), p_value in zip(estimates.items(), p_values, strict=True)
        if estimate.value < bound and p_value < SIGNIFICANCE_LEVEL
    ]
    candidates = refuting or list(estimates.items())
    name, worst = min(candidates, key=lambda item: (item[1].value - item[1].margin, item[1].value))
    status: Status = "reproduced" if worst.value - bound > worst.margin else "inconclusive"
    return "not reproduced" if refuting else status, {name: worst}


def check_largest_size(changes: Sequence[Estimate], claimed: float) -> Status:
    """Judge that some of the relative `changes` reaches `claimed`, with Holm's correction."""
    statuses = [check_size(change, claimed) for change in changes]
    p_values = _test_against(changes, claimed / 2)
    if any(
        s == "reproduced" and p < SIGNIFICANCE_LEVEL
        for s, p in zip(statuses, p_values, strict=True)
    ):
        return "reproduced"
    return "not reproduced" if set(statuses) == {"not reproduced"} else "inconclusive"


def check_size(change: Estimate, claimed: float) -> Status:
    """Judge a relative `change`. The sign of `claimed` says which direction is a gain."""
    gain = change.value if claimed > 0 else -change.value
    if gain + change.margin < abs(claimed):
        return "not reproduced"
    return "reproduced" if gain - change.margin > abs(claimed) / 2 else "inconclusive"


def check_relative_change(pairs: Sequence[Pair], measure: Measure, claimed: float) -> Finding:
    """Judge that Σ first / Σ second − 1 of `measure` over `pairs` reaches `claimed`.

    A cost uses only seeds of one setup. A time must give the same verdict in CPU seconds.
    """
    pairs, is_comparable = select_pair_seeds(pairs, measure)

    def estimate_change(measure: Measure) -> Estimate:
        samples = [(build_sample(a, measure), build_sample(b, measure)) for a, b in pairs]
        return estimate_relative_change(samples)

    change, evidence = estimate_change(measure), [(r, measure) for pair in pairs for r in pair]
    estimates = {f"against {pairs[0][1].label}": change}
    status = check_size(change, claimed) if is_comparable else "inconclusive"
    if is_comparable and measure.resource == "time":
        cpu_change = estimate_change(CPU_TIME)
        if check_size(cpu_change, claimed) != status:
            status, estimates["CPU time"] = "inconclusive", cpu_change
    return Finding(status, estimates if is_comparable else {}, ".1%", evidence)


def _test_against(estimates: Sequence[Estimate], value: float) -> list[float]:
    """The adjusted p-value of each difference from `value`."""
    return [*adjust_p_values([replace(e, value=e.value - value).p_value for e in estimates])]
