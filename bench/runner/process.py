"""The parent's side of a worker process. Dask workers import it, so it must not import torch."""

import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from .forking import FORK_SERVER, describe_exit_code
from .worker import Message, Task, execute_task

# Called from another thread with each message of a task, and with None when the task has ended.
type MessageCallback = Callable[[Message | None], None]


class WorkerProcess:
    """Starts a process that executes a task. The caller keeps `FORK_SERVER` in use meanwhile.

    Args:
        task: The work.
        results_directory: The root of the worker's `Store`.
        dataset_path: The prepared dataset.
        log_path: Receives the process's output.
        on_message: Receives the task's progress.
    """

    def __init__(
        self,
        task: Task,
        results_directory: Path,
        dataset_path: Path,
        log_path: Path,
        on_message: MessageCallback,
    ) -> None:
        self._error: str | None = None
        log_path.write_bytes(b"")
        self._process = FORK_SERVER.start_child(
            partial(execute_task, task, results_directory, dataset_path, log_path, time.time()),
            {"OMP_NUM_THREADS": str(task.threads), "OPENBLAS_NUM_THREADS": "1"},
        )
        threading.Thread(target=self._read_messages, args=[on_message], daemon=True).start()

    def get_failure(self) -> str | None:
        """Return the reason that the ended process failed, or None if it reported no failure."""
        code = self._process.wait()
        return self._error if self._error or code == 0 else describe_exit_code(code)

    def stop(self) -> None:
        """Kill the process and wait for it."""
        self._process.kill()

    def _read_messages(self, on_message: MessageCallback) -> None:
        for message in self._process.receive_messages():
            if "error" in message:
                self._error = message["error"]
            else:
                on_message(message)
        self._process.wait()
        on_message(None)
