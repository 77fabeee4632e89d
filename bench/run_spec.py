"""A run: dataset × method × settings × seed."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from pydantic import PositiveInt, TypeAdapter, ValidationError

from ..baselines.method import Settings
from ..baselines.plugins import PluginSource, get_encoder_source, pin_encoder
from ..baselines.registry import MethodType
from ..baselines.training.neural import SharedBaseMethod
from ..baselines.training.settings import NeuralSettings
from ..datasets.digests import hash_text
from ..datasets.errors import InputError
from ..datasets.staged import DatasetInfo
from .evaluation.protocols import EvaluationProtocol, get_protocol
from .evaluation.schedule import EVERY_STAGE, UpdateSchedule
from .storage.format import Header, Tuning

TUNED = "tuned"  # the key, among a method's overrides, of the table that `isrbench tune` writes
BACKBONE = "backbone"
# Not a field of `Settings`, so that a method's own fields and their dumps stay its own.
UPDATE_EVERY = "update_every"
_INTERVAL = TypeAdapter(PositiveInt)


@dataclass(frozen=True)
class RunSpec:
    """Everything that determines a run's results.

    Attributes:
        dataset: The prepared dataset.
        method: The method class.
        settings: The validated settings. A user's backbone is a pinned reference.
        seed: The seed of every random choice.
        tuning: The search that chose `settings`. It is not part of the identity.
        schedule: The stages that have an update, from the override `UPDATE_EVERY`.
    """

    dataset: DatasetInfo
    method: MethodType
    settings: Settings
    seed: int
    tuning: Tuning | None = field(default=None, compare=False)
    schedule: UpdateSchedule = EVERY_STAGE

    @classmethod
    def from_overrides(
        cls,
        dataset: DatasetInfo,
        method: MethodType,
        seed: int = 0,
        changes: Mapping[str, Any] | None = None,
    ) -> RunSpec:
        """Return the run with `changes` applied to the defaults of `method` on `dataset`."""
        values = {**method.dataset_settings.get(dataset.family, {}), **(changes or {})}
        settings, tuning, schedule = parse_settings(method, values)
        return cls(dataset, method, settings, seed, tuning, schedule)

    @cached_property
    def id(self) -> str:
        """The run's hash. It omits settings at their defaults, so a new setting changes no id."""
        identity = {
            "protocol": self.method.protocol,
            "dataset": [self.dataset.name, self.dataset.import_hash],
            "method": [self.method.name, self.revision],
            "settings": self.settings.model_dump(mode="json", exclude_defaults=True)
            | self._schedule_changes,
            "seed": self.seed,
        }
        if self.method.source:
            identity["source"] = self.method.source.digest
        return hash_text(json.dumps(identity, sort_keys=True))

    @property
    def revision(self) -> int:
        """The revision of the method's code, which covers the components that it uses."""
        return self.method.get_revision(self.settings)

    @property
    def backbone_source(self) -> PluginSource | None:
        """The source of a user's backbone, or None if the run has none."""
        return _get_backbone_source(self.settings)

    @property
    def changes(self) -> dict[str, Any]:
        """The settings that differ from the method's defaults on this dataset."""
        dataset_values = self.method.dataset_settings.get(self.dataset.family, {})
        defaults = _validate_settings(self.method, dataset_values).model_dump(mode="json")
        values = self.settings.model_dump(mode="json")
        changes = {key: value for key, value in values.items() if value != defaults[key]}
        return changes | self._schedule_changes

    @property
    def _schedule_changes(self) -> dict[str, int]:
        return {} if self.schedule == EVERY_STAGE else {UPDATE_EVERY: self.schedule.interval}

    @cached_property
    def header(self) -> Header:
        """The first line of the run's record, which identifies the run to a `Store`."""
        source, backbone = self.method.source, self.backbone_source
        return Header(
            cell=self.id,
            protocol=self.method.protocol,
            dataset=self.dataset,
            method=self.method.name,
            label=self.method.label,
            revision=self.revision,
            seed=self.seed,
            changes=self.changes | ({BACKBONE: backbone.short_name} if backbone else {}),
            settings=self.settings.model_dump(mode="json") | self._schedule_changes,
            carries_state=self.method.carries_state,
            tuned=self.tuning,
            source=source.digest if source else None,
            source_name=source.short_name if source else None,
            backbone_source=backbone.digest if backbone else None,
            requested=datetime.now(UTC) if source or backbone else None,
        )

    @property
    def protocol(self) -> EvaluationProtocol:
        """The method's evaluation protocol."""
        return get_protocol(self.method.protocol)

    @property
    def is_base(self) -> bool:
        """Whether this run trains a shared base model."""
        return self.method is SharedBaseMethod

    @property
    def base(self) -> RunSpec | None:
        """The run whose stage 0 initializes this one, or None if it trains its own."""
        shared = None if self.is_base else self.method.shared_base(self.settings)
        return RunSpec(self.dataset, *shared, self.seed) if shared else None

    def __hash__(self) -> int:
        return hash(self.id)

    def __str__(self) -> str:
        changes = "".join(f" {key}={value}" for key, value in self.header.changes.items())
        return f"{self.dataset.label} {self.method.name}{changes} seed {self.seed}"


