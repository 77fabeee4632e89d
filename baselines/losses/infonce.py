"""InfoNCE between two models' score vectors, without forming those vectors.

With student (h, E) and teacher (g, T), the vectors' inner product is h (EᵀT) gᵀ and their
squared norms are h (EᵀE) hᵀ and g (TᵀT) gᵀ.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..ops.matmul import add_product, multiply_transposed, split_row_tiles, to_operand
from ..ops.rows import prepare_table_gradient

_MIN_SQUARED_NORM = 1e-24


def compute_score_cosines(
    states: Tensor, table: Tensor, teacher_states: Tensor, teacher_table: Tensor, dtype: torch.dtype
) -> Tensor:
    """Entry (i, j) is the cosine of the student's score vector i with the teacher's vector j.

    States have shape (case_count, width) and tables (item_count, width). `dtype` is that of the
    catalogue products.
    """

    def normalize_states(vectors: Tensor, gram: Tensor) -> Tensor:
        squared_norms = (vectors @ gram * vectors).sum(1, keepdim=True)
        return vectors * squared_norms.clamp(min=_MIN_SQUARED_NORM).rsqrt()

    student_gram, cross_gram, teacher_gram = _Grams.apply(table, teacher_table.detach(), dtype)
    projected_teachers = cross_gram @ normalize_states(teacher_states, teacher_gram).T
    cosines: Tensor = normalize_states(states, student_gram) @ projected_teachers
    return cosines


def compute_infonce(
    cosines: Tensor, weights: Tensor, negative_count: int, temperature: float
) -> Tensor:
    """The weighted sum over cases of InfoNCE.

    Args:
        cosines: Shape (case_count, case_count), with the positives on the diagonal.
        weights: Shape (case_count,). A case of weight 0 is no other case's negative.
        negative_count: A row's negatives are this many of its largest other entries.
        temperature: Divides the cosines.
    """
    is_diagonal = torch.eye(len(cosines), dtype=torch.bool, device=cosines.device)
    is_eligible = (weights > 0) & ~is_diagonal
    others = torch.where(is_eligible, cosines.detach(), -torch.inf)
    hardest = others.topk(min(negative_count, len(cosines)), sorted=False).indices
    # A mask, because the deterministic CUDA gradient of `gather` sorts.
    is_hardest = torch.zeros_like(is_diagonal).scatter_(1, hardest, True)
    is_candidate = is_hardest & is_eligible | is_diagonal
    logits = torch.where(is_candidate, cosines / temperature, -torch.inf)
    return logits.log_softmax(1).diagonal() @ -weights


class _Grams(torch.autograd.Function):
    """EᵀE, EᵀT and TᵀT."""

    @staticmethod
    def forward(
        ctx: Any, table: Tensor, teacher_table: Tensor, dtype: torch.dtype
    ) -> tuple[Tensor, ...]:
        ctx.table, ctx.operands = table, []
        grams: list[Tensor] = []
        for tile in split_row_tiles(table):
            rows, teacher_rows = (to_operand(each[tile], dtype) for each in (table, teacher_table))
            ctx.operands.append(torch.cat([rows, teacher_rows], 1))
            pairs = (rows, ctx.operands[-1]), (teacher_rows, teacher_rows)
            partials = [multiply_transposed(*pair).to(table.dtype) for pair in pairs]
            grams = list(map(torch.add, grams, partials)) if grams else partials
        width = table.shape[1]
        results = [gram[:width, :width] for gram in (*grams[0].chunk(2, 1), grams[1])]
        ctx.mark_non_differentiable(results[2])
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, student: Tensor, cross: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        alignment_rows = ctx.operands[0].shape[1] // 2 - len(cross)
        stacked = F.pad(torch.stack([student + student.T, cross.T]), (0, 0, 0, alignment_rows))
        factors = to_operand(stacked.flatten(0, 1), ctx.operands[0].dtype)
        table_gradient, returned_gradient = prepare_table_gradient(ctx.table)
        for tile in split_row_tiles(ctx.table):
            add_product(ctx.operands.pop(0), factors, table_gradient[tile])
        return returned_gradient, None, None
