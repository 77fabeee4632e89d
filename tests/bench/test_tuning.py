"""Hyperparameter search: sampling, pruning, resuming and the settings file."""

import json
import os
import re
import shutil
import signal
import tomllib
from contextlib import nullcontext
from pathlib import Path
from queue import Queue
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from builders import make_random_events, store_events
from commands import read_csv, run_command, start_command
from jobs import InProcessExecutor

from isrbench.baselines import Choice
from isrbench.baselines.registry import METHODS
from isrbench.baselines.strategies.window import Window
from isrbench.bench import api
from isrbench.bench.matrix import build_matrix, read_settings
from isrbench.bench.run_spec import RunSpec
from isrbench.bench.runner.executors import create_executor
from isrbench.bench.runner.resources import Resources
from isrbench.bench.tuning import tune
from isrbench.bench.tuning.search import Search
from isrbench.bench.tuning.trial import Trial, should_prune
from isrbench.datasets.errors import InputError
from isrbench.datasets.staged import StagedDataset
from isrbench.datasets.store import get_prepared_path, read_dataset

SMALL = {"width": 8, "max_epochs": 2}
HILL = """
import torch
from isrbench.baselines import *

class HillSettings(Settings):
    x: float = 0.0
    n: int = 2

class Hill(Method):
    settings_type = HillSettings
    search_space = {"x": Range(0, 1), "n": Range(1, 4)}
    def update(self, stage):
        if self.settings.x > 0.95:
            raise FloatingPointError
        for _ in range(6):
            self.context.on_validation_score(self.validate(stage))
    def validate(self, stage):
        return 1 - abs(self.settings.x - 0.7)
    def score(self, prefixes):
        raise NotImplementedError
"""


@pytest.fixture(autouse=True)
def run_trials_in_process(monkeypatch):
    monkeypatch.setattr(tune, "create_executor", InProcessExecutor)


@pytest.fixture
def worker_processes(monkeypatch):
    monkeypatch.setattr(tune, "create_executor", create_executor)


def read_history(results):
    return next(Path(results, "tuning").glob("*.json")).read_text()


def test_the_search_starts_at_the_defaults_improves_and_prunes(small_dataset):
    Path("hill.py").write_text(HILL)
    trials = api.tune("small", "hill.py:Hill", trials=30, out="best.toml")
    assert (trials.x[0], trials.n[0], len(trials)) == (0, 2, 30)
    assert set(trials.state) >= {"complete", "pruned"}
    assert "pruned" not in set(trials.state[:5])
    best = tomllib.loads(Path("best.toml").read_text())["Hill"]
    assert best["x"] == trials.x[trials.validation.idxmax()] == pytest.approx(0.7, abs=0.05)
    assert isinstance(best["n"], int)


def test_a_choice_starts_nearest_to_the_default_and_samples_only_its_values(small_dataset):
    space = '{"x": Choice([0.7, 0.1, 0.4]), "n": Choice([1, 10])}'
    Path("hill.py").write_text(f"{HILL}    search_space = {space}")
    trials = api.tune("small", "hill.py:Hill", trials=8, out="best.toml")
    assert (trials.x[0], trials.n[0]) == (0.1, 1)
    assert (set(trials.x), set(trials.n)) == ({0.1, 0.4, 0.7}, {1, 10})
    assert tomllib.loads(Path("best.toml").read_text())["Hill"]["x"] == 0.7


@pytest.mark.parametrize("jobs", [1, 3])
def test_a_discrete_search_tries_each_point_once_and_ends(small_dataset, jobs):
    space = '{"x": Choice([0.7, 0.1, 0.4]), "n": Range(1, 4)}'
    Path("hill.py").write_text(f"{HILL}    search_space = {space}")
    trials = api.tune("small", "hill.py:Hill", trials=20, jobs=jobs, out="best.toml")
    expected = [(x, n) for x in (0.1, 0.4, 0.7) for n in (1, 2, 3, 4)]
    assert sorted(zip(trials.x, trials.n, strict=True)) == expected
    assert tomllib.loads(Path("best.toml").read_text())["Hill"]["tuned"]["trials"] == 12


def test_the_mixed_loss_searches_the_grid_of_its_paper(small_dataset):
    (run,) = build_matrix(["small"], ["tisasrec-mp-ml"]).runs
    space = {key: each.choices for key, each in Search.from_run(run, [], 1).space.items()}
    counts, weights = (1, 3, 10), pytest.approx([10**-n for n in range(6)])
    assert space == {
        "positives": counts,
        "negatives": counts,
        "negative_weight": weights,
        "margin_weight": weights,
    }


