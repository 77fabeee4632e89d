"""Estimates whose intervals cover both the choice of test users and the training seed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import stdtrit

from ..evaluation.metrics import FloatArray

SIGNIFICANCE_LEVEL = 0.05
_MIN_P_VALUE = 1e-12


@dataclass(frozen=True)
class Variance:
    """An estimated variance with its degrees of freedom. Infinite if there is no estimate."""

    value: float = math.inf
    freedom: int = 1


@dataclass(frozen=True)
class Sample:
    """One measure of one method.

    Attributes:
        values: Shape (seed_count, unit_count). A row's mean is that seed's result. The units,
            user buckets or updates, are the same for all methods.
        seed_variance: The variance of one seed's result.
        is_borrowed: Whether `seed_variance` comes from other methods.
    """

    values: FloatArray
    seed_variance: Variance
    is_borrowed: bool = False


@dataclass(frozen=True)
class Estimate:
    """A value and the independent components of its variance.

    The interval is Banerjee's (1961): each component takes its own t quantile. It holds its level
    at any ratio of the components, which Welch's approximation does not for 2 or 3 seeds.
    """

    value: float
    variances: Sequence[Variance]

    @property
    def margin(self) -> float:
        """Half the width of the 95% confidence interval. Infinite if there is no interval."""
        return self._compute_margin(SIGNIFICANCE_LEVEL)

    @property
    def p_value(self) -> float:
        """The lowest level whose interval excludes zero. NaN if there is no interval."""

        def compute_excess(log_level: float) -> float:
            return self._compute_margin(math.exp(log_level)) - abs(self.value)

        if not math.isfinite(self.margin + self.value):
            return math.nan
        if compute_excess(0) >= 0:
            return 1.0
        if compute_excess(lowest := math.log(_MIN_P_VALUE)) <= 0:
            return _MIN_P_VALUE
        return math.exp(brentq(compute_excess, lowest, 0))

    def _compute_margin(self, level: float) -> float:
        return math.sqrt(sum(v.value * stdtrit(v.freedom, level / 2) ** 2 for v in self.variances))


def estimate_variance(values: FloatArray) -> Variance:
    """The sample variance of `values`."""
    return Variance(float(values.var(ddof=1)), len(values) - 1) if len(values) > 1 else Variance()


def estimate_variance_bound(variances: Sequence[Variance]) -> Variance:
    """A conservative seed variance for a further method, from the `variances` of k similar ones.

    The largest deviation is scaled by (k + 1) / k, as the upper end of a range is estimated.
    """
    scale = (1 + 1 / len(variances)) ** 2
    return Variance(scale * max(v.value for v in variances), sum(v.freedom for v in variances))


def estimate_contrast(*terms: tuple[float, Sample]) -> Estimate:
    """The sum of weight × mean over the (weight, sample) `terms`, paired over the units."""
    units = np.sum([weight * sample.values.mean(0) for weight, sample in terms], axis=0)
    components = [(1 / len(units), estimate_variance(units))]
    components += [(weight**2 / len(s.values), s.seed_variance) for weight, s in terms if weight]
    return Estimate(float(units.mean()), [Variance(k * v.value, v.freedom) for k, v in components])


def estimate_relative_change(pairs: Sequence[tuple[Sample, Sample]]) -> Estimate:
    """Σ first / Σ second − 1 over `pairs` from independent datasets, by the delta method."""
    first, second = (sum(float(pair[side].values.mean()) for pair in pairs) for side in (0, 1))
    if not second:
        return Estimate(math.nan, [Variance()])
    residuals = [estimate_contrast((1 / second, a), (-first / second**2, b)) for a, b in pairs]
    return Estimate(first / second - 1, [v for residual in residuals for v in residual.variances])


def adjust_p_values(p_values: Sequence[float]) -> FloatArray:
    """Holm's correction. A NaN in `p_values` is no test: it stays NaN and does not count."""
    values = np.array(p_values, float)
    order = np.argsort(values, kind="stable")[: np.count_nonzero(~np.isnan(values))]
    values[order] = np.maximum.accumulate(values[order] * np.arange(len(order), 0, -1))
    return values.clip(max=1)
