"""Frozen, Window, Replay, LwF and Shrink-perturb, and the backbones NARM and CORE."""

from dataclasses import replace

import numpy as np
import pytest
import textbook
import torch
from builders import (
    MAX_LENGTH,
    TINY,
    make_method,
    make_random_events,
    make_random_stage,
    randomize_weights,
    split_by_parameter,
    store_events,
    train_stages,
)
from steps import STAGES, assert_same_steps, make_updating_method, to_textbook_batch
from torch.nn import functional as F

from isrbench.baselines.backbones.dropout import Dropout
from isrbench.baselines.backbones.registry import BACKBONES
from isrbench.baselines.registry import METHODS
from isrbench.bench.evaluation import stage_loop
from isrbench.bench.run_spec import RunSpec
from isrbench.datasets.cases import Prefixes


def test_frozen_keeps_the_base_model_and_ranks_new_items_last(device):
    base = train_stages(make_method("finetune", device=device), STAGES[0])
    frozen = train_stages(make_method("frozen", device=device), *STAGES)
    scores = frozen.score(Prefixes.from_lists([[3, 35, 4], [40], [7]]))
    assert torch.equal(scores[::2, :30], base.score(Prefixes.from_lists([[3, 4], [7]])))
    assert scores[1, :30].tolist() == [0] * 30
    assert scores[:, 30:].tolist() == [[-np.inf] * 11] * 3
    assert torch.equal(frozen.score(Prefixes.from_lists([[40]])), scores[1:2])


@pytest.mark.parametrize(
    ("window", "new_stages", "expected"),
    [(3, range(1, 2), range(2)), (3, range(5, 6), range(3, 6)), (2, range(4, 7), range(4, 7))],
)
def test_a_window_holds_the_last_stages_and_every_new_one(window, new_stages, expected):
    method = make_method("window", window=window)
    assert method.get_training_stages(method.settings, new_stages) == expected


@pytest.mark.parametrize(
    ("name", "changes"), [("finetune", {"window": 1}), ("retrain", {"window": 99, "fresh": True})]
)
def test_the_extreme_windows_are_finetune_and_retrain(name, changes):
    dataset = store_events(make_random_events())

    def train_weights(method_name, **settings):
        run = RunSpec.from_overrides(
            dataset.info, METHODS[method_name], 0, TINY | {"dropout": 0.2} | settings
        )
        *_, trained = stage_loop.train_stages(run, dataset, range(3))
        return trained.method.model.weights

    assert torch.equal(train_weights("window", **changes), train_weights(name))
    assert not torch.equal(train_weights("window", window=2), train_weights(name))


def test_replay_adds_the_cross_entropy_of_a_reservoir_batch(device):
    method = make_updating_method("replay", device, exemplars=40, batch_size=16, strength=0.7)
    rng = method.context.create_rng(1, "replay")
    drawn = iter(np.concatenate([rng.permutation(40), rng.permutation(40)]).reshape(-1, 16))
    oracle = textbook.Finetune(split_by_parameter(method.model), 0)

    def extra_loss(*_):
        ids, targets = to_textbook_batch(method.exemplars[next(drawn)])
        return 0.7 * F.cross_entropy(textbook.compute_scores(oracle.weights, ids), targets)

    oracle.extra_loss = extra_loss
    assert_same_steps(method, oracle)


def test_the_reservoir_is_a_uniform_sample_of_all_earlier_cases():
    stages = []
    for index, case_ids in enumerate(np.split(np.arange(60), [8, 45])):
        stage = make_random_stage(index, 30, len(case_ids))
        stages.append(replace(stage, train=replace(stage.train, users=case_ids)))
    method, counts = make_method("replay", exemplars=15), np.zeros(60)
    empty = method.exemplars
    for seed in range(600):
        method.context = replace(method.context, seed=seed)
        method.exemplars, method.seen_case_count = empty, 0
        for stage in stages:
            method.consolidate(stage)
        assert len(set(method.exemplars.users)) == 15
        counts[method.exemplars.users] += 1
    assert counts / 600 == pytest.approx(np.full(60, 15 / 60), abs=0.07)


