"""Cross-entropy over the whole catalogue, in three products and one exponential.

With P the softmax of H·Eᵀ and Q the target distribution, the gradients are (P − Q)·E and
(P − Q)ᵀ·H. P is never normalised: the small matrices are divided instead.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from ..hardware import is_accelerator
from ..ops.dispatch import use_kernel
from ..ops.matmul import (
    add_product,
    multiply_matrices,
    multiply_transposed,
    split_row_tiles,
    sum_columns,
    to_operand,
)
from ..ops.rows import add_rows, prepare_table_gradient

_CACHED_BYTES = 192 * 2**20  # tiles past this are recomputed for the backward pass
_SAFE_TOTALS = (1e-12, 1e25)
_LN2 = math.log(2)


def compute_cross_entropy(
    states: Tensor, table: Tensor, targets: Tensor, weights: Tensor, dtype: torch.dtype
) -> Tensor:
    """The weighted sum over cases of the cross-entropy of softmax(states · tableᵀ).

    Args:
        states: Shape (case_count, width).
        table: The item embeddings, shape (item_count, width).
        targets: Item indices, shape (case_count,).
        weights: Shape (case_count,).
        dtype: That of the catalogue products.
    """
    loss: Tensor = _CrossEntropy.apply(states, table, targets, weights, dtype)
    return loss


def compute_distillation(
    states: Tensor,
    table: Tensor,
    teacher_states: Tensor,
    teacher_table: Tensor,
    weights: Tensor,
    dtype: torch.dtype,
) -> Tensor:
    """As `compute_cross_entropy`, with the teacher's softmax as the target distribution.

    Both distributions cover the first `len(teacher_table)` items. KL(teacher ‖ student) is this
    less the teacher's entropy, and has the same gradient.
    """
    teacher = _Softmax(teacher_states, teacher_table, dtype)
    loss: Tensor = _CrossEntropy.apply(states, table, teacher, weights, dtype)
    return loss


@use_kernel
def compute_column_maxima(scores: Tensor) -> Tensor:
    """The largest score of each case, for `scores` of shape (item_count, case_count)."""
    return scores.amax(0)


@use_kernel
def exponentiate_scores(scores: Tensor, shift: Tensor | None) -> Tensor:
    """Replace `scores` by 2 ** (scores − shift), and return each case's sum."""
    return sum_columns((scores if shift is None else scores.sub_(shift)).exp2_())


class _Softmax:
    """softmax(states · tableᵀ), held as tiles of exponentials and each case's total.

    A tile has shape (item_count, case_count), on which the products run fastest.
    """

    def __init__(
        self, states: Tensor, table: Tensor, dtype: torch.dtype, teacher: _Softmax | None = None
    ) -> None:
        # Scores are in bits, because exp2 is several times faster than exp.
        self.states, self.table = to_operand(states.detach() / _LN2, dtype), table.detach()
        self._tiles = split_row_tiles(self.table)
        self._shift: Tensor | None = None
        # Scores are nearly always small enough to exponentiate unshifted. Checking that takes
        # a host read, so on an accelerator they are always shifted.
        if not is_accelerator(table.device):
            self._sum_tiles(map(self._compute_scores, self._tiles), teacher)
            low, high = _SAFE_TOTALS
            if ((self.totals > low) & (self.totals < high)).all():
                return
        first = [self._compute_scores(self._tiles[0])]

        def iter_scores() -> Iterator[tuple[Tensor, Tensor]]:
            yield from first
            yield from map(self._compute_scores, self._tiles[1:])

        self._shift = reduce(torch.maximum, (compute_column_maxima(s) for _, s in iter_scores()))
        self._sum_tiles(iter_scores(), teacher)

    def compute_log_normaliser(self) -> Tensor:
        bits = self.totals.log2()
        return (bits if self._shift is None else bits + self._shift) * _LN2

    def iter_tiles(self) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Each tile's slice, its rows of the table, and its exponentials."""
        for index, tile in enumerate(self._tiles):
            if index < len(self._cache):
                yield tile, *self._cache[index]
            else:
                rows, scores = self._compute_scores(tile)
                exponentiate_scores(scores, self._shift)
                yield tile, rows, scores

    def _compute_scores(self, tile: slice) -> tuple[Tensor, Tensor]:
        rows = to_operand(self.table[tile], self.states.dtype)
        return rows, multiply_matrices(rows, self.states.T)

    def _sum_tiles(self, tiles: Iterable[tuple[Tensor, Tensor]], teacher: _Softmax | None) -> None:
        """Sum the exponentials, and the scores weighted by the teacher's exponentials."""
        self._cache: list[tuple[Tensor, Tensor]] = []
        teacher_tiles = teacher.iter_tiles() if teacher else None
        totals, weighted_scores, byte_count = [], [], 0
        for rows, scores in tiles:
            if teacher_tiles:
                weighted_scores.append(sum_columns(scores * next(teacher_tiles)[2]))
            totals.append(exponentiate_scores(scores, self._shift))
            byte_count += rows.nbytes + scores.nbytes
            if byte_count <= _CACHED_BYTES:
                self._cache.append((rows, scores))
        self.totals = _sum_tensors(totals, self.table.dtype)
        if teacher:
            self.teacher_weighted_scores = _sum_tensors(weighted_scores, self.table.dtype)


def _sum_tensors(tensors: Iterable[Tensor], dtype: torch.dtype) -> Tensor:
    return reduce(torch.Tensor.add_, (tensor.to(dtype) for tensor in tensors))


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        table: Tensor,
        target: Tensor | _Softmax,
        weights: Tensor,
        dtype: torch.dtype,
    ) -> Tensor:
        if isinstance(target, _Softmax):
            softmax = _Softmax(states, table[: len(target.table)], dtype, teacher=target)
            target_scores = softmax.teacher_weighted_scores / target.totals * _LN2
        else:
            softmax = _Softmax(states, table, dtype)
            ctx.target_rows = table.index_select(0, target)
            target_scores = (states * ctx.target_rows).sum(1)
        ctx.parts = states.detach(), table, target, weights, softmax
        return (softmax.compute_log_normaliser() - target_scores) @ weights

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        states, table, target, weights, softmax = ctx.parts
        del ctx.parts  # frees the tiles for the rest of the backward pass
        dtype, weights = softmax.states.dtype, (upstream * weights)[:, None]
        scales = weights / softmax.totals[:, None]
        scaled_states = to_operand(states * scales, dtype)
        table_gradient, returned_gradient = prepare_table_gradient(table)
        teacher_tiles = target.iter_tiles() if isinstance(target, _Softmax) else None
        row_sums: Tensor | None = None  # Σ exponential × row, shape (aligned width, case_count)
        for tile, rows, exponentials in softmax.iter_tiles():
            if teacher_tiles:
                rescale = (softmax.totals / target.totals).to(dtype)
                exponentials.addcmul_(next(teacher_tiles)[2], rescale, value=-1)
            if ctx.needs_input_grad[0]:
                partial = multiply_transposed(rows, exponentials)
                row_sums = partial.to(states.dtype) if row_sums is None else row_sums.add_(partial)
            add_product(exponentials, scaled_states, table_gradient[tile])
        if not teacher_tiles:
            add_rows(table_gradient, target, states * -weights)
        if row_sums is None:
            return None, returned_gradient, None, None, None
        state_gradient = torch.zeros_like(states) if teacher_tiles else ctx.target_rows * -weights
        state_gradient.addcmul_(row_sums[: states.shape[1]].T, scales)
        return state_gradient, returned_gradient, None, None, None
