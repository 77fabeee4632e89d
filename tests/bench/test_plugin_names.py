"""An edit of a plugin supersedes its records. Another plugin with the same name is refused."""

import shutil
from pathlib import Path

import pytest
from commands import write_files
from records import run_small_stage

from isrbench.bench.matrix import build_matrix
from isrbench.bench.plugin_names import register_plugins
from isrbench.bench.storage.merge import merge_directories
from isrbench.bench.storage.store import Store
from isrbench.bench.storage.versions import select_latest_revisions
from isrbench.datasets.errors import InputError

pytestmark = pytest.mark.usefixtures("small_dataset")

METHOD = "from isrbench.baselines import NeuralMethod\nclass Mine(NeuralMethod): version = {}"
ENCODER = """
import torch
class E(torch.nn.Module):
    version = {}
    def __init__(self, width, max_length): ...
    def forward(self, embeddings, mask): ...
"""


def record_run(method, results="results", **settings):
    """Register a run as the runner does, and record a stage without training. Returns its id."""
    store, runs = Store(Path(results)), build_matrix(["small"], [method], [0], settings).runs
    register_plugins(runs, store)
    store.register_run(runs[0].header)
    store.add_stage(runs[0].header, run_small_stage("finetune", 0))
    return runs[0].id


def read_current_ids(results="results"):
    return {r.header.cell for r in select_latest_revisions(Store(Path(results)).read_records())}


@pytest.mark.parametrize("paths", [("alice.py", "bob.py"), ("alice/m.py", "bob/m.py")])
def test_another_file_with_the_same_method_name_is_refused(paths):
    write_files({path: METHOD.format(index) for index, path in enumerate(paths)})
    first_id = record_run(f"{paths[0]}:Mine")
    with pytest.raises(InputError, match=f"{paths[0]}.*{paths[1]}"):
        record_run(f"{paths[1]}:Mine")
    assert read_current_ids() == {first_id}

    write_files({paths[1]: METHOD.format("1; name = 'bob'")})
    assert {first_id, record_run(f"{paths[1]}:Mine")} == read_current_ids()


def test_a_moved_renamed_or_copied_method_may_be_edited(monkeypatch):
    write_files({"project/a/m.py": METHOD.format(0)})
    record_run("project/a/m.py:Mine", "project/results")
    shutil.copytree("project", "copy")
    monkeypatch.chdir("copy")
    write_files({"a/m.py": METHOD.format(1)})
    assert {record_run("a/m.py:Mine")} == read_current_ids()

    Path("a/m.py").unlink()
    write_files({"b/m.py": METHOD.format(2)})
    moved_id = record_run("b/m.py:Mine")
    Path("b/m.py").rename("renamed.py")
    assert {record_run("renamed.py:Mine")} == read_current_ids() == {moved_id}
    write_files({"renamed.py": METHOD.format(3)})
    assert {record_run("renamed.py:Mine")} == read_current_ids() != {moved_id}


def test_a_merge_of_two_methods_with_one_name_is_refused():
    write_files({"alice.py": METHOD.format(0), "bob.py": METHOD.format(1)})
    alice_id = record_run("alice.py:Mine", "alice")
    record_run("bob.py:Mine", "bob")
    for sources, target in (["alice", "bob"], "merged"), (["bob"], "alice"):
        with pytest.raises(InputError, match=r"alice.py:Mine and bob.py:Mine"):
            merge_directories(list(map(Path, sources)), Store(Path(target)))
    assert (read_current_ids("alice"), read_current_ids("merged")) == ({alice_id}, set())


def test_an_edited_backbone_supersedes_the_records_of_every_method_that_used_it():
    write_files({"e.py": ENCODER.format(0), "f.py": ENCODER.format(1)})
    other_ids = {record_run("ewc"), record_run("ewc", backbone="f.py:E")}
    first_ids = {record_run(method, backbone="e.py:E") for method in ("finetune", "ewc")}
    assert read_current_ids() == other_ids | first_ids

    write_files({"e.py": ENCODER.format(2)})
    (run,) = build_matrix(["small"], ["ader"], [0], {"backbone": "e.py:E"}).runs
    Store(Path("results")).register_run(run.header)  # and then it fails
    assert read_current_ids() == other_ids | {run.id}

    write_files({"e.py": ENCODER.format(0)})
    record_run("finetune", backbone="e.py:E")
    assert read_current_ids() == other_ids | first_ids


def test_another_backbone_with_the_same_short_name_is_refused():
    write_files({"a/e.py": ENCODER.format(0), "b/e.py": ENCODER.format(1)})
    settings = {"ewc.backbone": "a/e.py:E", "ader.backbone": "b/e.py:E"}
    runs = build_matrix(["small"], ["ewc", "ader"], [0], settings).runs
    with pytest.raises(InputError, match=r"a/e.py and .*b/e.py"):
        register_plugins(runs, Store(Path("results")))
    record_run("ewc", backbone="a/e.py:E")
    with pytest.raises(InputError, match=r"a/e.py and .*b/e.py"):
        record_run("ader", backbone="b/e.py:E")
