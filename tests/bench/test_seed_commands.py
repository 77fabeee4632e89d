"""The command that adds seeds selects the runs that it was printed for."""

import shlex
from pathlib import Path

from commands import write_files
from records import build_block, get_notes, run_small_stage

from isrbench.bench.experiments.sa_caisr.accuracy import build_table2
from isrbench.bench.matrix import build_matrix
from isrbench.bench.plugin_names import add_plugin_references, register_plugins
from isrbench.bench.storage.store import Store

METHOD = "from isrbench.baselines import NeuralMethod\nclass Mine(NeuralMethod): ..."
ENCODER = """
import torch
class E(torch.nn.Module):
    def __init__(self, width, max_length): ...
    def forward(self, embeddings, mask): ...
"""


def test_the_command_names_the_directories_of_plugins(small_dataset, monkeypatch):
    write_files({"my lab/m.py": METHOD, "nets/e.py": ENCODER})
    store = Store(Path("results").absolute())
    runs = build_matrix(["small"], ["my lab/m.py:Mine", "ewc"], [0], {"backbone": "nets/e.py:E"})
    register_plugins(runs.runs, store)
    for run in runs.runs:
        for index in (0, 1):
            store.add_stage(run.header, run_small_stage("finetune", index))

    for directory, expected in [(".", "my lab/m.py:Mine"), ("nets", "../my lab/m.py:Mine")]:
        monkeypatch.chdir(directory)
        table = build_block(build_table2, *add_plugin_references(store.read_records(), store))
        (arguments,) = map(shlex.split, get_notes(table)["add-seeds"])
        options = dict(zip(arguments[2::2], arguments[3::2], strict=True))
        assert options["--method"] == f"ewc,{expected}"
        settings = dict([options["--set"].split("=")])
        again = build_matrix(["small"], options["--method"].split(","), [0], settings)
        assert {run.id for run in again.runs} == {run.id for run in runs.runs}
