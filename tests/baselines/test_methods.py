"""Each method against its equations."""

import math
import weakref

import numpy as np
import pytest
import textbook
import torch
from builders import (
    make_method,
    make_random_cases,
    randomize_weights,
    split_by_parameter,
    train_stages,
)
from steps import (
    BATCHES,
    STAGES,
    assert_same_steps,
    make_updating_method,
    run_step,
    to_textbook_batch,
)
from torch.nn import functional as F

from isrbench.baselines.ops.masking import draw_dropped
from isrbench.baselines.strategies.finetune import Finetune, FinetuneSettings
from isrbench.baselines.training.herding import choose_exemplars, select_by_herding
from isrbench.datasets.cases import Cases, Prefixes
from isrbench.datasets.staged import Stage


def test_finetune_steps_like_torchs_adam(device):
    method = make_updating_method("finetune", device)
    assert_same_steps(method, textbook.Finetune(split_by_parameter(method.model), 0))


def test_sa_caisr_follows_algorithm_1(device):
    method = make_updating_method("sa-caisr", device)
    oracle = textbook.SACAISR(split_by_parameter(method.model), 0)
    oracle.draw_keep_mask = lambda name, _: split_by_parameter(method.teacher)[name] != 0
    assert_same_steps(method, oracle)
    assert (method.teacher.weights == 0).sum() > 20
    method.end_epoch()
    decayed = {name: 0.9 * value for name, value in oracle.fisher.items()}
    torch.testing.assert_close(split_by_parameter(method.model, method.fisher), decayed)


@pytest.mark.parametrize("contrastive", [True, False])
def test_without_fisher_the_teacher_is_the_reference(contrastive, device):
    method = make_updating_method("sa-caisr", device, fisher=False, infonce=contrastive, top_k=5)
    reference = split_by_parameter(method.model)
    randomize_weights(method.model, seed=1)
    oracle = textbook.Finetune(split_by_parameter(method.model), 0)

    def extra_loss(ids, targets, scores):
        teacher_scores = textbook.compute_scores(reference, ids)
        return 4 * (
            textbook.compute_infonce(scores, teacher_scores, 5, 0.07)
            if contrastive
            else textbook.compute_kl(scores, teacher_scores)
        )

    oracle.extra_loss = extra_loss
    assert_same_steps(method, oracle)


def test_without_smoothing_fisher_holds_the_last_batch(device):
    method = make_updating_method("sa-caisr", device, smooth_fisher=False)
    reference = textbook.make_trainable(split_by_parameter(method.model))
    for indices in BATCHES:
        run_step(method, indices)
    expected = textbook.compute_squared_gradient(
        reference, *to_textbook_batch(STAGES[1].train[BATCHES[-1]])
    )
    torch.testing.assert_close(split_by_parameter(method.model, method.fisher), expected)


def compute_textbook_fisher(method, weights, stage):
    order = method.context.create_rng(stage.index, "fisher").permutation(len(stage.train))
    batches = [stage.train[indices] for indices in np.split(order, [32, 64])]
    squares = [
        textbook.compute_squared_gradient(textbook.make_trainable(weights), *to_textbook_batch(b))
        for b in batches
    ]
    return {name: sum(each[name] for each in squares) / 3 for name in weights}


def test_without_batch_updates_fisher_is_computed_once(device):
    method = make_updating_method("sa-caisr", device, batch_fisher=False, smooth_fisher=False)
    expected = compute_textbook_fisher(method, split_by_parameter(method.model), STAGES[1])
    run_step(method, BATCHES[0])
    method.end_epoch()
    torch.testing.assert_close(split_by_parameter(method.model, method.fisher), expected)


