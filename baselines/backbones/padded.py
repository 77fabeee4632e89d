"""Adapts a user's sequence encoder, a plain `nn.Module` on padded embeddings, to a backbone."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ...datasets.cases import Prefixes
from ..ops.rows import lookup_embeddings
from .backbone import Backbone, list_flattenable_parameters
from .dropout import NO_DROPOUT, Dropout


class PaddedPrefixes(NamedTuple):
    """Left-padded prefixes."""

    mask: Tensor  # shape (case_count, max_length), True at events
    items: Tensor  # for each event, prefix after prefix
    slots: Tensor  # for each event, its index in the flattened mask


class EncoderBackbone(Backbone[PaddedPrefixes]):
    """The item table, and `encoder_type(width, max_length)` on its embeddings.

    The encoder maps embeddings of shape (case_count, max_length, width) and a mask of shape
    (case_count, max_length) to states of shape (case_count, width).
    """

    def __init__(self, width: int, max_length: int, encoder_type: type[nn.Module]) -> None:
        super().__init__(width, max_length)
        self.encoder = encoder_type(width, max_length)
        self.uses_batch_statistics = any(isinstance(m, _BatchNorm) for m in self.encoder.modules())

    def get_ordered_parameters(self) -> list[nn.Parameter]:
        return [*list_flattenable_parameters(self.encoder), self.items]

    def collate_prefixes(self, prefixes: Prefixes) -> PaddedPrefixes:
        prefixes = prefixes.last(self.max_length)
        mask = np.arange(self.max_length, 0, -1) <= prefixes.lengths[:, None]
        arrays = mask, prefixes.events[prefixes.get_event_indices()], np.flatnonzero(mask)
        return PaddedPrefixes(*(torch.as_tensor(a, device=self.items.device) for a in arrays))

    def forward(
        self,
        inputs: PaddedPrefixes,
        dropout: Dropout = NO_DROPOUT,
        dtype: torch.dtype | None = None,
    ) -> Tensor:
        rows = lookup_embeddings(self.items, inputs.items) * math.sqrt(self.width)
        embeddings = rows.new_zeros(inputs.mask.numel(), self.width)
        embeddings.index_copy_(0, inputs.slots, dropout(rows, rows.new_ones(1)))
        is_training = dropout is not NO_DROPOUT
        self.encoder.train(is_training)
        # A Fisher pass differentiates in evaluation mode, which cuDNN's recurrent layers refuse.
        was_enabled = torch.backends.cudnn.enabled
        torch.backends.cudnn.enabled = was_enabled and (is_training or not torch.is_grad_enabled())
        try:
            states = self.encoder(embeddings.view(*inputs.mask.shape, -1), inputs.mask)
        finally:
            torch.backends.cudnn.enabled = was_enabled
        expected = (len(inputs.mask), self.width)
        if not isinstance(states, Tensor) or states.shape != expected:
            actual = tuple(states.shape) if isinstance(states, Tensor) else type(states).__name__
            raise ValueError(
                f"{type(self.encoder).__name__}.forward returned {actual}: "
                f"expected a tensor of shape (batch, width) = {expected}"
            )
        return states