def test_a_trial_is_pruned_for_a_bad_stage_after_a_good_one(small_dataset):
    """The first five trials score 0.4 at each stage. The sixth scores 0.5, then 0.01."""
    code = (
        HILL
        + """
class TwoStage(Hill):
    scores = iter([0.4] * 10 + [0.5, 0.01] + [0.5, 0.5])
    def update(self, stage):
        self.value = next(self.scores) if stage.index else 0
        for _ in range(6):
            self.context.on_validation_score(self.value)
    def validate(self, stage):
        return self.value
"""
    )
    Path("hill.py").write_text(code)
    trials = api.tune("small", "hill.py:TwoStage", trials=7, stages=2, out="best.toml")
    assert trials.state.tolist() == ["complete"] * 5 + ["pruned", "complete"]


@pytest.mark.parametrize(
    ("trial_count", "epoch", "score", "expected"),
    [(5, 4, 0.29, True), (5, 4, 0.3, False), (5, 3, 0, False), (4, 4, 0, False), (5, 9, 0.4, True)],
)
def test_pruning_compares_with_the_median_at_the_same_epoch(trial_count, epoch, score, expected):
    """The medians are 0.3 at epoch 4, and 0.5 from epoch 5, where the trials stop."""
    trials = [
        Trial(values={}, state="complete", quality=0, curve={4: n / 10, 5: (n + 2) / 10})
        for n in range(1, trial_count + 1)
    ]
    trials.append(Trial(values={}, state="pruned", quality=None, curve={4: 0}))
    assert should_prune(trials, 0, epoch, score) is expected


def test_the_api_trains_as_a_worker_does_and_leaves_the_process_alone(
    small_dataset, worker_processes
):
    code = (
        HILL
        + """
class Probe(Hill):
    def validate(self, stage):
        flushes_denormals = torch.tensor(1e-40).mul(1).item() == 0
        return torch.get_num_threads() + flushes_denormals / 2
"""
    )
    Path("hill.py").write_text(code)
    trials = api.tune("small", "hill.py:Probe", trials=1, threads=3, out="best.toml")
    assert trials.validation.tolist() == [3.5]
    assert (torch.get_num_threads(), torch.tensor(1e-40).mul(1).item() > 0) == (1, True)


class ShuffledExecutor(InProcessExecutor):
    """Ends a random running trial whenever the search has none to start, until `stop_after`."""

    def __init__(self, resources, seed, stop_after=None):
        super().__init__(resources)
        self.rng, self.stop_after = np.random.default_rng(seed), stop_after
        self.running, self.finished_count, self.max_running = [], 0, 0

    def launch_task(self, *arguments):
        self.running.append(arguments)
        self.max_running = max(self.max_running, len(self.running))
        return SimpleNamespace(stop=lambda: None)

    def create_queue(self):
        def get_message(timeout):
            if queue.empty():
                if self.finished_count == self.stop_after:
                    raise KeyboardInterrupt
                arguments = self.running.pop(self.rng.integers(len(self.running)))
                InProcessExecutor.launch_task(self, *arguments)
                self.finished_count += 1
            return queue.get()

        queue = Queue()
        return SimpleNamespace(put=queue.put, get=get_message)


def test_parallel_trials_depend_on_neither_their_order_nor_interruptions(
    small_dataset, monkeypatch
):
    def run_search(results, seed, stop_after=None):
        executor = ShuffledExecutor(Resources(3, 1, "cpu"), seed, stop_after)
        monkeypatch.setattr(tune, "create_executor", lambda _: executor)
        monkeypatch.setattr("isrbench.bench.tuning.scheduling.Queue", executor.create_queue)
        with pytest.raises(KeyboardInterrupt) if stop_after else nullcontext():
            api.tune("small", "hill.py:Hill", trials=18, jobs=3, results=results, out="best.toml")
        return executor

    Path("hill.py").write_text(HILL)
    assert run_search("whole", 0).max_running == 3
    finished_counts, waiting_counts = [], []
    for seed, stop_after in enumerate([4, 5, 5, None], 1):
        finished_counts.append(run_search("pieces", seed, stop_after).finished_count)
        waiting_counts.append(len(list(Path("pieces/.work").rglob("trial-*.json"))))
    assert sum(finished_counts) == 18  # no finished trial ran again
    assert (max(waiting_counts) > 0, waiting_counts[-1]) == (True, 0)
    assert read_history("pieces") == read_history("whole")
    trials = json.loads(read_history("whole"))
    assert len({trial["values"]["x"] for trial in trials}) == 18
    assert "pruned" in {trial["state"] for trial in trials}


