"""The estimators against SciPy and worked examples, and their calibration."""

import math
from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest
from records import (
    make_dataset_info,
    make_seed_records,
    make_synthetic_record,
    replace_header,
    replace_stage_fields,
)
from scipy import stats

from isrbench.bench.analysis.comparison import (
    build_sample,
    compare_with_best,
    estimate_difference,
)
from isrbench.bench.analysis.measures import (
    ACCURACY,
    BEST_EPOCH,
    RAM,
    RECALL,
    TIME,
    create_perturbation_measure,
)
from isrbench.bench.analysis.published import load_reference_records
from isrbench.bench.analysis.statistics import (
    Estimate,
    Sample,
    Variance,
    adjust_p_values,
    estimate_contrast,
    estimate_relative_change,
    estimate_variance,
)
from isrbench.bench.experiments.registry import build_groups


def make_sample(values):
    return Sample(values, estimate_variance(values.mean(1)))


def test_without_seed_noise_the_test_is_scipys_paired_t_test():
    a, b = np.random.default_rng(0).normal(size=(2, 1, 20))
    estimate = estimate_contrast(
        (1, make_sample(a.repeat(3, 0))), (-1, make_sample(b.repeat(3, 0)))
    )
    expected = stats.ttest_rel(a[0], b[0])
    assert estimate.p_value == pytest.approx(expected.pvalue)
    interval = estimate.value - estimate.margin, estimate.value + estimate.margin
    assert interval == pytest.approx(expected.confidence_interval())


def test_with_one_noisy_method_the_test_is_scipys_t_test_over_its_seeds():
    seeds = np.array([0.5, 0.55, 0.7, 0.6])
    noisy, constant = make_sample(seeds[:, None].repeat(20, 1)), make_sample(np.full((2, 20), 0.4))
    estimate = estimate_contrast((1, noisy), (-1, constant))
    assert estimate.p_value == pytest.approx(stats.ttest_1samp(seeds, 0.4).pvalue)


def test_each_variance_component_takes_a_separate_quantile():
    estimate = Estimate(1.0, [Variance(4.0, 2), Variance(9.0, 19)])
    assert estimate.margin == pytest.approx(math.hypot(2 * 4.3027, 3 * 2.0930), rel=1e-4)
    assert replace(estimate, value=estimate.margin).p_value == pytest.approx(0.05)


@pytest.mark.parametrize("shape", [(1, 20), (3, 1)])
def test_one_seed_or_one_unit_gives_no_interval(shape):
    estimate = estimate_contrast((1, make_sample(np.full(shape, 0.5))))
    assert (estimate.value, estimate.margin) == (0.5, math.inf)
    assert math.isnan(estimate.p_value)


def test_holms_correction_on_a_worked_example_skips_missing_tests():
    adjusted = adjust_p_values([0.01, 0.04, math.nan, 0.03, 0.005, 0.9])
    assert adjusted == pytest.approx([0.04, 0.09, math.nan, 0.09, 0.025, 0.9], nan_ok=True)


def test_buckets_average_to_the_mean_over_cases_and_an_empty_one_is_no_unit():
    record = make_synthetic_record("finetune", [0.7, 0.7])
    buckets = {"cases": [2, 8, 0], "recall@20": [1, 6, 0]}
    record.stages[1] = record.stages[1].model_copy(update={"buckets": buckets})
    (results,) = build_groups([record])[0].results
    assert RECALL.compute_by_unit(results) == pytest.approx(np.array([[0.62, 0.78]]))


def simulate_sample(rng, mean, seed_count, seed_deviation, user_deviation):
    """A method's results, with an effect of each seed, of each user bucket and of each pair."""
    seeds, users = rng.normal(0, seed_deviation, (seed_count, 1)), rng.normal(0, user_deviation, 20)
    return make_sample(mean + seeds + users + rng.normal(0, user_deviation, (seed_count, 20)))


@pytest.mark.parametrize("seed_counts", [(2, 2), (3, 3), (2, 5), (5, 5)])
def test_false_positives_stay_under_five_percent_at_any_mix_of_noise(seed_counts):
    rng = np.random.default_rng(0)
    for second_deviation, user_deviation in product([0.3, 1], [0.3, 1, 10]):
        rejections = 0
        for _ in range(600):
            first = simulate_sample(rng, 0, seed_counts[0], 1, user_deviation)
            second = simulate_sample(rng, 0, seed_counts[1], second_deviation, user_deviation)
            estimate = estimate_contrast((1, first), (-1, second))
            rejections += abs(estimate.value) > estimate.margin
        assert rejections / 600 <= 0.05, (second_deviation, user_deviation)


def test_the_interval_of_a_relative_change_covers_the_true_change():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(600):
        pair = [simulate_sample(rng, mean, 5, 0.002, 0.02) for mean in (0.2, 0.4)]
        change = estimate_relative_change([pair])
        covered += abs(change.value + 0.5) < change.margin
    assert 0.95 <= covered / 600 < 0.995


def simulate_records(rng, template, seed_count, mean, user_effects):
    """Records with DIGINETICA's noise: seeds deviate by 0.001 to 0.004, and buckets by 0.002."""
    deviation, stage = 0.001 * 4 ** rng.random(), template.stages[1]
    method_effects = user_effects + rng.normal(0, 0.002, 20)
    for seed in range(seed_count):
        values = mean + rng.normal(0, deviation) + method_effects + rng.normal(0, 0.0015, 20)
        buckets = {"cases": [1.0] * 20, RECALL.key: values.tolist()}
        scored = stage.model_copy(
            update={"metrics": {RECALL.key: values.mean()}, "buckets": buckets}
        )
        yield replace(replace_header(template, seed=seed), stages={1: scored})


