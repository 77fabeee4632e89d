import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from commands import run_command
from hypothesis import given, settings
from hypothesis import strategies as st
from records import (
    make_dataset_info,
    make_probed_records,
    make_synthetic_record,
    replace_header,
    replace_stage_fields,
    save_records,
    set_other_threads,
)
from typer.testing import CliRunner

from isrbench.baselines import ranking
from isrbench.baselines.registry import METHODS
from isrbench.baselines.strategies.ader import ADER
from isrbench.baselines.strategies.ewc import EWC, EWCSettings
from isrbench.bench.cli.main import app
from isrbench.bench.gate import fingerprint
from isrbench.bench.gate.records import CheckOptions, compare_records
from isrbench.bench.gate.tolerances import parse_metric_tolerances
from isrbench.bench.run_spec import RunSpec
from isrbench.bench.storage.format import write_record
from isrbench.bench.storage.store import Store
from isrbench.datasets.errors import InputError

VALUES = [0.5, 0.3, 0.4]


def get_failures(new, old, tolerances=(), **options):
    comparison = compare_records(
        new, old, CheckOptions(parse_metric_tolerances(tolerances), **options)
    )
    found = {row.outcome for row in comparison.rows} - {"ok", "improved"}
    assert comparison.passed == (bool(old) and not found)
    return found


def run_check(new, old, options=""):
    """Run `check --format json` in this process, and return its output."""
    save_records(Path("old"), old)
    save_records(Path("new"), new)
    arguments = f"check --results new --against old --format json --summary summary.md {options}"
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    output = json.loads(result.stdout)
    assert result.exit_code == (0 if output["passed"] else 1)
    return output


def get_rows(output):
    return {row["metric"]: row for row in output["rows"]}


def add_metric_offsets(record, shifts):
    """`record` with `shifts`, by metric, added to every stage."""
    stages = {
        index: stage.model_copy(
            update={"metrics": {key: v + shifts.get(key, 0) for key, v in stage.metrics.items()}}
        )
        for index, stage in record.stages.items()
    }
    return replace(record, stages=stages)