def test_a_failing_trial_names_its_line_and_keeps_the_finished_ones(
    small_dataset, worker_processes
):
    Path("hill.py").write_text(HILL.replace("1 - abs(", "1 / (not self.settings.x) - abs("))
    with pytest.raises(InputError, match=r"ZeroDivisionError.*\(hill.py, line 18\)"):
        api.tune("small", "hill.py:Hill", trials=3, out="best.toml")
    assert [trial["values"]["x"] for trial in json.loads(read_history("results/local"))] == [0]


def test_every_window_is_scored_on_the_newest_stage_and_none_is_pruned(small_dataset, monkeypatch):
    known_counts = []
    monkeypatch.setattr(Window, "search_space", {"window": Choice([1, 2])})
    monkeypatch.setattr(Window, "validate", lambda _, stage: len(stage.validation))
    monkeypatch.setattr("isrbench.bench.tuning.scheduling.STARTUP_TRIALS", 1)
    monkeypatch.setattr(
        "isrbench.bench.tuning.trial.should_prune",
        lambda trials, *_: known_counts.append(len(trials)),
    )
    trials = api.tune("small", "window", trials=4, settings=SMALL, out="best.toml")
    expected = len(read_dataset(get_prepared_path("small")).get_stage(1, 0).validation)
    assert (set(trials.window), set(trials.validation)) == ({1, 2}, {expected})
    assert set(known_counts) == {0}


def test_a_nan_validation_score_is_never_the_best(small_dataset):
    code = HILL.replace("1 - abs(self.settings.x - 0.7)", "self.settings.x or float('nan')")
    Path("hill.py").write_text(code)
    trials = api.tune("small", "hill.py:Hill", trials=3, out="best.toml")
    assert (trials.state[0], trials.best[0]) == ("diverged", False)


def test_a_released_search_resumes():
    released = Path(__file__).parents[1] / "released" / "demo-popularity-269c3fcdc462dc24.json"
    Path("results/local/tuning").mkdir(parents=True)
    path = Path(shutil.copy(released, "results/local/tuning"))
    assert len(api.tune("demo", "popularity", trials=4, out="best.toml")) == 4
    *old_trials, new_trial = json.loads(path.read_text())
    assert old_trials == json.loads(released.read_text())
    assert new_trial.keys() == old_trials[0].keys()


def test_the_time_left_ignores_a_slow_first_trial(small_dataset, monkeypatch, capsys):
    clock = SimpleNamespace(
        monotonic=iter([0, 5000, 5010, 5010, 5040, 5040, 5050, 5050, 5060]).__next__
    )
    monkeypatch.setattr("isrbench.bench.tuning.scheduling.time", clock)
    api.tune("small", "popularity", trials=5, out="best.toml")
    shown = re.findall(r"trial (\d).*about (\d+) s left", capsys.readouterr().err)
    assert shown == [("2", "30"), ("3", "40"), ("4", "17")]


def test_tuning_sees_no_test_data(monkeypatch):
    events = make_random_events()
    store_events(events, "small")
    later = events.stage > 1
    events.loc[later, "item"] = np.random.default_rng(0).permutation(events.item[later])
    store_events(events, "scrambled")
    monkeypatch.delattr(StagedDataset, "get_test_cases")
    methods = ["sa-caisr", "scratch", "cooccurrence"]
    first, second = (
        api.tune(name, methods, trials=3, settings=SMALL, out="best.toml")
        for name in ("small", "scrambled")
    )
    pd.testing.assert_frame_equal(first, second)
    assert first.method.value_counts().tolist() == [3, 3, 3]
    assert first.validation.nunique() > 2


