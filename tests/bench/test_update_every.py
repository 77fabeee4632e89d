"""Runs that train at every Nth stage, and test a stale model at the others."""

from pathlib import Path

import numpy as np
import pytest
from builders import INCREMENTAL_NAMES, make_method, make_random_events, store_events
from jobs import execute_in_process, make_small_run, plan_runs
from records import get_column, load_deterministic_fields

from isrbench.baselines import Method, Recommender, Settings
from isrbench.baselines.full_ranking import UNRANKED
from isrbench.bench import api
from isrbench.bench.evaluation.case_ranks import rank_known_cases
from isrbench.bench.evaluation.stage_loop import train_stages
from isrbench.bench.experiments.diagnostics import build_forgetting_blocks
from isrbench.bench.experiments.registry import build_groups
from isrbench.bench.experiments.report import build_report
from isrbench.bench.matrix import build_matrix
from isrbench.bench.run_spec import RunSpec
from isrbench.bench.storage.store import Store
from isrbench.datasets.cases import Cases, Prefixes
from isrbench.datasets.errors import InputError

STORE, OTHER_STORE = Store(Path("results")), Store(Path("other"))
# `restore` leaves `scores` to the next update, unless `is_complete`.
PLUGIN = """
import torch
from isrbench.baselines import Method

class Lazy(Method):
    is_complete = False
    counts, scores = torch.zeros(0), torch.zeros(30)
    def update(self, stage):
        counts = torch.bincount(torch.tensor(stage.train.targets), minlength=stage.items).float()
        counts[: len(self.counts)] += self.counts
        self.counts = self.scores = counts
    def score(self, prefixes):
        return self.scores.expand(len(prefixes), -1)
    def state(self):
        return {"counts": self.counts}
    def restore(self, state):
        self.counts = state["counts"]
        if self.is_complete:
            self.scores = self.counts

class Complete(Lazy):
    is_complete = True

class Restarting(Lazy):
    resumable = False
"""


@pytest.fixture(autouse=True)
def dataset():
    Path("lazy.py").write_text(PLUGIN)
    return store_events(make_random_events(stages=6))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("popularity", {0: [0], 3: [1, 2, 3], 5: [4, 5]}),
        ("scratch", {0: [0], 3: [1, 2, 3], 5: [4, 5]}),
        ("retrain", {0: [0], 3: [0, 1, 2, 3], 5: [0, 1, 2, 3, 4, 5]}),
    ],
)
def test_an_update_gets_the_stages_since_the_last(name, expected, dataset, monkeypatch):
    run, received = make_small_run(name, update_every=3), {}
    monkeypatch.setattr(
        run.method, "update", lambda _, stage: received.update({stage.index: stage})
    )
    trained = list(train_stages(run, dataset, range(6), update_last=True))
    assert [each.stage.index for each in trained] == [0, 0, 0, 3, 3, 5]
    assert received.keys() == expected.keys()
    for index, stage in received.items():
        parts = [dataset.get_stage(each, 0) for each in expected[index]]
        assert stage.train.targets.tolist() == [t for part in parts for t in part.train.targets]
        assert len(stage.validation) == sum(len(part.validation) for part in parts)
        assert stage.items == parts[-1].items


def test_a_stale_model_misses_the_items_that_it_has_not_seen(dataset):
    stale, current = (make_small_run("popularity", update_every=n, decay=1) for n in (3, 1))
    for run in (stale, current):
        execute_in_process(run, STORE)
    stale_stages, stages = (STORE.read_record(run.header).stages for run in (stale, current))
    for index, model_stage in enumerate([0, 0, 0, 3, 3]):
        cases, history = dataset.get_test_cases(index), dataset.get_history(model_stage, 0)
        counts = np.bincount(history.train.targets, minlength=history.items)
        expected = [
            (counts >= counts[target]).sum() if max(target, min(prefix)) < len(counts) else UNRANKED
            for prefix, target in zip(cases.prefixes, cases.targets, strict=True)
        ]
        stage, is_stale = stale_stages[index], index != model_stage
        assert STORE.read_ranks(stale.header, stage)["rank"].tolist() == expected
        assert stage.metrics["recall@20"] == np.mean(np.array(expected) <= 20)
        assert stage.unranked_cases == expected.count(UNRANKED)
        assert stage.test_cases == stages[index].test_cases
        assert stage.is_stale == is_stale == (UNRANKED in expected)
        assert (stage.cost.seconds == 0) == (stage.train_cases == 0) == is_stale
    rows = api.evaluate("results", cutoffs=[1000]).set_index("changes")["recall@1000"]
    assert rows['{"decay": 1.0, "update_every": 3}'] < rows['{"decay": 1.0}'] == 1


def test_a_stale_model_gets_no_item_that_it_has_not_seen(dataset):
    method = make_method("cooccurrence")
    method.update(dataset.get_stage(0, 0))
    prefixes = Prefixes.from_lists([[31, 4, 30, 7], [4], [32]])
    cases = Cases(prefixes, np.array([9, 30, 9]), np.arange(3))
    known = Cases(Prefixes.from_lists([[4, 7]]), np.array([9]), np.arange(1))
    expected = [*method.rank_cases(known, 30), UNRANKED, UNRANKED]
    assert rank_known_cases(method, cases, 30).ranks.tolist() == expected
    assert rank_known_cases(method, cases[1:], 30).ranks.tolist() == expected[1:]


