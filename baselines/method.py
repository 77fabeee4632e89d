"""What the protocol asks of a method. Nothing here assumes a neural network."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor

from ..datasets.cases import Cases, IntArray, Prefixes
from ..datasets.randomness import create_rng
from ..datasets.staged import Stage
from .full_ranking import FullRanking, compute_full_ranking
from .metadata import INCREMENTAL as INCREMENTAL
from .metadata import LEAVE_LAST_TWO as LEAVE_LAST_TWO
from .metadata import TrainingLog as TrainingLog
from .plugins import PluginSource
from .ranking import rank_targets

State = dict[str, Tensor]

VALIDATION_CUTOFF = 20


class Settings(BaseModel):
    """A method's hyperparameters. Every field needs a default."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True)
class Range:
    """The interval that tuning searches, on a log scale if `log`. An `int` setting stays one."""

    low: float
    high: float
    log: bool = False

    @property
    def values(self) -> tuple[float, ...]:
        """The bounds, which the setting must accept."""
        return self.low, self.high

    def find_nearest(self, value: float) -> float:
        """`value`, clipped to the bounds."""
        return min(max(value, self.low), self.high)


@dataclass(frozen=True)
class Choice:
    """The numeric `values` that tuning chooses from."""

    values: Sequence[float]

    def find_nearest(self, value: float) -> float:
        """The element of `values` that is nearest to `value`."""
        return min(self.values, key=lambda choice: abs(choice - value))


@dataclass(frozen=True)
class Context:
    """What a method needs that is not a hyperparameter.

    Random streams depend only on the seed, the stage's index and a purpose. So one component's
    draws never shift another's, and resuming needs no saved random state.
    """

    seed: int
    max_length: int
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    report: Callable[[str], None] = lambda status: None
    # Called with each epoch's validation score. Tuning prunes a trial by raising from here.
    on_validation_score: Callable[[float], None] = lambda validation_score: None

    def create_rng(self, stage_index: int, purpose: str) -> np.random.Generator:
        """The NumPy stream for `purpose` at a stage."""
        return create_rng(self.seed, stage_index, purpose)

    def derive_seed(self, stage_index: int, purpose: str) -> int:
        """A seed for `purpose` at a stage."""
        return int(self.create_rng(stage_index, purpose).integers(2**63))

    def create_generator(self, stage_index: int, purpose: str) -> torch.Generator:
        """The PyTorch stream, on `device`, for `purpose` at a stage."""
        return torch.Generator(self.device).manual_seed(self.derive_seed(stage_index, purpose))


class Method[SettingsT: Settings](ABC):
    """A recommender that is updated stage by stage, under `settings` and in `context`."""

    name: ClassVar[str]
    label: ClassVar[str]
    protocol: ClassVar[str] = INCREMENTAL
    settings_type: ClassVar[type[Settings]] = Settings
    # Defaults that differ by dataset name.
    dataset_settings: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    search_space: ClassVar[Mapping[str, Range | Choice]] = {}
    # Raise this whenever a change of code, or of a default, changes what the class computes.
    revision: ClassVar[int] = 1
    # If False, every stage gets a new instance, and stages may run in parallel.
    carries_state: ClassVar[bool] = True
    # If True, `update` is given stages 0 to t as one.
    sees_history: ClassVar[bool] = False
    needs_times: ClassVar[bool] = False
    # If False, time estimates do not assume that an update costs as much as a neural method's.
    updates_by_gradient: ClassVar[bool] = True
    # If True, validation targets leak into what it learns, so forgetting is not probed.
    knows_validation: ClassVar[bool] = False
    # Whether `state` holds all that the next stage needs. If not, a stopped run restarts.
    # For a plugin, the default is whether it defines `state`.
    resumable: ClassVar[bool] = True
    source: ClassVar[PluginSource | None] = None  # set on a plugin when it is loaded

    def __init__(self, settings: SettingsT, context: Context) -> None:
        self.settings = settings
        self.context = context

    @classmethod
    def select_supported_settings(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The entries of `settings` that are fields of `settings_type`."""
        return {key: settings[key] for key in settings if key in cls.settings_type.model_fields}

    @classmethod
    def get_revision(cls, settings: SettingsT) -> int:
        """The sum of the revisions that the class, its ancestors and its components declare."""
        return sum(vars(ancestor).get("revision", 0) for ancestor in cls.__mro__)

    @classmethod
    def requires_times(cls, settings: SettingsT) -> bool:
        """Whether the method, under `settings`, reads `prefixes.times`."""
        return cls.needs_times

    @classmethod
    def get_training_stages(cls, settings: SettingsT, new_stages: range) -> range:
        """The stages that `update` is given as one, when `new_stages` are not yet trained on."""
        return range(new_stages.stop) if cls.sees_history else new_stages

    @classmethod
    def shared_base(cls, settings: SettingsT) -> tuple[type[Method[Any]], Settings] | None:
        """A method and settings whose state after stage 0 replaces this one's `update` there."""
        return None

    @abstractmethod
    def update(self, stage: Stage) -> TrainingLog | None:
        """Learn from `stage`."""

    def consolidate(self, stage: Stage) -> None:
        """Gather what the next stage will need. Runs after every stage, a shared one too."""

    @abstractmethod
    def score(self, prefixes: Prefixes) -> Tensor:
        """Scores of shape (len(prefixes), item_count) for all items so far. Higher is better."""

    def rank_cases(self, cases: Cases, item_count: int) -> IntArray:
        """The rank of each target of `cases` under `score`, from 1."""
        return rank_targets(self.score, cases, item_count)

    def rank_test_cases(self, cases: Cases, item_count: int) -> FullRanking:
        """`rank_cases`, and from the same scores the ranks without seen items and the coverage."""
        return compute_full_ranking(self.score, cases, item_count)

    def validate(self, stage: Stage) -> float:
        """The validation score for early stopping and tuning. Higher is better."""
        ranks = self.rank_cases(stage.validation, stage.items)
        return float(np.mean(ranks <= VALIDATION_CUTOFF))

    def state(self) -> State:
        """Everything that must be kept until the next stage."""
        return {}

    def restore(self, state: State) -> None:
        """Load the result of `state()` into a new instance."""
