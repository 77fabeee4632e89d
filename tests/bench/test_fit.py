"""`fit`: the model equals the benchmark's, and its directory is self-contained."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from builders import INCREMENTAL_NAMES
from commands import read_csv, run_command, save_examples, write_files
from jobs import execute_in_process
from models import STORE, append_events, fit_model, import_events, make_run
from safetensors import safe_open
from typer.testing import CliRunner

from isrbench.baselines import Recommender
from isrbench.bench import api
from isrbench.bench.cli.main import app
from isrbench.bench.evaluation import stage_loop
from isrbench.datasets.errors import InputError
from isrbench.datasets.store import get_prepared_path, read_dataset, read_raw_ids

PLUGINS = {
    "lab/my-counts.py": """
import random
from pathlib import Path

import torch
from helpers.smoothing import OFFSET
from isrbench.baselines import Method

Path("executed").touch()

class Counts(Method):
    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.scale = random.random()
    def update(self, stage):
        self.counts = torch.bincount(torch.as_tensor(stage.train.targets), minlength=stage.items)
    def score(self, prefixes):
        return self.scale * (self.counts + OFFSET).expand(len(prefixes), -1)
    def state(self):
        return {"counts": self.counts}
    def restore(self, state):
        self.counts = state["counts"]

class IncompleteState(Counts):
    def update(self, stage):
        super().update(stage)
        self.scale = 2.0

class FailsAtStage2(Counts):
    def update(self, stage):
        super().update(stage)
        assert stage.index < 2
""",
    "lab/helpers/smoothing.py": "OFFSET = 0.5",
    "lab/tempered.py": """
from isrbench.baselines import NeuralMethod

class Tempered(NeuralMethod):
    def score(self, prefixes):
        return super().score(prefixes) / 2
