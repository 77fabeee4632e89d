"""Row lookups with deterministic gradients.

An item table's gradient is as large as the table. If each use of the table returned one,
autograd would allocate and add several per step. So the functions that use a table add to
`table.grad` in place: call `backward()` on their results, not `torch.autograd.grad`.
"""

from typing import Any

import torch
from torch import Tensor

from .dispatch import use_kernel


def ensure_gradient(table: Tensor) -> Tensor:
    """`table.grad`, created as zeros if there is none."""
    if table.grad is None:
        table.grad = torch.zeros_like(table)
    return table.grad


def prepare_table_gradient(table: Tensor) -> tuple[Tensor, Tensor | None]:
    """The tensor that a backward pass adds the gradient of `table` to, and what it then returns.

    A table that is computed from the parameter gets its gradient through autograd.
    """
    if table.is_leaf:
        return ensure_gradient(table), None
    gradient = torch.zeros_like(table)
    return gradient, gradient


@use_kernel
def add_rows(table: Tensor, indices: Tensor, rows: Tensor) -> None:
    """Add `rows[i]` to `table[indices[i]]` for every i. `indices` may hold duplicates."""
    table.index_add_(0, indices, rows)


def lookup_embeddings(table: Tensor, indices: Tensor) -> Tensor:
    """`table[indices]`, for a `table` that is a parameter."""
    result: Tensor = _Lookup.apply(table, indices)
    return result


def select_rows(matrix: Tensor, indices: Tensor) -> Tensor:
    """`matrix[indices]`, for an activation. PyTorch's deterministic CUDA gradient would sort."""
    result: Tensor = _Select.apply(matrix, indices)
    return result


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, indices: Tensor) -> Tensor:
        ctx.table, ctx.indices = table, indices
        return table.index_select(0, indices)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, None]:
        add_rows(ensure_gradient(ctx.table), ctx.indices, upstream)
        return None, None


class _Select(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Tensor, indices: Tensor) -> Tensor:
        ctx.shape, ctx.indices = matrix.shape, indices
        return matrix.index_select(0, indices)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        gradient = upstream.new_zeros(ctx.shape)
        add_rows(gradient, ctx.indices, upstream)
        return gradient, None
