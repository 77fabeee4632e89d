"""Ranks a stage's test cases, and describes each case for its rank file."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...baselines.full_ranking import UNRANKED, FullRanking, find_repeated_targets
from ...baselines.method import Method
from ...datasets.cases import Cases, IntArray
from ...datasets.staged import StagedDataset
from ..storage.ranks import CaseRanks


def rank_known_cases(method: Method[Any], cases: Cases, item_count: int) -> FullRanking:
    """Rank `cases`, which may hold items beyond the `item_count` that `method` has seen.

    Such items are removed from the prefixes. A case whose target is one, or whose prefix holds no
    other, is `UNRANKED`.
    """
    ranks, unseen_ranks = np.full((2, len(cases)), UNRANKED)
    known = replace(cases, users=np.arange(len(cases))).filter_known_items(item_count)
    if not len(known):
        return FullRanking(ranks, unseen_ranks, 0)
    indices = known.users
    ranking = method.rank_test_cases(replace(known, users=cases.users[indices]), item_count)
    ranks[indices], unseen_ranks[indices] = ranking.ranks, ranking.unseen_ranks
    return FullRanking(ranks, unseen_ranks, ranking.covered_item_count)


def build_case_ranks(
    index: int, cases: Cases, ranking: FullRanking, event_counts: IntArray, item_ages: IntArray
) -> CaseRanks:
    """Return the columns of the rank file of stage `index`, for `cases` and their `ranking`.

    `event_counts` and `item_ages` have shape (item_count,), for the catalogue of that stage.
    """
    # The share of the catalogue with at least as many events, so that a tie counts against an item.
    quantiles = np.bincount(event_counts)[::-1].cumsum()[::-1] / len(event_counts)
    return {
        "stage": np.full(len(cases), index),
        "user": cases.users,
        "prefix_length": cases.prefixes.lengths,
        "target": cases.targets,
        "rank": ranking.ranks,
        "unseen_rank": ranking.unseen_ranks,
        "is_repeat": find_repeated_targets(cases),
        "popularity_quantile": quantiles[event_counts[cases.targets]],
        "item_age": item_ages[cases.targets],
    }


def compute_item_ages(dataset: StagedDataset, index: int) -> IntArray:
    """Return the number of stages since each item's first, for the catalogue of stage `index`."""
    bounds = dataset.bounds[: index + 2]
    stage_maxima = np.maximum.reduceat(dataset.items[: bounds[-1]], bounds[:-1])
    last_items = np.maximum.accumulate(stage_maxima)
    items = np.arange(int(last_items[-1]) + 1)
    return index - last_items.searchsorted(items)
