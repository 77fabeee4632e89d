import ir_measures
import numpy as np
import pytest
import torch
from ir_measures import RR, R, nDCG

from isrbench.baselines.ranking import compute_ranks
from isrbench.bench.evaluation.metrics import (
    compute_case_metrics,
    compute_list_similarity,
    compute_means,
    compute_metrics,
    sum_by_user_bucket,
)


def test_metrics_equal_ir_measures():
    rng = np.random.default_rng(0)
    scores, targets = rng.random((200, 40)), rng.integers(40, size=200)
    relevant = {str(case): {str(target): 1} for case, target in enumerate(targets)}
    run = {str(c): {str(i): s for i, s in enumerate(row.tolist())} for c, row in enumerate(scores)}
    reference_measures = {"recall": R, "mrr": RR, "ndcg": nDCG}
    measures = {
        f"{name}@{k}": measure @ k for name, measure in reference_measures.items() for k in (10, 20)
    }
    aggregates = ir_measures.calc_aggregate(measures.values(), relevant, run)
    expected = {name: aggregates[measure] for name, measure in measures.items()}
    assert compute_metrics(compute_ranks(torch.tensor(scores), targets)) == pytest.approx(
        expected, abs=1e-12
    )


def test_bucket_sums_on_a_worked_example():
    sums = sum_by_user_bucket(
        compute_case_metrics(np.array([1, 4, 15, 21])), users=np.array([0, 20, 1, 1])
    )
    assert sums["cases"] == [2, 2, *[0] * 18]
    assert sums["mrr@10"][:2] == [1.25, 0]
    assert sums["recall@20"][:2] == [2, 1]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("abcdefg", "abcdefg", (0.521703, 1, 1)),
        ("abcdefg", "bacdefg", (0.421703, 0.808320, 1)),
        ("abcdefg", "zcavwxy", (0.151561, 0.290512, 0.166667)),
        ("abcdefghij", "jihgfedcba", (0.162929, 0.250152, 1)),
        ("abcdefghij", "bcdefghijk", (0.415905, 0.638556, 0.818182)),
    ],
)
def test_rbo_frbo_and_jaccard(first, second, expected):
    lists = (np.array([list(item_ids.encode())]) for item_ids in (first, second))
    assert tuple(compute_means(compute_list_similarity(*lists)).values()) == pytest.approx(
        expected, abs=1e-6
    )
