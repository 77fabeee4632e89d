"""Collects each benchmark's figure, and ends the run with the ratios between them."""

import json
import sys
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE, Popen

import numpy as np
import pytest
import textbook
import torch
from builders import split_by_parameter
from workloads import STAGES

from isrbench.baselines.hardware import choose_device, configure_process, synchronize_device
from isrbench.baselines.registry import METHODS
from isrbench.bench.analysis.published import STEP_COSTS_PATH
from isrbench.bench.evaluation.environment import describe_environment
from isrbench.bench.rendering.table import Table

RATIOS = {
    "RecBole / Finetune": ("recbole", "finetune"),
    "RecBole / Finetune, float32": ("recbole", "finetune float32"),
    "Textbook / Finetune": ("textbook finetune", "finetune"),
    "Textbook / SA-CAISR": ("textbook sa-caisr", "sa-caisr"),
    "Finetune / bare products": ("finetune", "products"),
    "The same, float32": ("finetune float32", "products float32"),
    "EWC / Finetune": ("ewc", "finetune"),
    "ADER / Finetune": ("ader", "finetune"),
    "LinRec / Finetune": ("linrec", "finetune"),
    "SA-CAISR / Finetune": ("sa-caisr", "finetune"),
    "Replay / Finetune": ("replay", "finetune"),
    "LwF / Finetune": ("lwf", "finetune"),
    "GRU4Rec / SASRec": ("finetune gru4rec", "finetune"),
    "NARM / SASRec": ("finetune narm", "finetune"),
    "CORE / SASRec": ("finetune core", "finetune"),
    "Ranking rate / torch.mm's": ("scores by torch.mm", "ranking"),
    "Ranking rate / fastest product's": ("scores", "ranking"),
}
MEDIANS = {}
FIGURES = []


def pytest_addoption(parser):
    parser.addoption("--threads", type=int, default=2)
    parser.addoption("--device", choices=["cpu", "cuda"], default="cpu")
    parser.addoption("--recbole-python", help="an interpreter that can import RecBole")
    parser.addoption("--save-step-costs", action="store_true", help="for Table 3's modelled time")


def pytest_configure(config):
    configure_process(config.getoption("threads"), choose_device(config.getoption("device")))


@pytest.fixture
def device(request):
    return request.config.getoption("device")


@pytest.fixture
def measure(benchmark, device):
    """Time a function, and keep its median for each of `step_count` steps for the ratios."""

    def measure_function(shape, name, function, rounds=20, warmup_rounds=2, step_count=1):
        def run_round():
            function()
            synchronize_device(torch.device(device))

        benchmark.group = shape
        benchmark.pedantic(run_round, rounds=rounds, warmup_rounds=warmup_rounds)
        MEDIANS[shape, name] = benchmark.stats.stats.median / step_count
        return MEDIANS[shape, name]

    return measure_function


@pytest.fixture
def start_peer(device, request, tmp_path):
    """Start a peer of `model` on `batches`, in a separate process, as its users would run it."""

    def start_process(name, model, batches, step_count=1):
        is_recbole = name.startswith("recbole")
        python = request.config.getoption("recbole_python") if is_recbole else sys.executable
        if not python:
            pytest.skip("needs --recbole-python")
        np.savez(
            file := tmp_path / "inputs.npz",
            ids=np.stack([textbook.pad_prefixes(b.prefixes, model.max_length) for b in batches]),
            targets=np.stack([batch.targets for batch in batches]),
            **split_by_parameter(model),
        )
        script = Path(__file__).with_name("peer.py")
        command = [python, script, name, file, str(torch.get_num_threads()), device]
        peer = stack.enter_context(Popen(command, text=True, stdin=PIPE, stdout=PIPE))

        def run_round():
            print(step_count, file=peer.stdin, flush=True)
            assert float(peer.stdout.readline()) > 0

        return run_round

    with ExitStack() as stack:
        yield start_process


@pytest.fixture
def report():
    """Add a line to the closing table, for a figure that is not a time."""
    return lambda what, figure: FIGURES.append([what, figure])


def pytest_terminal_summary(terminalreporter, config):
    def format_ratio(shape, above, below):
        known = (shape, above) in MEDIANS and (shape, below) in MEDIANS
        return f"{MEDIANS[shape, above] / MEDIANS[shape, below]:.2f}" if known else ""

    shapes = [shape for shape, name in MEDIANS if name == "finetune"]
    rows = [["Finetune step (ms)", *(f"{1000 * MEDIANS[s, 'finetune']:.2f}" for s in shapes)]]
    rows += [
        [title, *(format_ratio(shape, *pair) for shape in shapes)] for title, pair in RATIOS.items()
    ]
    machine = describe_environment(torch.device(config.getoption("device"))).machine
    if config.getoption("save_step_costs"):
        seconds = {
            shape: {
                name: round(MEDIANS[shape, name], 5) for name in METHODS if (shape, name) in MEDIANS
            }
            for shape in shapes
            if shape in STAGES
        }
        STEP_COSTS_PATH.write_text(
            json.dumps({"machine": machine, "seconds": seconds}, indent=1) + "\n"
        )
    if shapes:
        terminalreporter.write(Table(f"Ratios on {machine}", ["", *shapes], rows).to_markdown())
    if FIGURES:
        terminalreporter.write(Table("Other figures", ["", "Measured"], FIGURES).to_markdown())
