"""The fork server, and what the processes of a command hold."""

import importlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from commands import ISRBENCH, run_command

from isrbench.bench.runner.forking import ForkServer

# Its processes are the job, the fork server and the command.
INSPECTOR = """
import json, sys, psutil, torch
from isrbench.baselines import Method, Settings

class InspectorSettings(Settings):
    output: str = "default.json"

class Inspector(Method):
    settings_type = InspectorSettings
    def update(self, stage):
        self.item_count = stage.items
        job = psutil.Process()
        server, command = job.parents()[:2]
        observations = {
            "server_pid": server.pid,
            "server_threads": server.num_threads(),
            "command_has_torch": any("libtorch" in each.path for each in command.memory_maps()),
            "command_mb": command.memory_info().rss / 2**20,
            "job_has_pandas": "pandas" in sys.modules,
            "unmapped_mb": (server.memory_info().shared - job.memory_info().shared) / 2**20,
            "parallel_sum": torch.ones(10**6).sum().item(),
        }
        json.dump(observations, open(self.settings.output, "w"))
    def score(self, prefixes):
        return torch.zeros(len(prefixes), self.item_count)
"""


ACTIONS = """
import os, time

def report_and_exit(channel):
    channel.send((os.getcwd(), os.environ["FIRST"], os.environ["SECOND"]))
    raise SystemExit(3)

def wait_for_kill(channel):
    channel.send((os.getpid(), os.getppid()))
    time.sleep(60)
"""


@pytest.fixture
def actions(monkeypatch, tmp_path):
    """A module that both this process and a new fork server can import."""
    Path("fork_actions.py").write_text(ACTIONS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    return importlib.import_module("fork_actions")


def test_a_child_has_the_current_directory_and_environment(actions, monkeypatch, tmp_path):
    server = ForkServer(["fork_actions"])
    with server:
        for name in ("a", "b"):
            (tmp_path / name).mkdir()
            monkeypatch.chdir(tmp_path / name)
            monkeypatch.setenv("FIRST", name)
            child = server.start_child(actions.report_and_exit, {"SECOND": "added"})
            assert list(child.receive_messages()) == [(str(tmp_path / name), name, "added")]
            assert child.wait() == 3


def test_children_are_killed_on_request_and_after_the_last_use(actions):
    server = ForkServer(["fork_actions"])
    with server:
        with server:
            first, second = (server.start_child(actions.wait_for_kill) for _ in range(2))
            messages = second.receive_messages()
            pids = next(messages)
            first.kill()
        assert (first.wait(), second.wait(0)) == (-signal.SIGKILL, None)
        assert all(map(psutil.pid_exists, pids))
    assert not any(map(psutil.pid_exists, pids))


def test_a_killed_server_is_replaced(actions):
    server = ForkServer(["fork_actions"])
    with server:
        orphan = server.start_child(actions.wait_for_kill)
        for pid in reversed(next(orphan.receive_messages())):
            os.kill(pid, signal.SIGKILL)
        assert orphan.wait() is None
        child = server.start_child(actions.wait_for_kill)
        child.kill()
        assert child.wait() == -signal.SIGKILL


def test_a_server_that_cannot_import_is_an_error():
    server = ForkServer(["no_such_module"])
    with server, pytest.raises(ChildProcessError, match="exit code 1"):
        server.start_child(print)


def test_a_plugin_that_kills_the_planning_process_is_reported(small_dataset):
    Path("crash.py").write_text("import os\nos.kill(os.getpid(), 9)")
    stderr = run_command("run --dataset small --method crash.py:Crash", expect=1).stderr
    assert "signal 9" in stderr


@pytest.mark.skipif(
    sys.version_info < (3, 15) or sys.platform != "linux", reason="needs lazy imports and /proc"
)
def test_the_command_waits_without_pytorch(small_dataset):
    Path("inspector.py").write_text(INSPECTOR)
    arguments = "run --dataset small --method inspector.py:Inspector --stages 0 --threads 2"
    script = f'"$0" {arguments} --settings <(echo \'output = "seen.json"\')'
    subprocess.run(["bash", "-c", script, ISRBENCH], check=True)
    seen = json.loads(Path("seen.json").read_text())
    assert not seen["command_has_torch"]
    assert seen["command_mb"] < 200
    assert not seen["job_has_pandas"]  # it would add to the recorded peak memory
    assert seen["unmapped_mb"] < 10  # which the recorded peak would lack
    assert (seen["server_threads"], seen["parallel_sum"]) == (1, 10**6)
    assert not psutil.pid_exists(seen["server_pid"])