def test_the_command_fails_on_a_modified_record_and_on_an_empty_directory(monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    save_records(Path("old"), [make_synthetic_record("ewc", VALUES)])
    save_records(Path("new"), [make_synthetic_record("ewc", [0.5, 0.3, 0.41])])
    assert "passed" in run_command("check --results old --against old").stdout
    assert "+0.0050" in run_command("check --results new --against old", expect=1).stdout
    assert "**MOVED**" in Path("summary.md").read_text()
    assert "no records" in run_command("check --results new --against none", expect=1).stderr


@pytest.mark.parametrize(
    "values", [[0.5, 0.3, 0.403], [0.5, 0.3, 0.397], [0.51, 0.3, 0.4], [0.5, 0.31, 0.39]]
)
def test_a_move_either_way_fails_unless_it_is_allowed(values):
    new, old = [make_synthetic_record("ewc", values)], [make_synthetic_record("ewc", VALUES)]
    assert get_failures(new, old) == {"MOVED"}
    assert get_failures(new, old, tolerances=["0.02"]) == set()


def test_what_cannot_be_compared_fails():
    old = [make_synthetic_record("ewc", VALUES, seed) for seed in (0, 1)]
    other_data = make_dataset_info(content_hash="x")
    assert get_failures([make_synthetic_record("ader", VALUES)], old) == {"MISSING"}
    assert get_failures([make_synthetic_record("ewc", VALUES, dropout=0.2)], old) == {"MISSING"}
    assert get_failures(old[:1], old) == {"MISSING SEEDS"}
    assert get_failures([make_synthetic_record("ewc", VALUES[:2])], old) == {"MISSING STAGES"}
    assert get_failures([make_synthetic_record("ewc", VALUES, info=other_data)], old) == {
        "OTHER DATA"
    }
    assert get_failures([replace_header(each, protocol="sampled") for each in old], old) == {
        "OTHER PROTOCOL"
    }
    assert not compare_records(old, [], CheckOptions()).passed


def test_a_new_revision_is_compared_with_the_old_one_over_the_old_stages():
    new = [
        replace_header(make_synthetic_record("ewc", VALUES), revision=9),
        make_synthetic_record("ader", VALUES),
    ]
    assert get_failures(new, [make_synthetic_record("ewc", VALUES[:2])]) == set()


def test_stale_records_in_a_reused_directory_do_not_count_as_the_new_run(monkeypatch):
    old = [make_synthetic_record("ewc", VALUES)]
    replaced = [
        *old,
        make_synthetic_record("ewc", VALUES, info=make_dataset_info(content_hash="x")),
    ]
    assert get_failures(replaced, old) == {"OTHER DATA"}
    assert get_failures(replaced, replaced) == set()

    store = Store(Path("results"))
    write_record(store.get_record_path(old[0].header), old[0])
    store.register_run(RunSpec.from_overrides(make_dataset_info(), EWC, seed=1).header)
    assert store.read_records() == old
    monkeypatch.setattr(EWC, "revision", EWC.revision + 1)
    store.register_run(
        RunSpec.from_overrides(make_dataset_info(), EWC).header
    )  # and then it crashes
    assert get_failures(store.read_records(), old) == {"MISSING STAGES"}
    assert not compare_records(old, store.read_records(), CheckOptions()).passed


def test_the_spread_over_seeds_counts_only_where_a_run_cannot_repeat_exactly():
    def make_runs(shift):
        return [
            make_synthetic_record("ewc", [0.3 + 0.01 * seed + shift] * 3, seed) for seed in range(3)
        ]

    assert get_failures(make_runs(0.02), make_runs(0)) == {"MOVED"}
    assert get_failures(list(map(set_other_threads, make_runs(0.02))), make_runs(0)) == set()
    assert get_failures(list(map(set_other_threads, make_runs(0.05))), make_runs(0)) == {
        "MOVED"
    }  # over 6 × 0.0082
    assert (
        get_failures(
            [make_synthetic_record("ewc", [0.33] * 3, seed=7)], make_runs(0), any_seeds=True
        )
        == set()
    )


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0.6, 0.4, 0.5], set()),
        ([0.5, 0.3, 0.397], {"REGRESSED"}),
        ([0.49, 0.4, 0.5], {"REGRESSED"}),
        ([0.5, 0.4, 0.39], {"REGRESSED"}),  # the mean improves, and the largest change is a gain
        ([0.6, 0.4], {"MISSING STAGES"}),
    ],
)
def test_only_regressions_lets_gains_pass(values, expected):
    new, old = [make_synthetic_record("ewc", values)], [make_synthetic_record("ewc", VALUES)]
    assert get_failures(new, old, only_regressions=True) == expected


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    shifts=st.lists(st.integers(-30, 30), min_size=3, max_size=3),
    percentage=st.integers(0, 10),
    only_regressions=st.booleans(),
)
def test_a_relative_tolerance_bounds_every_stage(shifts, percentage, only_regressions):
    values = [value + shift / 1000 for value, shift in zip(VALUES, shifts, strict=True)]
    changes = [new / old - 1 for new, old in zip(values, VALUES, strict=True)]
    largest = max(-change if only_regressions else abs(change) for change in changes)
    tolerance = percentage + 0.01  # no change equals it
    new, old = [make_synthetic_record("ewc", values)], [make_synthetic_record("ewc", VALUES)]
    failures = get_failures(new, old, [f"{tolerance}%"], only_regressions=only_regressions)
    assert bool(failures) == (100 * largest > tolerance)


