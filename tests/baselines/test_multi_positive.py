"""The robustness study's backbones, negatives and losses."""

import math
from itertools import combinations

import numpy as np
import pytest
import textbook
import torch
from builders import (
    MAX_LENGTH,
    make_method,
    make_random_cases,
    make_random_stage,
    randomize_weights,
    split_by_parameter,
)
from scipy.stats import chisquare
from torch.nn.utils.rnn import pack_sequence

from isrbench.baselines.negatives import NO_ITEM, NegativeSampler, sample_candidates
from isrbench.baselines.ops.gru import apply_gru
from isrbench.datasets.cases import Cases, Prefixes

ITEMS = 30
BACKBONES = ["gru4rec", "sasrec", "tisasrec"]


def make_prepared_method(name, **changes):
    method = make_method(name, dropout=0, largest_interval=20, **changes)
    method.prepare_stage(make_random_stage(0, ITEMS))
    randomize_weights(method.model)
    return method


def encode_events(model, prefixes):
    return model.encode_events(model.collate_prefixes(prefixes))


def iter_textbook_states(name, weights, prefixes):
    for start, end in zip(prefixes.starts, prefixes.ends, strict=True):
        window = slice(max(start, end - MAX_LENGTH), end)
        if name == "gru4rec":
            yield textbook.compute_gru_states(weights, prefixes.events[window])
        else:
            times = prefixes.times[window].tolist() if name == "tisasrec" else None
            yield textbook.compute_masked_states(weights, prefixes.events[window], times)


@pytest.mark.parametrize("name", BACKBONES)
@pytest.mark.parametrize("seed", range(3))
def test_states_and_gradients_equal_the_textbooks(name, seed):
    model = make_prepared_method(name).model
    prefixes = make_random_cases(1 + 9 * seed, ITEMS, seed, max_length=MAX_LENGTH + 3).prefixes
    weights = textbook.make_trainable(split_by_parameter(model))
    actual, expected_states = (
        encode_events(model, prefixes),
        list(iter_textbook_states(name, weights, prefixes)),
    )
    torch.testing.assert_close(actual, torch.cat(expected_states), rtol=0, atol=1e-10)
    torch.testing.assert_close(
        model.compute_states(prefixes), torch.stack([each[-1] for each in expected_states])
    )
    for states in (actual, torch.cat(expected_states)):
        states.sin().sum().backward()
    expected = {key: value.grad for key, value in weights.items()}
    torch.testing.assert_close(
        split_by_parameter(model, model.gradient), expected, rtol=1e-9, atol=1e-9
    )


def test_the_recurrence_is_torchs_gru():
    torch.manual_seed(0)
    layer = torch.nn.GRU(6, 6).double()
    packed = pack_sequence([torch.randn(length, 6).double() for length in (9, 4, 4, 1)])
    inputs = [packed.data.requires_grad_(), *layer.parameters()]
    actual, expected = (
        (states, torch.autograd.grad(states.sin().sum(), inputs))
        for states in (apply_gru(layer, packed.data, packed.batch_sizes), layer(packed)[0].data)
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", BACKBONES)
def test_a_state_never_sees_a_later_item(name):
    model, times = make_prepared_method(name).model, np.arange(5)
    first, second = (
        encode_events(model, Prefixes.from_lengths(np.array(events), np.array([5]), times))
        for events in ([1, 2, 3, 4, 5], [1, 2, 3, 9, 9])
    )
    assert torch.equal(first[:3], second[:3])
    assert not torch.allclose(first[3], second[3])


@pytest.mark.parametrize(
    ("name", "positives", "margin_weight"),
    [("sasrec", 1, 0), ("sasrec-mp", 3, 0), ("sasrec-mp-ml", 3, 0.5)],
)
def test_losses_equal_their_formulas(name, positives, margin_weight):
    method = make_prepared_method(
        name, negative_weight=0.7, **({"margin_weight": 0.5} if margin_weight else {})
    )
    # The sequence goes on into held-out items. It holds every item but 29, the one negative.
    sequence = [*range(29), 3, 5, 29, 29]
    batch = Cases.from_last_event(Prefixes.from_lists([sequence]).drop_last(2), np.array([0]))
    scores = (encode_events(method.model, batch.prefixes) @ method.model.items.T).tolist()
    total = 0
    for position, s in enumerate(scores, len(sequence) - 3 - MAX_LENGTH):
        upcoming = sequence[:-2][position + 1 :][:positives]
        total += sum(math.log(1 + math.exp(-s[item])) for item in upcoming)
        total += 0.7 * positives * math.log(1 + math.exp(s[29]))
        total += margin_weight * sum(max(0, s[b] - s[a] + 1) for a, b in combinations(upcoming, 2))
    loader = method.trainer.create_loader(batch, 1)
    loader.start_epoch(np.arange(1))
    assert method.compute_loss(loader.get_next_batch()).item() == pytest.approx(
        total / MAX_LENGTH, abs=1e-9
    )


def list_unseen_items(cases, items):
    pairs = zip(cases.prefixes, cases.targets, strict=True)
    return [set(range(items)) - {*prefix, target} for prefix, target in pairs]


def test_negatives_are_uniform_over_the_items_outside_the_sequence():
    cases = make_random_cases(6, 12)
    drawn = NegativeSampler(cases, 12).draw_items(np.arange(6), 3000, np.random.default_rng(0))
    for row, unseen in zip(drawn, list_unseen_items(cases, 12), strict=True):
        assert set(row) == unseen
        assert chisquare(np.unique(row, return_counts=True)[1]).pvalue > 1e-3


def test_distinct_negatives_make_every_subset_equally_likely():
    cases = Cases(Prefixes.from_lists([[1]] * 6000), np.full(6000, 4), np.arange(6000))
    drawn = np.sort(NegativeSampler(cases, 7).draw_distinct(2, np.random.default_rng(0)))
    subsets, counts = np.unique(drawn, axis=0, return_counts=True)
    assert list(map(tuple, subsets)) == list(combinations([0, 2, 3, 5, 6], 2))
    assert chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("items", [2, 104, 500])
def test_candidates_are_the_target_and_up_to_100_distinct_unseen_items(items):
    cases = make_random_cases(40, items)
    candidates = sample_candidates(cases, items, "test")
    assert (candidates[:, 0] == cases.targets).all()
    for row, unseen in zip(candidates[:, 1:], list_unseen_items(cases, items), strict=True):
        negatives = row[row != NO_ITEM]
        assert len(negatives) == len(set(negatives) & unseen) == min(100, len(unseen))
