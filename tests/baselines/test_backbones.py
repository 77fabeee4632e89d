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
from hypothesis import given, settings
from hypothesis import strategies as st

from isrbench.baselines.backbones.dropout import Dropout
from isrbench.baselines.backbones.packing import pack_prefixes
from isrbench.datasets.cases import Prefixes

ITEMS = 25
prefix_lists = st.lists(
    st.lists(st.integers(0, ITEMS - 1), min_size=1, max_size=MAX_LENGTH + 2),
    min_size=1,
    max_size=30,
)


def make_model(name, **changes):
    method = make_method(name, **changes)
    method.prepare_stage(make_random_stage(0, ITEMS))
    return method.model


@pytest.mark.parametrize("name", ["finetune", "linrec"])
@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(lists=prefix_lists, blocks=st.integers(1, 3))
def test_packed_states_and_gradients_equal_padded_ones(name, lists, blocks):
    model, prefixes = randomize_weights(make_model(name, blocks=blocks)), Prefixes.from_lists(lists)
    weights = textbook.make_trainable(split_by_parameter(model))
    actual, expected_states = (
        model(model.collate_prefixes(prefixes)),
        textbook.compute_last_states(weights, textbook.pad_prefixes(lists, MAX_LENGTH)),
    )
    for states in (actual, expected_states):
        states.sin().sum().backward()
    torch.testing.assert_close(actual, expected_states, rtol=0, atol=1e-10)
    expected = {key: value.grad for key, value in weights.items()}
    torch.testing.assert_close(
        split_by_parameter(model, model.gradient), expected, rtol=1e-9, atol=1e-9
    )


@pytest.mark.parametrize("name", ["finetune", "linrec"])
def test_events_after_a_prefix_never_change_its_state(name):
    model = randomize_weights(make_model(name))
    starts, lengths = np.array([0, 0]), np.array([2, 3])
    before = model.compute_states(Prefixes(np.array([1, 2, 3, 4, 5]), starts, lengths))
    after = model.compute_states(Prefixes(np.array([1, 2, 9, 9, 9]), starts, lengths))
    assert torch.equal(before[0], after[0])
    assert not torch.allclose(before[1], after[1])


def test_packing_wastes_few_slots():
    lengths = np.random.default_rng(0).geometric(0.25, 256)
    packed = pack_prefixes(
        Prefixes.from_lengths(np.zeros(lengths.sum(), int), lengths),
        50,
        "shared",
        torch.device("cpu"),
    )
    assert len(packed.items) < 1.1 * lengths.sum()


def test_dropout_has_its_rate_keeps_the_mean_and_spares_padding():
    where = torch.tensor([[1.0], [0.0]])
    dropped = Dropout(0.3, torch.Generator().manual_seed(0))(torch.ones(2, 200_001), where)
    assert (dropped[0] == 0).float().mean() == pytest.approx(0.3, abs=0.004)
    assert dropped[0].mean() == pytest.approx(1, abs=0.006)
    assert (dropped[1] == 1).all()


@pytest.mark.parametrize("name", ["finetune", "linrec"])
def test_states_under_dropout_are_distributed_like_the_textbooks(name):
    model = randomize_weights(make_model(name))
    full = Prefixes.from_lists([list(range(MAX_LENGTH))] * 6000)  # no padding, so no departure
    torch.manual_seed(0)
    with torch.no_grad():
        actual = model(model.collate_prefixes(full), Dropout(0.3, torch.Generator().manual_seed(1)))
        expected_states = textbook.compute_last_states(
            split_by_parameter(model), textbook.pad_prefixes(full, MAX_LENGTH), 0.3
        )
    assert ((actual.mean(0) - expected_states.mean(0)).abs() < 0.08 * expected_states.std(0)).all()
    torch.testing.assert_close(actual.std(0), expected_states.std(0), rtol=0.08, atol=0)


def test_initial_weights_follow_the_protocol():
    weights = split_by_parameter(make_model("finetune", width=150))
    joined = "blocks.0.attention.query_key_value"
    assert weights[f"{joined}.weight"].std() == pytest.approx((2 / 600) ** 0.5, rel=0.02)
    assert weights["blocks.1.ffn1.weight"].std() == pytest.approx((2 / 300) ** 0.5, rel=0.02)
    assert weights["items"].std() == pytest.approx(0.007, rel=0.05)
    assert not weights[f"{joined}.bias"].any()
    assert 0 < weights["blocks.1.ffn1.bias"].abs().max() <= 150**-0.5


def test_a_clone_shares_nothing():
    model, prefixes = (
        randomize_weights(make_model("finetune")),
        make_random_cases(5, ITEMS).prefixes,
    )
    expected, model_copy = model.compute_states(prefixes), model.clone()
    randomize_weights(model, seed=1)
    assert torch.equal(model_copy.compute_states(prefixes), expected)
