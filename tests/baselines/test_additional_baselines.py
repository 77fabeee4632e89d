"""Co-occurrence and Blend, against plain loops."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from builders import make_method, make_random_cases, make_random_stage, train_stages
from records import get_small_dataset

from isrbench.baselines import Method
from isrbench.baselines.training.reranker import Reranker
from isrbench.bench.evaluation.stage_evaluation import run_stage
from isrbench.datasets.cases import Cases, Prefixes
from isrbench.datasets.staged import Stage

STAGES = [make_random_stage(0, 30, 400), make_random_stage(1, 36, 400)]


def compute_textbook_scores(stages, prefixes, neighbours):
    items = stages[-1].items
    pairs, popularity = np.zeros((items, items)), np.zeros(items)
    for stage in stages:
        pairs, popularity = 0.95 * pairs, 0.95 * popularity
        for prefix, target in zip(stage.train.prefixes, stage.train.targets, strict=True):
            popularity[target] += 1
            for distance, item in enumerate(prefix[::-1], 1):
                pairs[item, target] += 1 / distance
    links = pairs + 0.7 * pairs.T
    links /= (links.sum(1, keepdims=True) + 3) ** 0.8
    strongest = np.zeros_like(links)
    for item, row in enumerate(links):
        best = np.argsort(-row.astype(np.float32), kind="stable")[:neighbours]
        strongest[item, best] = row[best]
    per_event = links + 0.5 * strongest @ strongest + 0.3 * np.eye(items)
    sums = [sum(per_event[item] / d for d, item in enumerate(p[::-1], 1)) for p in prefixes]
    return np.array(sums) + 1e-6 * popularity / popularity.max()


@pytest.mark.parametrize("neighbours", [3, 100])
def test_cooccurrence_equals_plain_loops(neighbours, monkeypatch):
    monkeypatch.setattr("isrbench.baselines.non_neural.cooccurrence._SORTED_BLOCK_ROWS", 7)
    method = make_method("cooccurrence", neighbours=neighbours, two_steps=0.5, repeat=0.3)
    prefixes = make_random_cases(25, 36, seed=5).prefixes
    expected = compute_textbook_scores(STAGES, prefixes, neighbours)
    np.testing.assert_allclose(train_stages(method, *STAGES).score(prefixes), expected, rtol=1e-6)


@pytest.mark.parametrize("name", ["cooccurrence", "blend"])
def test_validation_cases_are_never_counted(name):
    others = [replace(stage, validation=make_random_cases(20, 30, seed=7)) for stage in STAGES]
    changes = {"max_epochs": 1} if name == "blend" else {}  # so that nothing is stopped early
    states = (
        train_stages(make_method(name, **changes), *stages).state() for stages in (STAGES, others)
    )
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_blend_holds_finetune_b999_and_at_first_adds_the_counts_to_it():
    blend, network, counts = (
        train_stages(make_method(name, **changes), STAGES[0])
        for name, changes in [
            ("blend", {"candidates": 7}),
            ("finetune-b999", {}),
            ("cooccurrence", {}),
        ]
    )
    prefixes = STAGES[0].validation.prefixes
    weights = torch.tensor([sum(1 / d for d in range(1, len(p) + 1)) for p in prefixes])
    added = network.score(prefixes).softmax(1) * weights[:, None] + counts.score(prefixes)
    assert torch.equal(blend.score(prefixes).topk(12).indices, added.topk(12).indices)
    for method in (blend, network):
        train_stages(method, STAGES[1])
    assert torch.equal(blend.network.model.weights, network.model.weights)


def test_blends_ranker_learns_that_a_target_is_never_a_repeat():
    stages = []
    for index in range(2):
        stage = make_random_stage(index, 30, 3000)
        pairs = zip(stage.train.prefixes, stage.train.targets, strict=True)
        stages.append(replace(stage, train=stage.train[np.array([t not in p for p, t in pairs])]))
    prefixes = make_random_cases(50, 30, seed=3).prefixes

    def count_repeats(**changes):
        method = train_stages(
            make_method("blend", max_epochs=1, batch_size=512, **changes), *stages
        )
        best = method.score(prefixes).argmax(1).tolist()
        return sum(item in prefix for item, prefix in zip(best, prefixes, strict=True))

    assert (count_repeats(ranker_cases=0), count_repeats()) == (50, 0)


def test_the_reranker_finds_the_feature_that_marks_the_answer():
    features = torch.randn(2000, 10, 3, generator=torch.Generator().manual_seed(0))
    features[..., 0] *= 0.1
    target_indices = features[..., 2].argmax(1)
    ranker = Reranker(3, torch.float32)
    assert torch.equal(ranker.score(features), features[..., 0])
    ranker.fit_weights(features[:1500], target_indices[:1500], np.random.default_rng(0))
    assert (ranker.score(features[1500:]).argmax(1) == target_indices[1500:]).float().mean() > 0.9


def test_cases_among_known_items():
    prefixes = Prefixes.from_lists([[1, 7, 2], [9], [3], [8, 0]])
    kept = Cases(prefixes, np.array([4, 1, 5, 2]), np.arange(4)).filter_known_items(5)
    assert (list(map(list, kept.prefixes)), kept.targets.tolist()) == ([[1, 2], [0]], [4, 2])


@pytest.mark.parametrize("name", ["cooccurrence", "blend"])
def test_on_random_sessions_validation_stays_at_chance(name):
    events = np.random.default_rng(0).integers(2000, size=6000)
    cases = Cases.from_every_prefix(
        Prefixes.from_lengths(events, np.full(1500, 4)), np.arange(1500)
    )
    held_out = np.random.default_rng(1).random(len(cases)) < 0.2
    stage = Stage(0, 2000, cases[~held_out], cases[held_out])
    changes = {"max_epochs": 1, "batch_size": 2048} if name == "blend" else {}
    method = train_stages(make_method(name, **changes), stage)
    assert method.validate(stage) < 0.02 < Method.validate(method, stage)  # chance is 0.01
    assert run_stage(make_method(name), get_small_dataset(), 0).forgetting == []
