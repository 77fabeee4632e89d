"""The best items of each row of scores, which have shape (case_count, item_count)."""

import numpy as np
import torch
from torch import Tensor

from ..datasets.cases import IntArray, compute_segment_offsets

_GROUP_SIZE = 64


def find_top_scores(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(count)`, but an item is arbitrary where its score equals the row's last.

    As in `topk`, NaN is the highest score.
    """
    if not scores.is_cpu or scores.shape[1] < 4 * count * _GROUP_SIZE:
        return scores.topk(count)
    if len(scores) > 1 and scores.stride(0) == 0:  # every row is a view of the first
        values, items = find_top_scores(scores[:1], count)
        return values.expand(len(scores), -1), items.expand(len(scores), -1)
    values, items = _gather_candidates(scores, count)
    values, columns = values.topk(count)
    return values, items.gather(1, columns)


def _gather_candidates(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The scores and items above a lower bound of each row's `count`-th score, which pads them.

    The bound is the `count`-th maximum of a group of items, so fewer groups than that exceed it.
    """
    row_count, item_count = scores.shape
    grouped_count = item_count - item_count % _GROUP_SIZE
    groups = scores[:, :grouped_count].unflatten(1, (-1, _GROUP_SIZE))
    maxima = groups.amax(2).numpy()
    bounds = np.partition(maxima, -count)[:, -count, None]
    rows, group_indices = _find_above(maxima, bounds)
    top_groups = groups.numpy()[rows, group_indices]
    indices, offsets = _find_above(top_groups, bounds[rows])

    rows = rows[indices]
    row_sizes = np.bincount(rows, minlength=row_count)
    columns, width = compute_segment_offsets(row_sizes), row_sizes.max(initial=count)
    remainder = np.maximum(scores.numpy()[:, grouped_count:], bounds)
    values = np.hstack([bounds.repeat(width, 1), remainder])
    items = np.tile(np.arange(grouped_count - width, item_count), (row_count, 1))
    values[rows, columns] = top_groups[indices, offsets]
    items[rows, columns] = group_indices[indices] * _GROUP_SIZE + offsets
    return torch.from_numpy(values), torch.from_numpy(items)


def _find_above(values: np.ndarray, bounds: np.ndarray) -> tuple[IntArray, IntArray]:
    """The rows and columns where `values` exceed `bounds` or are NaN."""
    rows, columns = np.divmod(np.flatnonzero(~(values <= bounds)), values.shape[1])
    return rows, columns


def select_top_items(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(count)` for `scores` without NaN. Among equal ones the lower index is first."""
    values, items = find_top_scores(scores, min(count + 1, scores.shape[1]))
    items, threshold = items[:, :count].sort(1).values, values[:, count - 1 : count]
    # Where the next score ties with the last, the choice among the tied items was arbitrary.
    for row in (values[:, count:] == threshold).any(1).nonzero().flatten().tolist():
        candidates = (scores[row] >= threshold[row]).nonzero().flatten()
        is_tied = scores[row, candidates] == threshold[row]
        tied_count = count - int((~is_tied).sum())
        items[row] = candidates[~is_tied | (is_tied.cumsum(0) <= tied_count)]
    values, order = scores.gather(1, items).sort(dim=1, descending=True, stable=True)
    return values, items.gather(1, order)
