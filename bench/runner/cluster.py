"""Runs jobs on Dask workers. The results directory is local, and is written after every stage."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import dask.config
from distributed import Client

from ...datasets.errors import InputError
from ...datasets.files import write_file
from ...datasets.store import get_prepared_path
from ..storage.format import StageRecord
from ..storage.store import Store
from .display import RESUME_HINT, print_message
from .job_spec import JobSpec
from .plan import Job
from .process import MessageCallback
from .remote import RemoteTaskResult, execute_remote_task
from .resources import Resources
from .worker import Task

_CONNECT_TIMEOUT_SECONDS = 10
# A task contains its inputs, so that Dask can rerun it when a worker dies.
_LARGE_TASK_CONFIG = {"distributed.admin.large-graph-warning-threshold": "1 TB"}


@dataclass(frozen=True)
class _Submission:
    task: Task
    input_paths: Sequence[Path]
    message_count: int  # with fewer, its process exited early and no later task may run


class ClusterExecutor:
    """An `Executor` that submits jobs to the Dask scheduler of `resources`."""

    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        try:
            self.client = Client(
                resources.scheduler, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler answers at {resources.scheduler}: {error}"
            ) from error
        self._cleanup = ExitStack()
        self._cleanup.enter_context(dask.config.set(_LARGE_TASK_CONFIG))
        logger = logging.getLogger("distributed.client")  # it would log each failure again
        self._cleanup.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        self._cleanup.callback(self.client.close)
        self._thread_count = sum(self.client.nthreads().values())
        if not self._thread_count:
            message = "The scheduler has no workers yet. The run starts when one joins."
            print_message(message, "yellow")

    def get_slot_count(self) -> int:
        """Return `--jobs` or the workers' thread count. Reports when the last worker leaves."""
        previous_count = self._thread_count
        if self.client.status == "running":
            with suppress(OSError):  # the jobs report a lost scheduler
                self._thread_count = sum(self.client.nthreads().values())
        if previous_count and not self._thread_count:
            print_message(
                f"No worker is left at {self.resources.scheduler}. The run continues when one "
                f"joins, or Ctrl-C stops it. {RESUME_HINT}.",
                "yellow",
            )
        return self.resources.jobs or max(self._thread_count, 1)

    def launch_job(
        self, job: Job, stages: range, store: Store, on_message: MessageCallback
    ) -> "RemoteTasks":
        """Start `stages` of `job`, with a task for each, so that a lost worker costs one stage."""
        method, header = job.run.method, job.run.header
        is_resumable = method.resumable and method.carries_state

        def iter_submissions() -> Iterator[_Submission]:
            for task_stages in [range(n, n + 1) for n in stages] if is_resumable else [stages]:
                on_message({"stage": task_stages.start, "status": "on the cluster"})
                spec = JobSpec.from_job(job, task_stages, store)
                paths = _list_input_paths(job, spec, store)
                yield _Submission(spec.to_task(self.resources), paths, len(task_stages))

        def store_stages(result: RemoteTaskResult) -> None:
            files = {store.root / name: content for name, content in result.files.items()}
            for message in result.messages:
                stage = StageRecord.model_validate(message["record"])
                if checkpoint := files.get(path := store.get_checkpoint_path(header, stage)):
                    write_file(path, checkpoint)
                store.add_stage(header, stage, files.get(store.get_ranks_path(header, stage)))
                store.delete_other_checkpoints(header, stage)
                on_message(message)

        submit = partial(self._submit_task, store, job.run.dataset.name)
        log_path = job.get_log_path(store)
        return RemoteTasks(iter_submissions(), submit, store_stages, log_path, on_message)

    def launch_task(
        self,
        task: Task,
        store: Store,
        dataset_name: str,
        input_paths: Sequence[Path],
        log_path: Path,
        on_message: MessageCallback,
    ) -> "RemoteTasks":
        """Start `task`. The parameters are those of `Executor.launch_task`."""

        def store_files(result: RemoteTaskResult) -> None:
            for name, content in result.files.items():
                write_file(store.root / name, content)
            for message in result.messages:
                on_message(message)

        submit = partial(self._submit_task, store, dataset_name)
        submissions = [_Submission(task, input_paths, message_count=0)]
        return RemoteTasks(submissions, submit, store_files, log_path, on_message)

    def close(self) -> None:
        """Close the client, which cancels its tasks."""
        self._cleanup.close()

    def _submit_task(
        self, store: Store, dataset_name: str, submission: _Submission
    ) -> RemoteTaskResult:
        files = {
            p.relative_to(store.root).as_posix(): p.read_bytes() for p in submission.input_paths
        }
        dataset = get_prepared_path(dataset_name).read_bytes()
        future = self.client.submit(
            execute_remote_task, submission.task, dataset, files, pure=False
        )
        result: RemoteTaskResult = future.result()
        return result


class RemoteTasks:
    """A `JobHandle` whose thread runs tasks on the cluster one after another, until one fails.

    Args:
        submissions: The tasks. Each is drawn after the result of the previous one is stored.
        submit: Runs a task, and returns its result.
        store_result: Writes a result, and passes on its messages.
        log_path: Receives the tasks' output.
        on_message: Receives None at the end.
    """

    def __init__(
        self,
        submissions: Iterable[_Submission],
        submit: Callable[[_Submission], RemoteTaskResult],
        store_result: Callable[[RemoteTaskResult], None],
        log_path: Path,
        on_message: MessageCallback,
    ) -> None:
        self._submit, self._store_result = submit, store_result
        self._log_path, self._on_message = log_path, on_message
        self._failure: str | None = None
        self._is_stopped, self._write_lock = False, threading.Lock()
        threading.Thread(target=self._run_tasks, args=[submissions], daemon=True).start()

    def get_failure(self) -> str | None:
        """Return the reason that the ended job failed, or None if it reported no failure."""
        return self._failure

    def stop(self) -> None:
        """Stop writing results. Closing the client then cancels the task."""
        with self._write_lock:
            self._is_stopped = True

    def _run_tasks(self, submissions: Iterable[_Submission]) -> None:
        try:
            self._log_path.write_bytes(b"")
            for submission in submissions:
                result = self._submit(submission)
                with self._write_lock, self._log_path.open("ab") as log_file:
                    if self._is_stopped:
                        return
                    log_file.write(result.log)
                    self._store_result(result)
                if result.failure or len(result.messages) < submission.message_count:
                    self._failure = result.failure
                    return
        except CancelledError:
            self._failure = f"the scheduler disconnected or cancelled the task. {RESUME_HINT}"
        except Exception as error:
            self._failure = f"{type(error).__name__}: {error}"
        finally:
            self._on_message(None)


def _list_input_paths(job: Job, spec: JobSpec, store: Store) -> list[Path]:
    if not spec.initial_stage:
        return []
    paths = [job.get_initial_checkpoint_path(store, spec.first_stage, spec.initial_stage)]
    if spec.first_stage == 0 and (path := job.find_base_ranks_path(store, spec.initial_stage)):
        paths.append(path)
    return paths
