"""Packs many short prefixes side by side into a few rows, so that no padding is computed.

The models attend to left padding. All of a prefix's padding positions hold one state in each
layer, so a single slot represents them, and counts once for each position. Under a causal mask
that state is the same for every prefix, and a whole row shares the slot.
"""

import heapq
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from ...datasets.cases import IntArray, Prefixes, compute_segment_offsets
from ..ops.matmul import multiply_pairs
from ..ops.rows import select_rows

_MASKED_LOGIT = -1e30  # its attention weight is exactly zero

# A padding slot for each row (causal), one for each prefix (not causal), or none (causal).
PaddingMode = Literal["shared", "separate", "masked"]


@dataclass(frozen=True)
class PackedPrefixes:
    """Slots in a grid of `shape` (rows, columns), flattened. A prefix is a segment of one row."""

    shape: tuple[int, int]
    mode: PaddingMode
    max_segments_per_row: int
    # For each slot:
    items: Tensor
    positions: Tensor
    is_event: Tensor
    segment_ids: Tensor  # distinct within a row; 0 for shared padding and for unused slots
    padding_counts: Tensor  # the padding positions of its prefix; 1 outside any segment
    # For each prefix:
    last_slots: Tensor
    # Its index in a grid of (rows, max_segments_per_row). None if the prefixes fill it in order.
    last_query_indices: Tensor | None = None
    event_slots: Tensor | None = None  # for each event, prefix after prefix
    _queries: dict[tuple[bool, torch.dtype], "Queries"] = field(default_factory=dict)

    def get_queries(self, dtype: torch.dtype, *, last_only: bool) -> "Queries":
        """The attention masks, built once for all the models that encode this batch."""
        if (last_only, dtype) not in self._queries:
            self._queries[last_only, dtype] = Queries(self, dtype, last_only=last_only)
        return self._queries[last_only, dtype]

    def select_events(self, states: Tensor) -> Tensor:
        """From one row of `states` per slot to one per event."""
        assert self.event_slots is not None
        return select_rows(states, self.event_slots)


def compute_segment_sizes(lengths: IntArray, max_length: int, mode: PaddingMode) -> IntArray:
    """The slots that each prefix takes, for `lengths` of at most `max_length`."""
    return lengths + (lengths < max_length) if mode == "separate" else lengths


def pack_prefixes(
    prefixes: Prefixes, max_length: int, mode: PaddingMode, device: torch.device
) -> PackedPrefixes:
    """Pack the last `max_length` events of `prefixes` on the host, into as few rows as fit."""
    lengths = np.minimum(prefixes.lengths, max_length)
    sizes = compute_segment_sizes(lengths, max_length, mode)
    shared_slots = int(mode == "shared")
    rows, offsets, segment_indices = _assign_rows(sizes, max_length)
    shape = (int(rows.max()) + 1, max_length + shared_slots)
    ends = rows * shape[1] + shared_slots + offsets + sizes

    def count_from_end(counts: IntArray) -> IntArray:
        return compute_segment_offsets(counts) - np.repeat(counts, counts)

    grid = np.zeros((5, shape[0] * shape[1]), np.int64)
    items, positions, is_event, segment_ids, padding_counts = grid
    from_end = count_from_end(lengths)
    event_slots = np.repeat(ends, lengths) + from_end
    items[event_slots] = prefixes.events[np.repeat(prefixes.ends, lengths) + from_end]
    positions[event_slots] = max_length + from_end
    is_event[event_slots] = 1
    segment_slots = np.repeat(ends, sizes) + count_from_end(sizes)
    segment_ids[segment_slots] = np.repeat(np.arange(len(sizes)) + 1, sizes)
    padding_counts[:] = 1  # so that every slot has a key to attend to
    padding_counts[segment_slots] = np.repeat(max_length - lengths, sizes)

    max_segments = int(segment_indices.max()) + 1
    last = np.stack([ends - 1, rows * max_segments + segment_indices])
    arrays = grid, last, event_slots[None]
    tensors = (row for array in arrays for row in torch.as_tensor(array, device=device))
    return PackedPrefixes(shape, mode, max_segments, *tensors)


