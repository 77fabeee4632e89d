"""Compares a method's training steps with the textbook version's."""

from functools import partial

import numpy as np
import textbook
import torch
from builders import (
    MAX_LENGTH,
    make_method,
    make_random_stage,
    randomize_weights,
    split_by_parameter,
)

STAGES = [make_random_stage(0, 30), make_random_stage(1, 36), make_random_stage(2, 41)]
# Some cases recur, which uses SA-CAISR's cache, and one batch is not full.
BATCHES = [np.arange(start, end) for start, end in [(0, 16), (16, 32), (10, 21), (24, 40)]]


def make_updating_method(name, device="cpu", **changes):
    """A method before its first step on stage 1, with zero Adam moments."""
    method = make_method(name, device=device, dropout=0, **changes)
    method.prepare_stage(STAGES[0])
    randomize_weights(method.model)
    method.consolidate(STAGES[0])
    method.objective = method.prepare_stage(STAGES[1])
    return method


def run_step(method, indices):
    """On a GPU, this captures and replays the step."""
    step = partial(method.trainer.run_step, method.objective)
    with method.trainer.open_epochs(STAGES[1].train, step) as run_epoch:
        assert run_epoch(indices) == 1


def to_textbook_batch(cases):
    return textbook.pad_prefixes(cases.prefixes, MAX_LENGTH), torch.as_tensor(cases.targets)


def assert_same_steps(method, oracle):
    for indices in BATCHES:
        run_step(method, indices)
        oracle.run_step(*to_textbook_batch(STAGES[1].train[indices]))
        expected = {name: value.grad for name, value in oracle.weights.items()}
        actual = split_by_parameter(method.model, method.model.gradient)
        torch.testing.assert_close(actual, expected, rtol=1e-7, atol=1e-9)
    torch.testing.assert_close(split_by_parameter(method.model), oracle.weights, rtol=0, atol=1e-8)