@pytest.mark.parametrize("name", [*INCREMENTAL_NAMES, "lazy.py:Complete", "lazy.py:Restarting"])
def test_resuming_at_every_stage_equals_an_uninterrupted_run(name):
    run = make_small_run(name, update_every=2)
    executed = [execute_in_process(run, STORE, updates) for updates in range(4)]
    execute_in_process(run, OTHER_STORE, 3)
    assert load_deterministic_fields("results") == load_deterministic_fields("other")
    if run.method.resumable:
        assert executed[1:] == (
            [[1], [2], [3]] if run.method.carries_state else [[0, 1], [2], [2, 3]]
        )
    assert execute_in_process(run, STORE, 3) == []


def test_a_plugin_that_cannot_score_after_restore_stops_before_any_record():
    with pytest.raises(InputError, match="resumable = False"):
        execute_in_process(make_small_run("lazy.py:Lazy", update_every=2), STORE)
    assert STORE.read_records() == []
    assert execute_in_process(make_small_run("lazy.py:Lazy"), STORE, 1) == [0, 1]


def test_a_stateless_method_trains_once_for_each_update(dataset):
    run = make_small_run("retrain", update_every=2)
    jobs = {job: stages for job, stages in plan_runs([run], STORE).items() if not job.run.is_base}
    workloads = {
        tuple(stages): job.get_workload(stages).event_count for job, stages in jobs.items()
    }
    assert workloads == {(0, 1): 0, (2, 3): 3 * 320, (4,): 5 * 320}  # stage 0 is the shared base


def test_only_an_interval_above_1_is_part_of_the_id():
    default, first, second = (
        build_matrix(["small"], ["finetune"], settings=settings).runs[0]
        for settings in ({}, {"update_every": "1"}, {"finetune.update_every": "2"})
    )
    assert default.id == first.id != second.id
    assert (first.changes, second.changes) == ({}, {"update_every": 2})
    assert second.base == default.base


@pytest.mark.parametrize(
    ("name", "value"), [("ewc", 0), ("ewc", -1), ("ewc", 1.5), ("ewc", "x"), ("gru4rec", 2)]
)
def test_an_invalid_interval_is_refused(name, value):
    for key in ("update_every", f"{name}.update_every"):
        with pytest.raises(InputError, match="update_every"):
            build_matrix(["small"], [name], settings={key: value})


def test_a_plugin_field_of_that_name_is_not_a_schedule(dataset):
    class TeacherSettings(Settings):
        update_every: int = 100

    class Teacher(Method):
        name, settings_type = "teacher", TeacherSettings

    run = RunSpec.from_overrides(dataset.info, Teacher, 0, {"update_every": 5})
    assert (run.settings.update_every, run.schedule.interval) == (5, 1)


def test_reports_take_forgetting_from_the_stages_with_an_update():
    for name in ("finetune", "sa-caisr"):
        execute_in_process(run := make_small_run(name, update_every=3), STORE)
    probes = {
        index: [probe.metrics["recall@20"] for probe in stage.forgetting]
        for index, stage in STORE.read_record(run.header).stages.items()
    }
    assert probes[4] == probes[3]
    table = build_forgetting_blocks(build_groups(STORE.read_records())[0])[-1]
    actual = [get_column(table, title)[1].value for title in table.header[1:4]]
    expected = [probes[3][0] - probes[0][0], np.mean(probes[3][:3])]
    assert actual == pytest.approx([*expected, (probes[0][0] + probes[3][3]) / 2])
    assert build_report(STORE.read_records(), cites_papers=True)[0].blocks[0].name == "tally"


@pytest.mark.parametrize("last_stage", [4, 5])
def test_fit_updates_on_the_stages_since_the_last_update(last_stage, dataset):
    execute_in_process(make_small_run("popularity", update_every=3, decay=0), STORE)
    settings = {"update_every": 3, "decay": 0}
    api.fit(
        "small", "popularity", out="model", stages=last_stage, settings=settings, results="results"
    )
    targets = dataset.get_history(last_stage, 0, 4).train.targets
    expected = np.bincount(targets, minlength=dataset.get_catalogue_size(last_stage))
    assert Recommender.load("model").method.counts.tolist() == expected.tolist()


def test_tuning_scores_only_the_stages_with_an_update(dataset):
    options = {"trials": 1, "out": "best.toml", "settings": {"update_every": 2}}
    with pytest.raises(InputError, match="--stages 2"):
        api.tune("small", "popularity", stages=1, **options)
    *_, trained = train_stages(make_small_run("popularity", update_every=2), dataset, range(3))
    trials = api.tune("small", "popularity", stages=3, **options)
    assert trials.validation.tolist() == [trained.method.validate(trained.stage)]
    assert "update_every = 2" in Path("best.toml").read_text()