def test_a_killed_search_resumes_and_run_records_its_settings_as_tuned(small_dataset):
    small = "--set width=8 --set max_epochs=5 --set patience=9 --set batch_size=64"
    command = f"tune --dataset small --method ewc --trials 8 --jobs 2 --threads 1 {small}"
    command += " --out best.toml"
    with start_command(f"{command} --results killed") as tuner:
        next(line for line in tuner.stderr if "trial 2:" in line)
        os.kill(tuner.pid, signal.SIGKILL)
    resumed = run_command(f"{command} --results killed").stderr
    assert "trial 2:" not in resumed
    assert "trial 8:" in resumed
    run_command(f"{command} --results uninterrupted")
    logs = [read_history(name) for name in ("killed", "uninterrupted")]
    assert logs[0] == logs[1]

    run = "run --dataset small --method ewc --stages 1 --settings best.toml"
    assert re.search(r"EWC \(8 trials", run_command(run).stdout)
    assert "8 trials" not in run_command(f"{run} --set dropout=0.5").stdout
    rows = read_csv(run_command("export"))
    assert (rows.tuned == ~rows.changes.str.contains('"dropout": 0.5,')).all()
    # A trial's objective equals the validation score of the run that `run` trains.
    paths = Path("results/local/small").glob("*.jsonl")
    (record,) = [path for path in paths if '"trials"' in path.read_text()]
    curve = json.loads(record.read_text().splitlines()[2])["training"]["validation_curve"]
    assert max(curve) == max(trial["quality"] or 0 for trial in json.loads(logs[0]))


def test_tuning_takes_the_base_model_that_a_run_has_left(small_dataset):
    api.run("small", "finetune", stages=0, settings=SMALL, results="ran", jobs=1, device="cpu")
    after_run, without_run = (
        api.tune("small", "ewc", trials=2, settings=SMALL, results=name, out="o.toml", device="cpu")
        for name in ("ran", "fresh")
    )
    pd.testing.assert_frame_equal(after_run, without_run)
    trained = [len(list(Path(name).rglob("base-*.safetensors"))) for name in ("ran", "fresh")]
    assert trained == [0, 1]


@pytest.mark.parametrize("name", METHODS)
def test_every_method_has_ranges_that_hold_its_defaults(small_dataset, name):
    run_spec = RunSpec.from_overrides(small_dataset, METHODS[name])
    for key in Search.from_run(run_spec, {}, 1).space:
        default = getattr(run_spec.settings, key)
        assert run_spec.method.search_space[key].find_nearest(default) == default


def test_fixing_every_range_leaves_nothing_to_tune(small_dataset):
    with pytest.raises(InputError, match="finetune has nothing to tune"):
        api.tune("small", "finetune", trials=1, settings={"dropout": 0}, out="best.toml")


def test_searches_share_a_file_and_a_run_may_take_part_of_it(small_dataset):
    file, replaced = Path("best.toml"), Path("results/local/tuning/replaced")
    api.tune("small", "cooccurrence", trials=1, out=file)
    api.tune("small", "popularity", trials=2, out=file)
    assert not replaced.exists()
    edited = file.read_text().replace("[popularity]", "# mine\n[popularity]")
    file.write_text(edited)
    api.tune("small", "cooccurrence", trials=2, out=file)
    assert [copy.read_text() for copy in replaced.iterdir()] == [edited]
    assert tomllib.loads(file.read_text())["popularity"] == tomllib.loads(edited)["popularity"]
    settings = read_settings(Path("best.toml"), [])
    run_specs = build_matrix(["small"], ["cooccurrence", "finetune"], [0], settings).runs
    assert [run_spec.tuning and run_spec.tuning.trials for run_spec in run_specs] == [2, None]
    for method, flags in [("finetune", []), ("popularity", ["cooccurrence.decay=1"])]:
        with pytest.raises(InputError, match="cooccurrence is not among"):
            build_matrix(["small"], [method], [0], read_settings(file, flags))


@pytest.mark.parametrize(
    "content", [b"[popularity]\ndecay = 0.5", b"patience = 3", b"a,b", b"\xff"]
)
def test_a_file_that_tuning_did_not_write_is_refused_before_any_trial(small_dataset, content):
    Path("mine.toml").write_bytes(content)
    Path("directory").mkdir()
    for out in ("mine.toml", "directory"):
        with pytest.raises(InputError, match=out):
            api.tune("small", "popularity", trials=1, out=out)
    assert Path("mine.toml").read_bytes() == content
    assert not Path("results/local/tuning").exists()


def test_the_suggested_command_runs_in_the_same_directory(small_dataset):
    stderr = run_command(
        "tune --dataset small --method popularity --trials 1 --results there"
    ).stderr
    run_command(stderr.partition("Use it with: isrbench ")[2].strip())
    assert api.load("there").tuned.all()
    assert list(api.load("there").method.unique()) == ["popularity"]
