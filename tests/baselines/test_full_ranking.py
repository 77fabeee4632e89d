import math

import numpy as np
import pytest
import torch
from scipy.stats import rankdata

from isrbench.baselines import ranking
from isrbench.baselines.full_ranking import UNRANKED, compute_full_ranking
from isrbench.datasets.cases import Cases, Prefixes


@pytest.mark.parametrize("item_count", [7, 20, 21, 300, 64 * 90, 64 * 90 + 37])
@pytest.mark.parametrize("level_count", [3, 400, 10**6])
def test_a_full_ranking_equals_scipys(item_count, level_count, monkeypatch):
    monkeypatch.setattr(ranking, "_CASES_PER_CHUNK", (7, 7))
    rng = np.random.default_rng(item_count + level_count)
    sequences = [item_count - 1 - rng.integers(7, size=length) for length in (2, 9, 5, 12)]
    cases = Cases.from_every_prefix(Prefixes.from_lists(sequences), np.arange(4))
    scores = rng.integers(level_count, size=(len(cases), item_count)).astype(float)
    scores[::2, -3] = level_count
    scores[:, -2] = -math.inf
    chunks = iter(torch.tensor(scores).split(7))

    actual = compute_full_ranking(lambda prefixes: next(chunks), cases, item_count)

    item_ranks = rankdata(-scores, "max", axis=1)
    unseen_ranks = [
        UNRANKED if target in prefix else (np.delete(row, prefix) >= row[target]).sum()
        for row, prefix, target in zip(scores, cases.prefixes, cases.targets, strict=True)
    ]
    assert 0 < unseen_ranks.count(UNRANKED) < len(cases)
    assert actual.ranks.tolist() == item_ranks[np.arange(len(cases)), cases.targets].tolist()
    assert actual.unseen_ranks.tolist() == unseen_ranks
    assert actual.covered_item_count == (item_ranks <= 20).any(0).sum()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("layout", ["sorted", "shared row", "transposed", "constant", "few finite"])
def test_a_large_catalogue_is_ranked_exactly_in_any_layout(layout, dtype):
    item_count, generator = 64 * 90 + 37, torch.Generator().manual_seed(0)
    scores = torch.randn(40, item_count, dtype=dtype, generator=generator)
    scores = {
        "sorted": scores.sort(1).values,
        "shared row": scores[0].expand(40, -1),
        "transposed": scores.T.contiguous().T,
        "constant": torch.zeros_like(scores),
        "few finite": scores.masked_fill(scores < 2.7, -math.inf),
    }[layout]
    item_ranks = rankdata(-scores.numpy(), "max", axis=1)
    targets = item_ranks.argsort(1)[np.arange(40), np.arange(40)]  # on both sides of the cutoff
    cases = Cases(Prefixes.from_lists([[0]] * 40), targets, np.arange(40))
    actual = compute_full_ranking(lambda prefixes: scores, cases, item_count)
    assert actual.ranks.tolist() == item_ranks[np.arange(40), targets].tolist()
    assert actual.covered_item_count == (item_ranks <= 20).any(0).sum()


@pytest.mark.parametrize("item_count", [7, 300, 4500, 64 * 90 + 37])
@pytest.mark.parametrize("columns", [3, -1, slice(None)])
def test_a_nan_is_refused(item_count, columns):
    scores = torch.rand(2, item_count, generator=torch.Generator().manual_seed(0))
    scores[1, columns] = math.nan
    cases = Cases(Prefixes.from_lists([[0], [0]]), np.array([1, 1]), np.arange(2))
    with pytest.raises(FloatingPointError):
        compute_full_ranking(lambda prefixes: scores, cases, item_count)
