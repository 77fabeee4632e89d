"""Adaptively distilled exemplar replay (Mi, Lin and Faltings, RecSys 2020)."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import NonNegativeFloat, NonNegativeInt
from torch import Tensor

from ...datasets.cases import Cases
from ...datasets.staged import Stage
from ..backbones.dropout import Dropout
from ..losses.cross_entropy import compute_distillation
from ..method import Range
from ..training.batching import Batch
from ..training.exemplars import ExemplarMethod
from ..training.herding import choose_exemplars
from ..training.neural import NeuralMethod
from ..training.settings import NeuralSettings


class ADERSettings(NeuralSettings):
    """The budget of `exemplars`, and the `strength` of their distillation loss."""

    exemplars: NonNegativeInt = 30_000
    strength: NonNegativeFloat = 0.8  # λ₀


class ADER(ExemplarMethod[ADERSettings]):
    """Replays herded exemplars, whose targets are the previous model's distributions."""

    name = "ader"
    label = "ADER"
    settings_type = ADERSettings
    search_space: ClassVar[Mapping[str, Range]] = {
        **NeuralMethod.search_space,
        "strength": Range(0, 2),
    }
    dataset_settings: ClassVar[Mapping[str, Mapping[str, Any]]] = {"yoochoose": {"strength": 1.0}}
    capturable = True

    def begin_update(self, stage: Stage) -> None:
        settings, exemplar_count, case_count = self.settings, len(self.exemplars), len(stage.train)
        self.replay_size = exemplar_count // math.ceil(case_count / settings.batch_size)
        if not self.replay_size:
            return
        self.teacher_states = self.model.compute_states(self.exemplars.prefixes)
        table = self.model.compute_output_table().detach()
        self.teacher_table = table[: self.previous_item_count].clone()
        old_share = self.previous_item_count / stage.items
        self.replay_weight = settings.strength * math.sqrt(old_share * exemplar_count / case_count)
        generator = self.context.create_generator(stage.index, "replay dropout")
        self.replay_dropout = Dropout(settings.dropout, generator)
        self.replay_rng = self.context.create_rng(stage.index, "replay")
        self.replay_loader = self.trainer.create_loader(self.exemplars, self.replay_size)
        self.end_epoch()

    def end_epoch(self) -> None:
        if self.replay_size:
            self.replay_loader.start_epoch(self.replay_rng.permutation(len(self.exemplars)))

    def extra_loss(self, batch: Batch, states: Tensor) -> Tensor | float:
        if not self.replay_size:
            return 0.0
        replayed, dropout = self.replay_loader.get_next_batch(), self.replay_dropout
        replayed_states = self.encode(self.model, replayed, dropout)
        student = replayed_states, self.model.compute_output_table(dropout)
        teacher = self.teacher_states.index_select(0, replayed.indices), self.teacher_table
        weights = self.replay_weight * replayed.weights
        return compute_distillation(*student, *teacher, weights, self.trainer.product_dtype)

    def consolidate(self, stage: Stage) -> None:
        for name in ("teacher_states", "teacher_table", "replay_loader"):  # not needed again
            vars(self).pop(name, None)
        pool = Cases.concatenate([stage.train, stage.validation, self.exemplars])
        rng = self.context.create_rng(stage.index, "exemplars")
        self.store_exemplars(choose_exemplars(self.model, pool, self.settings.exemplars, rng))
