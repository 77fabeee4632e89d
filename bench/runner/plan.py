"""The remaining work of some runs, divided into jobs of one process each."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..storage.format import Record, StageRecord
from ..storage.store import CHAIN_JOB, Store
from .description import RunDescription
from .estimate import TimeEstimator, Workload


@dataclass(frozen=True)
class Job:
    """The stages of `run` from `first_stage` to `last_stage`."""

    run: RunDescription
    last_stage: int

    @property
    def first_stage(self) -> int:
        """0 if `run` carries state, and otherwise the stage of the one model that the job tests."""
        run = self.run
        return 0 if run.method.carries_state else run.schedule.get_model_stage(self.last_stage)

    @property
    def name(self) -> str:
        """The stem of the job's lock file and log."""
        return CHAIN_JOB if self.run.method.carries_state else f"stage-{self.first_stage}"

    @cached_property
    def base_job(self) -> "Job | None":
        """The job that trains the shared base model, if this job's stage 0 uses one."""
        base = self.run.base if self.first_stage == 0 else None
        return Job(base, 0) if base else None

    def get_log_path(self, store: Store) -> Path:
        """Return the file in `store` that receives the output of the job's process."""
        return store.get_work_path(self.run.header, f"{self.name}.log")

    def find_remaining_stages(self, store: Store, record: Record | None = None) -> range:
        """Return the stages that `store` lacks. Pass the run's `record` to avoid rereading it."""
        header = self.run.header
        if self.run.is_base:  # its record is of no use without the checkpoint
            return range(0 if store.find_resumable_stage(header) else 1)
        recorded = (record or store.read_record(header)).stages
        required = range(self.first_stage, self.last_stage + 1)
        if all(index in recorded for index in required):
            return range(0)
        if not header.carries_state:  # it has no checkpoint, so a stale stage repeats its update
            return required
        # A restart replaces the record only when it reaches the last recorded stage.
        stop = max([self.last_stage, *recorded]) + 1
        resumable = store.find_resumable_stage(header)
        return range(resumable.stage + 1 if resumable else 0, stop)

    def find_initial_stage(self, store: Store, first_stage: int) -> StageRecord | None:
        """Return the stage in `store` whose checkpoint the job loads to run `first_stage`."""
        if first_stage == 0:
            base = self.base_job
            return store.read_record(base.run.header).stages.get(0) if base else None
        if not self.run.method.carries_state:
            return None
        return store.read_latest_attempt(self.run.header).stages[first_stage - 1]

    def get_initial_checkpoint_path(
        self, store: Store, first_stage: int, initial_stage: StageRecord
    ) -> Path:
        """Return the checkpoint in `store` of `initial_stage`, which precedes `first_stage`."""
        job = self.base_job if first_stage == 0 and self.base_job else self
        return store.get_checkpoint_path(job.run.header, initial_stage)

    def find_base_ranks_path(self, store: Store, base_stage: StageRecord) -> Path | None:
        """Return the rank file in `store` of the shared `base_stage`, if it has one."""
        assert self.base_job
        return store.find_ranks_path(self.base_job.run.header, base_stage)

    def get_workload(self, stages: range) -> Workload:
        """Return the training that `stages` of this job need, without a shared stage 0."""
        dataset = self.run.dataset
        trained = (index for index in stages if index or not self.base_job)
        return Workload.from_stages(
            self.run.method, dataset.name, dataset.stage_events, trained, schedule=self.run.schedule
        )


def plan_jobs(
    runs: Iterable[RunDescription], store: Store, updates: int | None
) -> dict[Job, range]:
    """Return the stages that `store` lacks of `runs`, through update `updates`, by job.

    Base models come first, and then the jobs with the most training events.
    """
    planned: dict[Job, range] = {}
    for run in runs:
        record = store.read_record(run.header)
        stages = run.protocol.get_stages(run.dataset, updates)
        step = len(stages) if run.method.carries_state else run.schedule.interval
        for last_stage in (stages[first : first + step][-1] for first in stages[::step]):
            job = Job(run, last_stage)
            planned[job] = job.find_remaining_stages(store, record)
            if 0 in planned[job] and job.base_job and job.base_job not in planned:
                planned[job.base_job] = job.base_job.find_remaining_stages(store)

    def get_priority(job: Job) -> tuple[bool, int]:
        return not job.run.is_base, -job.get_workload(planned[job]).event_count

    return {job: planned[job] for job in sorted(planned, key=get_priority) if planned[job]}


class ProgressTracker:
    """The time left for the `remaining` stages, from the records of `runs` in `store`."""

    def __init__(
        self, runs: Iterable[RunDescription], remaining: Mapping[Job, range], store: Store
    ):
        self._estimator = TimeEstimator()
        self._workloads: dict[Job, Workload] = {}
        jobs_by_run: dict[RunDescription, list[Job]] = {run: [] for run in runs}
        for job in remaining:
            jobs_by_run.setdefault(job.run, []).append(job)
        for run, jobs in jobs_by_run.items():
            record = store.read_record(run.header)
            self._estimator.add_stages(
                run.method, run.dataset, record.stages.values(), run.schedule
            )
            for job in jobs:
                stages = remaining[job]
                if not record.stages.keys().isdisjoint(stages):  # as after another runner's work
                    stages = job.find_remaining_stages(store, record)
                self.set_remaining_stages(job, stages)

    def add_stage(self, job: Job, stage: StageRecord) -> None:
        """Add the time of `stage`, which `job` has just recorded."""
        self._estimator.add_stages(job.run.method, job.run.dataset, [stage], job.run.schedule)

    def set_remaining_stages(self, job: Job, stages: range) -> None:
        """Set the `stages` that `job` has yet to run."""
        self._workloads[job] = job.get_workload(stages)

    def estimate_seconds(self, slot_count: int) -> float | None:
        """Return the time left with `slot_count` parallel jobs, or None if it is unknown."""
        durations = []
        for workload in self._workloads.values():
            if workload.event_count:
                if (seconds := self._estimator.estimate_seconds(workload)) is None:
                    return None
                durations.append(seconds)
        return max([sum(durations) / slot_count, *durations])
