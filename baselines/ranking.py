"""Ranks against the whole catalogue, in memory that does not grow with the number of cases."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from ..datasets.cases import Cases, IntArray, Prefixes
from .ops.matmul import multiply_matrices, split_row_tiles, sum_columns

Scorer = Callable[[Prefixes], Tensor]

_SCORES_PER_CHUNK = 2**24
_CASES_PER_CHUNK = (64, 256)  # fewer would leave the product waiting on memory
_SCORES_IN_CACHE = 2**19


def get_chunk_size(item_count: int, score_count: int = _SCORES_PER_CHUNK) -> int:
    """How many cases to score at once, for about `score_count` scores."""
    return int(np.clip(score_count // item_count, *_CASES_PER_CHUNK))


def iter_chunks(case_count: int, item_count: int) -> Iterator[slice]:
    """Consecutive slices of `case_count` cases, each small enough to score at once."""
    size = get_chunk_size(item_count)
    return (slice(start, start + size) for start in range(0, case_count, size))


def compute_checked_scores(score: Scorer, prefixes: Prefixes, item_count: int) -> Tensor:
    """`score(prefixes)` in float32 or wider. Raises on a wrong shape or a NaN."""
    scores = compute_score_matrix(score, prefixes, item_count)
    check_for_nan(scores)
    return scores


def compute_score_matrix(score: Scorer, prefixes: Prefixes, item_count: int) -> Tensor:
    """`compute_checked_scores` without `check_for_nan`."""
    scores = torch.as_tensor(score(prefixes)).detach()
    if scores.shape != (len(prefixes), item_count):
        raise ValueError(
            f"score() returned shape {tuple(scores.shape)} for {len(prefixes)} prefixes "
            f"and {item_count} items"
        )
    if scores.dtype not in (torch.float32, torch.float64):
        scores = scores.double()  # narrower types cannot count a catalogue
    return scores


def check_for_nan(scores: Tensor) -> None:
    """Raise `FloatingPointError` if one of `scores` is NaN."""
    if scores.sum().isnan() and scores.isnan().any():  # the sum is the cheap test
        raise FloatingPointError("a score is NaN")


def count_ranks(scores: Tensor, targets: Tensor) -> Tensor:
    """How many items score at least as high as each target, so that a tie counts against it.

    `scores` has shape (case_count, item_count). The counts have its dtype and device.
    """
    target_scores = scores.gather(1, targets[:, None])
    size = max(1, _SCORES_IN_CACHE // scores.shape[1]) if scores.is_cpu else len(scores)
    # Flags in the dtype of the scores: summing booleans is several times slower.
    counts = [
        torch.ge(block, threshold, out=block.new_empty(block.shape)).sum(1)
        for block, threshold in zip(scores.split(size), target_scores.split(size), strict=True)
    ]
    return torch.cat(counts)


def count_product_ranks(states: Tensor, table: Tensor, targets: Tensor) -> Tensor:
    """`count_ranks` of `states @ table.T` on a CPU, counting each tile while it is in cache."""
    target_scores = multiply_matrices(table[targets], states.T).diagonal().contiguous()
    counts, cases = torch.zeros_like(target_scores), torch.arange(len(targets))
    for tile in split_row_tiles(table):
        is_ahead = multiply_matrices(table[tile], states.T).ge_(target_scores)
        # A target counts itself, even if the two products round its score differently.
        is_in_tile = (targets >= tile.start) & (targets < tile.stop)
        is_ahead[targets[is_in_tile] - tile.start, cases[is_in_tile]] = 1
        counts += sum_columns(is_ahead)
    return counts


def compute_ranks(scores: Tensor, targets: IntArray) -> IntArray:
    """`count_ranks`, from and to NumPy."""
    return count_ranks(scores, torch.as_tensor(targets, device=scores.device)).long().cpu().numpy()


def rank_targets(score: Scorer, cases: Cases, item_count: int) -> IntArray:
    """The rank of each target of `cases` under `score`, from 1."""
    ranks = np.empty(len(cases), np.int64)
    for rows in iter_chunks(len(cases), item_count):
        chunk = cases[rows]
        ranks[rows] = compute_ranks(
            compute_checked_scores(score, chunk.prefixes, item_count), chunk.targets
        )
    return ranks


def rank_product_targets(encode: Scorer, table: Tensor, cases: Cases) -> IntArray:
    """`rank_targets` on a CPU, for the scores `encode(prefixes) @ table.T`."""
    ranks, table_sum = np.empty(len(cases), np.int64), table.sum()
    for start in range(0, len(cases), _CASES_PER_CHUNK[1]):
        chunk = cases[rows := slice(start, start + _CASES_PER_CHUNK[1])]
        states = encode(chunk.prefixes)
        if not (states.sum() + table_sum).isfinite():
            raise FloatingPointError("a score is NaN")
        ranks[rows] = count_product_ranks(states, table, torch.as_tensor(chunk.targets)).numpy()
    return ranks
