"""The robustness demo trains for fewer epochs, and nothing else does."""

from pathlib import Path

import pytest
from builders import make_random_events, store_events
from jobs import execute_in_process

from isrbench.bench.experiments.reproduce import Request, plan_target
from isrbench.bench.matrix import build_matrix
from isrbench.bench.runner.resources import Resources
from isrbench.bench.storage.store import Store

STORE = Store(Path("results"))


def list_planned_epochs(target, dataset, settings, methods=("sasrec", "finetune")):
    request = Request([dataset], methods, [0], settings, 0, STORE, Resources(1, 1, "cpu"))
    plan, _ = plan_target(target, Path("out"), request)
    return sorted({(run.method.name, run.header.settings["max_epochs"]) for run in plan.runs})


@pytest.mark.parametrize(
    ("target", "settings", "expected"),
    [
        ("robustness", {}, [("finetune", 3), ("sasrec", 15)]),
        ("robustness", {"max_epochs": 50}, [("finetune", 50), ("sasrec", 50)]),
        ("all", {}, [("finetune", 100), ("sasrec", 15)]),
    ],
)
def test_the_limits_apply_to_the_robustness_demo(target, settings, expected):
    assert list_planned_epochs(target, "demo", settings) == expected


def test_another_dataset_has_no_limit():
    store_events(make_random_events())
    assert list_planned_epochs("robustness", "small", {}, ["sasrec"]) == [("sasrec", 300)]


def test_finished_runs_without_a_limit_are_used():
    settings = {"width": 2, "blocks": 1, "patience": 1, "learning_rate": 1e-9}
    execute_in_process(build_matrix(["demo"], ["finetune"], [0], settings).runs[0], STORE, 0)
    assert list_planned_epochs("robustness", "demo", settings) == [
        ("finetune", 100),
        ("sasrec", 15),
    ]
