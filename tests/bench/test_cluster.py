"""A real Dask scheduler and two workers on 127.0.0.1, with directories of their own."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest
from commands import run_command, save_examples, start_command
from distributed import Client, LocalCluster
from records import load_deterministic_fields

from isrbench.bench import api
from isrbench.bench.storage.store import Store

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard"]
RUN = "run --dataset small --device cpu --threads 1"
# Waits at stage 2 for as long as the file that its workers name exists.
WAITING = """
import os, sys, time
from isrbench.baselines import NeuralMethod

class Waiting(NeuralMethod):
    resumable = True
    def begin_update(self, stage):
        if "HOLD" in os.environ:  # on a Dask worker, whose fork server is not the tests' own
            assert "pandas" not in sys.modules  # it would add to the recorded peak memory
        while stage.index == 2 and os.path.exists(hold := os.environ.get("HOLD", "")):
            open(f"{hold}-{os.getpid()}", "w").close()
            time.sleep(0.05)
"""


def wait_until(condition):
    deadline = time.monotonic() + 200
    while not (outcome := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return outcome


@pytest.fixture
def cluster(tmp_path):
    """The scheduler's address, and its process followed by the workers'."""
    remote = tmp_path / "remote"
    remote.mkdir()
    variables = os.environ | {"ISRBENCH_DATA": str(remote / "none"), "HOLD": str(tmp_path / "hold")}
    processes = []

    def start_dask(*arguments):
        command = [Path(sys.executable).with_name("dask"), *arguments, *LOOPBACK]
        command += ["--dashboard-address", "127.0.0.1:0"]
        processes.append(subprocess.Popen(command, cwd=remote, env=variables))

    try:
        start_dask("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        file = remote / "scheduler.json"
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        for _ in range(2):
            start_dask(
                "worker", address, "--nthreads", "1", "--no-nanny", "--local-directory", "work"
            )
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2)
        yield address, processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def wait_for_blocked_process():
    """Return the job's process once it blocks at stage 2."""
    marker = wait_until(lambda: next(Path().glob("hold-*"), None))
    return psutil.Process(int(marker.name.removeprefix("hold-")))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_cluster_equals_a_local_run_though_a_worker_is_killed(small_dataset, cluster):
    address, processes = cluster
    save_examples()
    Path("waiting.py").write_text(WAITING)
    methods = "waiting.py:Waiting,markov.py:Markov,scratch"
    command = f"{RUN} --method {methods} --stages 2 --set width=8 --set max_epochs=2"
    command += " --set scratch.update_every=2 --set Markov.update_every=2"
    Path("hold").touch()
    with start_command(f"{command} --results cluster --scheduler {address}") as runner:
        job_process = wait_for_blocked_process()
        (worker,) = [process for process in processes if process.pid == job_process.parent().ppid()]
        worker.kill()
        wait_until(lambda: has_ended(job_process))
        Path("hold").unlink()
        stderr = runner.stderr.read()
    assert runner.returncode == 0, stderr
    assert stderr.count("Waiting width=8 max_epochs=2 seed 0, stage 1:") == 1
    run_command(f"{command} --results local")
    assert load_deterministic_fields("cluster") == load_deterministic_fields("local")
    assert [len(stages) for stages in load_deterministic_fields("cluster").values()] == [3, 3, 3]
    store = Store(Path("cluster"))
    for record in store.read_records():
        for stage in record.stages.values():
            assert len(store.read_ranks(record.header, stage)["rank"]) == stage.test_cases


def test_tuning_on_a_cluster_equals_local_tuning(small_dataset):
    options = {"trials": 3, "settings": {"width": 8, "max_epochs": 2}, "threads": 1}
    local = api.tune("small", "ewc", out="local.toml", jobs=2, **options)
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=2, processes=False, **loopback) as cluster:
        options |= {"scheduler": cluster.scheduler_address, "results": "cluster"}
        remote = api.tune("small", "ewc", out="remote.toml", **options)
    pd.testing.assert_frame_equal(remote, local)
    assert remote.state.tolist() == ["complete"] * 3
    assert len(list(Path("cluster").rglob("base-*.safetensors"))) == 1


def test_a_killed_runner_frees_the_workers_and_lost_workers_and_schedulers_are_reported(
    small_dataset, cluster
):
    address, (scheduler, *workers) = cluster
    Path("waiting.py").write_text(WAITING)
    command = f"{RUN} --method waiting.py:Waiting --set width=8 --set max_epochs=1"
    Path("hold").touch()
    with start_command(f"{command} --scheduler {address}") as runner:
        job_process = wait_for_blocked_process()
        runner.kill()
    wait_until(lambda: has_ended(job_process))
    Path(f"hold-{job_process.pid}").unlink()

    with start_command(f"{command} --scheduler {address}") as runner:
        wait_for_blocked_process()
        for worker in workers:
            worker.kill()
        assert any("No worker is left" in line for line in runner.stderr)
        scheduler.kill()
        stderr = runner.stderr.read()
    assert runner.returncode == 1
    assert "stage 2: FAILED: the scheduler disconnected" in stderr
    assert "Traceback" not in stderr
    assert "(2 stages)" in run_command(command).stderr


def test_no_scheduler_is_one_message(small_dataset):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unlistening_socket.getsockname()[1]}"
        completed_process = run_command(
            f"{RUN} --method popularity --scheduler {address}", expect=1
        )
    assert f"No Dask scheduler answers at {address}" in completed_process.stderr
