"""The robustness study: three backbones, each under the losses Base, MP and MP+ML."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from ...datasets.staged import Stage
from ..backbones.backbone import CausalBackbone
from ..backbones.gru4rec import GRU4Rec
from ..backbones.sasrec import MaskedSASRec
from ..backbones.tisasrec import MAX_INTERVAL, TiSASRec
from ..losses.multi_positive import compute_multi_positive_loss
from ..method import LEAVE_LAST_TWO, Choice, Range, Settings
from ..negatives import NO_ITEM, NegativeSampler, gather_candidate_scores, sample_candidates
from ..ops.rows import lookup_embeddings
from ..ranking import compute_checked_scores, compute_ranks, iter_chunks
from ..training.batching import Batch
from ..training.settings import DropoutRate, Fraction, TrainerSettings
from ..training.trained_method import TrainedMethod
from ..training.trainer import Objective

VALIDATION_CUTOFF = 10

ItemCount = Annotated[int, Field(ge=1, le=100)]


class BaseLossSettings(TrainerSettings):
    """The study's model and trainer, with one positive and one negative at each position."""

    width: Annotated[int, Field(ge=2, le=4096)] = 50
    dropout: DropoutRate = 0.2
    learning_rate: PositiveFloat = 1e-3
    beta2: Fraction = 0.999
    batch_size: PositiveInt = 128
    # An epoch is one case for each user, which on ML-100K is 8 steps.
    max_epochs: PositiveInt = 300
    patience: PositiveInt = 20
    precision: Literal["float32", "float64"] = "float32"
    positives: ItemCount = 1  # P
    negatives: ItemCount = 1  # N
    negative_weight: NonNegativeFloat = 1.0  # λ₁
    margin_weight: NonNegativeFloat = 0.0  # λ₂
    margin: NonNegativeFloat = 1.0
    largest_interval: Annotated[int, Field(ge=1, le=65_535)] = MAX_INTERVAL  # K, for TiSASRec alone


class MultiPositiveSettings(BaseLossSettings):
    """MP: three `positives` and three `negatives` at each position."""

    positives: ItemCount = 3
    negatives: ItemCount = 3


class MixedLossSettings(MultiPositiveSettings):
    """MP+ML: MP with the margin loss, at `margin_weight`."""

    margin_weight: NonNegativeFloat = 0.001  # chosen with SASRec on ML-100K by validation


class MultiPositive(TrainedMethod[BaseLossSettings]):
    """A case is a user's whole training sequence, with a target at every position."""

    protocol = LEAVE_LAST_TWO
    carries_state = False
    backbone_label: ClassVar[str]
    loss_label: ClassVar[str]
    backbone_type: ClassVar[type[Any]]
    model: CausalBackbone[Any]

    @classmethod
    def get_revision(cls, settings: BaseLossSettings) -> int:
        return super().get_revision(settings) + int(cls.backbone_type.revision)

    def build_backbone(self) -> CausalBackbone[Any]:
        settings, max_length = self.settings, self.context.max_length
        model: CausalBackbone[Any] = self.backbone_type(settings.width, max_length, settings.blocks)
        return model

    def create_objective(self, stage: Stage) -> Objective:
        self.negative_rng = self.context.create_rng(stage.index, "negatives")
        self.candidates = sample_candidates(stage.validation, stage.items, "validation negatives")
        return Objective(self.compute_loss)

    def compute_loss(self, batch: Batch) -> Tensor:
        """The mean loss over all the positions of `batch`."""
        settings, inputs = self.settings, batch.prefixes.last(self.context.max_length)
        states = self.model.encode_events(batch.inputs, self.dropout)
        rows = np.repeat(np.arange(len(batch)), inputs.lengths)
        ahead = inputs.get_event_indices()[:, None] + np.arange(1, settings.positives + 1)
        ends, targets = inputs.ends[rows, None], batch.targets[rows, None]
        # The case's target is the last training item. What follows it is held out.
        within = inputs.events[np.minimum(ahead, ends - 1)]
        positives = np.select([ahead < ends, ahead == ends], [within, targets], NO_ITEM)
        sampler = NegativeSampler(batch.cases, len(self.model.items))
        negatives = sampler.draw_items(rows, settings.negatives, self.negative_rng)
        chosen = torch.as_tensor(np.hstack([positives, negatives]), device=states.device)
        vectors = lookup_embeddings(self.model.items, chosen.clamp(min=0).flatten()).view(
            *chosen.shape, -1
        )
        return compute_multi_positive_loss(
            (vectors * states[:, None]).sum(2),
            (chosen != NO_ITEM).to(states.dtype),
            settings.positives,
            negative_weight=settings.negative_weight,
            margin_weight=settings.margin_weight,
            margin=settings.margin,
        )

    def validate(self, stage: Stage) -> float:
        """NDCG@10 against sampled negatives."""
        gain = 0.0
        for rows in iter_chunks(len(stage.validation), stage.items):
            scores = compute_checked_scores(
                self.score, stage.validation.prefixes[rows], stage.items
            )
            ranks = compute_ranks(
                gather_candidate_scores(scores, self.candidates[rows]), np.zeros(len(scores), int)
            )
            gain += float(((ranks <= VALIDATION_CUTOFF) / np.log2(ranks + 1)).sum())
        return gain / len(stage.validation)


class _OnGRU4Rec(MultiPositive):
    backbone_label = "GRU4Rec"
    backbone_type = GRU4Rec


class _OnSASRec(MultiPositive):
    backbone_label = "SASRec"
    backbone_type = MaskedSASRec


class _OnTiSASRec(MultiPositive):
    backbone_label = "TiSASRec"
    backbone_type = TiSASRec
    needs_times = True
    dataset_settings: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "ml-1m": {"largest_interval": 2048}
    }

    def build_backbone(self) -> TiSASRec:
        settings, max_length = self.settings, self.context.max_length
        return TiSASRec(settings.width, max_length, settings.blocks, settings.largest_interval)


def _create_method_type(
    backbone: type[MultiPositive],
    suffix: str,
    loss: str,
    settings: type[Settings],
    search_space: Mapping[str, Range | Choice],
) -> type[MultiPositive]:
    name, label = backbone.backbone_label.lower() + suffix, f"{backbone.backbone_label} {loss}"
    members = {"name": name, "label": label, "loss_label": loss, "settings_type": settings}
    return type(label, (backbone,), members | {"search_space": search_space})


# The paper's grid.
_COUNT_SPACE = dict.fromkeys(["positives", "negatives"], Choice((1, 3, 10)))
_WEIGHT_SPACE = dict.fromkeys(
    ["negative_weight", "margin_weight"], Choice((1.0, 0.1, 0.01, 1e-3, 1e-4, 1e-5))
)
STUDY_METHODS = tuple(
    _create_method_type(backbone, *loss)
    for backbone in (_OnGRU4Rec, _OnSASRec, _OnTiSASRec)
    for loss in (
        ("", "Base", BaseLossSettings, MultiPositive.search_space),
        ("-mp", "MP", MultiPositiveSettings, _COUNT_SPACE),
        ("-mp-ml", "MP+ML", MixedLossSettings, _COUNT_SPACE | _WEIGHT_SPACE),
    )
)
