"""SA-CAISR (Song et al.): consistency with a previous model, its conflicting weights masked."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from ...datasets.staged import Stage
from ..losses.cross_entropy import compute_distillation
from ..losses.infonce import compute_infonce, compute_score_cosines
from ..method import Range
from ..ops.masking import FisherMask
from ..training.batching import Batch
from ..training.fisher import FrozenGradients, compute_mean_fisher
from ..training.neural import NeuralMethod
from ..training.settings import DropoutRate, Fraction, NeuralSettings


class SACAISRSettings(NeuralSettings):
    """The weight `alpha` of the consistency loss, the Fisher mask, InfoNCE and the ablations."""

    alpha: NonNegativeFloat = 4.0
    max_mask_probability: DropoutRate = 0.8
    fisher_momentum: Fraction = 0.63  # β
    fisher_decay: Annotated[float, Field(ge=0, le=1)] = 0.9  # γ
    top_k: PositiveInt = 128  # Figure 3
    temperature: PositiveFloat = 0.07
    fisher: bool = True  # Table 4. If off, the teacher is the unmasked reference
    infonce: bool = True  # Table 4. If off, the loss is KL
    batch_fisher: bool = True  # Table 5. If off, Fisher is one pass's mean, computed once
    smooth_fisher: bool = True  # Table 5. If off, Fisher holds the current batch alone


class SACAISR(NeuralMethod[SACAISRSettings]):
    """Adds InfoNCE between the scores of the model and of a Fisher-masked teacher."""

    name = "sa-caisr"
    label = "SA-CAISR"
    settings_type = SACAISRSettings
    search_space: ClassVar[Mapping[str, Range]] = {
        **NeuralMethod.search_space,
        "alpha": Range(0, 4),
    }
    capturable = True

    def begin_update(self, stage: Stage) -> None:
        settings, context = self.settings, self.context
        self.reference = self.model.clone()
        self.teacher = self.model.clone().requires_grad_(False)
        self.reference_gradients = FrozenGradients(self, self.reference, len(stage.train))
        self.fisher_mask = FisherMask(
            [parameter.numel() for parameter in self.model.get_ordered_parameters()],
            settings.width,
            settings.max_mask_probability,
            context.create_rng(stage.index, "masks"),
            context.create_generator(stage.index, "masks"),
        )
        if settings.fisher and not settings.batch_fisher:
            self.fisher = compute_mean_fisher(self, self.reference, stage)
        else:
            self.fisher = torch.zeros_like(self.model.weights)

    def extra_loss(self, batch: Batch, states: Tensor) -> Tensor:
        settings, dtype = self.settings, self.trainer.product_dtype
        if settings.fisher:
            self._mask_teacher(batch)
        student = states, self.model.compute_output_table(self.dropout)
        teacher = self.encode(self.teacher, batch), self.teacher.compute_output_table()
        weights = settings.alpha * batch.weights
        if not settings.infonce:
            return compute_distillation(*student, *teacher, weights, dtype)
        cosines = compute_score_cosines(*student, *teacher, dtype)
        return compute_infonce(cosines, weights, settings.top_k, settings.temperature)

    def _mask_teacher(self, batch: Batch) -> None:
        settings = self.settings
        if settings.batch_fisher:
            momentum = settings.fisher_momentum if settings.smooth_fisher else 0.0
            gradient = self.reference_gradients.compute_gradient(batch)
            self.fisher.mul_(momentum).addcmul_(gradient, gradient, value=1 - momentum)
        self.fisher_mask.apply_mask(self.reference.weights, self.fisher, self.teacher.weights)

    def end_epoch(self) -> None:
        if self.settings.batch_fisher:
            self.fisher *= self.settings.fisher_decay

    def consolidate(self, stage: Stage) -> None:
        for name in ("reference", "reference_gradients", "teacher", "fisher"):  # not needed again
            vars(self).pop(name, None)
