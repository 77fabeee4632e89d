"""Executes the stages that a results directory lacks, alongside any other runner that uses it."""

__lazy_modules__ = [
    "isrbench.bench.matrix",
    "isrbench.bench.plugin_names",
    "isrbench.bench.run_spec",
    "isrbench.bench.runner.checkpoint_space",
]

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from queue import Empty, Queue
from statistics import fmean

from filelock import BaseFileLock

from ...datasets.locks import try_lock
from ..evaluation.protocols import get_protocol
from ..matrix import Matrix
from ..plugin_names import register_plugins
from ..run_spec import RunSpec
from ..storage.format import Record, StageRecord
from ..storage.store import Store
from .checkpoint_space import describe_checkpoint_space
from .description import RunDescription
from .display import RESUME_HINT, ProgressDisplay, format_count, format_time_left, print_message
from .executors import Executor, JobHandle, create_executor
from .plan import Job, ProgressTracker, plan_jobs
from .resources import Resources
from .worker import Message

_POLL_SECONDS = 0.5
_RELOAD_SECONDS = 30  # how often the time estimate rereads the records that other runners extend


@dataclass(frozen=True)
class Plan:
    """The work that `store` lacks. It is plain data, which executes without importing PyTorch.

    Attributes:
        runs: All the runs, finished ones included.
        remaining: The stages to execute, by job.
        updates: The last update. None means each run's end.
        checkpoint_space: The message on the disk space that the jobs will keep, if any.
        problems: The error message of each run that cannot start.
    """

    store: Store
    resources: Resources
    updates: int | None
    runs: list[RunDescription]
    remaining: dict[Job, range]
    checkpoint_space: str | None
    problems: list[str]


def create_plan(matrix: Matrix, store: Store, resources: Resources, updates: int | None) -> Plan:
    """Plan the runs of `matrix` into `store` on `resources`, through update `updates`."""
    for problem in matrix.problems if matrix.runs else []:
        print_message(f"{problem} The rest still runs.", "yellow")
    for dataset in {run.dataset.name: run.dataset for run in matrix.runs}.values():
        store.check_dataset(dataset)
    register_plugins(matrix.runs, store)
    runs = [RunDescription.from_run(run) for run in matrix.runs]
    remaining = plan_jobs(runs, store, updates)
    checkpoint_space = describe_checkpoint_space(matrix.runs, remaining, store)
    return Plan(store, resources, updates, runs, remaining, checkpoint_space, matrix.problems)


def execute_plan(plan: Plan) -> list[str]:
    """Execute `plan`, and return the error message of each run that failed or could not start."""
    failures = _execute_jobs(plan) if plan.runs else {}
    return plan.problems + [f"{run} failed: {reason}" for run, reason in failures.items()]


def read_results(plan: Plan) -> list[Record]:
    """Return the records of the executed `plan`, and print their share of cold-start events."""
    records = [plan.store.read_record(run.header) for run in plan.runs]
    _print_cold_start_shares(records, plan.updates)
    return records


def run_matrix(
    matrix: Matrix, store: Store, resources: Resources, updates: int | None
) -> tuple[list[Record], list[str]]:
    """Call `create_plan` and execute its result. Returns the records and the error messages."""
    plan = create_plan(matrix, store, resources, updates)
    errors = execute_plan(plan)
    return read_results(plan), errors


def execute_runs(
    runs: Sequence[RunSpec], store: Store, resources: Resources, updates: int | None = None
) -> dict[RunSpec, str]:
    """Execute `runs` into `store` on `resources`, through update `updates` or to their end.

    Returns the failure reason of each run that failed.
    """
    plan = create_plan(Matrix(list(runs), []), store, resources, updates)
    runs_by_id = {run.id: run for run in runs}
    return {runs_by_id[run.id]: reason for run, reason in _execute_jobs(plan).items()}


