"""Matrix products by the fastest route on each device. Most are not differentiable."""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..hardware import is_accelerator, uses_avx512
from .dispatch import use_kernel

OPERAND_ALIGNMENT = 16  # columns; a GPU's fast matrix kernels need aligned rows

# torch.mm sends float32 to MKL, which leaves AVX-512 unused on AMD. oneDNN uses it anywhere.
_PREFER_ONEDNN = torch.backends.mkldnn.is_available() and uses_avx512()
_CPU_TILE_ROWS = 8192  # a batch's scores on this many items stay in cache
_GPU_TILE_ROWS = 262_144
_BAND_COUNT = 8
_MKL_ROWS_PER_THREAD = 2048  # on a taller matrix, MKL's rate falls by up to a third


def multiply_matrices(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`."""
    if _uses_onednn(left):
        result: Tensor = torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")
        return result
    block_count = _count_mkl_blocks(left)
    # Splitting the rows reorders no sum, except in a product with one column.
    if block_count < 2 or right.shape[1] == 1:
        return left @ right
    result = left.new_empty(len(left), right.shape[1])
    for rows, output in zip(left.chunk(block_count), result.chunk(block_count), strict=True):
        torch.mm(rows, right, out=output)
    return result


def multiply_transposed(left: Tensor, right: Tensor) -> Tensor:
    """`left.T @ right` for two tall matrices.

    On a CPU the product is taken in bands of rows, so that each thread reads the rows that it
    has just written. A single product would move every row through the other cores' caches.
    """
    if left.is_cuda and left.dtype == torch.bfloat16:
        return torch.mm(left.T, right, out_dtype=torch.float32)
    if not _can_split_bands(left) or _uses_onednn(left):
        return multiply_matrices(left.T, right)
    return (_split_bands(left).mT @ _split_bands(right)).sum(0)


@use_kernel
def add_product(left: Tensor, right: Tensor, output: Tensor) -> None:
    """Add `left @ right` to `output`, less the alignment columns of `right`."""
    right_columns = slice(output.shape[1])
    if block_count := _count_mkl_blocks(left):  # MKL accumulates without a temporary
        for rows, sums in zip(left.chunk(block_count), output.chunk(block_count), strict=True):
            sums.addmm_(rows, right[:, right_columns])
    else:
        output += multiply_matrices(left, right)[:, right_columns]


def sum_columns(matrix: Tensor) -> Tensor:
    """`matrix.sum(0)`, in the same bands of rows as `multiply_transposed`."""
    if _can_split_bands(matrix):
        return _split_bands(matrix).sum(1).sum(0)
    return matrix.sum(0, dtype=torch.promote_types(matrix.dtype, torch.float32))


@use_kernel
def to_operand(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """`matrix` in `dtype`. On an accelerator, zero columns are appended for alignment."""
    if is_accelerator(matrix.device):
        return F.pad(matrix.to(dtype), (0, -matrix.shape[1] % OPERAND_ALIGNMENT))
    return matrix.to(dtype)


def split_row_tiles(table: Tensor) -> list[slice]:
    """Consecutive slices that cover the rows of `table`, each small enough to score at once."""
    row_count = len(table)
    if is_accelerator(table.device):
        edges = {*range(0, row_count, _GPU_TILE_ROWS)}
    else:  # the remainder is a tile of its own, so that every large tile divides into bands
        banded_count = row_count - row_count % _BAND_COUNT
        edges = {*range(0, banded_count, _CPU_TILE_ROWS), banded_count}
    return [slice(start, end) for start, end in pairwise(sorted(edges | {row_count}))]


def apply_linear(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """As `torch.nn.functional.linear`, for a matrix of `inputs` and in their dtype."""
    if not _uses_onednn(inputs):
        return F.linear(inputs, weight.to(inputs.dtype), bias.to(inputs.dtype))
    result: Tensor = _OneDNNLinear.apply(inputs, weight, bias)
    return result


def multiply_pairs(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.mT` for batches of matrices. Autograd would return a transposed gradient."""
    result: Tensor = _PairProduct.apply(left, right)
    return result


def _can_split_bands(matrix: Tensor) -> bool:
    return not (is_accelerator(matrix.device) or len(matrix) % _BAND_COUNT)


def _split_bands(matrix: Tensor) -> Tensor:
    return torch.unflatten(matrix, 0, (_BAND_COUNT, -1))


def _count_mkl_blocks(matrix: Tensor) -> int:
    """In how many blocks of rows MKL multiplies `matrix`, or 0 if another library does."""
    if not (matrix.is_cpu and matrix.dtype == torch.float32) or _PREFER_ONEDNN:
        return 0
    return math.ceil(len(matrix) / (_MKL_ROWS_PER_THREAD * torch.get_num_threads()))


def _uses_onednn(matrix: Tensor) -> bool:
    return _PREFER_ONEDNN and matrix.is_cpu and matrix.dtype == torch.float32


class _PairProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        return torch.bmm(left, right.mT)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor]:
        left, right = ctx.saved_tensors
        return torch.bmm(upstream, right), torch.bmm(upstream.mT, left)


class _OneDNNLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return multiply_matrices(inputs, weight.T).add_(bias)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        inputs, weight = ctx.saved_tensors
        weight_gradient = multiply_matrices(upstream.T, inputs)
        return multiply_matrices(upstream, weight), weight_gradient, upstream.sum(0)
