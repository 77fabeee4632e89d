"""Executors launch jobs, on this machine or on a cluster."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Protocol, override

from ...datasets.store import get_prepared_path
from ..extras import require_extra
from ..storage.store import Store
from .forking import FORK_SERVER
from .job_spec import JobSpec
from .plan import Job
from .process import MessageCallback, WorkerProcess
from .resources import Resources
from .worker import Task


class JobHandle(Protocol):
    """A launched job."""

    def get_failure(self) -> str | None:
        """Return the reason that the ended job failed, or None if it reported no failure."""

    def stop(self) -> None:
        """End the job, which then writes nothing more."""


class Executor(Protocol):
    """Launches jobs within `resources`."""

    resources: Resources

    def get_slot_count(self) -> int:
        """Return how many jobs may run now."""

    def launch_job(
        self, job: Job, stages: range, store: Store, on_message: MessageCallback
    ) -> JobHandle:
        """Start `stages` of `job`, which writes to `store` and reports to `on_message`."""

    def launch_task(
        self,
        task: Task,
        store: Store,
        dataset_name: str,
        input_paths: Sequence[Path],
        log_path: Path,
        on_message: MessageCallback,
    ) -> JobHandle:
        """Start `task`, which is no job and writes no record.

        Args:
            task: The work.
            store: Receives the checkpoints that the task writes.
            dataset_name: The prepared dataset that it reads.
            input_paths: The files of `store` that it reads.
            log_path: Receives its output.
            on_message: Receives its messages.
        """

    def close(self) -> None:
        """Release the executor's processes and connections."""


class LocalExecutor(Executor):
    """Runs each job in a child process, within `resources`."""

    def __init__(self, resources: Resources) -> None:
        self.resources, self._cleanup = resources, ExitStack()
        self._cleanup.enter_context(FORK_SERVER)

    @override
    def get_slot_count(self) -> int:
        return self.resources.jobs or 1

    @override
    def launch_job(
        self, job: Job, stages: range, store: Store, on_message: MessageCallback
    ) -> JobHandle:
        task = JobSpec.from_job(job, stages, store).to_task(self.resources)
        log_path = job.get_log_path(store)
        return self.launch_task(task, store, job.run.dataset.name, [], log_path, on_message)

    @override
    def launch_task(
        self,
        task: Task,
        store: Store,
        dataset_name: str,
        input_paths: Sequence[Path],
        log_path: Path,
        on_message: MessageCallback,
    ) -> JobHandle:
        dataset_path = get_prepared_path(dataset_name)
        return WorkerProcess(task, store.root, dataset_path, log_path, on_message)

    @override
    def close(self) -> None:
        self._cleanup.close()


def create_executor(resources: Resources) -> Executor:
    """Return a Dask executor if `resources` names a scheduler, and otherwise a local one."""
    if not resources.scheduler:
        return LocalExecutor(resources)
    require_extra("cluster", "distributed")
    from .cluster import ClusterExecutor

    return ClusterExecutor(resources)
