"""How accuracy and rankings change when the last events of a prefix are removed."""

import numpy as np
import torch
from torch import Tensor

from ...baselines.negatives import gather_candidate_scores
from ...baselines.ranking import Scorer, compute_checked_scores, compute_ranks, iter_chunks
from ...datasets.cases import Cases, IntArray
from ..storage.format import Removal, Robustness
from .metrics import (
    compute_case_metrics,
    compute_list_similarity,
    compute_means,
    sum_by_user_bucket,
)

MAX_REMOVED_EVENTS = 5
LIST_DEPTH = 10
_REMOVAL_COUNTS = range(MAX_REMOVED_EVENTS + 1)


def evaluate_perturbations(
    score: Scorer, cases: Cases, item_count: int, candidates: IntArray | None = None
) -> tuple[Robustness, Robustness | None]:
    """Rank `cases` with 0 to `MAX_REMOVED_EVENTS` events removed from each prefix.

    Args:
        score: Maps prefixes to scores of shape (case_count, item_count).
        cases: The test cases.
        item_count: The catalogue size.
        candidates: Item indices of shape (case_count, candidate_count), the target in column 0.

    Returns:
        The results against the full catalogue and, if they are given, against `candidates`.
    """
    full = _Rankings(cases, None, item_count)
    sampled = None if candidates is None else _Rankings(cases, candidates, candidates.shape[1])
    rankings = [full, sampled] if sampled else [full]
    for rows in iter_chunks(len(cases), item_count):
        prefixes = cases.prefixes[rows]
        for removed in _REMOVAL_COUNTS:
            scores = compute_checked_scores(score, prefixes.drop_last(removed), item_count)
            for ranking in rankings:
                ranking.record_truncation(scores, rows, removed)
            if removed > 1:  # for 0 and 1, `drop_event` equals `drop_last`
                del scores
                scores = compute_checked_scores(score, prefixes.drop_event(removed), item_count)
            for ranking in rankings:
                ranking.record_top_item_rank(scores, rows, removed)
            del scores
    return (
        full.summarize_removals(with_buckets=bool(sampled)),
        sampled.summarize_removals(with_buckets=True) if sampled else None,
    )


class _Rankings:
    """Target ranks, top lists and top-item ranks, indexed by removal count and case."""

    def __init__(self, cases: Cases, candidates: IntArray | None, column_count: int) -> None:
        self._cases, self._candidates = cases, candidates
        self._targets = cases.targets if candidates is None else np.zeros_like(cases.targets)
        self._ranks, self._top_ranks = np.zeros((2, len(_REMOVAL_COUNTS), len(cases)), np.int64)
        self._lists = np.zeros((*self._ranks.shape, min(LIST_DEPTH, column_count)), np.int64)

    def record_truncation(self, scores: Tensor, rows: slice, removed: int) -> None:
        scores = self._select_candidates(scores, rows)
        self._ranks[removed, rows] = compute_ranks(scores, self._targets[rows])
        self._lists[removed, rows] = torch.topk(scores, self._lists.shape[2]).indices.cpu().numpy()

    def record_top_item_rank(self, scores: Tensor, rows: slice, offset: int) -> None:
        scores = self._select_candidates(scores, rows)
        self._top_ranks[offset, rows] = compute_ranks(scores, self._lists[0, rows, 0])

    def summarize_removals(self, *, with_buckets: bool) -> Robustness:
        removals = [self._summarize_removal(count, with_buckets) for count in _REMOVAL_COUNTS]
        return Robustness(cases=len(self._cases), removals=removals)

    def _select_candidates(self, scores: Tensor, rows: slice) -> Tensor:
        if self._candidates is None:
            return scores
        return gather_candidate_scores(scores, self._candidates[rows])

    def _summarize_removal(self, removed: int, with_buckets: bool) -> Removal:
        prefixes = self._cases.prefixes
        case_metrics = compute_case_metrics(self._ranks[removed])
        similarity = compute_list_similarity(self._lists[0], self._lists[removed])
        is_removable = prefixes.can_remove_event(removed)
        masked_drops = (self._top_ranks[removed] - self._top_ranks[0]) * is_removable
        rank_drops = masked_drops[is_removable]
        paired_values = {
            "recall@10": case_metrics["recall@10"],
            "ndcg@10": case_metrics["ndcg@10"],
            "rbo": similarity["rbo"],
            "jaccard": similarity["jaccard"],
            "fall": masked_drops.astype(float),
            "fall_cases": is_removable.astype(float),
        }
        return Removal(
            events=removed,
            metrics=compute_means(case_metrics),
            similarity=compute_means(similarity),
            shortened_less=int((prefixes.lengths <= removed).sum()),
            top_item_mean_fall=float(rank_drops.mean()) if len(rank_drops) else None,
            top_item_median_fall=float(np.median(rank_drops)) if len(rank_drops) else None,
            top_item_kept=float((rank_drops <= 0).mean()) if len(rank_drops) else None,
            buckets=sum_by_user_bucket(paired_values, self._cases.users) if with_buckets else {},
        )
