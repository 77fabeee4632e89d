"""Verdicts on records with chosen values."""

import math
from dataclasses import replace

import pytest
from records import (
    build_block,
    get_column,
    get_notes,
    get_tables,
    make_dataset_info,
    make_probed_records,
    make_seed_records,
    make_synthetic_record,
    replace_header,
    replace_stage_fields,
    set_other_threads,
)

from isrbench.bench.analysis.published import load_reference_records
from isrbench.bench.analysis.statistics import Estimate, Variance
from isrbench.bench.analysis.verdicts import check_size
from isrbench.bench.experiments.adam_beta2 import build_beta2_figure
from isrbench.bench.experiments.claims import build_verdict_tables, evaluate_claims
from isrbench.bench.experiments.registry import EXPERIMENTS
from isrbench.bench.experiments.report import build_claim_groups, build_report
from isrbench.bench.experiments.robustness.design import BACKBONES, LOSSES
from isrbench.bench.experiments.sa_caisr.design import BASELINES, COMPONENTS
from isrbench.bench.storage.format import Tuning
from isrbench.datasets.declarations import PAPER_DATASETS


def get_verdicts(records):
    """By claim id, the first verdict. One with a finding precedes "not run"."""
    groups = build_claim_groups(records, None)
    verdicts = [verdict for each in EXPERIMENTS for verdict in evaluate_claims(each, groups)]
    return {verdict.claim.id: verdict for verdict in reversed(verdicts)}


def get_statuses(records, *claim_ids):
    verdicts = get_verdicts(records)
    return [verdicts[claim_id].status for claim_id in claim_ids]


def get_side_check(records, claim_id):
    verdict = get_verdicts(records)[claim_id]
    assert verdict.is_side_check
    return verdict


def get_verdict_notes(records):
    verdicts = evaluate_claims(EXPERIMENTS[0], build_claim_groups(records, None))
    return get_notes(build_verdict_tables(EXPERIMENTS[0], verdicts)[0])


def make_table2_records(proposed, stage_count=3, noise=0.01, seed_step=0.0001, **options):
    means = dict.fromkeys(BASELINES, 0.3) | {"ader": 0.4, "sa-caisr": proposed}
    return [
        record
        for method, mean in means.items()
        for record in make_seed_records(
            method, [mean] * stage_count, seed_step, noise=noise, **options
        )
    ]


def test_claim_ids_are_unique():
    claim_ids = [claim.id for experiment in EXPERIMENTS for claim in experiment.claims]
    assert len(claim_ids) == len(set(claim_ids))


@pytest.mark.parametrize(
    ("proposed", "noise", "seed_step", "best", "gain"),
    [
        (0.415, 0.01, 0.0001, "reproduced", "reproduced"),  # The claimed gain is 3.6%.
        (0.404, 0.002, 0.0001, "reproduced", "not reproduced"),
        (0.405, 0.2, 0.0001, "inconclusive", "inconclusive"),
        (0.415, 0.01, 0.01, "inconclusive", "inconclusive"),
        (0.38, 0.01, 0.0001, "not reproduced", "not reproduced"),
    ],
)
def test_verdicts_follow_the_records(proposed, noise, seed_step, best, gain):
    records = make_table2_records(proposed, noise=noise, seed_step=seed_step)
    assert get_statuses(records, "best", "gain", "fisher") == [best, gain, "not run"]


@pytest.mark.parametrize("proposed", [0.1, 0.9])
def test_one_seed_decides_nothing_and_gets_the_command_that_adds_seeds(proposed):
    records = make_table2_records(proposed)[::3]
    verdicts = get_verdicts(records)
    for claim_id in ("best", "gain", "time", "memory", "epochs"):
        (estimate,) = verdicts[claim_id].finding.estimates.values()
        assert (verdicts[claim_id].status, estimate.margin) == ("inconclusive", math.inf)
    methods = ",".join(["sa-caisr", *BASELINES])
    command = f"isrbench run --dataset diginetica --method {methods} --seeds 0,1,2"
    assert get_verdict_notes(records)["add-seeds"] == [command]


def test_a_verdict_on_a_borrowed_variance_names_the_borrowers():
    records = [
        r for r in make_table2_records(0.45) if r.header.method != "ader" or not r.header.seed
    ]
    assert get_statuses(records, "best") == ["reproduced"]
    assert get_verdict_notes(records)["borrowed-variance"] == ["ADER on diginetica"]


