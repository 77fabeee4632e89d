"""Memory and start-up time, each in a fresh process."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from workloads import load_real_dataset

from isrbench.baselines.registry import PAPER_METHODS

ISRBENCH = Path(sys.executable).with_name("isrbench")


def measure_peak_and_weights_mb(shape, method, steps):
    script = Path(__file__).with_name("peak_memory.py")
    command = [sys.executable, script, shape, method, str(steps)]
    return map(float, subprocess.check_output(command, text=True).split())


@pytest.mark.parametrize("method", [method.name for method in PAPER_METHODS])
def test_memory_on_diginetica(method, report):
    load_real_dataset("diginetica")
    peak, weights = measure_peak_and_weights_mb("diginetica", method, 25)
    assert peak > 4 * weights
    report(f"Peak RAM of {method} at DIGINETICA's last update", f"{peak:,.0f} MB")


def test_memory_does_not_grow_with_an_epochs_length(report):
    load_real_dataset("diginetica")
    (short, _), (long, _) = (
        measure_peak_and_weights_mb("diginetica", "retrain", n) for n in (25, 500)
    )
    report("Peak RAM of retrain, 500 steps an epoch / 25", f"{long / short:.2f}")
    assert long < 1.15 * short


@pytest.mark.parametrize("shape", ["200k-items", "2m-items"])
def test_memory_on_large_catalogues(shape, report):
    peak, weights = measure_peak_and_weights_mb(shape, "finetune", 2)
    needed = 5 * weights  # the weights, the best ones, the gradient and Adam's two moments
    assert peak > needed
    report(f"Peak RAM of finetune, {shape}", f"{peak:,.0f} MB, of which tables {needed:,.0f} MB")


def test_memory_of_a_runs_processes(report, tmp_path, monkeypatch):
    monkeypatch.setenv("ISRBENCH_DATA", str(tmp_path))
    arguments = "run --dataset demo --method finetune,ewc --stages 1 --set max_epochs=2 --jobs 2"
    command = psutil.Popen([ISRBENCH, *arguments.split(), "--results", tmp_path / "results"])
    parent_peak = total_peak = 0.0
    while command.poll() is None:
        with suppress(psutil.Error):  # a process has just exited
            usage = [each.memory_full_info() for each in (command, *command.children(True))]
            parent_peak = max(parent_peak, usage[0].rss / 2**20)
            total_peak = max(total_peak, sum(each.pss for each in usage) / 2**20)
        time.sleep(0.2)
    assert command.returncode == 0
    report("Peak RAM of a run's parent process", f"{parent_peak:,.0f} MB")
    report("Peak PSS of all the processes of two demo jobs", f"{total_peak:,.0f} MB")
    assert 0 < parent_peak < 200


def test_help(measure, report):
    command = [ISRBENCH, "--help"]
    seconds = measure("start-up", "help", lambda: subprocess.check_output(command), rounds=10)
    report("isrbench --help", f"{seconds:.2f} s")