def list_setting_keys(method: MethodType) -> list[str]:
    """Return the keys that overrides of `method` may have."""
    is_incremental = get_protocol(method.protocol).is_incremental
    return list(
        dict.fromkeys([*method.settings_type.model_fields, *[UPDATE_EVERY] * is_incremental])
    )


def parse_settings(
    method: MethodType, values: Mapping[str, Any]
) -> tuple[Settings, Tuning | None, UpdateSchedule]:
    """Validate `values` as settings of `method`, and pin a user's backbone.

    Returns:
        The settings, the `TUNED` table of `values` if the settings still have its values, and the
        schedule. A method with an `UPDATE_EVERY` field of its own is updated at every stage.
    """
    values = dict(values)
    table = values.pop(TUNED) if isinstance(values.get(TUNED), Mapping) else None
    schedule = EVERY_STAGE
    if UPDATE_EVERY in {*list_setting_keys(method)} - {*method.settings_type.model_fields}:
        schedule = _parse_schedule(method, values.pop(UPDATE_EVERY, 1))
    settings = _validate_settings(method, values)
    if backbone := _get_backbone_source(settings):
        settings = settings.model_copy(update={BACKBONE: pin_encoder(backbone)})
    try:
        tuning = None if table is None else Tuning.model_validate(table)
    except ValidationError as error:
        raise InputError(f"[{method.name}.{TUNED}] is not as `isrbench tune` wrote it.") from error
    is_tuned = tuning and tuning.values.items() <= settings.model_dump().items()
    return settings, tuning if is_tuned else None, schedule


def _parse_schedule(method: MethodType, interval: object) -> UpdateSchedule:
    try:
        return UpdateSchedule(_INTERVAL.validate_python(interval))
    except ValidationError as error:
        reason = error.errors()[0]["msg"]
        raise InputError(f"{method.name}.{UPDATE_EVERY}={interval}: {reason}.") from error


def _validate_settings(method: MethodType, values: Mapping[str, Any]) -> Settings:
    try:
        return method.settings_type.model_validate(dict(values))
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            known = ", ".join(list_setting_keys(method))
            raise InputError(f"{method.name} has no setting {key!r}. It has: {known}.") from error
        subject = f"{method.name}.{key}={problem['input']}" if key else method.name
        raise InputError(f"{subject}: {problem['msg']}.") from error


def _get_backbone_source(settings: Settings) -> PluginSource | None:
    reference = settings.backbone if isinstance(settings, NeuralSettings) else ""
    return get_encoder_source(reference) if ":" in reference else None
