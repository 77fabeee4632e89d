"""The input of a job's process, in a form that can be sent to another machine."""

__lazy_modules__ = [
    "isrbench.baselines.plugin_methods",
    "isrbench.baselines.registry",
    "isrbench.bench.run_spec",
]

from dataclasses import replace
from pathlib import Path
from typing import Self

from pydantic import BaseModel, JsonValue

from ...baselines.plugin_methods import load_method
from ...baselines.plugins import PluginSource, pin_encoder
from ...baselines.registry import BUILT_IN
from ...datasets.errors import InputError
from ...datasets.staged import DatasetInfo, StagedDataset
from ...datasets.store import read_dataset
from ..run_spec import RunSpec
from ..storage.format import StageRecord, Tuning
from ..storage.store import Store
from .description import RunDescription
from .plan import Job
from .resources import Resources
from .worker import Task


class RunReference(BaseModel):
    """What another process needs to rebuild a `RunSpec`."""

    run_id: str
    dataset: DatasetInfo
    method: str
    source: PluginSource | None
    backbone_source: PluginSource | None
    changes: dict[str, JsonValue]
    tuning: Tuning | None
    seed: int

    @classmethod
    def from_run(cls, run: RunDescription) -> Self:
        """Return the reference to `run`."""
        return cls(
            run_id=run.id,
            dataset=run.dataset,
            method=run.method.name,
            source=run.method.source,
            backbone_source=run.backbone_source,
            changes=run.changes,
            tuning=run.header.tuned,
            seed=run.header.seed,
        )

    def load_run(self) -> RunSpec:
        """Load the method, and check that this process computes the same run id."""
        method = load_method(self.source) if self.source else BUILT_IN[self.method]
        if self.backbone_source:
            pin_encoder(self.backbone_source)
        run = RunSpec.from_overrides(self.dataset, method, self.seed, self.changes)
        if run.id != self.run_id:
            raise RuntimeError("the worker's isrbench differs from the one that started the run")
        return replace(run, tuning=self.tuning)

    def load_dataset(self, path: Path) -> StagedDataset:
        """Read the prepared dataset at `path`, and check that it still has the run's events."""
        dataset = read_dataset(path)
        if not dataset.info.extends(self.dataset):
            raise InputError(
                f"{self.dataset.name} was replaced during the run. Start the run again."
            )
        return dataset


class JobSpec(BaseModel):
    """A run, the stages to execute, and the recorded stage whose checkpoint they start from."""

    run: RunReference
    first_stage: int
    last_stage: int
    initial_stage: StageRecord | None

    @classmethod
    def from_job(cls, job: Job, stages: range, store: Store) -> Self:
        """Describe `stages` of `job`, continuing from `store`."""
        return cls(
            run=RunReference.from_run(job.run),
            first_stage=stages[0],
            last_stage=stages[-1],
            initial_stage=job.find_initial_stage(store, stages[0]),
        )

    def to_task(self, resources: Resources) -> Task:
        """Return the task that executes this job on the device and threads of `resources`."""
        function = f"{__package__}.execute:execute_job"
        return Task(function, self.model_dump(mode="json"), resources.device, resources.threads)