@pytest.mark.parametrize(
    ("seed_count", "lender_count", "min_power"),
    [(5, 0, 0.95), (3, 0, 0.9), (1, 4, 0.75), (1, 1, 0.45)],
)
def test_marks_on_simulated_records_are_calibrated(seed_count, lender_count, min_power):
    """The power is that for a difference of 0.02. `pytest -rP` shows both rates."""
    rng, rates = np.random.default_rng(0), {}
    names = ["ader", "sa-caisr", "scratch", "finetune", "ewc", "retrain"][: 2 + lender_count]
    templates = [make_synthetic_record(name, [0.4, 0.4]) for name in names]
    for difference, trial_count in ((0, 400), (0.02, 100)):
        mark_count = 0
        for _ in range(trial_count):
            users, records = rng.normal(0, 0.01, 20), []
            for index, template in enumerate(templates):
                count, mean = seed_count if index < 2 else 3, 0.4 + difference * (index == 0)
                records += simulate_records(rng, template, count, mean, users)
            pair = build_groups(records)[0].find_methods(names[:2])
            mark_count += compare_with_best([pair], [RECALL]).is_significant.any()
        rates[difference] = mark_count / trial_count
    print(f"false positives {rates[0]:.1%}, power {rates[0.02]:.0%}")
    assert rates[0] <= 0.05
    assert rates[0.02] >= min_power


def test_no_two_shipped_seeds_of_a_method_differ_under_a_borrowed_variance():
    study_measures = [
        create_perturbation_measure(q, "sampled", 1) for q in ("ndcg", "rbo", "rank_drop")
    ]
    tested = set()
    for group in build_groups(load_reference_records()):
        measures = ACCURACY if group.protocol.is_incremental else study_measures
        for results in group.results:
            seeds = [
                replace(results, label=str(r.header.seed), all_records=[r]) for r in results.records
            ]
            for pair in combinations(seeds, 2):
                frame = compare_with_best([pair], measures)
                assert not frame.is_significant.any(), (group.label, results.label)
                if frame.is_borrowed.all():
                    tested.add((group.label, results.label))
                    if group.protocol.is_incremental:  # not even without Holm's correction
                        assert estimate_difference(*pair, RECALL).p_value > 0.05
    assert {
        ("diginetica", "Finetune"),
        ("diginetica", "Finetune-b999"),
        ("ml-100k", "SASRec MP"),
    } <= tested


def get_sample(records, method, measure=RECALL):
    return build_sample(build_groups(records)[0].by_method[method], measure)


def test_a_single_seed_borrows_the_largest_variance_with_a_safety_factor():
    lenders = make_seed_records("finetune", [0.3] * 3, 0.002) + make_seed_records(
        "ewc", [0.4] * 3, 0.001
    )
    records = [*lenders, make_synthetic_record("ader", [0.6] * 3)]
    sample = get_sample(records, "ader")
    assert (sample.is_borrowed, sample.seed_variance) == (
        True,
        Variance(pytest.approx(0.003**2), 4),
    )
    assert get_sample(records, "ewc").seed_variance == Variance(pytest.approx(0.001**2), 2)
    # A cost borrows a relative deviation: 1.5 × 0.002 / 0.3 = 1%.
    assert get_sample(records, "ader", TIME).seed_variance.value == pytest.approx(0.12**2)
    assert get_sample(records, "ader", RAM).seed_variance.value == pytest.approx(6**2)


def test_two_seeds_keep_their_variance_if_it_exceeds_the_borrowed_one():
    records = (
        make_seed_records("finetune", [0.3] * 3, 0.001)
        + make_seed_records("ader", [0.4] * 3, 0.1)[:2]
    )
    assert get_sample(records, "ader").seed_variance.value == pytest.approx(0.1**2 / 2)


@pytest.mark.parametrize(
    ("header", "options", "is_borrowed"),
    [
        ({}, {"fisher": False}, True),
        ({}, {"beta2": 0.999}, True),  # the default of another built-in method
        ({}, {"max_epochs": 1}, False),
        ({"source": "digest"}, {}, False),
        ({"backbone_source": "digest"}, {}, False),
        ({}, {"info": "yoochoose"}, False),
    ],
)
def test_only_a_similar_built_in_method_borrows(header, options, is_borrowed):
    options = options | {"info": make_dataset_info(options.get("info", "diginetica"))}
    record = replace_header(make_synthetic_record("sa-caisr", [0.4] * 3, **options), **header)
    group = build_groups([*make_seed_records("finetune", [0.3] * 3, 0.002), record])[-1]
    for measure in (RECALL, TIME, RAM):
        sample = build_sample(group.by_method["sa-caisr"], measure)
        assert sample.is_borrowed == math.isfinite(sample.seed_variance.value) == is_borrowed


def test_users_methods_and_count_baselines_lend_to_no_network():
    plugin = [
        replace_header(r, source="digest") for r in make_seed_records("ewc", [0.3] * 3, 0.002)
    ]
    counts = [
        replace_stage_fields(r, "training", steps=0)
        for r in make_seed_records("popularity", [0.3] * 3, 0.002)
    ]
    single = [make_synthetic_record(name, [0.4] * 3) for name in ("ader", "cooccurrence")]
    records = [*plugin, *counts, single[0], replace_stage_fields(single[1], "training", steps=0)]
    assert get_sample(records, "ader", BEST_EPOCH).seed_variance.value == math.inf
    assert get_sample(records, "ader").seed_variance.value == math.inf
    assert get_sample(records, "cooccurrence").is_borrowed
    assert get_sample(records[-1:], "cooccurrence").seed_variance.value == math.inf