def test_drops_are_independent_and_have_their_probabilities():
    probability = torch.tensor([[0.8, 0.3, 0.01, 0], [0.002, 0, 0.02, 0.05], [0, 0, 0, 0]])
    repeats = 40_000
    dropped = np.zeros(repeats * 12)
    dropped[draw_dropped(1 - probability.repeat(repeats, 1), np.random.default_rng(0))] = 1
    dropped, p = dropped.reshape(repeats, 12), probability.flatten().double().numpy()
    together = np.outer(p, p) + np.diag(p - p * p)
    error = np.abs(dropped.T @ dropped / repeats - together)
    assert (error <= 4 * np.sqrt(together * (1 - together) / repeats)).all()


def test_ewc_penalises_old_weights_alone(device):
    method = make_updating_method("ewc", device, strength=50)
    anchor = split_by_parameter(method.model)
    anchor["items"] = anchor["items"][:30]
    fisher = compute_textbook_fisher(method, anchor, STAGES[0])
    oracle = textbook.Finetune(split_by_parameter(method.model), 0)
    oracle.extra_loss = lambda *_: sum(
        50 * (fisher[name] * (oracle.weights[name][: len(old)] - old) ** 2).sum()
        for name, old in anchor.items()
    )
    assert_same_steps(method, oracle)


def test_ader_distils_exemplars_over_the_old_items(device):
    method = make_updating_method("ader", device, exemplars=40, batch_size=16)
    previous, count = split_by_parameter(method.model), len(method.exemplars)
    per_step = count // math.ceil(70 / 16)
    assert per_step > 1
    order = method.context.create_rng(1, "replay").permutation(count)
    drawn = iter(np.split(order[: 4 * per_step], 4))
    oracle = textbook.Finetune(previous, 0)

    def extra_loss(*_):
        ids, _ = to_textbook_batch(method.exemplars[next(drawn)])
        teacher_scores = textbook.compute_scores(previous, ids)[:, :30].softmax(1)
        loss = F.cross_entropy(textbook.compute_scores(oracle.weights, ids)[:, :30], teacher_scores)
        return 0.8 * math.sqrt(30 / 36 * count / 70) * loss

    oracle.extra_loss = extra_loss
    assert_same_steps(method, oracle)


def test_herding_on_a_worked_example():
    # The mean is (0.4, 0.45). w goes (0.4, 0.45), (0.2, 0.1), (-0.4, 0.55), (0, 0).
    states = np.array([[1, 0], [0, 1], [0.6, 0.8], [0, 0]])
    assert select_by_herding(states, 1) == [2]
    assert select_by_herding(states, 3) == [2, 0, 1]
    assert select_by_herding(np.array([[1.0, 0]] * 5), 3) == [0]  # one row wins every step


@pytest.mark.parametrize("buffer_size", [7, 10_000])
def test_exemplars_are_herded_within_each_target(buffer_size, monkeypatch):
    monkeypatch.setattr("isrbench.baselines.training.herding._STATE_BUFFER_SIZE", buffer_size)
    model, pool = make_updating_method("finetune").model, make_random_cases(300, 12)
    sizes = np.bincount(pool.targets)
    quotas = np.minimum(np.random.default_rng(3).multinomial(30, sizes / 300), sizes)
    states = F.normalize(model.compute_states(pool.prefixes)).numpy()
    groups = [np.flatnonzero(pool.targets == item) for item in range(12)]
    expected = [
        g[i] for g, m in zip(groups, quotas, strict=True) for i in select_by_herding(states[g], m)
    ]
    chosen = choose_exemplars(model, pool, 30, np.random.default_rng(3))
    assert chosen.users.tolist() == expected
    assert list(map(list, chosen.prefixes)) == list(map(list, pool[np.array(expected)].prefixes))


@pytest.mark.parametrize(
    ("name", "off"),
    [
        ("ewc", {"strength": 0}),
        ("sa-caisr", {"alpha": 0}),
        ("ader", {"strength": 0}),
        ("replay", {"strength": 0}),
        ("replay", {"exemplars": 0}),
        ("lwf", {"alpha": 0}),
        ("shrink-perturb", {"shrink": 1, "perturb": 0}),
    ],
)
def test_with_its_term_off_a_method_is_finetune(name, off, device):
    finetune = train_stages(make_method("finetune", device=device, dropout=0.2), *STAGES)
    without = train_stages(make_method(name, device=device, dropout=0.2, **off), *STAGES)
    assert torch.equal(without.model.weights, finetune.model.weights)
    with_it = train_stages(make_method(name, device=device, dropout=0.2), *STAGES)
    assert not torch.equal(with_it.model.weights, finetune.model.weights)


