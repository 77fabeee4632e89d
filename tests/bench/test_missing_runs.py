"""The table of what has not run, and its costs."""

from dataclasses import replace

from builders import INCREMENTAL_NAMES
from records import (
    make_dataset_info,
    make_synthetic_record,
    replace_stage_fields,
    set_other_threads,
)

from isrbench.bench.experiments import missing_runs

TABLE2 = "isrbench reproduce table2 --dataset shop --method"


def make_record(method, stages=range(3), hours=1, name="shop", origin="imported"):
    """Each of `stages` takes `hours` on a dataset with four stages of equal size."""
    record = make_synthetic_record(method, [0.1], info=make_dataset_info(name, origin=origin))
    cost = {"cpu_seconds": 3600 * hours, "test_seconds": 0, "probe_seconds": 0}
    stage = replace_stage_fields(record, "cost", **cost).stages[0]
    return replace(record, stages={n: stage.model_copy(update={"stage": n}) for n in stages})


def get_costs(monkeypatch, records, reference=()):
    """With `records`, Scratch lacks stage 1, EWC lacks stage 2, and ADER has not run."""
    stages = {"scratch": [0, 2], "ewc": [0, 1]}
    others = [
        make_record(name, stages.get(name, range(3)))
        for name in INCREMENTAL_NAMES
        if name != "ader"
    ]
    monkeypatch.setattr(
        missing_runs, "load_reference_records", lambda: map(set_other_threads, reference)
    )
    return dict(missing_runs.build_missing_runs_table([*others, *records])[0].rows)


def test_a_chain_counts_in_full_and_an_independent_stage_alone(monkeypatch):
    costs = get_costs(monkeypatch, [make_record("ader")])
    assert costs[f"{TABLE2} scratch,ewc"] == "4"
    assert costs["isrbench reproduce table4 --dataset shop"] == "9"
    assert costs["isrbench reproduce robustness --dataset ml-1m"] == "unknown"


def test_other_hardware_counts_only_for_a_method_that_ran_nowhere_else(monkeypatch):
    reference = [make_record(name, [0], 10) for name in ("ewc", "ader")]
    assert get_costs(monkeypatch, [], reference)[f"{TABLE2} scratch,ewc,ader"] == "34"


def test_the_demo_does_not_represent_real_data(monkeypatch):
    demo, real = (
        make_record("ader", [0], 500, "demo", "synthetic"),
        make_record("ader", [0], 10, "mall"),
    )
    assert get_costs(monkeypatch, [demo], [real])[f"{TABLE2} scratch,ewc,ader"] == "34"
