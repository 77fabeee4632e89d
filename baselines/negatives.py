"""Items from outside a user's sequence, drawn exactly and with no rejection."""

import numpy as np
import torch
from torch import Tensor

from ..datasets.cases import Cases, IntArray, compute_segment_offsets
from ..datasets.randomness import create_rng

SAMPLED_NEGATIVES = 100
NO_ITEM = -1


class NegativeSampler:
    """For each case, the items that are neither in its prefix nor its target."""

    def __init__(self, cases: Cases, item_count: int) -> None:
        prefixes, rows = cases.prefixes, np.arange(len(cases))
        seen = (
            np.repeat(rows, prefixes.lengths) * item_count
            + prefixes.events[prefixes.get_event_indices()]
        )
        seen = np.sort(np.concatenate([seen, rows * item_count + cases.targets]))
        seen = seen[np.diff(seen, prepend=-1) > 0]
        sizes = np.bincount(seen // item_count)
        self.counts: IntArray = item_count - sizes
        self._item_count, self._starts = item_count, sizes.cumsum() - sizes
        self._unseen_below = seen - compute_segment_offsets(sizes)

    def get_unseen_items(self, rows: IntArray, indices: IntArray) -> IntArray:
        """The unseen item at each index, counted from 0. The arguments broadcast."""
        skipped = np.searchsorted(self._unseen_below, rows * self._item_count + indices, "right")
        chosen = indices + skipped - self._starts[rows]
        return np.where((indices >= 0) & (indices < self.counts[rows]), chosen, NO_ITEM)

    def draw_items(self, rows: IntArray, count: int, rng: np.random.Generator) -> IntArray:
        """`count` independent draws for each entry of `rows`."""
        rows = rows[:, None]
        return self.get_unseen_items(
            rows, (rng.random((len(rows), count)) * self.counts[rows]).astype(int)
        )

    def draw_distinct(self, count: int, rng: np.random.Generator) -> IntArray:
        """Floyd's algorithm, for all cases at once. One with too few unseen items gets them all."""
        indices = np.empty((len(self.counts), count), np.int64)
        for column in range(count):
            top = self.counts - count + column
            drawn = (rng.random(len(top)) * (top + 1)).astype(int)
            taken = (indices[:, :column] == drawn[:, None]).any(1)
            indices[:, column] = np.where(taken | (top < 0), top, drawn)
        return self.get_unseen_items(np.arange(len(indices))[:, None], indices)


def sample_candidates(cases: Cases, item_count: int, purpose: str) -> IntArray:
    """Each case's target, then its negatives: one draw for every model and seed."""
    negatives = NegativeSampler(cases, item_count).draw_distinct(
        SAMPLED_NEGATIVES, create_rng(0, 0, purpose)
    )
    return np.column_stack([cases.targets, negatives])


def gather_candidate_scores(scores: Tensor, candidates: IntArray) -> Tensor:
    """Each row's `scores` at its `candidates`, with −inf for `NO_ITEM`."""
    columns = torch.as_tensor(candidates, device=scores.device)
    return scores.gather(1, columns.clamp(min=0)).masked_fill_(columns == NO_ITEM, -torch.inf)