def _execute_jobs(plan: Plan) -> dict[RunDescription, str]:
    with closing(create_executor(plan.resources)) as executor:
        for run in plan.runs:
            plan.store.register_run(run.header)
        runner = _Runner(plan.runs, dict(plan.remaining), plan.store, executor)
        _print_plan(runner, plan.resources)
        if plan.checkpoint_space:
            print_message(plan.checkpoint_space)
        _print_protocols(plan.runs, plan.updates)
        _print_restarts(plan.remaining, plan.store)
        return runner.execute_jobs()


class _Runner:
    """The scheduling loop: launches the `remaining` jobs and handles their messages."""

    def __init__(
        self,
        runs: Sequence[RunDescription],
        remaining: dict[Job, range],
        store: Store,
        executor: Executor,
    ) -> None:
        self.runs, self.remaining, self.store, self.executor = runs, remaining, store, executor
        self.active: dict[Job, tuple[JobHandle, BaseFileLock]] = {}
        self.messages: Queue[tuple[Job, Message | None]] = Queue()
        self.failures: dict[RunDescription, str] = {}
        self.locked_jobs: set[Job] = set()
        self.reload_tracker()

    def execute_jobs(self) -> dict[RunDescription, str]:
        stage_count = sum(map(len, self.remaining.values()))
        with ProgressDisplay(stage_count, self.estimate_seconds()) as self.display:
            try:
                self.start_ready_jobs()
                while self.remaining:
                    with suppress(Empty):
                        self.handle_message(*self.messages.get(timeout=_POLL_SECONDS))
                    self.start_ready_jobs()
                    self.display.report_if_silent(self.estimate_seconds)
            except KeyboardInterrupt:
                print_message(f"Stopped. {RESUME_HINT}.")
                raise
            finally:
                for handle, lock in self.active.values():
                    handle.stop()
                    lock.release()
        return {run: reason for run, reason in self.failures.items() if not run.is_base}

    def reload_tracker(self) -> None:
        self.tracker = ProgressTracker(self.runs, self.remaining, self.store)
        self.reload_time = time.monotonic()

    def estimate_seconds(self) -> float | None:
        if time.monotonic() > self.reload_time + _RELOAD_SECONDS:
            self.reload_tracker()
        return self.tracker.estimate_seconds(self.executor.get_slot_count())

    def start_ready_jobs(self) -> None:
        slot_count = self.executor.get_slot_count()
        for job in list(self.remaining):
            if len(self.active) >= slot_count:
                return
            if job in self.active:
                continue
            base_job = job.base_job if 0 in self.remaining[job] else None
            if base_job and base_job.run in self.failures:
                self.fail_job(job, "its base model failed")
            elif base_job not in self.remaining:
                self.start_job(job)

    def start_job(self, job: Job) -> None:
        lock = try_lock(self.store.get_work_path(job.run.header, f"{job.name}.lock"))
        if lock is None:
            if job not in self.locked_jobs:
                self.locked_jobs.add(job)
                print_message(f"{job.run}: another runner is working on it.")
            return
        stages = job.find_remaining_stages(self.store)  # another runner may have done some
        self.set_remaining_stages(job, stages)
        if not stages:
            del self.remaining[job]
            lock.release()
            return
        self.display.add_job(job, len(stages))
        handle = self.executor.launch_job(
            job, stages, self.store, lambda message: self.messages.put((job, message))
        )
        self.active[job] = handle, lock

    def handle_message(self, job: Job, message: Message | None) -> None:
        if message is None:
            self.finish_job(job)
        elif "record" in message:
            stage = StageRecord.model_validate(message["record"])
            self.tracker.add_stage(job, stage)
            self.set_remaining_stages(job, self.remaining[job][1:])
            self.display.report_stage(job, stage, self.estimate_seconds())
        else:
            self.display.set_status(job, message["stage"], message["status"])

    def finish_job(self, job: Job) -> None:
        handle, lock = self.active.pop(job)
        lock.release()
        self.display.remove_job(job)
        failure = handle.get_failure()
        if failure or self.remaining[job]:
            reason = failure or "the process exited with code 0 before it reported the stage"
            self.fail_job(job, f"{reason}. Log: {job.get_log_path(self.store)}")
        else:
            del self.remaining[job]

    def fail_job(self, job: Job, reason: str) -> None:
        stages = self.remaining.pop(job)
        self.tracker.set_remaining_stages(job, range(0))
        self.failures[job.run] = reason
        print_message(f"{job.run}, stage {stages.start}: FAILED: {reason}", "red")

    def set_remaining_stages(self, job: Job, stages: range) -> None:
        self.remaining[job] = stages
        self.tracker.set_remaining_stages(job, stages)


