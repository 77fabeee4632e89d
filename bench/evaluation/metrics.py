"""Accuracy from the targets' ranks, and similarity between two rankings."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ...baselines.full_ranking import UNRANKED
from ...datasets.cases import IntArray

FloatArray = NDArray[np.float64]

CUTOFFS = (10, 20)
METRICS = tuple(f"{name}@{k}" for name in ("recall", "mrr", "ndcg") for k in CUTOFFS)
USER_BUCKETS = 20
RBO_PERSISTENCE = 0.9


def compute_case_metrics(
    ranks: IntArray, cutoffs: Sequence[int] = CUTOFFS
) -> dict[str, FloatArray]:
    """Return Recall, MRR and NDCG at `cutoffs` for each case.

    `ranks` has shape (case_count,) and starts at 1. `UNRANKED` is a miss at any cutoff.
    """
    gains = {"recall": np.ones(len(ranks)), "mrr": 1 / ranks, "ndcg": 1 / np.log2(ranks + 1.0)}
    hits = {k: ranks <= min(k, UNRANKED - 1) for k in cutoffs}
    return {f"{name}@{k}": gain * hits[k] for name, gain in gains.items() for k in cutoffs}


def compute_metrics(ranks: IntArray, cutoffs: Sequence[int] = CUTOFFS) -> dict[str, float]:
    """Return the mean of each of `compute_case_metrics(ranks, cutoffs)`."""
    return compute_means(compute_case_metrics(ranks, cutoffs))


def compute_means(case_values: Mapping[str, FloatArray]) -> dict[str, float]:
    """Return the mean of each array in `case_values`."""
    return {name: float(values.mean()) for name, values in case_values.items()}


def sum_by_user_bucket(
    case_values: Mapping[str, FloatArray], users: IntArray
) -> dict[str, list[float]]:
    """Return the case count and the sums of `case_values` in each bucket of `users`.

    All arrays have shape (case_count,). Every method gets the same buckets, so tests can pair them.
    """
    columns = {"cases": np.ones(len(users)), **case_values}
    return {
        name: np.bincount(users % USER_BUCKETS, values, USER_BUCKETS).round(6).tolist()
        for name, values in columns.items()
    }


def compute_list_similarity(first: IntArray, second: IntArray) -> dict[str, FloatArray]:
    """Return rank-biased overlap (RBO), finite RBO and Jaccard between pairs of top-k lists.

    `first` and `second` hold item indices, with shape (case_count, k).
    """
    depths = np.arange(1, first.shape[1] + 1)
    matches = first[:, :, None] == second[:, None, :]
    overlaps = matches.cumsum(1).cumsum(2).diagonal(axis1=1, axis2=2)
    weights = (1 - RBO_PERSISTENCE) * RBO_PERSISTENCE ** (depths - 1)
    rbo = (overlaps / depths) @ weights
    jaccard = overlaps[:, -1] / (2 * depths[-1] - overlaps[:, -1])
    return {"rbo": rbo, "frbo": rbo / float(weights.sum()), "jaccard": jaccard}
