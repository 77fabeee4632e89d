"""TiSASRec (Li, Wang and McAuley, 2020): keys and values carry positions and time intervals."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...datasets.cases import Prefixes
from ..ops.matmul import apply_linear
from ..ops.rows import lookup_embeddings, select_rows
from .backbone import CausalBackbone
from .dropout import NO_DROPOUT, Dropout
from .intervals import Intervals
from .packing import PackedPrefixes, Queries, pack_prefixes
from .sasrec import NORM_EPSILON, Block, SoftmaxAttention, create_embedding_table

MAX_INTERVAL = 256  # K


class TimedPrefixes(NamedTuple):
    """Packed prefixes, and the interval between each pair of their events."""

    packed: PackedPrefixes
    intervals: Intervals


class _TimeEmbeddings(NamedTuple):
    """What the blocks share."""

    intervals: Intervals
    interval_keys: Tensor
    interval_values: Tensor
    position_keys: Tensor  # for each slot
    position_values: Tensor


class IntervalAttention(SoftmaxAttention):
    """Causal attention whose keys and values gain position and interval embeddings."""

    def forward(  # type: ignore[override]
        self, normed: Tensor, x: Tensor, queries: Queries, dropout: Dropout, time: _TimeEmbeddings
    ) -> Tensor:
        weights, biases = self.query_key_value.weight.chunk(3), self.query_key_value.bias.chunk(3)
        scale = 1 / math.sqrt(x.shape[1])
        query = apply_linear(normed, weights[0] * scale, biases[0] * scale)
        key = apply_linear(x, weights[1], biases[1]) + time.position_keys
        value = apply_linear(x, weights[2], biases[2]) + time.position_values
        logits = queries.compute_logits(query, key)
        logits = logits + time.intervals.compute_logits(query, time.interval_keys)
        attention = dropout(queries.compute_weights(logits), queries.key_is_event)
        # Unused slots attend to one another, and must add nothing to any interval.
        attention = attention * queries.key_is_event
        sums = queries.sum_values(attention, value)[0]
        sums = sums + time.intervals.sum_values(attention, time.interval_values)
        output: Tensor = normed + self.output(sums)
        return output


class TiSASRec(CausalBackbone[TimedPrefixes]):
    """`blocks` blocks of size `width`. Scaled intervals are clipped to `max_interval`."""

    needs_times = True

    def __init__(
        self, width: int, max_length: int, blocks: int, max_interval: int = MAX_INTERVAL
    ) -> None:
        super().__init__(width, max_length)
        self.position_keys = create_embedding_table(max_length, width)
        self.position_values = create_embedding_table(max_length, width)
        self.interval_keys = create_embedding_table(max_interval + 1, width)
        self.interval_values = create_embedding_table(max_interval + 1, width)
        self.blocks = nn.ModuleList(Block(width, IntervalAttention(width)) for _ in range(blocks))
        self.final_norm = nn.LayerNorm(width, NORM_EPSILON)

    def collate_prefixes(self, prefixes: Prefixes) -> TimedPrefixes:
        prefixes = prefixes.last(self.max_length)
        packed = pack_prefixes(prefixes, self.max_length, "masked", self.items.device)
        return TimedPrefixes(packed, Intervals(prefixes, packed, len(self.interval_keys) - 1))

    def forward(
        self, inputs: TimedPrefixes, dropout: Dropout = NO_DROPOUT, dtype: torch.dtype | None = None
    ) -> Tensor:
        x = select_rows(self._apply_blocks(inputs, dropout), inputs.packed.last_slots)
        states: Tensor = self.final_norm(x)
        return states

    def encode_events(self, inputs: TimedPrefixes, dropout: Dropout = NO_DROPOUT) -> Tensor:
        x = inputs.packed.select_events(self._apply_blocks(inputs, dropout))
        states: Tensor = self.final_norm(x)
        return states

    def _apply_blocks(self, inputs: TimedPrefixes, dropout: Dropout) -> Tensor:
        packed = inputs.packed
        queries = packed.get_queries(self.items.dtype, last_only=False)
        time = _TimeEmbeddings(
            inputs.intervals,
            self.interval_keys,
            self.interval_values,
            lookup_embeddings(self.position_keys, packed.positions),
            lookup_embeddings(self.position_values, packed.positions),
        )
        x = lookup_embeddings(self.items, packed.items) * math.sqrt(self.width)
        x = dropout(x, queries.is_event)
        for block in self.blocks:
            x = block(x, queries, dropout, time)
        return x