def _print_plan(runner: _Runner, resources: Resources) -> None:
    jobs = [job for job in runner.remaining if not job.run.is_base]
    unfinished_count = len({job.run for job in jobs})
    finished = format_count(len(runner.runs) - unfinished_count, "run")
    summary = f"Plan: {finished} done, {unfinished_count} to do"
    if not jobs:
        print_message(f"{summary}.")
        return
    slot_count = runner.executor.get_slot_count()
    stages = format_count(sum(map(len, runner.remaining.values())), "stage")
    print_message(
        f"{summary} ({stages}) on {resources.scheduler or resources.device}, --jobs {slot_count} "
        f"--threads {resources.threads}; {format_time_left(runner.estimate_seconds())}."
    )
    if 2 * len(jobs) <= slot_count and resources.device == "cpu" and not resources.scheduler:
        print_message(
            f"Too few runs to use every core: --jobs {len(jobs)} gives each more threads."
        )


def _print_protocols(runs: Sequence[RunDescription], updates: int | None) -> None:
    method_names = defaultdict(list)
    for run in runs:
        method_names[run.protocol].append(run.method.name)
    for protocol, names in method_names.items():
        message = f"Protocol {protocol.name}: {', '.join(dict.fromkeys(names))}."
        if updates is not None and not protocol.is_incremental:
            message += " It has one stage, so --stages does not apply."
        print_message(message)
    if len(method_names) > 1:
        print_message("Results of different protocols are not comparable.", "yellow")


def _print_cold_start_shares(records: Sequence[Record], updates: int | None) -> None:
    """Print, for each dataset, the share of the tested events that the test cases leave out."""
    shares: dict[str, dict[int, tuple[float, int]]] = defaultdict(dict)
    for record in records:
        dataset, protocol = record.header.dataset, get_protocol(record.header.protocol)
        for index in (
            protocol.get_scored_stages(dataset, updates) if protocol.is_incremental else ()
        ):
            if (stage := record.stages.get(index)) and stage.cold_start_share is not None:
                event_count = dataset.stage_events[index + 1]
                shares[dataset.label][index] = stage.cold_start_share, event_count
    for label, by_stage in shares.items():
        stage_shares, event_counts = zip(*by_stage.values(), strict=True)
        print_message(
            f"{label}: {fmean(stage_shares, event_counts):.1%} of the test events of "
            f"{format_count(len(by_stage), 'update')} are on cold-start items, and are not tested "
            f"(at most {max(stage_shares):.1%} in one)."
        )


def _print_restarts(remaining: dict[Job, range], store: Store) -> None:
    for job, stages in remaining.items():
        run = job.run
        if 0 not in stages or not run.method.carries_state:
            continue
        if not (recorded := store.read_latest_attempt(run.header).stages):
            continue
        if len(recorded) <= max(recorded):
            reason = "its record lacks a stage"
        elif not run.method.resumable:
            reason = "it is not resumable"
        elif store.get_checkpoint_path(run.header, recorded[max(recorded)]).exists():
            reason = "its checkpoint is corrupt"
        else:
            reason = "its checkpoint is missing"
        print_message(
            f"{run}: {reason}, so it restarts from stage 0. "
            "Its recorded stages are kept until all are repeated.",
            "yellow",
        )
