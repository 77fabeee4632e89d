"""The base model, never updated: the cost of not updating at all."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from ...datasets.cases import Cases, Prefixes
from ...datasets.staged import Stage
from ..method import Range, State, TrainingLog
from ..training.neural import NeuralMethod
from ..training.settings import NeuralSettings


class Frozen(NeuralMethod[NeuralSettings]):
    """Items that stage 0 lacks rank last, and are removed from the prefixes."""

    name = "frozen"
    label = "Frozen"
    updates_by_gradient = False
    search_space: ClassVar[Mapping[str, Range]] = {"base_dropout": Range(0, 0.5)}
    shares_base = True
    capturable = True

    item_count = 0

    def update(self, stage: Stage) -> TrainingLog:
        self.item_count = stage.items
        return TrainingLog() if stage.index else super().update(stage)

    def score(self, prefixes: Prefixes) -> Tensor:
        known_count, rows = len(self.model.items), np.arange(len(prefixes))
        known = Cases(prefixes, np.zeros_like(rows), rows).filter_known_items(known_count)
        scores = self.model.items.new_zeros(len(prefixes), self.item_count)
        scores[:, known_count:] = -torch.inf
        scores[known.users, :known_count] = super().score(known.prefixes)
        return scores

    def state(self) -> State:
        state = self.trainer.state(include_optimiser=False)
        return state | {"item_count": torch.tensor(self.item_count)}

    def restore(self, state: State) -> None:
        self.trainer.restore(state, include_optimiser=False)
        # The shared base model has no `item_count`.
        self.item_count = int(state.get("item_count", len(self.model.items)))
