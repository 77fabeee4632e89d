"""A user's backbone, from `--set backbone=...` to the records."""

import shutil
import tomllib
from pathlib import Path

import pytest
from builders import make_random_events, store_events
from commands import save_examples, write_files

from isrbench.bench import api, matrix
from isrbench.bench.analysis.grouping import group_records
from isrbench.bench.contract import check_contract
from isrbench.bench.matrix import build_matrix
from isrbench.bench.runner.resources import Resources
from isrbench.bench.runner.runner import run_matrix
from isrbench.bench.storage.store import Store
from isrbench.datasets.errors import InputError

pytestmark = pytest.mark.usefixtures("small_dataset")

STRATEGIES = ["finetune", "ewc", "ader", "sa-caisr"]
SMALL = {"width": 8, "max_epochs": 2}
# Two files, with dropout, buffers, and a parameter count that is no multiple of the width.
NORMALIZED = {
    "lab/net.py": """
import torch
from layers import create_layers

class Net(torch.nn.Module):
    def __init__(self, width, max_length):
        super().__init__()
        self.layers, self.scale = create_layers(width), torch.nn.Parameter(torch.ones(1))
    def forward(self, embeddings, mask):
        return self.scale * self.layers(embeddings.sum(1) / mask.sum(1, keepdim=True))
""",
    "lab/layers.py": """
from torch import nn

def create_layers(width):
    return nn.Sequential(nn.Linear(width, width), nn.BatchNorm1d(width), nn.Dropout(0.2))
""",
}


def create_run(backbone, method="finetune"):
    (run,) = build_matrix(["small"], [method], [0], {"backbone": backbone}).runs
    return run


def list_failures(method, backbone):
    outcomes = check_contract(method, {"width": 8, "backbone": backbone})
    return [outcome for outcome in outcomes if outcome.status != "passed"]


@pytest.mark.parametrize("method", [*STRATEGIES, "projected.py:Projected"])
def test_the_documented_backbone_passes_the_contract(method):
    save_examples()
    assert len(Path("gru.py").read_text().splitlines()) < 25
    assert list_failures(method, "gru.py:GRU") == []


@pytest.mark.parametrize("method", STRATEGIES)
def test_a_backbone_with_buffers_and_dropout_passes_the_contract(method):
    write_files(NORMALIZED)
    assert list_failures(method, "lab/net.py:Net") == []


def test_the_ids_of_a_run_and_its_base_cover_the_source_and_no_path():
    write_files(NORMALIZED)
    shutil.copytree("lab", "copy")
    run, copied = create_run("lab/net.py:Net"), create_run("copy/net.py:Net")
    assert (run.id, run.base.id) == (copied.id, copied.base.id)
    assert create_run("lab/net.py:Net", "ewc").base.id == run.base.id
    assert run.header.changes == {"backbone": "net.py:Net"}
    assert "lab/" not in run.header.model_dump_json()

    write_files({"lab/layers.py": NORMALIZED["lab/layers.py"].replace("0.2", "0.3")})
    runs = [run, create_run("lab/net.py:Net"), create_run("sasrec")]
    assert len({each.id for each in runs}) == len({each.base.id for each in runs}) == 3


def test_workers_train_the_source_that_was_pinned():
    write_files(NORMALIZED)
    pinned = build_matrix(["small"], ["ewc"], [0], SMALL | {"backbone": "lab/net.py:Net"})
    shutil.rmtree("lab")
    (record,), problems = run_matrix(
        pinned, Store(Path("results")), Resources.from_options(1, 1), 1
    )
    assert problems == []
    assert (record.stages[0].shared_base, record.stages[1].training.epochs) == (True, 2)
    (group,) = group_records([record])
    assert group.results[0].label == "EWC (backbone=net.py:Net)"
    assert api.load("results").changes.str.contains('"backbone": "net.py:Net"').all()


@pytest.mark.parametrize("backbone", ["missing.py:Net", "lab/net.py:Other", "lab/net.py", "gru"])
def test_an_invalid_backbone_is_refused_before_any_download(backbone, monkeypatch):
    write_files(NORMALIZED)
    monkeypatch.delattr(matrix, "fetch_dataset")
    with pytest.raises(InputError, match=backbone.partition(":")[0]):
        create_run(backbone)


def test_a_backbone_that_reads_timestamps_is_refused_without_them():
    store_events(make_random_events().drop(columns="time"), "untimed")
    result = build_matrix(["untimed", "small"], ["finetune"], [0], {"backbone": "tisasrec"})
    assert [run.dataset.name for run in result.runs] == ["small"]
    (problem,) = result.problems
    assert "backbone=tisasrec needs timestamps" in problem


def test_tuned_settings_name_the_backbone_as_it_was_given():
    write_files(NORMALIZED)
    settings = SMALL | {"backbone": "lab/net.py:Net"}
    api.tune("small", "finetune", trials=1, settings=settings, out="best.toml", threads=1)
    assert tomllib.loads(Path("best.toml").read_text())["finetune"]["backbone"] == "lab/net.py:Net"
