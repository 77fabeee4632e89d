"""The space that checkpoints take: the plan's estimate, and `isrbench clean`."""

from pathlib import Path

import pytest
from builders import INCREMENTAL_NAMES
from commands import save_examples
from jobs import execute_in_process, plan_runs
from models import STORE, import_events, make_run
from typer.testing import CliRunner

from isrbench.baselines.registry import METHODS
from isrbench.bench import api
from isrbench.bench.cli.main import app
from isrbench.bench.runner.checkpoint_space import (
    CheckpointSizeEstimator,
    describe_checkpoint_space,
)
from isrbench.bench.runner.display import format_size
from isrbench.datasets.errors import InputError
from isrbench.datasets.locks import hold_lock
from isrbench.datasets.store import get_prepared_path, read_dataset


@pytest.fixture(autouse=True)
def prepare_dataset():
    import_events(stages=4)


def measure_checkpoint_bytes(run):
    return sum(path.stat().st_size for path in STORE.get_work_directory(run.id).glob("*.safet*"))


def read_files():
    paths = (path for path in STORE.root.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: path.read_bytes() for path in paths}


def estimate_bytes(run):
    dataset = read_dataset(get_prepared_path("shop"))
    return CheckpointSizeEstimator(dataset, 2).estimate_bytes(run, STORE)


@pytest.mark.parametrize("name", [n for n in INCREMENTAL_NAMES if METHODS[n].carries_state])
def test_the_estimate_is_near_the_recorded_size(name):
    run = make_run(name, **METHODS[name].select_supported_settings({"width": 32, "blocks": 2}))
    estimate = estimate_bytes(run)
    execute_in_process(run, STORE)
    state_bytes = STORE.read_record(run.header).stages[2].cost.state_mb * 2**20
    tolerance = 0.5 if name in ("cooccurrence", "sr") else 0.1  # pair counts have an upper bound
    assert estimate == pytest.approx(state_bytes, rel=tolerance)


def test_a_plugin_is_estimated_from_its_record():
    save_examples()
    run = make_run("projected.py:Projected", backbone="gru.py:GRU")
    execute_in_process(run, STORE)
    assert estimate_bytes(run) == STORE.read_record(run.header).stages[2].cost.state_mb * 2**20


def test_the_plan_counts_each_remaining_checkpoint():
    runs = [make_run(name, width=150) for name in ("finetune", "ewc", "retrain")]
    expected = sum(map(estimate_bytes, [runs[0].base, *runs[:2]]))
    assert format_size(expected) in describe_checkpoint_space(runs, plan_runs(runs, STORE), STORE)
    stateless = [make_run("linrec")]
    assert describe_checkpoint_space(stateless, plan_runs(stateless, STORE), STORE) is None


def test_only_the_checkpoints_of_finished_runs_are_deleted():
    finished, unfinished = make_run("finetune"), make_run("ewc")
    execute_in_process(finished, STORE)
    execute_in_process(unfinished, STORE, 1)
    files, runs = read_files(), [finished.base, finished, unfinished]
    sizes = list(map(measure_checkpoint_bytes, runs))
    totals = api.clean(STORE.root, dry_run=True).groupby("outcome").byte_count.sum()
    assert totals.to_dict() == {"deleted": sizes[0] + sizes[1], "unfinished": sizes[2]}
    assert read_files() == files

    result = CliRunner().invoke(app, "clean --results results", catch_exceptions=False)
    assert "2 checkpoints" in result.stdout
    assert list(map(measure_checkpoint_bytes, runs)) == [0, 0, sizes[2]]
    assert execute_in_process(finished, STORE) == []
    api.clean(STORE.root, unfinished=True)
    assert read_files() == {
        p: content for p, content in files.items() if p.suffix != ".safetensors"
    }


def test_filters_select_runs_and_keep_the_base_model():
    runs = [make_run("finetune"), make_run("popularity")]
    for run in runs:
        execute_in_process(run, STORE)
    assert api.clean(STORE.root, datasets="shop", methods="finetune").method.tolist() == [
        "finetune"
    ]
    assert [bool(measure_checkpoint_bytes(run)) for run in [runs[0].base, *runs]] == [1, 0, 1]
    with pytest.raises(InputError, match="expected one of finetune, popularity"):
        api.clean(STORE.root, methods="ewc")
    with pytest.raises(InputError, match="does not exist"):
        api.clean("missing")
    assert not Path("missing").exists()


def test_the_checkpoints_of_an_active_runner_are_kept():
    runs = [make_run("finetune"), make_run("popularity")]
    for run in runs:
        execute_in_process(run, STORE)
    with hold_lock(STORE.get_work_path(runs[1].header, "chain.lock")):
        api.clean(STORE.root, unfinished=True)
    assert [bool(measure_checkpoint_bytes(run)) for run in [runs[0].base, *runs]] == [1, 0, 1]
