"""Ranks sparse scores in time proportional to their entries, and not to the catalogue."""

from abc import abstractmethod

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ...datasets.cases import Cases, IntArray, Prefixes
from ..full_ranking import COVERAGE_CUTOFF, FullRanking, create_coverage_flags
from ..method import Method, Settings
from ..ranking import iter_chunks
from .sparse_rows import compute_row_thresholds, find_last_positions, sum_row_flags


class SparseMethod[SettingsT: Settings](Method[SettingsT]):
    """A method that gives a few items a positive score, and the others 0."""

    updates_by_gradient = False

    @abstractmethod
    def compute_sparse_scores(self, prefixes: Prefixes) -> sparse.csr_array:
        """Float32 scores of shape (len(prefixes), item_count), without duplicate entries."""

    def score(self, prefixes: Prefixes) -> Tensor:
        return torch.from_numpy(self.compute_sparse_scores(prefixes).toarray())

    def rank_cases(self, cases: Cases, item_count: int) -> IntArray:
        if type(self).score is not SparseMethod.score:  # a plugin's own scores
            return super().rank_cases(cases, item_count)
        ranks = np.empty(len(cases), np.int64)
        for rows in iter_chunks(len(cases), item_count):
            scores = self.compute_sparse_scores(cases.prefixes[rows])
            ranks[rows] = count_sparse_ranks(scores, cases.targets[rows])
        return ranks

    def rank_test_cases(self, cases: Cases, item_count: int) -> FullRanking:
        if type(self).score is not SparseMethod.score:
            return super().rank_test_cases(cases, item_count)
        ranks, seen_counts = np.empty((2, len(cases)), np.int64)
        is_covered = create_coverage_flags(item_count, torch.device("cpu"))
        for rows in iter_chunks(len(cases), item_count):
            chunk = cases[rows]
            scores = self.compute_sparse_scores(chunk.prefixes)
            ranks[rows] = count_sparse_ranks(scores, chunk.targets)
            seen_counts[rows] = count_seen_ahead(scores, chunk)
            mark_sparse_top_items(is_covered.numpy(), scores)
        return FullRanking.from_counts(cases, ranks, seen_counts, is_covered)


def count_sparse_ranks(scores: sparse.csr_array, targets: IntArray) -> IntArray:
    """As `ranking.count_ranks`."""
    target_scores, row_sizes = scores[np.arange(len(targets)), targets], np.diff(scores.indptr)
    counts = sum_row_flags(scores.data >= np.repeat(target_scores, row_sizes), row_sizes)
    return np.where(target_scores > 0, counts, scores.shape[1])


def count_seen_ahead(scores: sparse.csr_array, cases: Cases) -> IntArray:
    """As `SeenItems.count_ahead`."""
    rows, items, _ = find_last_positions(cases.prefixes, scores.shape[1])
    # One lookup for the targets and the seen items.
    values = scores[np.append(np.arange(len(cases)), rows), np.append(cases.targets, items)]
    return np.bincount(rows[values[len(cases) :] >= values[rows]], minlength=len(cases))


def mark_sparse_top_items(is_covered: np.ndarray, scores: sparse.csr_array) -> None:
    """As `full_ranking.mark_top_items`."""
    if scores.shape[1] <= COVERAGE_CUTOFF:
        is_covered.fill(True)
        return
    row_sizes = np.diff(scores.indptr)
    keys, thresholds = compute_row_thresholds(scores.data, row_sizes, COVERAGE_CUTOFF + 1)
    is_covered[scores.indices[keys < thresholds]] = True
