# mypy: disable-error-code="no-untyped-def, untyped-decorator, no-untyped-call"
"""Triton forms of the operations marked `use_kernel`, whose definitions state what they compute.

Each replaces several passes over a catalogue-sized tensor, or a sort, and is deterministic. They
are registered as PyTorch operators, so that graph capture sees what they read and write. Sizes that
follow the catalogue are not specialised on, so that a later stage does not recompile.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .masking import MASK_BLOCK_SIZE
from .matmul import OPERAND_ALIGNMENT

_LIBRARY = torch.library.Library("isrbench", "DEF")
_BLOCK = 2048  # elements for each program of an elementwise kernel
_SCORE_BLOCK = 64  # rows and columns of scores for each program


def _register_operator[F: Callable[..., Any]](*mutated_names: str) -> Callable[[F], F]:
    def register_launcher(launcher: F) -> F:
        name = launcher.__name__
        _LIBRARY.define(name + torch.library.infer_schema(launcher, mutates_args=mutated_names))
        _LIBRARY.impl(name, launcher, "CUDA")
        return launcher

    return register_launcher


@triton.jit
def _get_indices(axis: tl.constexpr, BLOCK: tl.constexpr):
    return tl.program_id(axis).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)


@_register_operator()
def to_operand(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """See `matmul.to_operand`."""
    row_count, width = matrix.shape
    output = matrix.new_empty(row_count, width + -width % OPERAND_ALIGNMENT, dtype=dtype)
    grid = (triton.cdiv(row_count, 64), triton.cdiv(output.shape[1], 32))
    _copy_padded[grid](matrix, output, row_count, width, output.shape[1], *matrix.stride())
    return output


@triton.jit(do_not_specialize=["row_count"])
def _copy_padded(matrix, output, row_count, width, output_width, row_stride, column_stride):
    rows, columns = _get_indices(0, 64)[:, None], _get_indices(1, 32)[None, :]
    source = matrix + rows * row_stride + columns * column_stride
    values = tl.load(source, (rows < row_count) & (columns < width), 0.0)
    is_inside = (rows < row_count) & (columns < output_width)
    tl.store(output + rows * output_width + columns, values, is_inside)


@_register_operator("output")
def add_product(left: Tensor, right: Tensor, output: Tensor) -> None:
    """See `matmul.add_product`."""
    (row_count, depth), width = left.shape, output.shape[1]
    if left.dtype != torch.bfloat16:
        output.addmm_(left, right[:, :width])
        return
    grid = (triton.cdiv(row_count, 128) * triton.cdiv(width, 32),)
    operands = left.contiguous(), right.contiguous(), output
    _add_product[grid](*operands, row_count, depth, width, right.shape[1])


@triton.jit(do_not_specialize=["row_count"])
def _add_product(left, right, output, row_count, depth, width, right_width):
    # Adjacent programs share their rows of `left`, which are then read from the cache.
    program, column_blocks = tl.program_id(0).to(tl.int64), tl.cdiv(width, 32)
    rows = (program // column_blocks * 128 + tl.arange(0, 128))[:, None]
    columns = (program % column_blocks * 32 + tl.arange(0, 32))[None, :]
    total = tl.zeros((128, 32), tl.float32)
    for start in range(0, depth, 64):
        inner = start + tl.arange(0, 64)
        in_left = (rows < row_count) & (inner[None, :] < depth)
        in_right = (inner[:, None] < depth) & (columns < right_width)
        left_block = tl.load(left + rows * depth + inner[None, :], in_left, 0.0)
        right_block = tl.load(right + inner[:, None] * right_width + columns, in_right, 0.0)
        total = tl.dot(left_block, right_block, total)
    target, is_inside = output + rows * width + columns, (rows < row_count) & (columns < width)
    tl.store(target, tl.load(target, is_inside) + total, is_inside)


@_register_operator("table")
def add_rows(table: Tensor, indices: Tensor, rows: Tensor) -> None:
    """See `rows.add_rows`."""
    count, width = rows.shape
    grid = (count, triton.cdiv(width, 256))
    _add_rows[grid](table, indices.contiguous(), rows.contiguous(), count, width)


@triton.jit(do_not_specialize=["count"])
def _add_rows(table, indices, rows, count, width):
    """The program of an index's first occurrence sums all its rows, so no atomics are needed."""
    program, columns = tl.program_id(0), _get_indices(1, 256)
    index = tl.load(indices + program)
    first, last = program, program
    for start in range(0, count, 2048):
        others = start + tl.arange(0, 2048)
        matches = tl.load(indices + others, others < count, -1) == index
        first = tl.minimum(first, tl.min(tl.where(matches, others, count)))
        last = tl.maximum(last, tl.max(tl.where(matches, others, 0)))
    if first == program:
        total = tl.zeros((256,), tl.float32)
        while first <= last:
            block = first + tl.arange(0, 32)
            in_block = tl.load(indices + block, block <= last, -1) == index
            source = rows + block[:, None].to(tl.int64) * width + columns[None, :]
            total += tl.sum(tl.load(source, in_block[:, None] & (columns < width)[None, :], 0.0), 0)
            # Skip to the next occurrence, which is usually far ahead.
            ahead = first + 32 + tl.arange(0, 512)
            is_next = tl.load(indices + ahead, ahead <= last, -1) == index
            first = tl.min(tl.where(is_next, ahead, first + 32 + 512))
        target = table + index * width + columns
        tl.store(target, tl.load(target, columns < width) + total, columns < width)