def test_lwf_distils_the_new_cases_over_the_old_items(device):
    method = make_updating_method("lwf", device)
    previous = split_by_parameter(method.model)
    oracle = textbook.Finetune(previous, 0)

    def extra_loss(ids, _, scores):
        teacher = (textbook.compute_scores(previous, ids)[:, :30] / 2).softmax(1)
        return 0.5 * F.cross_entropy(scores[:, :30] / 2, teacher)

    oracle.extra_loss = extra_loss
    assert_same_steps(method, oracle)


def test_shrink_perturb_mixes_the_old_weights_with_initial_ones(device):
    def prepare_weights(**changes):
        method = make_updating_method("shrink-perturb", device, width=64, **changes)
        return method.model.weights.cpu(), split_by_parameter(method.model)

    previous, _ = prepare_weights(shrink=1, perturb=0)
    fresh, by_name = prepare_weights(shrink=0, perturb=1)
    actual, _ = prepare_weights()
    old_count = len(previous) - 6 * 64
    torch.testing.assert_close(actual[:old_count], (0.4 * previous + 0.1 * fresh)[:old_count])
    assert torch.equal(actual[old_count:], previous[old_count:])
    assert (by_name["final_norm.weight"] == 1).all()
    assert by_name["items"][:30].std() == pytest.approx(0.007, rel=0.1)
    initial = split_by_parameter(make_method("finetune", width=64).model)["positions"]
    assert by_name["positions"].std() == pytest.approx(initial.std().item(), rel=0.15)
    assert not torch.equal(by_name["positions"], initial)


@pytest.mark.parametrize("backbone", ["narm", "core"])
def test_a_backbone_scores_and_steps_like_the_textbooks(backbone, device, monkeypatch):
    monkeypatch.setattr(textbook, "compute_scores", getattr(textbook, f"compute_{backbone}_scores"))
    method = make_updating_method("finetune", device, backbone=backbone)
    weights, prefixes = split_by_parameter(method.model), STAGES[1].validation.prefixes
    expected = textbook.compute_scores(weights, textbook.pad_prefixes(prefixes, MAX_LENGTH))
    torch.testing.assert_close(method.score(prefixes).cpu(), expected, rtol=0, atol=1e-10)
    assert_same_steps(method, textbook.Finetune(weights, 0))


@pytest.mark.parametrize("contrastive", [True, False])
def test_extra_losses_reach_the_embeddings_through_cores_output_table(contrastive, monkeypatch):
    monkeypatch.setattr(textbook, "compute_scores", textbook.compute_core_scores)
    method = make_updating_method(
        "sa-caisr", backbone="core", blocks=1, fisher=False, infonce=contrastive
    )
    previous = split_by_parameter(method.model)
    oracle = textbook.Finetune(previous, 0)

    def extra_loss(ids, _, scores):
        pair = scores, textbook.compute_core_scores(previous, ids)
        if contrastive:
            return 4 * textbook.compute_infonce(*pair, 128, 0.07)
        return 4 * textbook.compute_kl(*pair)

    oracle.extra_loss = extra_loss
    assert_same_steps(method, oracle)


def test_core_drops_a_fifth_of_its_output_table_in_training_alone():
    method = make_method("finetune", backbone="core", width=100)
    method.prepare_stage(make_random_stage(0, 400))
    model = randomize_weights(method.model)
    table = model.compute_output_table(Dropout(0.5, torch.Generator().manual_seed(0)))
    assert (table == 0).double().mean() == pytest.approx(0.2, abs=0.01)
    assert model.compute_output_table().all()


@pytest.mark.parametrize("backbone", [name for name in BACKBONES if name != "sasrec"])
def test_every_strategy_trains_on_every_backbone(backbone):
    stages = [make_random_stage(0, 30, 20), make_random_stage(1, 36, 20)]
    for name in ("frozen", "window", "replay", "lwf", "shrink-perturb", "ewc", "ader", "sa-caisr"):
        method = make_method(name, backbone=backbone, blocks=1, max_epochs=1)
        scores = train_stages(method, *stages).score(stages[1].validation.prefixes)
        assert scores.shape == (20, 36)
        assert scores[:, :30].isfinite().all()
