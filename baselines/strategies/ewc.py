"""Elastic weight consolidation (Kirkpatrick et al., 2017): λ Σ F (θ − θ_previous)²."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from pydantic import NonNegativeFloat

from ...datasets.staged import Stage
from ..hardware import is_accelerator
from ..method import Range, State
from ..training.fisher import compute_mean_fisher
from ..training.neural import NeuralMethod
from .finetune import FinetuneSettings

_CPU_CHUNK_SIZE = 2**20  # weights whose differences stay in cache


class EWCSettings(FinetuneSettings):
    """Finetune's settings, and the `strength` of the penalty."""

    strength: NonNegativeFloat = 10_000.0  # λ, chosen on DIGINETICA's first update by validation


class EWC(NeuralMethod[EWCSettings]):
    """Penalises moving the weights that have high Fisher information on the previous stage."""

    name = "ewc"
    label = "EWC"
    settings_type = EWCSettings
    search_space: ClassVar[Mapping[str, Range]] = {
        **NeuralMethod.search_space,
        "strength": Range(1, 1e6, log=True),
    }
    capturable = True

    fisher: torch.Tensor

    def begin_update(self, stage: Stage) -> None:
        self.fisher = self.fisher.to(self.context.device)
        self.anchor = self.model.weights[: len(self.fisher)].clone()

    def adjust_gradient(self) -> None:
        # New items' embeddings come after the old weights, and carry no penalty.
        old_count = len(self.fisher)
        size = old_count if is_accelerator(self.context.device) else _CPU_CHUNK_SIZE
        vectors = self.model.gradient, self.model.weights, self.anchor, self.fisher
        chunks = (vector[:old_count].split(size) for vector in vectors)
        for gradient, weights, anchor, fisher in zip(*chunks, strict=True):
            gradient.addcmul_(fisher, weights - anchor, value=2 * self.settings.strength)

    def consolidate(self, stage: Stage) -> None:
        self.fisher = compute_mean_fisher(self, self.model, stage)

    def state(self) -> State:
        return super().state() | {"fisher": self.fisher}

    def restore(self, state: State) -> None:
        super().restore(state)
        if "fisher" in state:  # the shared base model has none
            self.fisher = state["fisher"]
