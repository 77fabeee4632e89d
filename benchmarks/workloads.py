"""The shapes that are timed: two real stages, the demo, and generated extremes."""

from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import cycle

import numpy as np
import pytest
import torch

from isrbench.baselines.method import Context
from isrbench.baselines.registry import METHODS
from isrbench.datasets.cases import Cases, Prefixes
from isrbench.datasets.errors import InputError
from isrbench.datasets.registry import fetch_dataset
from isrbench.datasets.staged import Stage
from isrbench.datasets.store import get_prepared_path, read_dataset

BATCH_SIZE = 256
STAGES = {"diginetica": 8, "yoochoose": 8, "demo": 2}
# Items, the length limit, and the mean prefix (None: every prefix is as long as it may be).
GENERATED = {
    "length-80": (38_501, 80, None),
    "200k-items": (200_000, 50, 4),
    "2m-items": (2_000_000, 50, 4),
}


@dataclass(frozen=True)
class Workload:
    previous: Stage
    stage: Stage
    max_length: int

    def create_method(self, name, device, **settings):
        """A method with untrained weights, as if it had finished the previous stage."""
        method_type = METHODS[name]
        context = Context(0, self.max_length, torch.device(device))
        method = method_type(method_type.settings_type(**settings), context)
        method.prepare_stage(replace(self.previous, index=0))
        # EWC's step costs the same whatever its Fisher was estimated on.
        one_batch = replace(self.previous, train=self.previous.train[:BATCH_SIZE])
        method.consolidate(one_batch if name == "ewc" else self.previous)
        return method


def draw_batches(cases, max_count, batch_size=BATCH_SIZE):
    """Case indices of shape (batch_count, batch_size)."""
    order = np.random.default_rng(0).permutation(len(cases))
    return order[: min(max_count, len(cases) // batch_size) * batch_size].reshape(-1, batch_size)


@contextmanager
def open_rounds(method, stage, rounds):
    """Yield a function that trains on the next of `rounds`, each an array of case indices."""
    objective, upcoming = method.prepare_stage(stage), cycle(enumerate(rounds))
    step = partial(method.trainer.run_step, objective)
    with method.trainer.open_epochs(stage.train, step) as run_epoch:

        def run_round():
            index, order = next(upcoming)
            if index == 0:
                objective.end_epoch()  # or ADER would run out of exemplars
            run_epoch(order)

        yield run_round


def load_real_dataset(name):
    try:
        fetch_dataset(name)
    except InputError as error:
        pytest.skip(str(error))
    return read_dataset(get_prepared_path(name))


@cache
def load_workload(name):
    if name in STAGES:
        dataset = load_real_dataset(name)
        stages = (dataset.get_stage(STAGES[name] + offset, seed=0) for offset in (-1, 0))
        return Workload(*stages, dataset.info.max_length)
    items, max_length, mean = GENERATED[name]
    rng, count = np.random.default_rng(0), 50_000
    lengths = rng.geometric(1 / mean, count) if mean else np.full(count, max_length)
    lengths = lengths.clip(max=max_length - 1)
    prefixes = Prefixes.from_lengths(rng.integers(items, size=lengths.sum()), lengths)
    cases = Cases(prefixes, rng.integers(items, size=count), np.arange(count))
    stage = Stage(1, items, cases, cases[:2048])
    return Workload(replace(stage, index=0), stage, max_length)
