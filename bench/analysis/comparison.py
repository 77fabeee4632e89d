"""Means, differences and significance of method results, as numbers."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import product

import pandas as pd

from ..evaluation.metrics import FloatArray
from .costs import get_setup, select_cost_seeds, split_by_setup
from .measures import ACCURACY, RAM, STATE, TIME, Measure
from .results import ComparisonGroup, MethodResults
from .statistics import (
    SIGNIFICANCE_LEVEL,
    Estimate,
    Sample,
    Variance,
    adjust_p_values,
    estimate_contrast,
    estimate_variance,
    estimate_variance_bound,
)

MIN_SEED_COUNT = 3  # With fewer, a built-in method uses its peers' seed variance.


def build_sample(results: MethodResults, measure: Measure) -> Sample:
    """The values of `measure` with their seed variance, which is infinite if nothing estimates it.

    No method counts as deterministic, as the seed also draws the validation split.
    """
    by_seed, values = measure.compute_by_seed(results), measure.compute_by_unit(results)
    variance = estimate_variance(by_seed)
    if len(by_seed) >= MIN_SEED_COUNT:
        return Sample(values, variance)
    peers = [replace(peer, stages=results.stages) for peer in results.peers]
    if measure.resource:
        peers = [seeds for p in peers if (seeds := split_by_setup(p).get(get_setup(results)))]
    pool = [measure.compute_by_seed(p) for p in peers if len(p.records) >= MIN_SEED_COUNT]
    pool = [seeds for seeds in pool if not math.isnan(seeds.mean())]  # A peer may lack a probe.
    if measure.is_relative:
        pool = [seeds * by_seed.mean() / seeds.mean() for seeds in pool if seeds.mean()]
    if not pool:
        return Sample(values, variance)
    borrowed = estimate_variance_bound([estimate_variance(seeds) for seeds in pool])
    observed = variance.value if len(by_seed) > 1 else 0
    return Sample(values, Variance(max(borrowed.value, observed), borrowed.freedom), True)


def estimate_difference(first: MethodResults, second: MethodResults, measure: Measure) -> Estimate:
    """`measure` of `first` minus that of `second`."""
    return estimate_contrast((1, build_sample(first, measure)), (-1, build_sample(second, measure)))


def summarize_seeds(by_seed: FloatArray) -> tuple[float, float]:
    """The mean of `by_seed` and its standard deviation, which is NaN for one seed."""
    return float(by_seed.mean()), float(by_seed.std(ddof=1)) if len(by_seed) > 1 else math.nan


def compare_with_best(
    rankings: Collection[Sequence[MethodResults]],
    measures: Sequence[Measure],
    unranked: Sequence[MethodResults] = (),
) -> pd.DataFrame:
    """Test each of `rankings`, and `unranked`, against its best, with one Holm correction.

    Returns:
        A row for each label and measure key, with the columns mean, deviation (over seeds),
        rank (0 if unranked or unopposed), p_value (adjusted; NaN if untested), is_significant,
        is_borrowed and lacks_variance. The last two are False without a comparison.
    """
    rows = []
    for measure, ranked in product(measures, rankings):
        samples = {e: build_sample(e, measure) for e in [*ranked, *unranked] if e.records}
        means = {each: measure.compute_mean(each) for each in ranked if each.records}
        best = max(means, key=means.__getitem__, default=None)
        for each, sample in samples.items():
            rank, p_value, is_compared = 0, math.nan, bool(best) and len(samples) > 1
            if each in means and len(means) > 1:
                rank = 1 + sum(mean > means[each] for mean in means.values())
            if best and each is not best:
                p_value = estimate_contrast((1, sample), (-1, samples[best])).p_value
            is_lacking = math.isinf(sample.seed_variance.value)
            flags = is_compared and sample.is_borrowed, is_compared and is_lacking
            summary = summarize_seeds(measure.compute_by_seed(each))
            rows.append((each.label, measure.key, *summary, rank, p_value, *flags))
    columns = "label key mean deviation rank p_value is_borrowed lacks_variance"
    frame = pd.DataFrame(rows, columns=columns.split()).set_index(["label", "key"])
    p_values = adjust_p_values(frame["p_value"].tolist())
    return frame.assign(p_value=p_values, is_significant=p_values < SIGNIFICANCE_LEVEL)


def compare_with_highlighted(
    groups: Sequence[ComparisonGroup], measures: Sequence[Measure], highlighted: str | None
) -> pd.DataFrame:
    """Test the variant labelled `highlighted` against the best other one, with one Holm correction.

    Returns:
        A row for each group, measure and finished variant, with the columns dataset, method,
        metric, mean, std (over seeds), seeds, updates and rank. The rows of `highlighted` also
        have best_other, improvement (a fraction) and p_value (adjusted; NaN if untested).
    """
    rows = []
    for group, measure in product(groups, measures):
        means = {each: measure.compute_mean(each) for each in group.finished}
        others = [each for each in means if each.label != highlighted]
        best = max(others, key=means.__getitem__, default=None)
        for each, mean in means.items():
            test: tuple[str | None, float, float] = None, math.nan, math.nan
            if best and each.label == highlighted:
                improvement = mean / means[best] - 1 if means[best] else math.nan
                test = best.label, improvement, estimate_difference(each, best, measure).p_value
            summary = summarize_seeds(measure.compute_by_seed(each))
            counts = len(each.records), len(group.stages) * group.protocol.is_incremental
            rank = 1 + sum(other > mean for other in means.values())
            rows.append((group.label, each.label, measure.key, *summary, *counts, rank, *test))
    columns = "dataset method metric mean std seeds updates rank best_other improvement p_value"
    frame = pd.DataFrame(rows, columns=columns.split())
    return frame.assign(p_value=adjust_p_values(frame["p_value"].tolist()))


def summarize_groups(groups: Sequence[ComparisonGroup]) -> pd.DataFrame:
    """A row of mean accuracy and cost for each variant of the incremental `groups`."""
    rows = []
    for group in (group for group in groups if group.protocol.is_incremental):
        finished = [each for each in group.results if each.records]
        costs = dict(zip(finished, select_cost_seeds(finished), strict=True))
        for each in group.results:
            row = {"dataset": group.label, "method": each.label, "updates": len(group.stages)}
            row["seeds"], machine = len(each.records), ""
            if seeds := costs.get(each):
                row |= {measure.key: measure.compute_mean(each) for measure in ACCURACY}
                row |= {"minutes": TIME.compute_mean(seeds), "peak_rss_mb": RAM.compute_mean(seeds)}
                row["state_mb"] = STATE.compute_mean(each)
                machine = "; ".join(get_setup(seeds).machines)
            rows.append(row | {"tuned": bool(each.tuning), "machine": machine})
    return pd.DataFrame(rows)