""",
}
COUNTS = "lab/my-counts.py:Counts"


@pytest.fixture(autouse=True)
def prepare_inputs():
    import_events()
    save_examples()
    write_files(PLUGINS)


@pytest.fixture
def trained_stages(monkeypatch):
    """The index of each stage that this process trains on."""
    indices, train_stage = [], stage_loop.train_stage

    def record_stage(method, dataset, index, *arguments, **options):
        indices.extend([index] * options["update"])
        return train_stage(method, dataset, index, *arguments, **options)

    monkeypatch.setattr(stage_loop, "train_stage", record_stage)
    return indices


def assert_benchmark_scores(recommender, run, stage_index):
    """Compare with a run from nothing, on the test prefixes of stage `stage_index`."""
    path = get_prepared_path("shop")
    dataset, item_ids = read_dataset(path), read_raw_ids(path, "item")
    *_, trained = stage_loop.train_stages(run, dataset, range(stage_index + 1))
    cases = dataset.get_test_cases(stage_index)
    expected = trained.method.score(cases.prefixes).numpy()
    sessions = {row: [item_ids[i] for i in prefix] for row, prefix in enumerate(cases.prefixes)}
    frame = recommender.recommend(sessions, top_k=1000).to_frame()
    scores = frame.pivot(index="user_id", columns="item_id", values="score")
    assert scores.shape == expected.shape
    np.testing.assert_allclose(scores[item_ids[: expected.shape[1]]], expected, 1e-5, 1e-6)
    (single,) = recommender.recommend({0: sessions[0]}).values()
    np.testing.assert_allclose([s for _, s in single], np.sort(expected[0])[::-1][:20], 1e-4, 1e-6)
    return scores, [item_ids[target] for target in cases.targets]


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        *((name, {}) for name in INCREMENTAL_NAMES if name != "frozen"),
        ("finetune", {"backbone": "gru4rec"}),
        ("window", {"backbone": "core", "fresh": True}),
        ("finetune", {"precision": "float64"}),
    ],
)
def test_scores_equal_those_that_the_benchmark_later_tests(method, settings):
    recommender = Recommender.load(fit_model(method, **settings))
    append_events(3)
    run = make_run(method, **settings)
    scores, targets = assert_benchmark_scores(recommender, run, 2)
    execute_in_process(run, STORE)
    ranks = np.array([(row >= row[targets[index]]).sum() for index, row in scores.iterrows()])
    recorded = STORE.read_record(run.header).stages[2].metrics
    assert np.mean((ranks <= 20) / ranks) == pytest.approx(recorded["mrr@20"], abs=1e-3)
    assert (recommender.manifest.stage, recommender.manifest.run_id) == (2, run.id)


@pytest.mark.parametrize(
    ("method", "settings", "needs_trust"),
    [
        (COUNTS, {}, True),
        ("lab/tempered.py:Tempered", {}, True),
        ("ewc", {"backbone": "gru.py:GRU"}, True),
        ("blend", {"backbone": "gru.py:GRU"}, True),
        ("anchored.py:Anchored", {}, False),
        ("projected.py:Projected", {"backbone": "gru.py:GRU"}, True),
    ],
)
def test_a_plugin_model_scores_as_the_benchmark_does(method, settings, needs_trust):
    directory = fit_model(method, **settings)
    append_events(3)
    recommender = Recommender.load(directory, trust_code=needs_trust)
    assert_benchmark_scores(recommender, make_run(method, **settings), 2)
    if needs_trust:
        with pytest.raises(InputError, match="--trust-code"):
            Recommender.load(directory)


def test_the_commands_need_nothing_but_the_directory(tmp_path):
    command = f"fit --dataset shop --method {COUNTS} --out model --results results --device cpu"
    assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0
    expected = Recommender.load("model", trust_code=True).recommend({"u": ["i1"]}, 3).to_frame()
    assert not any(str(tmp_path).encode() in path.read_bytes() for path in Path("model").iterdir())
    for name in ("lab", "data", "results"):
        shutil.rmtree(name)
    Path("model").rename("moved")
    Path("executed").unlink()
    write_files({"today.csv": "user,item,time\nu,i1,2024-01-01\nu,new,2024-01-02\n"})
    process = run_command(
        "recommend --model moved --input today.csv --top-k 3 --format csv --trust-code"
    )
    pd.testing.assert_frame_equal(read_csv(process), expected)
    assert "1 unknown item" in process.stderr


def test_no_code_runs_without_trust():
    fit_model(COUNTS)
    manifest_path = fit_model("finetune", "edited") / "model.json"
    Path("executed").unlink()
    with pytest.raises(InputError, match=r"my_counts-\w+\.py"):
        Recommender.load("model")
    Path("other.py").write_text("open('executed', 'w').close()")
    manifest = json.loads(manifest_path.read_text())
    for changes in (
        {"settings": manifest["settings"] | {"backbone": "other.py:Net"}},
        {"method": "other.py:Net", "is_backbone_only": False},
    ):
        manifest_path.write_text(json.dumps(manifest | changes))
        with pytest.raises(InputError, match=r"other\.py:Net"):
            Recommender.load("edited")
    assert not Path("executed").exists()


def test_loading_keeps_the_global_generators():
    fit_model(COUNTS)
    draws = []
    for should_load in (False, True):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        if should_load:
            Recommender.load("model", trust_code=True)
        draws.append((random.random(), np.random.rand(), torch.rand(1).item()))
    assert draws[0] == draws[1]


@pytest.mark.parametrize(
    ("method", "expected"), [("finetune", [[0, 1, 2], [2], [2, 3]]), ("retrain", [[2], [2], [3]])]
)
def test_only_stages_after_the_checkpoint_are_trained(method, expected, trained_stages):
    fit_model(method)
    fit_model(method)
    append_events(3)
    fit_model(method)
    assert trained_stages == [index for indices in expected for index in indices]


@pytest.mark.parametrize(("stages", "expected"), [(2, []), (1, [1]), (0, [])])
def test_an_earlier_stage_is_saved(stages, expected, trained_stages):
    append_events(3)
    execute_in_process(make_run("ewc"), STORE)
    trained_stages.clear()
    recommender = Recommender.load(fit_model("ewc", stages=stages))
    assert trained_stages == expected
    assert_benchmark_scores(recommender, make_run("ewc"), stages)


def test_frozen_is_saved_with_the_catalogue_of_stage_0():
    recommender = Recommender.load(fit_model("frozen"))
    assert_benchmark_scores(recommender, make_run("frozen"), 0)
    new_item = read_raw_ids(get_prepared_path("shop"), "item")[-1]
    result = recommender.recommend({"ann": [new_item]})
    assert (result.unknown_items, result.skipped_users) == ({new_item: 1}, ["ann"])


def test_deleted_checkpoints_give_the_same_model():
    first = Recommender.load(fit_model("ader")).manifest
    api.clean(STORE.root)
    assert Recommender.load(fit_model("ader")).manifest == first


def test_a_strategy_saves_only_its_weights():
    manifest = Recommender.load(fit_model("ader")).manifest
    with safe_open(Path("model", manifest.state_file), "pt") as file:
        assert file.keys() == ["weights"]


def test_a_new_model_replaces_only_the_old_one():
    write_files({"model/notes.txt": "kept"})
    fit_model("popularity")
    append_events(3)
    manifest = Recommender.load(fit_model("popularity")).manifest
    expected = {"notes.txt", "model.json", manifest.state_file, manifest.items_file}
    assert {path.name for path in Path("model").iterdir()} == expected
    with pytest.raises(InputError, match="holds a model of popularity"):
        fit_model("cooccurrence")
    assert Recommender.load("model").manifest == manifest
    assert manifest.stage == 3


def test_a_failed_save_keeps_the_old_model():
    fit_model(COUNTS)
    contents = {path: path.read_bytes() for path in Path("model").iterdir()}
    path = Path("lab/my-counts.py")
    path.write_text(path.read_text().replace('state["counts"]', 'state["counts"] + 1'))
    with pytest.raises(InputError, match="was not saved"):
        fit_model(COUNTS)
    assert {path: path.read_bytes() for path in Path("model").iterdir()} == contents


@pytest.mark.parametrize(
    ("method", "error_type", "message"),
    [
        ("lab/my-counts.py:IncompleteState", InputError, "scores differ"),
        ("lab/my-counts.py:FailsAtStage2", api.RunError, r"AssertionError.*my-counts\.py"),
    ],
)
def test_a_faulty_method_saves_nothing(method, error_type, message):
    with pytest.raises(error_type, match=message):
        fit_model(method)
    assert list(Path().glob("model/*")) == []


@pytest.mark.parametrize(
    ("method", "out", "message"),
    [
        ("markov.py:Markov", "model", "define `state`"),
        ("sasrec-mp", "model", "last two events"),
        ("finetune", "gru.py/model", "not a writable directory"),
        ("finetune", "other", "not a model's manifest"),
    ],
)
def test_bad_input_is_refused_before_training(method, out, message, trained_stages):
    write_files({"other/model.json": "{}"})
    with pytest.raises(InputError, match=message):
        fit_model(method, out)
    assert trained_stages == []


def test_an_installed_plugin_is_referenced_and_needs_trust(tmp_path, monkeypatch):
    write_files({"site-packages/installed_gru.py": Path("gru.py").read_text()})
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    settings = {"backbone": "installed_gru:GRU"}
    fit_model("finetune", stages=1, **settings)
    assert list(Path("model").glob("*.py")) == []
    with pytest.raises(InputError, match="the installed installed_gru:GRU"):
        Recommender.load("model")
    recommender = Recommender.load("model", trust_code=True)
    assert_benchmark_scores(recommender, make_run("finetune", **settings), 1)