@_register_operator()
def compute_column_maxima(scores: Tensor) -> Tensor:
    """See `cross_entropy.compute_column_maxima`."""
    return _launch_score_kernel(scores, None).amax(0)


@_register_operator("scores")
def exponentiate_scores(scores: Tensor, shift: Tensor | None) -> Tensor:
    """See `cross_entropy.exponentiate_scores`. `shift` must be given."""
    return _launch_score_kernel(scores, shift).sum(0)


def _launch_score_kernel(scores: Tensor, shift: Tensor | None) -> Tensor:
    row_count, column_count = scores.shape
    grid = (triton.cdiv(row_count, 4 * _SCORE_BLOCK), triton.cdiv(column_count, _SCORE_BLOCK))
    partials = scores.new_empty(grid[0], column_count, dtype=torch.float32)
    _reduce_scores[grid](
        scores, shift, partials, row_count, column_count, _SCORE_BLOCK, num_warps=8
    )
    return partials


@triton.jit(do_not_specialize=["row_count"])
def _reduce_scores(scores, shift, partials, row_count, column_count, BLOCK: tl.constexpr):
    """A block's column maxima or, given `shift`, its exponentials and their column sums."""
    rows, columns = _get_indices(0, 4 * BLOCK)[:, None], _get_indices(1, BLOCK)
    is_column = columns < column_count
    source, is_inside = scores + rows * column_count + columns, (rows < row_count) & is_column
    values = tl.load(source, is_inside, float("-inf")).to(tl.float32)
    if shift is None:
        partial = tl.max(values, 0)
    else:
        values = tl.exp2(values - tl.load(shift + columns, is_column, 0.0))
        tl.store(source, values, is_inside)
        partial = tl.sum(values, 0)
    tl.store(partials + tl.program_id(0) * column_count + columns, partial, is_column)


@_register_operator()
def compute_dropout_mask(where: Tensor, draws: Tensor, level: int, dtype: torch.dtype) -> Tensor:
    """See `dropout.compute_dropout_mask`."""
    mask = torch.empty_like(draws, dtype=dtype)
    where = where.expand(draws.shape).reshape(-1, *draws.shape[-2:])
    grid = (triton.cdiv(mask.numel(), 512),)
    _compute_mask[grid](where, draws, mask, mask.numel(), level, *where.shape[1:], *where.stride())
    return mask


@triton.jit(do_not_specialize=["count", "level", "rows", "columns", "stride0", "stride1"])
def _compute_mask(where, draws, mask, count, level, rows, columns, stride0, stride1, stride2):
    flat = tl.program_id(0) * 512 + tl.arange(0, 512)
    row = flat // columns
    offsets = row // rows * stride0 + row % rows * stride1 + flat % columns * stride2
    dropped = tl.load(where + offsets, flat < count, 0.0) * level
    is_kept = tl.load(draws + flat, flat < count) >= dropped - 32768
    tl.store(mask + flat, tl.where(is_kept, 65536 / (65536 - dropped), 0.0), flat < count)