@pytest.mark.parametrize(
    "options", [{"stage_count": 2}, {"info": "synthetic"}, {"info": "imported"}, {"max_epochs": 3}]
)
def test_partial_synthetic_and_altered_runs_are_only_side_checks(options):
    if "info" in options:
        options = {"info": make_dataset_info(origin=options["info"])}
    verdicts = get_verdicts(records := make_table2_records(0.45, **options))
    assert all(
        verdict.is_side_check or verdict.status == "not run" for verdict in verdicts.values()
    )
    tables = get_tables(build_report(records, cites_papers=True))
    assert set(get_column(tables["verdicts-sa-caisr"], "Verdict")) == {"not run"}
    assert tables["tally"].to_frame()["reproduced"].sum() == 0
    assert get_column(tables["checks-sa-caisr"], "Agrees")[0] == "yes"


@pytest.mark.parametrize(("mean", "expected"), [(0.3, "not reproduced"), (0.5, "not run")])
def test_one_baseline_can_refute_but_not_confirm(mean, expected):
    records = make_seed_records("ader", [0.4] * 3, noise=0.01) + make_seed_records(
        "sa-caisr", [mean] * 3
    )
    assert get_statuses(records, "best") == [expected]


def test_a_claim_omits_updates_that_tuning_has_seen_only_if_it_uses_the_tuned_run():
    tuning = Tuning(dataset="diginetica", trials=5, updates=2, seed=0, values={"dropout": 0.1})
    tuned = [
        replace_header(r, tuned=tuning)
        for r in make_seed_records("sa-caisr", [0.9, 0.9, 0.2], dropout=0.1)
    ]
    untuned = make_table2_records(0.45)
    assert get_statuses([*untuned, *tuned], "best") == ["reproduced"]
    assert get_side_check([*untuned[:-3], *tuned], "best").status == "not reproduced"


def test_each_component_is_judged_separately():
    records = [
        record
        for changes in COMPONENTS.values()
        for record in make_seed_records(
            "sa-caisr", [0.4 + 0.05 * (changes["fisher"] - changes["infonce"])] * 3, **changes
        )
    ]
    assert get_statuses(records, "fisher", "infonce") == ["reproduced", "not reproduced"]


def test_the_abstract_needs_all_four_datasets_and_one_machine():
    records = [
        record
        for data in PAPER_DATASETS
        for method, minutes, ram in [("ader", 10, 900), ("sa-caisr", 5, 800)]
        for record in make_seed_records(
            method, [0.4] * 3, info=make_dataset_info(data), minutes=minutes, ram=ram
        )
    ]
    assert get_statuses(records, "abstract-time", "abstract-memory") == [
        "reproduced",
        "not reproduced",
    ]
    assert get_statuses(records[:-3], "abstract-time") == ["not run"]
    moved = [*records[:-3], *map(set_other_threads, records[-3:])]
    assert get_statuses(moved, "abstract-time") == ["inconclusive"]


def make_cost_records(method, seconds, cpu_seconds, **environment):
    records = (
        replace_stage_fields(r, "environment", **environment)
        for r in make_seed_records(method, [0.4] * 3)
    )
    return [
        replace_stage_fields(r, "cost", seconds=seconds, cpu_seconds=cpu_seconds) for r in records
    ]


@pytest.mark.parametrize(
    "environment", [{"threads": 1}, {"threads": 2}, {"threads": 16}, {"threads": 1, "gpu": "H100"}]
)
@pytest.mark.parametrize(("seconds", "factor"), [(100, 6), (400, 1.4)])
def test_inflated_wall_time_decides_no_verdict(environment, seconds, factor):
    threads = environment["threads"]
    proposed = make_cost_records("sa-caisr", 180, 180 * threads, **environment)
    for wall, cpu, expected in [
        (1, 1, "not reproduced"),
        (factor, 1, "inconclusive"),
        (factor, factor, "reproduced"),
    ]:
        ader = make_cost_records("ader", seconds * wall, seconds * threads * cpu, **environment)
        assert get_statuses([*proposed, *ader], "time") == [expected]


def test_inflating_aders_wall_time_in_the_shipped_records_decides_no_verdict():
    records = [r for r in load_reference_records() if r.header.dataset.name == "diginetica"]
    for index, record in enumerate(records):
        for stage in record.stages.values() if record.header.method == "ader" else ():
            cost = stage.cost.model_copy(update={"seconds": 6 * stage.cost.seconds})
            stages = records[index].stages | {stage.stage: stage.model_copy(update={"cost": cost})}
            records[index] = replace(record, stages=stages)
    assert get_statuses(records, "time") == ["inconclusive"]


def test_a_shared_gpu_decides_no_verdict_on_time():
    shared = {"gpu": "H100", "shared_gpu": True}
    records = make_cost_records("sa-caisr", 10, 10, **shared) + make_cost_records(
        "ader", 99, 99, **shared
    )
    assert get_statuses(records, "time", "memory") == ["inconclusive", "not reproduced"]


