"""All that a test stage keeps of one scoring pass: ranks with and without seen items, coverage.

On a GPU, `SeenItems.count_ahead` and `mark_top_items` have static shapes and no host reads, so a
CUDA graph can replay them.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..datasets.cases import Cases, IntArray, Prefixes
from .ranking import Scorer, check_for_nan, compute_ranks, compute_score_matrix, iter_chunks
from .top_items import find_top_scores

COVERAGE_CUTOFF = 20
UNRANKED = 2**31 - 1  # the rank of a target that is not in the ranking: a miss at every cutoff
_MIN_FUSED_ITEM_COUNT = 4096  # for fewer, a loop over rows costs more than it saves


@dataclass(frozen=True)
class FullRanking:
    """The result of ranking the catalogue for some cases. A tie counts against an item.

    Attributes:
        ranks: Each target's rank, from 1. Shape (case_count,).
        unseen_ranks: The same without the prefix's items. `UNRANKED` if the target is one of them.
        covered_item_count: How many items rank within `COVERAGE_CUTOFF` for at least one case.
    """

    ranks: IntArray
    unseen_ranks: IntArray
    covered_item_count: int

    @classmethod
    def from_counts(
        cls, cases: Cases, ranks: IntArray, seen_counts: IntArray, is_covered: Tensor
    ) -> "FullRanking":
        """Combine the results of `count_ranks`, `SeenItems.count_ahead` and `mark_top_items`."""
        unseen_ranks = np.where(find_repeated_targets(cases), UNRANKED, ranks - seen_counts)
        return cls(ranks, unseen_ranks, int(is_covered[:-1].sum()))


class SeenItems:
    """The distinct items of each of `prefixes`, on `device`, in memory linear in the events."""

    def __init__(self, prefixes: Prefixes, device: torch.device) -> None:
        events = prefixes.events
        order = np.argsort(events, kind="stable")
        previous = np.full(len(events), -1)  # the index of the last earlier event on the same item
        previous[order[1:]] = np.where(np.diff(events[order]) == 0, order[:-1], -1)
        offsets = np.arange(prefixes.lengths.max(initial=1))
        self._events, self._previous, self._starts, self._lengths, self._offsets = (
            torch.tensor(array, device=device)
            for array in (events, previous, prefixes.starts, prefixes.lengths, offsets)
        )

    def count_ahead(self, scores: Tensor, targets: Tensor, indices: Tensor | slice) -> Tensor:
        """How many distinct items of each prefix score at least as high as its target.

        `scores` has shape (case_count, item_count), for the prefixes at `indices`.
        """
        starts, lengths = self._starts[indices][:, None], self._lengths[indices][:, None]
        # Only indices in a tensor need a static shape.
        offsets = self._offsets[: int(lengths.max()) if isinstance(indices, slice) else None]
        is_event = offsets < lengths
        event_indices = starts + offsets * is_event
        is_first = is_event & (self._previous[event_indices] < starts)
        seen_scores = scores.gather(1, self._events[event_indices])
        return (is_first & (seen_scores >= scores.gather(1, targets[:, None]))).sum(1)


def find_repeated_targets(cases: Cases) -> NDArray[np.bool_]:
    """Whether each target of `cases` is an item of its prefix."""
    prefixes, event_count = cases.prefixes, len(cases.prefixes.events)
    keys = np.sort(prefixes.events * event_count + np.arange(event_count))  # by item, then index
    first, last = (
        np.searchsorted(keys, cases.targets * event_count + bound)
        for bound in (prefixes.starts, prefixes.ends)
    )
    return first < last


def create_coverage_flags(item_count: int, device: torch.device) -> Tensor:
    """The `is_covered` of `mark_top_items`: one flag for each item, and one that is ignored."""
    return torch.zeros(item_count + 1, dtype=torch.bool, device=device)


def mark_top_items(is_covered: Tensor, scores: Tensor, is_case: Tensor | bool = True) -> None:
    """Set `is_covered` for the items that rank within `COVERAGE_CUTOFF` in a row of `scores`.

    `scores` has shape (case_count, item_count). Only the rows where `is_case`, of shape
    (case_count, 1), count.
    """
    if scores.shape[1] <= COVERAGE_CUTOFF:
        is_covered.fill_(True)
    else:
        _mark_items(is_covered, *find_top_scores(scores, COVERAGE_CUTOFF + 1), is_case)


def _mark_items(is_covered: Tensor, values: Tensor, items: Tensor, is_case: Tensor | bool) -> None:
    is_top = (values > values[:, -1:]) & is_case
    is_covered.index_fill_(0, items.masked_fill(~is_top, len(is_covered) - 1).flatten(), True)


def rank_and_mark_items(is_covered: Tensor, scores: Tensor, targets: IntArray) -> IntArray:
    """`check_for_nan`, `mark_top_items` and `compute_ranks`, in fewer passes over a CPU's `scores`.

    The top scores show a NaN, and they give the rank of a target that is among them.
    """
    if not scores.is_cpu or scores.shape[1] < _MIN_FUSED_ITEM_COUNT:
        check_for_nan(scores)
        mark_top_items(is_covered, scores)
        return compute_ranks(scores, targets)
    values, items = find_top_scores(scores, COVERAGE_CUTOFF + 1)
    check_for_nan(values)
    _mark_items(is_covered, values, items, True)
    score_array = scores.numpy()
    target_scores = score_array[np.arange(len(targets)), targets]
    ranks: IntArray = (values.numpy() >= target_scores[:, None]).sum(1)
    for row in np.flatnonzero(ranks > COVERAGE_CUTOFF).tolist():
        ranks[row] = np.count_nonzero(score_array[row] >= target_scores[row])
    return ranks


def compute_full_ranking(score: Scorer, cases: Cases, item_count: int) -> FullRanking:
    """The `FullRanking` of `cases`, which must not be empty, under `score`."""
    ranks, seen_counts = np.empty((2, len(cases)), np.int64)
    for rows in iter_chunks(len(cases), item_count):
        chunk = cases[rows]
        scores = compute_score_matrix(score, chunk.prefixes, item_count)
        if rows.start == 0:  # `score` chooses the device
            seen_items = SeenItems(cases.prefixes, scores.device)
            is_covered = create_coverage_flags(item_count, scores.device)
        ranks[rows] = rank_and_mark_items(is_covered, scores, chunk.targets)
        targets = torch.as_tensor(chunk.targets, device=scores.device)
        seen_counts[rows] = seen_items.count_ahead(scores, targets, rows).cpu().numpy()
    return FullRanking.from_counts(cases, ranks, seen_counts, is_covered)