@_register_operator("weights", "mean", "square", "steps")
def apply_adam(
    weights: Tensor,
    gradient: Tensor,
    mean: Tensor,
    square: Tensor,
    steps: Tensor,
    learning_rate: float,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> None:
    """See `adam.apply_adam`."""
    steps += 1
    rates = [(1 - beta, math.log(max(beta, 1e-30))) for beta in (beta1, beta2)]
    vectors, grid = (weights, gradient, mean, square), (triton.cdiv(len(weights), _BLOCK),)
    scalars = len(weights), learning_rate, epsilon, *rates[0], *rates[1]
    _apply_adam[grid](*vectors, steps, *scalars, _BLOCK, num_warps=8)


@triton.jit
def _compute_bias_correction(exponent):
    """1 - exp(exponent), by its series where the subtraction would cancel."""
    series = -exponent * (1 + exponent / 2 * (1 + exponent / 3 * (1 + exponent / 4)))
    return tl.where(exponent > -0.05, series, 1 - tl.exp(exponent))


@triton.jit(do_not_specialize=["count"])
def _apply_adam(
    weights, gradient, mean, square, steps, count, learning_rate, epsilon,
    rate1, log_beta1, rate2, log_beta2, BLOCK: tl.constexpr,
):  # fmt: skip
    flat, step = _get_indices(0, BLOCK), tl.load(steps)
    is_inside = flat < count
    g, m = tl.load(gradient + flat, is_inside, 0.0), tl.load(mean + flat, is_inside, 0.0)
    v, w = tl.load(square + flat, is_inside, 0.0), tl.load(weights + flat, is_inside, 0.0)
    m, v = m + rate1 * (g - m), v + rate2 * (g * g - v)
    scale = tl.sqrt(v / _compute_bias_correction(step * log_beta2)) + epsilon
    w -= learning_rate / _compute_bias_correction(step * log_beta1) * m / scale
    tl.store(weights + flat, w, is_inside)
    tl.store(mean + flat, m, is_inside)
    tl.store(square + flat, v, is_inside)


@_register_operator("output")
def apply_fisher_mask(
    weights: Tensor,
    fisher: Tensor,
    uniform: Tensor,
    sizes: list[int],
    blocks: Tensor,
    max_probability: float,
    epsilon: float,
    output: Tensor,
) -> None:
    """See `masking.apply_fisher_mask`."""
    # Each tensor's negated minimum and its maximum, as bit patterns: those of floats that are not
    # negative have the same order.
    bounds = fisher.new_full((len(sizes), 2), -(2**31), dtype=torch.int32)
    grid = (len(blocks),)
    _compute_bounds[grid](fisher, blocks, bounds, MASK_BLOCK_SIZE, num_warps=8)
    vectors = weights, fisher, uniform, output
    _mask_weights[grid](
        *vectors, blocks, bounds, max_probability, epsilon, MASK_BLOCK_SIZE, num_warps=8
    )


@triton.jit
def _load_block(blocks, BLOCK: tl.constexpr):
    entry = blocks + 3 * tl.program_id(0)
    flat = tl.load(entry + 1) + tl.arange(0, BLOCK)
    return tl.load(entry), flat, flat < tl.load(entry + 2)


@triton.jit
def _compute_bounds(fisher, blocks, bounds, BLOCK: tl.constexpr):
    tensor, flat, is_inside = _load_block(blocks, BLOCK)
    bits = tl.load(fisher + flat, is_inside, 0.0).to(tl.int32, bitcast=True)
    low, high = tl.min(tl.where(is_inside, bits, 2**31 - 1)), tl.max(bits)
    tl.atomic_max(bounds + 2 * tensor, -low, sem="relaxed")  # a maximum is order-independent
    tl.atomic_max(bounds + 2 * tensor + 1, high, sem="relaxed")


@triton.jit
def _mask_weights(
    weights, fisher, uniform, output, blocks, bounds, max_probability, epsilon, BLOCK: tl.constexpr
):
    tensor, flat, is_inside = _load_block(blocks, BLOCK)
    low = (-tl.load(bounds + 2 * tensor)).to(tl.float32, bitcast=True)
    high = tl.load(bounds + 2 * tensor + 1).to(tl.float32, bitcast=True)
    slope = max_probability / (high - low + epsilon)
    keep = 1 - (tl.load(fisher + flat, is_inside, 0.0) - low) * slope
    is_kept = tl.load(uniform + flat, is_inside, 0.0) < keep
    scaled = tl.load(weights + flat, is_inside, 0.0) / keep
    tl.store(output + flat, tl.where(is_kept, scaled, 0.0), is_inside)
