"""Binary cross-entropy on several next items, with a margin that keeps them in order."""

import torch
from torch import Tensor
from torch.nn.functional import softplus


def compute_multi_positive_loss(
    scores: Tensor,
    present: Tensor,
    positives: int,
    *,
    negative_weight: float,
    margin_weight: float,
    margin: float,
) -> Tensor:
    """pos + λ₁·neg + λ₂·margin, averaged over positions.

    A row of `scores` holds one position's positives, nearest first, and then its negatives.
    `present` is 0 where there is no such item.
    """
    near, has_near = scores[:, :positives], present[:, :positives]
    total = (softplus(-near) * has_near).sum()
    total = (
        total + negative_weight * (softplus(scores[:, positives:]) * present[:, positives:]).sum()
    )
    if margin_weight:
        earlier, later = torch.triu_indices(positives, positives, 1, device=scores.device)
        gaps = near.index_select(1, later) - near.index_select(1, earlier) + margin
        total = total + margin_weight * (gaps.relu() * has_near[:, later]).sum()
    return total / len(scores)