def _assign_rows(sizes: IntArray, capacity: int) -> IntArray:
    """Each segment's row, first column and index in that row. Largest first, to the emptiest."""
    order = np.argsort(-sizes, kind="stable")
    loads = [(0, row, 0) for row in range(-(-int(sizes.sum()) // capacity))]
    assignments = []
    for size in sizes[order].tolist():
        if loads[0][0] + size > capacity:
            heapq.heappush(loads, (0, len(loads), 0))
        load, row, segment_count = loads[0]
        heapq.heapreplace(loads, (load + size, row, segment_count + 1))
        assignments.append((row, load, segment_count))
    coordinates = np.empty((len(sizes), 3), np.int64)
    coordinates[order] = assignments
    return coordinates.T


class Queries:
    """The slots whose states a block computes: all of them, or each prefix's last.

    Attributes:
        key_counts: Shape (rows, queries, keys). How many times a key counts for a query.
        is_event: Shape (query_count, 1).
        key_is_event: Shape (rows, 1, keys).
    """

    def __init__(self, packed: PackedPrefixes, dtype: torch.dtype, *, last_only: bool) -> None:
        self._shape = rows, columns = packed.shape
        self._slots = packed.last_slots if last_only else None
        self._grid_indices = packed.last_query_indices if last_only else None
        is_event = packed.is_event.to(dtype).view(-1, 1)
        self.is_event = self.select_states(is_event)
        self.key_is_event = is_event.view(rows, 1, columns)

        metadata = torch.stack([packed.segment_ids, packed.padding_counts], 1).to(dtype)
        query_metadata = self.select_states(metadata)
        if self._grid_indices is not None:
            # Unused query indices copy column 0. A fully masked row would produce NaN.
            unused = metadata[::columns].repeat_interleave(packed.max_segments_per_row, 0)
            query_metadata = unused.index_copy_(0, self._grid_indices, query_metadata)
        segment_ids, padding_counts = query_metadata.view(rows, -1, 2).split(1, dim=2)
        self.key_counts = (segment_ids - metadata[:, 0].reshape(rows, 1, columns)).eq_(0)
        if packed.mode == "separate":
            is_padding = 1 - self.key_is_event
            self.key_counts *= torch.addcmul(self.key_is_event, is_padding, padding_counts)
            return
        if not last_only:
            self.key_counts.tril_()
        if packed.mode == "shared":
            self.key_counts[:, :, :1] = padding_counts
        is_masked = self.key_counts.clone().eq_(0)
        self._bias = (self.key_counts + is_masked).log_().add_(is_masked, alpha=_MASKED_LOGIT)

    def compute_weights(self, logits: Tensor) -> Tensor:
        """Causal attention weights. A key that counts n times has its logit raised by log n."""
        return torch.softmax(logits + self._bias, 2)

    def select_states(self, states: Tensor) -> Tensor:
        """From one row of `states` per slot to one per query."""
        return states if self._slots is None else select_rows(states, self._slots)

    def compute_logits(self, queries: Tensor, keys: Tensor) -> Tensor:
        """The product of each of `queries` with each of `keys` in its row."""
        rows, query_count, columns = self.key_counts.shape
        if self._grid_indices is not None:
            padded_queries = queries.new_zeros(rows * query_count, queries.shape[1])
            queries = padded_queries.index_copy_(0, self._grid_indices, queries)
        return multiply_pairs(queries.view(rows, query_count, -1), keys.view(rows, columns, -1))

    def sum_values(self, weights: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Each query's sum of `values` under `weights`, and the sum of its weights."""
        sums = (weights @ values.view(*self._shape, -1)).flatten(0, 1)
        totals = weights.sum(2).view(-1, 1)
        if self._grid_indices is None:
            return sums, totals
        return select_rows(sums, self._grid_indices), select_rows(totals, self._grid_indices)
