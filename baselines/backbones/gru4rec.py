"""GRU4Rec (Hidasi et al., 2016), scored against its item table like the other backbones."""

import math
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from ...datasets.cases import Prefixes, compute_segment_offsets
from ..ops.gru import apply_gru
from ..ops.rows import lookup_embeddings, select_rows
from .backbone import Backbone, CausalBackbone
from .dropout import NO_DROPOUT, Dropout


class TimeMajorPrefixes(NamedTuple):
    """Events in the order of a `PackedSequence`: by time step, then longest prefix first."""

    items: Tensor
    batch_sizes: Tensor  # on the CPU
    event_indices: Tensor  # each event's index in `items`, prefix after prefix
    last_indices: Tensor  # the same for each prefix's last event
    prefix_indices: Tensor  # for each of `items`, the index of its prefix


class GRUBackbone(Backbone[TimeMajorPrefixes]):
    """`blocks` GRU layers of size `width`."""

    def __init__(self, width: int, max_length: int, blocks: int) -> None:
        super().__init__(width, max_length)
        self.layers = nn.ModuleList(nn.GRU(width, width) for _ in range(blocks))

    def collate_prefixes(self, prefixes: Prefixes) -> TimeMajorPrefixes:
        prefixes = prefixes.last(self.max_length)
        lengths, steps = prefixes.lengths, compute_segment_offsets(prefixes.lengths)
        order = np.lexsort((np.repeat(-lengths, lengths), steps))
        inverse = np.argsort(order)
        events = prefixes.events[prefixes.get_event_indices()[order]]
        prefix_indices = np.repeat(np.arange(len(lengths)), lengths)[order]
        arrays = events, inverse, inverse[lengths.cumsum() - 1], prefix_indices
        items, *indices = (torch.as_tensor(array, device=self.items.device) for array in arrays)
        return TimeMajorPrefixes(items, torch.as_tensor(np.bincount(steps)), *indices)

    def apply_layers(self, inputs: TimeMajorPrefixes, dropout: Dropout) -> Tensor:
        """The last layer's state at each of `inputs.items`."""
        x = lookup_embeddings(self.items, inputs.items) * math.sqrt(self.width)
        for layer in self.layers:
            x = apply_gru(cast(nn.GRU, layer), dropout(x, x.new_ones(1)), inputs.batch_sizes)
        return x


class GRU4Rec(GRUBackbone, CausalBackbone[TimeMajorPrefixes]):
    """The last layer's states."""

    def forward(
        self,
        inputs: TimeMajorPrefixes,
        dropout: Dropout = NO_DROPOUT,
        dtype: torch.dtype | None = None,
    ) -> Tensor:
        return select_rows(self.apply_layers(inputs, dropout), inputs.last_indices)

    def encode_events(self, inputs: TimeMajorPrefixes, dropout: Dropout = NO_DROPOUT) -> Tensor:
        return select_rows(self.apply_layers(inputs, dropout), inputs.event_indices)
