"""A run as plain data, so that the process which schedules it needs no method class or PyTorch."""

__lazy_modules__ = ["isrbench.bench.run_spec"]

from dataclasses import dataclass, field
from typing import Any, Self

from ...baselines.plugins import PluginSource
from ...datasets.staged import DatasetInfo
from ..evaluation.protocols import EvaluationProtocol, get_protocol
from ..evaluation.schedule import UpdateSchedule
from ..run_spec import RunSpec
from ..storage.format import Header
from ..storage.store import BASE_METHOD


@dataclass(frozen=True)
class MethodDescription:
    """The attributes of a `Method` class that scheduling reads.

    `training_stages` holds the result of its `get_training_stages` for each update of one run.
    """

    name: str
    protocol: str
    carries_state: bool
    resumable: bool
    updates_by_gradient: bool
    source: PluginSource | None
    training_stages: dict[range, range]

    @classmethod
    def from_run(cls, run: RunSpec) -> Self:
        """Copy the attributes of the method of `run`."""
        method, updates = run.method, map(run.schedule.get_new_stages, range(run.dataset.stages))
        stages = {new: method.get_training_stages(run.settings, new) for new in updates}
        return cls(
            method.name,
            method.protocol,
            method.carries_state,
            method.resumable,
            method.updates_by_gradient,
            method.source,
            stages,
        )


@dataclass(frozen=True)
class RunDescription:
    """The attributes of a `RunSpec` that scheduling reads. `label` is its `str`."""

    id: str
    label: str = field(compare=False)
    header: Header = field(compare=False)
    method: MethodDescription = field(compare=False)
    changes: dict[str, Any] = field(compare=False)
    backbone_source: PluginSource | None = field(compare=False)
    schedule: UpdateSchedule = field(compare=False)
    base: "RunDescription | None" = field(compare=False)

    @classmethod
    def from_run(cls, run: RunSpec) -> Self:
        """Copy the attributes of `run`."""
        return cls(
            id=run.id,
            label=str(run),
            header=run.header,
            method=MethodDescription.from_run(run),
            changes=run.changes,
            backbone_source=run.backbone_source,
            schedule=run.schedule,
            base=cls.from_run(base) if (base := run.base) else None,
        )

    @property
    def dataset(self) -> DatasetInfo:
        """The prepared dataset."""
        return self.header.dataset

    @property
    def protocol(self) -> EvaluationProtocol:
        """The method's evaluation protocol."""
        return get_protocol(self.method.protocol)

    @property
    def is_base(self) -> bool:
        """Whether this run trains a shared base model."""
        return self.method.name == BASE_METHOD

    def __str__(self) -> str:
        return self.label
