"""Learning without forgetting (Li and Hoiem, 2016)."""

from collections.abc import Mapping
from typing import ClassVar

from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from ...datasets.staged import Stage
from ..losses.cross_entropy import compute_distillation
from ..method import Range
from ..training.batching import Batch
from ..training.neural import NeuralMethod
from .finetune import FinetuneSettings


class LwFSettings(FinetuneSettings):
    """The weight `alpha` of the distillation loss, and the `temperature` of both softmaxes."""

    alpha: NonNegativeFloat = 0.5
    temperature: PositiveFloat = 2.0


class LwF(NeuralMethod[LwFSettings]):
    """Distils the previous model's distribution over the old items, on the new cases."""

    name = "lwf"
    label = "LwF"
    settings_type = LwFSettings
    search_space: ClassVar[Mapping[str, Range]] = {
        **NeuralMethod.search_space,
        "alpha": Range(0, 4),
        "temperature": Range(1, 4),
    }
    capturable = True

    def begin_update(self, stage: Stage) -> None:
        self.teacher = self.model.clone().requires_grad_(False)
        self.teacher_table = self.teacher.compute_output_table()[: self.previous_item_count]

    def extra_loss(self, batch: Batch, states: Tensor) -> Tensor:
        temperature = self.settings.temperature
        student = states / temperature, self.model.compute_output_table(self.dropout)
        teacher = self.encode(self.teacher, batch) / temperature, self.teacher_table
        weights = self.settings.alpha * batch.weights
        return compute_distillation(*student, *teacher, weights, self.trainer.product_dtype)

    def consolidate(self, stage: Stage) -> None:
        for name in ("teacher", "teacher_table"):  # not needed again
            vars(self).pop(name, None)
