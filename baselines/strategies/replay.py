"""Experience replay from a reservoir: a uniform sample of all earlier training cases."""

import math
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt
from torch import Tensor

from ...datasets.cases import Cases
from ...datasets.staged import Stage
from ..backbones.dropout import Dropout
from ..method import Range, State
from ..training.batching import Batch
from ..training.exemplars import ExemplarMethod
from ..training.neural import NeuralMethod
from ..training.settings import NeuralSettings


class ReplaySettings(NeuralSettings):
    """The reservoir holds `exemplars` cases, whose cross-entropy has the weight `strength`."""

    exemplars: NonNegativeInt = 30_000
    strength: NonNegativeFloat = 1.0


class Replay(ExemplarMethod[ReplaySettings]):
    """Each step adds the cross-entropy of one batch from the reservoir."""

    name = "replay"
    label = "Replay"
    settings_type = ReplaySettings
    search_space: ClassVar[Mapping[str, Range]] = {
        **NeuralMethod.search_space,
        "strength": Range(0, 2),
    }
    capturable = True

    seen_case_count = 0

    def begin_update(self, stage: Stage) -> None:
        if not len(self.exemplars):
            return
        replay_size = min(self.settings.batch_size, len(self.exemplars))
        self.replayed_count = replay_size * math.ceil(len(stage.train) / self.settings.batch_size)
        generator = self.context.create_generator(stage.index, "replay dropout")
        self.replay_dropout = Dropout(self.settings.dropout, generator)
        self.replay_rng = self.context.create_rng(stage.index, "replay")
        self.replay_loader = self.trainer.create_loader(self.exemplars, replay_size)
        self.end_epoch()

    def end_epoch(self) -> None:
        if size := len(self.exemplars):
            pass_count = math.ceil(self.replayed_count / size)
            passes = [self.replay_rng.permutation(size) for _ in range(pass_count)]
            self.replay_loader.start_epoch(np.concatenate(passes)[: self.replayed_count])

    def extra_loss(self, batch: Batch, states: Tensor) -> Tensor | float:
        if not len(self.exemplars):
            return 0.0
        replayed, dropout = self.replay_loader.get_next_batch(), self.replay_dropout
        states = self.encode(self.model, replayed, dropout)
        loss = self.compute_cross_entropy(self.model, states, replayed, dropout)
        return self.settings.strength * loss

    def consolidate(self, stage: Stage) -> None:
        vars(self).pop("replay_loader", None)  # not needed again
        rng, case_count = self.context.create_rng(stage.index, "exemplars"), len(stage.train)
        size = min(self.settings.exemplars, self.seen_case_count + case_count)
        # How many of a uniform sample of all the cases so far belong to this stage.
        new_count = rng.hypergeometric(case_count, self.seen_case_count, size)
        parts = self.exemplars.sample(size - new_count, rng), stage.train.sample(new_count, rng)
        self.store_exemplars(Cases.concatenate(parts))
        self.seen_case_count += case_count

    def state(self) -> State:
        return super().state() | {"seen_case_count": torch.tensor(self.seen_case_count)}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.seen_case_count = int(state.get("seen_case_count", 0))  # the base model has none
