"""TiSASRec's time intervals, without a tensor of batch × length × length × width.

A query is multiplied with each interval's embedding once, however many of its keys lie at that
interval. Those products are the entries of a sparse matrix of slots × intervals, so the cost
does not grow with the size of the table.
"""

from __future__ import annotations

import warnings
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from ...datasets.cases import IntArray, Prefixes, compute_segment_offsets
from .packing import PackedPrefixes

warnings.filterwarnings("ignore", "Sparse (CSR tensor support is in beta|invariant checks)")


def compute_scaled_times(prefixes: Prefixes) -> IntArray:
    """Each event's time since its prefix began, in units of that prefix's smallest gap."""
    if prefixes.times is None:
        raise ValueError("TiSASRec needs timestamps, and this dataset has none")
    times, lengths = prefixes.times[prefixes.get_event_indices()], prefixes.lengths
    first_indices = lengths.cumsum() - lengths
    gaps = np.diff(times, prepend=times[0]).astype(float)
    gaps[first_indices] = 0
    units = np.minimum.reduceat(np.where(gaps > 0, gaps, np.inf), first_indices)
    elapsed = times - np.repeat(times[first_indices], lengths)
    scaled = elapsed / units.repeat(lengths)
    return np.asarray(np.rint(scaled), np.int64)


class Intervals:
    """The distinct (query slot, interval) pairs of a packed batch, as a sparse matrix."""

    def __init__(self, prefixes: Prefixes, packed: PackedPrefixes, max_interval: int) -> None:
        """`prefixes` are those that were packed, already cut to the length limit."""
        assert packed.event_slots is not None
        times, slots = compute_scaled_times(prefixes), packed.event_slots.cpu().numpy()
        # Each event with itself and then each earlier one, so that its intervals ascend.
        key_counts = compute_segment_offsets(prefixes.lengths) + 1
        order = np.argsort(slots)
        queries, distances = (
            np.repeat(order, key_counts[order]),
            compute_segment_offsets(key_counts[order]),
        )
        elapsed = times[queries] - times[queries - distances]
        intervals = np.minimum(elapsed, max_interval)
        is_new = (distances == 0) | (np.diff(intervals, prepend=0) != 0)
        query_slots, columns = slots[queries], packed.shape[1]

        self._device, self._shape = packed.items.device, (len(packed.items), max_interval + 1)
        self._grid = (*packed.shape, columns)
        self._slots, self._intervals = query_slots[is_new], intervals[is_new]
        self._columns = self._to_tensor(self._intervals)
        self._row_starts = self._compute_starts(self._slots, self._shape[0])
        # A masked pair points at entry 0, and has no weight.
        entries = np.zeros(len(packed.items) * columns, np.int64)
        key_columns = (slots % columns)[queries] - distances
        entries[query_slots * columns + key_columns] = is_new.cumsum() - 1
        self._entry_of_pair = self._to_tensor(entries)

    def compute_logits(self, queries: Tensor, table: Tensor) -> Tensor:
        """q_i · table[r_ij], in the grid of attention logits."""
        dots: Tensor = _Dots.apply(queries, table, self)
        return dots.index_select(0, self._entry_of_pair).view(self._grid)

    def sum_values(self, weights: Tensor, table: Tensor) -> Tensor:
        """Σ_j weight_ij × table[r_ij], for each slot."""
        merged = weights.new_zeros(len(self._slots)).index_add(
            0, self._entry_of_pair, weights.flatten()
        )
        sums: Tensor = _Sums.apply(merged, table, self)
        return sums

    # Three sparse products. Each of the first two has the others as its gradients.

    def compute_dots(self, vectors: Tensor, table: Tensor) -> Tensor:
        """`vectors[slot] · table[interval]` for each entry."""
        pattern = torch.sparse_csr_tensor(
            self._row_starts,
            self._columns,
            table.new_zeros(len(self._slots)),
            self._shape,
            check_invariants=False,
        )
        dots: Tensor = torch.sparse.sampled_addmm(pattern, vectors, table.T).values()
        return dots

    def sum_by_slot(self, weights: Tensor, table: Tensor) -> Tensor:
        """Σ weight × `table[interval]` over each slot's entries."""
        return _sum_bags(self._columns, self._row_starts, weights, table)

    def sum_by_interval(self, weights: Tensor, vectors: Tensor) -> Tensor:
        """Σ weight × `vectors[slot]` over each interval's entries."""
        order, slots, starts = self._transposed
        return _sum_bags(slots, starts, weights.index_select(0, order), vectors)

    @cached_property
    def _transposed(self) -> tuple[Tensor, Tensor, Tensor]:
        order = np.argsort(self._intervals.astype(np.uint16), kind="stable")  # a radix sort
        starts = self._compute_starts(self._intervals, self._shape[1])
        return self._to_tensor(order), self._to_tensor(self._slots[order]), starts

    def _compute_starts(self, groups: IntArray, count: int) -> Tensor:
        return self._to_tensor(np.concatenate([[0], np.bincount(groups, minlength=count).cumsum()]))

    def _to_tensor(self, values: IntArray) -> Tensor:
        return torch.as_tensor(values, device=self._device)


def _sum_bags(rows: Tensor, starts: Tensor, weights: Tensor, table: Tensor) -> Tensor:
    weights, table = weights.detach().contiguous(), table.detach().contiguous()
    return embedding_bag(
        rows, table, starts, mode="sum", per_sample_weights=weights, include_last_offset=True
    )


class _Dots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor, table: Tensor, intervals: Intervals) -> Tensor:
        ctx.parts = vectors, table, intervals
        return intervals.compute_dots(vectors, table)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None]:
        vectors, table, intervals = ctx.parts
        by_interval = intervals.sum_by_interval(upstream, vectors)
        return intervals.sum_by_slot(upstream, table), by_interval, None


class _Sums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights: Tensor, table: Tensor, intervals: Intervals) -> Tensor:
        ctx.parts = weights, table, intervals
        return intervals.sum_by_slot(weights, table)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None]:
        weights, table, intervals = ctx.parts
        by_interval = intervals.sum_by_interval(weights, upstream)
        return intervals.compute_dots(upstream.contiguous(), table), by_interval, None
