"""Two single-threaded jobs against one, on a matrix of many small runs."""

import subprocess
import sys
from pathlib import Path

import pytest

COMMAND = """run --dataset demo --method finetune,ewc --seeds 0,1,2,3 --set max_epochs=8
    --device cpu --threads 1"""
SECONDS = {}


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_jobs(jobs, measure, report, tmp_path, monkeypatch):
    monkeypatch.setenv("ISRBENCH_DATA", str(tmp_path))
    isrbench = Path(sys.executable).with_name("isrbench")
    subprocess.run([isrbench, "data", "fetch", "demo"], check=True)
    command = [isrbench, *COMMAND.split(), "--jobs", jobs, "--results", tmp_path / "results"]
    SECONDS[jobs] = measure("jobs", jobs, lambda: subprocess.run(command, check=True), 1, 0)
    if len(SECONDS) == 2:
        report("Eight demo runs, --jobs 1 / --jobs 2", f"{SECONDS['1'] / SECONDS['2']:.2f}")
