"""The 2 × 2 design over β₂ and dropout, and the methods at β₂ = 0.999."""

from dataclasses import replace

import numpy as np
import pytest
from records import format_column, get_notes, make_seed_records, make_synthetic_record

from isrbench.bench.analysis.statistics import Sample, estimate_contrast, estimate_variance
from isrbench.bench.experiments.adam_beta2 import EXPERIMENT, build_beta2_tables, estimate_effect
from isrbench.bench.experiments.claims import evaluate_claims
from isrbench.bench.experiments.registry import build_groups
from isrbench.bench.storage.format import Retention

CORNERS = [
    ("finetune", {}),
    ("finetune", {"dropout": 0.3}),
    ("finetune-b999", {"dropout": 0.082}),
    ("finetune-b999", {}),
]


def make_forgetting_record(method, transfer, seed=0, **settings):
    """Each model scores 0.5 on its own stage, and 0.5 + `transfer` on the earlier ones."""
    record = make_synthetic_record(method, [0.4] * 3, seed, **settings)
    for index, stage in record.stages.items():
        recalls = [0.5 + transfer] * index + [0.5]
        probes = [
            Retention(stage=n, cases=9, metrics={"recall@20": r}) for n, r in enumerate(recalls)
        ]
        record.stages[index] = stage.model_copy(update={"forgetting": probes})
    return record


def make_corner_records(transfers, seed_counts=(3, 1, 1, 3)):
    return [
        make_forgetting_record(method, transfer + 0.001 * (seed - count // 2), seed, **settings)
        for (method, settings), transfer, count in zip(CORNERS, transfers, seed_counts, strict=True)
        for seed in range(count)
    ]


def get_verdicts(records):
    return {each.claim.id: each for each in evaluate_claims(EXPERIMENT, build_groups(records))}


def test_the_effects_on_a_worked_example():
    records = make_corner_records([-0.2, -0.18, -0.1, -0.04])
    for record in make_seed_records("blend", [0.4] * 3):  # a peer without the probe
        stages = {n: s.model_copy(update={"forgetting": []}) for n, s in record.stages.items()}
        records.append(replace(record, stages=stages))
    table = build_beta2_tables(build_groups(records)[0])[1]
    assert format_column(table, "ΔBWT")[-1] == "+0.160 ±0.004†"
    frame = table.to_frame()
    assert list(frame["ΔBWT"]) == pytest.approx([0.12, 0.04, 0.04, 0.16])
    assert list(frame["Share"]) == pytest.approx([0.6, 0.2, 0.2, 0.8])
    # Both: two variances of 0.001² / 3, each with t(2) = 4.303.
    assert frame["ΔBWT margin"].iloc[-1] == pytest.approx(4.303 * 0.001 * (2 / 3) ** 0.5, rel=1e-3)
    assert frame["Share margin"].iloc[-1] == pytest.approx(
        4.303 * 0.005 * (1.04 / 3) ** 0.5, rel=1e-3
    )
    assert (frame["ΔBWT p_value"] < 0.05).all()
    assert frame["ΔRecall@20"].abs().max() < 1e-9


def test_an_effect_is_stated_in_its_direction_and_needs_a_seed_variance():
    transfers = [-0.2, -0.25, -0.1, -0.15]
    verdicts = get_verdicts(make_corner_records(transfers))
    for claim_id, ending in [("beta2-forgetting", "less"), ("dropout-forgetting", "more")]:
        verdict = verdicts[claim_id]
        assert (verdict.status, verdict.is_side_check) == ("reproduced", False)
        assert verdict.claim.text.endswith(ending)
    single_seeds = make_corner_records(transfers, [1] * 4)
    assert get_verdicts(single_seeds)["beta2-forgetting"].status == "inconclusive"


def test_a_missing_corner_reads_not_run_and_gets_its_command():
    records = [r for r in make_corner_records([-0.2] * 4) if r.header.changes != {"dropout": 0.3}]
    records += make_seed_records("sa-caisr", [0.4] * 3) + make_seed_records(
        "sa-caisr", [0.4] * 3, beta2=0.999
    )
    records += make_seed_records("ader", [0.5] * 3, beta2=0.999)
    runs, effects = build_beta2_tables(build_groups(records)[0])
    assert {cell for row in effects.rows for cell in row[1:]} == {"not run"}
    assert get_notes(runs)["add-runs"] == [
        "isrbench run --dataset diginetica --method finetune --set dropout=0.3",
        "isrbench run --dataset diginetica --method retrain --set beta2=0.999",
    ]
    verdicts = get_verdicts(records)
    statuses = [verdicts[key].status for key in ("beta2-forgetting", "retrain-beta2", "ader-beta2")]
    assert statuses == ["not run", "not run", "reproduced"]
    assert verdicts["ader-beta2"].finding.evidence[0][0].header.method == "ader"


def test_corners_with_unequal_other_settings_give_no_effect():
    records = [r for r in make_corner_records([-0.2] * 4) if r.header.changes != {"dropout": 0.3}]
    records.append(make_forgetting_record("finetune", -0.1, dropout=0.3, max_epochs=1))
    assert get_verdicts(records)["beta2-forgetting"].status == "not run"


def test_a_main_effect_is_calibrated_when_two_corners_share_their_seed_noise():
    rng, weights, trial_count = np.random.default_rng(0), np.array([-1, -1, 1, 1]) / 2, 500
    bounded_count = independent_count = 0
    for _ in range(trial_count):
        values = rng.normal(0, 1, (2, 5, 1)).repeat(2, 0) + rng.normal(0, 0.1, (4, 5, 15))
        samples = [Sample(each, estimate_variance(each.mean(1))) for each in values]
        bounded, independent = (
            estimate_effect(weights, samples),
            estimate_contrast(*zip(weights, samples, strict=True)),
        )
        bounded_count += abs(bounded.value) > bounded.margin
        independent_count += abs(independent.value) > independent.margin
    assert bounded_count / trial_count <= 0.05 < independent_count / trial_count
