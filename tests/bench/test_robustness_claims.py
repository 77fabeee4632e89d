"""The robustness paper's claims of relative changes, on records with chosen values."""

from dataclasses import replace

import numpy as np
import pytest
from records import (
    get_tables,
    make_dataset_info,
    make_probed_records,
    replace_header,
    replace_stage_fields,
)

from isrbench.bench.analysis.statistics import Estimate, Variance
from isrbench.bench.analysis.verdicts import check_largest_size, check_size
from isrbench.bench.experiments.claims import evaluate_claims
from isrbench.bench.experiments.registry import build_groups
from isrbench.bench.experiments.report import build_claim_groups, build_report
from isrbench.bench.experiments.robustness.artifacts import build_paper_figures
from isrbench.bench.experiments.robustness.design import BACKBONES, METHOD_PARTS
from isrbench.bench.experiments.robustness.study import EXPERIMENT
from isrbench.bench.storage.format import Tuning
from isrbench.datasets.declarations import STUDY_DATASETS

TUNING = Tuning(dataset="ml-100k", trials=5, updates=0, seed=0, values={})
EVENT_COUNTS = {"ml-100k": 1050, "ml-100k-full": 1060, "ml-1m": 1650, "amazon-beauty": 50}


def make_records(
    method,
    intact=0.4,
    perturbed=0.2,
    data="ml-100k",
    validation=0.5,
    origin="published",
    **settings,
):
    """Three equal seeds, whose NDCG@10 is `perturbed` with any number of events missing."""
    info = make_dataset_info(data, stage_events=[EVENT_COUNTS[data], 0, 0], origin=origin)
    records = make_probed_records(method, perturbed, info=info, **settings)
    first = make_probed_records(method, intact)[0].stages[0].sampled.removals[0]
    removals = [first, *records[0].stages[0].sampled.removals[1:]]
    record = replace_stage_fields(records[0], "sampled", removals=removals)
    record = replace_stage_fields(record, "training", validation_curve=[validation])
    return [replace(each, stages=record.stages) for each in records]


def get_verdicts(records, claim_id):
    """Those with a finding come first."""
    study = replace(EXPERIMENT, claims=[each for each in EXPERIMENT.claims if each.id == claim_id])
    return evaluate_claims(study, build_claim_groups(records, None))


def get_values(verdict):
    return [round(estimate.value, 6) for estimate in verdict.finding.estimates.values()]


def test_one_gain_confirms_the_headline_even_on_longer_inputs_alone():
    records = make_records("sasrec") + make_records("sasrec-mp")
    records += make_records("sasrec", data="ml-100k-full")
    records += make_records("sasrec-mp", perturbed=0.24, data="ml-100k-full")
    ((first,), (fifth,)) = (get_verdicts(records, f"gain-{count}") for count in (1, 5))
    assert (first.status, get_values(first)) == ("reproduced", [0, 0.2])
    assert (fifth.status, bool(fifth.finding.missing_runs)) == ("inconclusive", True)


def test_only_tuned_runs_of_every_method_on_every_dataset_refute_the_headline():
    untuned = [
        r for data in STUDY_DATASETS for m in METHOD_PARTS for r in make_records(m, data=data)
    ]
    tuned = [replace_header(record, tuned=TUNING) for record in untuned]
    statuses = [
        get_verdicts(each, "gain-5")[0].status for each in (tuned, tuned[:-3], tuned[3:], untuned)
    ]
    assert statuses == ["not reproduced", "inconclusive", "inconclusive", "inconclusive"]


def test_a_gain_on_a_stand_in_is_only_a_side_check():
    records = make_records("sasrec", origin="imported")
    records += make_records("sasrec-mp", perturbed=0.9, origin="imported")
    verdicts = [(each.status, each.is_side_check) for each in get_verdicts(records, "gain-5")]
    assert verdicts == [("reproduced", True), ("not run", False)]


def test_the_largest_of_many_gains_is_calibrated():
    """Each of 24 true gains is just half of the claimed one, so none should confirm it."""
    rng, corrected_count, uncorrected_count = np.random.default_rng(0), 0, 0
    for _ in range(60):
        gains = [
            Estimate(value, [Variance(0.05**2, 10**6)]) for value in rng.normal(0.09, 0.05, 24)
        ]
        corrected_count += check_largest_size(gains, 0.18) == "reproduced"
        uncorrected_count += any(check_size(gain, 0.18) == "reproduced" for gain in gains)
    assert corrected_count <= 3 < 15 < uncorrected_count


