"""Shrink and perturb (Ash and Adams, NeurIPS 2020)."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

import torch
from pydantic import Field, NonNegativeFloat

from ...datasets.staged import Stage
from ..method import Range
from ..training.neural import NeuralMethod
from .finetune import FinetuneSettings


class ShrinkPerturbSettings(FinetuneSettings):
    """Before an update, θ becomes `shrink` × θ + `perturb` × newly initialised weights."""

    shrink: Annotated[float, Field(ge=0, le=1)] = 0.4
    perturb: NonNegativeFloat = 0.1


class ShrinkPerturb(NeuralMethod[ShrinkPerturbSettings]):
    """New items keep their initial embeddings, and Adam keeps its moments."""

    name = "shrink-perturb"
    label = "Shrink-perturb"
    settings_type = ShrinkPerturbSettings
    search_space: ClassVar[Mapping[str, Range]] = {
        **NeuralMethod.search_space,
        "shrink": Range(0, 1),
        "perturb": Range(1e-3, 1, log=True),
    }
    capturable = True

    def begin_update(self, stage: Stage) -> None:
        fresh = self.create_model(self.context.derive_seed(stage.index, "perturbation"))
        seed = self.context.derive_seed(stage.index, "item perturbation")
        fresh.resize_item_embeddings(self.previous_item_count, torch.Generator().manual_seed(seed))
        weights = self.model.weights[: len(fresh.weights)]
        weights.mul_(self.settings.shrink)
        weights.add_(fresh.weights.to(weights), alpha=self.settings.perturb)
