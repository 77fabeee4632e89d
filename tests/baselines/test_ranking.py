import math

import numpy as np
import pytest
import torch
from builders import (
    make_method,
    make_random_cases,
    make_random_stage,
    randomize_weights,
    train_stages,
)
from scipy.stats import rankdata

from isrbench.baselines import ranking
from isrbench.baselines.ops import matmul
from isrbench.baselines.ranking import compute_ranks, rank_product_targets, rank_targets


def test_ranks_equal_scipys_with_ties_counted_against_the_target(monkeypatch):
    monkeypatch.setattr(ranking, "_SCORES_IN_CACHE", 200)
    rng = np.random.default_rng(0)
    scores, targets = rng.integers(9, size=(50, 30)).astype(float), rng.integers(30, size=50)
    scores[:, 3] = -math.inf
    expected = rankdata(-scores, "max", axis=1)[np.arange(50), targets]
    assert compute_ranks(torch.tensor(scores), targets).tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_ranks_counted_by_tile_equal_scipys(dtype, monkeypatch):
    monkeypatch.setattr(matmul, "_CPU_TILE_ROWS", 16)
    rng, cases = np.random.default_rng(0), make_random_cases(300, 43)
    table = torch.tensor(rng.integers(-2, 3, (43, 4)), dtype=dtype)  # exact, with many ties

    def encode_prefixes(prefixes):
        return table[prefixes.events[prefixes.starts]]

    scores = encode_prefixes(cases.prefixes) @ table.T
    expected = rankdata(-scores.numpy(), "max", axis=1)[np.arange(300), cases.targets]
    assert rank_product_targets(encode_prefixes, table, cases).tolist() == expected.tolist()
    table[42, 0] = math.nan
    with pytest.raises(FloatingPointError):
        rank_product_targets(encode_prefixes, table, cases[:1])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8])
def test_a_constant_scorer_ranks_every_target_last(dtype):
    ranks = rank_targets(
        lambda p: torch.ones(len(p), 1001, dtype=dtype), make_random_cases(9, 99), 1001
    )
    assert ranks.tolist() == [1001] * 9


def test_a_nan_score_is_an_error_and_opposite_infinities_are_not():
    def make_scorer(*row):
        return lambda prefixes: torch.tensor(row).expand(len(prefixes), -1)

    cases = make_random_cases(5, 1)
    assert rank_targets(make_scorer(0, math.inf, -math.inf), cases, 3).tolist() == [2] * 5
    with pytest.raises(FloatingPointError):
        rank_targets(make_scorer(0, 1, math.nan), cases, 3)


def test_scores_must_cover_the_catalogue():
    with pytest.raises(ValueError, match="5 prefixes and 30 items"):
        rank_targets(lambda prefixes: torch.zeros(len(prefixes), 29), make_random_cases(5, 9), 30)


@pytest.mark.parametrize("name", ["finetune", "linrec"])
def test_ranks_depend_on_neither_batch_size_nor_order(name, monkeypatch):
    method, cases = (
        train_stages(make_method(name), make_random_stage(0, 40)),
        make_random_cases(60, 40),
    )
    randomize_weights(method.model)
    expected = rank_targets(method.score, cases, 40)
    order = np.random.default_rng(0).permutation(60)
    for size in (1, 7, 60):
        monkeypatch.setattr(ranking, "_CASES_PER_CHUNK", (size, size))
        assert (rank_targets(method.score, cases[order], 40) == expected[order]).all()


def test_ten_times_the_cases_asks_for_no_more_scores_at_once():
    def get_max_chunk_size(cases):
        sizes = []
        rank_targets(lambda p: sizes.append(len(p)) or torch.zeros(len(p), 50), cases, 50)
        return max(sizes)

    assert get_max_chunk_size(make_random_cases(10_000, 50)) == get_max_chunk_size(
        make_random_cases(1000, 50)
    )