def test_tolerances_apply_per_metric():
    old = make_synthetic_record("ewc", VALUES)
    new = add_metric_offsets(old, {"recall@20": -0.02, "mrr@10": 0.004})
    output = run_check([new], [old], "--tolerance Recall@20=10% --tolerance 0.005")
    tolerances = {metric: row["tolerance"] for metric, row in get_rows(output).items()}
    assert output["passed"]
    assert tolerances["recall@20"] == pytest.approx(0.035)
    assert tolerances["stage 0 recall@20"] == pytest.approx(0.05)
    assert tolerances["mrr@10"] == tolerances["ndcg@20"] == 0.005

    rows = run_check([new], [old], "--tolerance recall@20=10%")["rows"]
    failed = [(row["metric"].split(",")[0], row["tolerance"]) for row in rows if not row["passed"]]
    assert failed == [("mrr@10", 0.001)] * 2  # the mean and the worst stage


def test_the_sampled_metrics_have_separate_tolerances():
    new, old = make_probed_records("sasrec", 0.4), make_probed_records("sasrec", 0.5)
    rows = run_check(new, old, "--tolerance sampled-rbo=0.2 --tolerance ndcg@10=0.2")["rows"]
    assert [row["metric"] for row in rows if not row["passed"]] == ["sampled ndcg@10"]
    assert run_check(new, old, "--tolerance sampled-ndcg@10=0.2 --tolerance sampled-rbo=0.2")[
        "passed"
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--tolerance nan", "'nan'"),
        ("--tolerance=-1%", "'-1%'"),
        ("--tolerance 5", "'5'"),
        ("--tolerance =0.1", "recall@10"),
        ("--tolerance recall@5=0.1", "'recall@5'"),
        ("--tolerance mrr@10=0.1,mrr@20=0.1", "'0.1,mrr@20=0.1'"),
        ("--tolerance mrr@10=0.1 --tolerance MRR@10=0.2", "mrr@10"),
        ("--max-time-increase inf", "--max-time-increase"),
        ("--max-memory-increase 1GB", "--max-memory-increase"),
        ("--method ewc,adr", "'adr'"),
        ("--dataset shop", "'shop'"),
        ("--dataset ,", "--dataset"),
    ],
)
def test_an_invalid_option_is_refused(options, cause):
    records = [make_synthetic_record("ewc", VALUES)]
    with pytest.raises(InputError, match=cause):
        run_check(records, records, options)


def test_filters_select_the_runs_to_check():
    shop = make_dataset_info("shop")
    old = [make_synthetic_record(method, VALUES) for method in ("ewc", "ader")]
    old.append(make_synthetic_record("ewc", VALUES, info=shop))

    def get_outcomes(options):
        return {row["run"]: row["outcome"] for row in run_check(old[:1], old, options)["rows"]}

    assert get_outcomes("--method ewc") == {"diginetica ewc": "ok", "shop ewc": "MISSING"}
    assert get_outcomes("--dataset diginetica,shop --method ader") == {"diginetica ader": "MISSING"}
    assert run_check(old[:1], old, "--dataset diginetica --method ewc")["passed"]
    empty = run_check(old[:1], old, "--dataset shop --method ader")
    assert (empty["passed"], empty["rows"]) == (False, [])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", {}),
        ("--max-time-increase 49%", {"Time (s)": "REGRESSED"}),
        ("--max-time-increase 51%", {"Time (s)": "ok"}),
        ("--max-time-increase 119", {"Time (s)": "REGRESSED"}),
        ("--max-time-increase 121", {"Time (s)": "ok"}),
        ("--max-memory-increase 0", {"Peak RAM (MB)": "REGRESSED"}),
        ("--max-memory-increase 11%", {"Peak RAM (MB)": "ok"}),
    ],
)
def test_costs_are_checked_against_their_limits(options, expected):
    old = make_synthetic_record("ewc", VALUES, minutes=2, ram=500)
    new = make_synthetic_record("ewc", VALUES, minutes=3, ram=550)
    rows = get_rows(run_check([new], [old], options))
    assert {metric: row["outcome"] for metric, row in rows.items() if row["old"] > 1} == expected
    assert run_check([old], [new], options)["passed"]


