import os
from functools import cache
from pathlib import Path

import pytest
import torch
from builders import make_random_events, store_events

from isrbench.bench.runner.forking import FORK_SERVER
from isrbench.datasets.registry import fetch_dataset
from isrbench.datasets.store import get_prepared_path, read_dataset

MIRROR = os.environ.get("ISRBENCH_MIRROR")
os.environ["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"  # it samples every 10 ms

torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def share_fork_server():
    """One server, with all that a command imports, forks every job and command of the tests."""
    modules = "api cli.main experiments.reproduce rendering.interactive rendering.plots"
    modules += " runner.cluster tuning.tune"
    FORK_SERVER.modules = [
        *FORK_SERVER.modules,
        "commands",
        *(f"isrbench.bench.{m}" for m in modules.split()),
    ]
    with pytest.MonkeyPatch.context() as patch, FORK_SERVER:
        patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
        yield


@pytest.fixture(autouse=True)
def isolate_directories(tmp_path, monkeypatch):
    """No test sees the user's cache, mirror or results."""
    monkeypatch.setenv("ISRBENCH_DATA", str(tmp_path / "data"))
    monkeypatch.delenv("ISRBENCH_MIRROR", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_dataset():
    return store_events(make_random_events(stages=5)).info


@pytest.fixture
def mirror(monkeypatch):
    if not (MIRROR and Path(MIRROR, "diginetica").is_dir()):
        pytest.skip("needs ISRBENCH_MIRROR with the real data")
    monkeypatch.setenv("ISRBENCH_MIRROR", MIRROR)
    return Path(MIRROR)


@pytest.fixture
def load_dataset(request):
    """A function that returns a built-in dataset by name. Each is staged once in a process."""

    def load(name):
        if name != "demo":
            request.getfixturevalue("mirror")
        return _load_dataset(name)

    return load


@cache
def _load_dataset(name):
    fetch_dataset(name)
    return read_dataset(get_prepared_path(name))
