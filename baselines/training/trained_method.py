"""A method that holds a backbone and a trainer."""

from abc import abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, ClassVar

import torch
from torch import Tensor

from ...datasets.cases import Cases, IntArray, Prefixes
from ...datasets.staged import Stage
from ..backbones.backbone import Backbone
from ..backbones.dropout import Dropout
from ..full_ranking import FullRanking
from ..method import Context, Method, Range, State, TrainingLog
from ..ranking import rank_product_targets
from .settings import TrainerSettings
from .static_ranking import MIN_STATIC_CASE_COUNT, StaticFullRanker, StaticRanker
from .trainer import Objective, Trainer


class TrainedMethod[SettingsT: TrainerSettings](Method[SettingsT]):
    """A subclass supplies the backbone and each stage's objective."""

    search_space: ClassVar[Mapping[str, Range]] = {"dropout": Range(0, 0.3)}
    # Whether a step keeps all its state in device tensors and reads none on the host, so that a
    # GPU can replay it. It is not inherited, as any override could break that.
    capturable: ClassVar[bool] = False

    def __init__(self, settings: SettingsT, context: Context) -> None:
        super().__init__(settings, context)
        self.reset_model()
        self._validation_rankers: dict[int, StaticRanker] = {}

    def reset_model(self) -> None:
        """Start from the seed's initial weights, with an empty item table and a new trainer."""
        self.model = self.create_model(self.context.derive_seed(0, "weights"))
        is_capturable = vars(type(self)).get("capturable", False)
        self.trainer = Trainer(self.model, self.settings, self.context, is_capturable=is_capturable)

    def create_model(self, seed: int) -> Backbone[Any]:
        """The result of `build_backbone` on the CPU, with its weights drawn from `seed`."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            model = self.build_backbone()
        model.flatten_weights()
        return model

    @classmethod
    def get_revision(cls, settings: SettingsT) -> int:
        return super().get_revision(settings) + Trainer.revision

    @abstractmethod
    def build_backbone(self) -> Backbone[Any]:
        """A new model, with an empty item table."""

    @abstractmethod
    def create_objective(self, stage: Stage) -> Objective:
        """The loss and hooks for `stage`. The model already has embeddings for its items."""

    def get_dropout_rate(self, stage: Stage) -> float:
        """The dropout rate of the steps on `stage`."""
        return self.settings.dropout

    def prepare_stage(self, stage: Stage) -> Objective:
        """Everything that precedes the first step on `stage`."""
        self.previous_item_count = len(self.model.items)
        self.trainer.prepare_stage(stage)
        generator = self.context.create_generator(stage.index, "dropout")
        self.dropout = Dropout(self.get_dropout_rate(stage), generator)
        return self.create_objective(stage)

    def update(self, stage: Stage) -> TrainingLog:
        objective = self.prepare_stage(stage)
        with ExitStack() as stack:
            if self._has_static_scores():  # captured once for all the epochs
                ranker = stack.enter_context(StaticRanker(self.model, stage.validation))
                self._validation_rankers[id(stage.validation)] = ranker
                stack.callback(self._validation_rankers.clear)
            return self.trainer.fit_stage(stage, objective, lambda: self.validate(stage))

    def score(self, prefixes: Prefixes) -> Tensor:
        return self.model.compute_scores(self.model.compute_states(prefixes))

    def rank_cases(self, cases: Cases, item_count: int) -> IntArray:
        if ranker := self._validation_rankers.get(id(cases)):
            return ranker.compute_ranks()
        if self._should_rank_statically(cases):
            with StaticRanker(self.model, cases) as ranker:
                return ranker.compute_ranks()
        if self._has_backbone_scores() and self.model.items.is_cpu:
            table = self.model.compute_output_table().detach()
            return rank_product_targets(self.model.compute_states, table, cases)
        return super().rank_cases(cases, item_count)

    def rank_test_cases(self, cases: Cases, item_count: int) -> FullRanking:
        if not self._should_rank_statically(cases):
            return super().rank_test_cases(cases, item_count)
        with StaticFullRanker(self.model, cases) as ranker:
            return ranker.compute_full_ranking()

    def _should_rank_statically(self, cases: Cases) -> bool:
        return self._has_static_scores() and len(cases) >= MIN_STATIC_CASE_COUNT

    def _has_static_scores(self) -> bool:
        return self.trainer.is_static and self._has_backbone_scores()

    def _has_backbone_scores(self) -> bool:
        return type(self).score is TrainedMethod.score

    def state(self) -> State:
        return self.trainer.state(include_optimiser=self.carries_state)

    def restore(self, state: State) -> None:
        self.trainer.restore(state, include_optimiser=self.carries_state)