def test_old_rows_and_adams_state_survive_a_growing_catalogue():
    method = train_stages(make_method("finetune"), STAGES[0])
    before = {name: value.clone() for name, value in method.state().items()}
    method.prepare_stage(STAGES[1])
    after = method.state()
    assert after["adam_steps"] == before.pop("adam_steps") == 6
    for name, old in before.items():
        assert torch.equal(after[name][: len(old)], old)
        assert len(after[name]) == len(old) + 6 * 8


def test_training_stops_after_the_patience_and_restores_the_best_weights():
    method = make_method("finetune", max_epochs=20, patience=3)
    validation_scores, snapshots = iter([0.1, 0.3, 0.2, 0.4, 0.4, 0.3, 0.1, 0.9]), []
    method.validate = lambda _: (
        snapshots.append(method.model.weights.clone()) or next(validation_scores)
    )
    log = method.update(STAGES[0])
    assert (log.epochs, log.best_epoch, log.steps) == (7, 4, 21)
    assert torch.equal(method.model.weights, snapshots[3])


def test_a_nan_loss_is_an_error(device):
    method = train_stages(make_method("finetune", device=device), STAGES[0])
    method.model.weights[0] = math.nan
    method.model.weights[-1] = math.nan
    with pytest.raises(FloatingPointError, match="loss"):
        method.update(STAGES[1])


def test_popularity_decays_by_stage():
    def make_stage(index, items, targets):
        cases = Cases(
            Prefixes.from_lists([[0]] * len(targets)), np.array(targets), np.array(targets)
        )
        return Stage(index, items, cases, cases[:1])

    method = train_stages(
        make_method("popularity"), make_stage(0, 2, [0, 0, 0, 1]), make_stage(1, 4, [1, 2])
    )
    assert method.score(Prefixes.from_lists([[3]])).tolist() == [[1.5, 1.5, 1, 0]]


def test_a_method_that_overrides_the_loss_shares_no_base():
    class Custom(Finetune):
        def compute_loss(self, batch):
            return 2 * super().compute_loss(batch)

    assert Custom.shared_base(FinetuneSettings()) is None


@pytest.mark.parametrize("name", ["finetune", "linrec", "ader", "sa-caisr"])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.1)])
def test_narrower_steps_stay_close_to_float64(name, precision, tolerance, device):
    def compute_gradient(precision):
        changes = {"max_mask_probability": 0} if name == "sa-caisr" else {}
        method = make_method(
            name,
            device=device,
            width=64,
            dropout=0.25,
            precision=precision,
            **changes,
        )
        method.prepare_stage(STAGES[0])
        method.consolidate(STAGES[0])
        method.objective = method.prepare_stage(STAGES[1])
        run_step(method, np.arange(32))
        return method.model.gradient.double()

    exact = compute_gradient("float64")
    assert (compute_gradient(precision) - exact).norm() < tolerance * exact.norm()


def test_an_epoch_averages_its_losses_and_keeps_none_of_them():
    method = make_method("finetune", max_epochs=1, batch_size=4, precision="float32")
    step, values, losses, alive = method.trainer.run_step, [], [], []

    def record_step(objective, batch):
        alive.append(sum(each() is not None for each in losses))
        loss = step(objective, batch)
        values.append(loss.item())
        losses.append(weakref.ref(loss))
        return loss

    method.trainer.run_step = record_step
    training = method.update(STAGES[0])
    assert training.steps == len(values) == math.ceil(len(STAGES[0].train) / 4)
    assert training.loss_curve == pytest.approx([np.mean(values)], rel=1e-12)
    assert max(alive) == 0