@pytest.mark.parametrize("tuning", [None, TUNING])
def test_validation_chooses_among_the_variants_that_keep_the_loss(tuning):
    chosen = make_records("sasrec-mp-ml", perturbed=0.21, validation=0.6, negative_weight=0.1)[:1]
    records = [*make_records("sasrec"), replace_header(chosen[0], tuned=tuning)]
    records += make_records("sasrec-mp-ml", perturbed=0.9)
    for settings in ({"positives": 1}, {"margin_weight": 0}, {"width": 64}):
        records += make_records("sasrec-mp-ml", perturbed=0.8, validation=0.9, **settings)
    (verdict,) = get_verdicts(records, "gain-1")
    assert (get_values(verdict), verdict.is_side_check) == ([0.05], False)
    tables = get_tables(build_report(records))
    (group,) = build_groups(records)
    assert "MP+ML (negative_weight=0.1)" in build_paper_figures(group)[0].charts[0][0].style_keys
    row = tables["robustness-changes"].to_frame().iloc[-1]
    assert list(row[["Changes", "Candidates"]]) == ["negative_weight=0.1", 2]
    assert list(row[["Removal", "Gain 0", "Gain 5"]]) == pytest.approx([-0.475, 0, 0.05])
    methods = tables["robustness-accuracy-sampled-ml-100k"].to_frame()["Method"]
    assert "SASRec MP+ML (negative_weight=0.1)" in set(methods)


@pytest.mark.parametrize(("alternative_seeds", "expected"), [(slice(1), 0.5), (slice(1, 2), 0.1)])
def test_validation_compares_variants_on_their_shared_seeds(alternative_seeds, expected):
    records = [*make_records("sasrec"), *make_records("sasrec-mp", perturbed=0.3)[:1]]
    records += make_records("sasrec-mp", perturbed=0.3, validation=0.1)[1:]
    alternative = make_records("sasrec-mp", perturbed=0.22, validation=0.4, negatives=10)[
        alternative_seeds
    ]
    (verdict,) = get_verdicts(records + alternative, "gain-1")
    assert get_values(verdict) == [expected]


def test_a_poor_variant_with_one_seed_does_not_reorder_those_with_three():
    records = make_records("sasrec") + make_records("sasrec-mp", validation=0.1, negatives=1)[:1]
    for perturbed, first, rest, negatives in [(0.3, 0.4, 0.5, 3), (0.22, 0.41, 0.3, 10)]:
        for validation, seeds in [(first, slice(1)), (rest, slice(1, 3))]:
            options = {"perturbed": perturbed, "validation": validation, "negatives": negatives}
            records += make_records("sasrec-mp", **options)[seeds]
    (verdict,) = get_verdicts(records, "gain-1")
    assert get_values(verdict) == [0.5]


@pytest.mark.parametrize(
    ("intact", "method_count", "expected"),
    [(0.39, 9, "reproduced"), (0.39, 2, "inconclusive"), (0.37, 2, "not reproduced")],
)
def test_a_loss_of_over_five_percent_on_intact_inputs_is_noticeable(intact, method_count, expected):
    methods = list(METHOD_PARTS)[:method_count]
    records = [r for m in methods for r in make_records(m, intact if m == "gru4rec-mp" else 0.4)]
    verdict = get_verdicts(records, "intact-accuracy")[0]
    assert (verdict.status, get_values(verdict)) == (expected, [round(intact / 0.4 - 1, 6)])


@pytest.mark.parametrize(
    ("perturbed", "expected"),
    [
        ([0.2, 0.18, 0.3, 0.1], "reproduced"),
        ([0.2, 0.18, 0.3, 0.25], "not reproduced"),
        ([0.2, 0.18, 0.3], "inconclusive"),
        ([0.2, 0.18], "not run"),
    ],
)
def test_datasets_of_shorter_sequences_must_lose_more(perturbed, expected):
    records = [
        record
        for data, value in zip(EVENT_COUNTS, perturbed, strict=False)
        for method in BACKBONES
        for record in make_records(method, perturbed=value, data=data)
    ]
    assert [each.status for each in get_verdicts(records, "short-sequences")] == [expected]
