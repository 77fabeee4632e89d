"""A trained backbone's scores, with low latency for a few prefixes."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..datasets.cases import Prefixes
from .backbones.backbone import Backbone

_MAX_SMALL_BATCH_SIZE = 4


class BackboneScorer:
    """A `Scorer` for `model`, whose weights must no longer change."""

    def __init__(self, model: Backbone[Any]) -> None:
        self._model = model

    @torch.inference_mode()
    def __call__(self, prefixes: Prefixes) -> Tensor:
        states = self._model.compute_states(prefixes)
        if states.is_cpu and len(states) <= _MAX_SMALL_BATCH_SIZE:
            return states @ self._transposed_table
        return self._model.compute_scores(states)

    @cached_property
    def _transposed_table(self) -> Tensor:
        """Shape (width, item_count). A vector's product with this layout takes half the time."""
        return self._model.compute_output_table().detach().T.contiguous()