def test_costs_cover_the_updates_of_the_old_run_alone():
    old = make_synthetic_record("retrain", VALUES)
    old = replace(old, stages={index: old.stages[index] for index in (0, 2)})
    new = make_synthetic_record("retrain", VALUES)
    rows = get_rows(run_check([new], [old], "--max-time-increase 0 --max-memory-increase 0"))
    assert (rows["Time (s)"]["new"], rows["Peak RAM (MB)"]["new"]) == (240, 400)


def test_the_memory_limit_covers_the_gpu():
    record = make_synthetic_record("ewc", VALUES)
    old, new = (replace_stage_fields(record, "cost", gpu_peak_mb=peak) for peak in (100.0, 120.0))
    rows = run_check([new], [old], "--max-memory-increase 10%")["rows"]
    assert [row["metric"] for row in rows if not row["passed"]] == ["GPU peak (MB)"]


def test_a_cost_that_does_not_compare_fails():
    old = make_synthetic_record("ewc", VALUES)

    def list_failures(new):
        rows = run_check([new], [old], "--max-time-increase 50% --max-memory-increase 50%")["rows"]
        return [(row["metric"], row["outcome"]) for row in rows if not row["passed"]]

    time, memory = ("Time (s)", "NOT COMPARABLE"), ("Peak RAM (MB)", "NOT COMPARABLE")
    assert list_failures(set_other_threads(old)) == [time, memory]
    assert list_failures(replace_stage_fields(old, "cost", cpu_seconds=100.0)) == [time]


def test_json_has_numbers_and_the_summary_is_still_written():
    old = [make_synthetic_record(method, VALUES) for method in ("ewc", "ader")]
    output = run_check([add_metric_offsets(old[0], {"mrr@20": 0.01})], old, "--only-regressions")
    rows = get_rows(output)
    assert rows["mrr@20"] == pytest.approx(
        {"run": "diginetica ewc", "metric": "mrr@20", "outcome": "improved", "passed": True}
        | {"old": 0.35, "new": 0.36, "delta": 0.01, "tolerance": 0.001}
    )
    missing = {"run": "diginetica ader", "outcome": "MISSING", "passed": False}
    assert rows[None] == dict.fromkeys(rows["mrr@20"]) | missing
    assert "| improved |" in Path("summary.md").read_text()


def compute_shifted_ranks(scores, targets, compute_ranks=ranking.compute_ranks):
    return compute_ranks(scores, targets) + 1


@pytest.mark.parametrize(
    ("method", "fault"),
    [
        (
            "sa-caisr",
            ("isrbench.baselines.strategies.sa_caisr.compute_infonce", lambda *_: torch.zeros(())),
        ),
        ("ader", (ADER, "consolidate", lambda *_: None)),
        ("ewc", (EWC, "adjust_gradient", lambda _: None)),
        ("popularity", (ranking, "compute_ranks", compute_shifted_ranks)),
    ],
)
def test_the_fingerprint_catches(method, fault, monkeypatch):
    def get_outcome():
        return next(
            row.outcome for row in fingerprint.check_fingerprint().rows if row.run_name == method
        )

    monkeypatch.setattr(fingerprint, "METHODS", {method: METHODS[method]})
    monkeypatch.setattr(fingerprint, "_ABLATIONS", [])
    assert get_outcome() == "ok"
    monkeypatch.setattr(*fault)
    assert get_outcome() == "MOVED"


def test_a_changed_default_is_accepted_only_with_a_new_revision(monkeypatch):
    class Faster(EWCSettings):
        learning_rate: float = 0.05

    written = []
    monkeypatch.setattr(fingerprint, "METHODS", {"ewc": EWC})
    monkeypatch.setattr(fingerprint, "_ABLATIONS", [])
    monkeypatch.setattr(fingerprint, "write_baseline", lambda _, values: written.append(values))
    monkeypatch.setattr(EWC, "settings_type", Faster)
    with pytest.raises(InputError, match="raise their revision first: ewc"):
        fingerprint.accept_fingerprint()
    monkeypatch.setattr(EWC, "revision", 1, raising=False)
    fingerprint.accept_fingerprint()
    assert written[0]["ewc"]["default learning_rate"] == 0.05
