"""The time estimator, on stages with chosen times."""

from datetime import timedelta

import pytest
from builders import INCREMENTAL_NAMES, make_method
from records import get_small_dataset, run_small_stage

from isrbench.baselines.registry import METHODS
from isrbench.bench.evaluation.stage_evaluation import run_stage
from isrbench.bench.runner.estimate import TimeEstimator, Workload, get_core_seconds

STAGE_EVENTS = [100, 200, 400, 800]


def add_stage(estimator, method, seconds, *, dataset="a", day=0, items=19_000, **environment):
    """Add stage 1, which has 200 events."""
    origin = "synthetic" if dataset == "demo" else "imported"
    info = get_small_dataset().info.model_copy(
        update={"name": dataset, "origin": origin, "stage_events": STAGE_EVENTS}
    )
    stage = run_small_stage(method, 1)
    costs = {"total_seconds": seconds, "cpu_seconds": 2 * seconds}
    changes = {
        "items": items,
        "cost": stage.cost.model_copy(update=costs | {"test_seconds": 1, "probe_seconds": 3}),
        "environment": stage.environment.model_copy(update=environment),
        "finished": stage.finished + timedelta(days=day),
    }
    estimator.add_stages(METHODS[method], info, [stage.model_copy(update=changes)])


def estimate_stage_two(estimator, method, dataset="a", item_count=None):
    workload = Workload.from_stages(METHODS[method], dataset, STAGE_EVENTS, [2], item_count)
    return estimator.estimate_seconds(workload)


@pytest.mark.parametrize(
    ("method", "indices", "expected"),
    [("finetune", [1, 2], 600), ("retrain", [1, 2], 1000), ("gru4rec", [0], 1500)],
)
def test_a_workload_counts_the_events_that_the_method_trains_on(method, indices, expected):
    assert Workload.from_stages(METHODS[method], "a", STAGE_EVENTS, indices).event_count == expected


def test_the_latest_machine_is_preferred_and_the_same_method_before_it():
    estimator = TimeEstimator()
    add_stage(estimator, "finetune", 100, day=2, threads=1)
    add_stage(estimator, "finetune", 10, day=1, threads=16)
    assert estimate_stage_two(estimator, "finetune") == pytest.approx(200)
    add_stage(estimator, "scratch", 7, day=3, threads=3)
    assert estimate_stage_two(estimator, "finetune") == pytest.approx(110)
    assert estimate_stage_two(estimator, "ewc") == pytest.approx(14)


def test_a_method_without_gradient_steps_estimates_only_itself():
    estimator = TimeEstimator()
    add_stage(estimator, "popularity", 1)
    assert estimate_stage_two(estimator, "popularity") == pytest.approx(2)
    assert estimate_stage_two(estimator, "finetune") is None


@pytest.mark.parametrize("method", INCREMENTAL_NAMES)
def test_only_a_method_with_gradient_steps_borrows_a_neural_rate(method):
    estimator = TimeEstimator()
    add_stage(estimator, "finetune", 10)
    instance = make_method(method)
    _, update = (run_stage(instance, get_small_dataset(), index) for index in (0, 1))
    test_only_seconds = 2 * (1 + 3)  # stage 2 has twice the events of stage 1
    is_test_only = estimate_stage_two(estimator, method) == pytest.approx(test_only_seconds)
    assert is_test_only == (update.training.steps == 0)


def test_another_dataset_is_scaled_by_the_catalogue_and_real_data_is_preferred():
    estimator = TimeEstimator()
    add_stage(estimator, "finetune", 1000, dataset="demo")
    assert estimate_stage_two(estimator, "finetune", "b") is None
    assert estimate_stage_two(estimator, "finetune", "b", 19_000) == pytest.approx(2000)
    add_stage(estimator, "finetune", 10)
    assert estimate_stage_two(estimator, "finetune", "b", 3 * 19_000) == pytest.approx(40)


def test_core_seconds_exclude_gpu_stages():
    estimator = TimeEstimator(get_core_seconds)
    add_stage(estimator, "finetune", 10)
    add_stage(estimator, "finetune", 1, day=1, gpu="any")
    assert estimate_stage_two(estimator, "finetune") == pytest.approx(48)