def test_a_cost_takes_no_seed_variance_from_another_device():
    records = [
        replace_stage_fields(record, "environment", gpu="H100", shared_gpu=True)
        if record.header.seed
        else record
        for method, minutes in [("ader", 10), ("sa-caisr", 1)]
        for record in make_seed_records(method, [0.4] * 3, minutes=minutes)
    ]
    assert get_statuses(records, "time") == ["inconclusive"]
    command = "isrbench run --dataset diginetica --method sa-caisr,ader --seeds 0,3,4"
    assert get_verdict_notes(records)["add-seeds"] == [command]


@pytest.mark.parametrize(
    ("value", "error", "expected"),
    [
        (-0.42, 0.19, "inconclusive"),
        (-0.74, 0.01, "reproduced"),
        (-0.7, 0.01, "not reproduced"),
        (-0.75, math.inf, "inconclusive"),
    ],
)
def test_only_a_narrow_interval_reproduces_a_size(value, error, expected):
    assert check_size(Estimate(value, [Variance(error**2, 1000)]), -0.75) == expected


@pytest.mark.parametrize(("last", "expected"), [(0.51, "reproduced"), (0.53, "not reproduced")])
def test_the_moderate_k_is_chosen_on_validation_and_judged_on_test(last, expected):
    recalls = {
        16: (0.4, 0.4),
        32: (0.1, 0.9),
        64: (0.49, 0.49),
        128: (0.52, 0.52),
        255: (last, last),
    }
    records = [
        replace_stage_fields(record, "training", validation_curve=[validation])
        for k, (validation, test) in recalls.items()
        for record in make_seed_records("sa-caisr", [test] * 3, top_k=k)
    ]
    assert get_statuses(records, "moderate-k") == [expected]


def test_the_claims_on_beta2_use_the_runs_nearest_to_the_defaults():
    records = make_seed_records("finetune-b999", [0.5] * 3, max_epochs=1)
    records += make_seed_records("sa-caisr", [0.6] * 3, max_epochs=1)
    assert get_side_check(records, "default-beta2").claim.text.startswith("SA-CAISR")
    records += make_seed_records("finetune-b999", [0.8] * 3) + make_seed_records(
        "sa-caisr", [0.7] * 3
    )
    verdict = get_verdicts(records)["default-beta2"]
    (estimate,) = verdict.finding.estimates.values()
    assert (verdict.is_side_check, estimate.value) == (False, pytest.approx(0.1))
    assert verdict.claim.text.startswith("Finetune-b999")


def test_the_claims_on_beta2_are_stated_in_the_direction_that_holds():
    means = {"finetune-b999": 0.5, "sa-caisr": 0.4, "finetune": 0.3}
    records = [
        r for name, mean in means.items() for r in make_seed_records(name, [mean] * 3, noise=0.01)
    ]
    assert get_statuses(records, "equal-beta2", "default-beta2") == ["not run", "reproduced"]
    assert get_notes(build_block(build_beta2_figure, *records))["not-run"] == [
        "Finetune, dropout 0.3",
        "Finetune-b999, dropout 0.082",
        "SA-CAISR, β₂ = 0.999",
        "ADER, β₂ = 0.999",
        "Retrain, β₂ = 0.999",
    ]
    records += make_seed_records("sa-caisr", [0.6] * 3, noise=0.01, beta2=0.999)
    groups = build_claim_groups([*records, make_synthetic_record("retrain", [0.5] * 2)], None)
    verdicts = evaluate_claims(next(each for each in EXPERIMENTS if each.id == "own"), groups)
    verdicts = [verdict for verdict in verdicts if verdict.finding]
    assert [(v.status, v.data, v.finding.evidence[0][0].header.method) for v in verdicts] == [
        ("reproduced", "diginetica", "sa-caisr"),
        ("reproduced", "diginetica", "finetune-b999"),
    ]


@pytest.mark.parametrize(
    ("sampled", "full", "expected"),
    [(30, 90, "reproduced"), (2, 40, "inconclusive"), (2, 9, "not reproduced")],
)
def test_the_rank_drop_is_judged_in_both_rankings(sampled, full, expected):
    records = make_probed_records("sasrec", sampled, full, make_dataset_info("ml-1m"))
    assert get_statuses(records, "base-rank-drop") == [expected]
    assert get_statuses(records[:1], "base-rank-drop") == ["inconclusive"]


@pytest.mark.parametrize(
    ("changed", "expected"), [({}, "reproduced"), ({"gru4rec-mp": 0.3}, "not reproduced")]
)
def test_stability_must_improve_on_every_backbone(changed, expected):
    means = {
        backbone + loss: 0.5 if loss else 0.4 for backbone in BACKBONES for loss in LOSSES
    } | changed
    info = make_dataset_info("ml-100k")
    records = [
        r for name, mean in means.items() for r in make_probed_records(name, mean, info=info)
    ]
    assert get_statuses(records, "mp-stability") == [expected]
