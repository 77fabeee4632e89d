"""The Dask task: one `Task`, executed in a new process and a temporary directory."""

import tempfile
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from distributed import get_worker

from .forking import FORK_SERVER
from .process import WorkerProcess
from .worker import Message, Task

_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class RemoteTaskResult:
    """The output of a task.

    Attributes:
        messages: The messages that the task sent, without its statuses.
        files: The new checkpoints and rank files, by path relative to the results directory.
        log: The process's output.
        failure: The reason that the process failed, if it did.
    """

    messages: list[Message]
    files: dict[str, bytes]
    log: bytes
    failure: str | None


def execute_remote_task(task: Task, dataset: bytes, files: Mapping[str, bytes]) -> RemoteTaskResult:
    """Execute `task` on the prepared `dataset`, from `files` (by relative path)."""
    worker, has_ended, messages = get_worker(), threading.Event(), []
    dask_task = worker.state.tasks[worker.get_current_task()]
    _keep_fork_server()

    def handle_message(message: Message | None) -> None:
        if message is None:
            has_ended.set()
        elif "status" not in message:
            messages.append(message)

    with tempfile.TemporaryDirectory(dir=worker.local_directory) as directory:
        root, dataset_path, log_path = (
            Path(directory, name) for name in ("results", "data.parquet", "log")
        )
        dataset_path.write_bytes(dataset)
        for name, content in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
        process = WorkerProcess(task, root, dataset_path, log_path, handle_message)
        while not has_ended.wait(_POLL_SECONDS):
            if dask_task.state == "cancelled":  # the runner has exited, and Dask cannot stop a task
                process.stop()
        new_files = {
            name: path.read_bytes()
            for pattern in ("*.safetensors", "*.parquet")
            for path in root.rglob(pattern)
            if (name := path.relative_to(root).as_posix()) not in files
        }
        log = log_path.read_bytes()
        return RemoteTaskResult(messages, new_files, log, process.get_failure())


@cache
def _keep_fork_server() -> None:
    """Begin a use that never ends, so that one fork server serves every task of a Dask worker."""
    FORK_SERVER.__enter__()
