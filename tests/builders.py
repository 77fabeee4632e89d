"""Small models, stages and datasets for the tests."""

import numpy as np
import pandas as pd
import torch

from isrbench.baselines.method import Context
from isrbench.baselines.registry import INCREMENTAL_METHODS, METHODS
from isrbench.datasets.cases import Cases, Prefixes
from isrbench.datasets.prepare import prepare_dataset
from isrbench.datasets.staged import Stage
from isrbench.datasets.store import get_prepared_path, read_dataset

INCREMENTAL_NAMES = [method.name for method in INCREMENTAL_METHODS]
MAX_LENGTH = 8
TINY = {"width": 8, "max_epochs": 2, "batch_size": 32, "precision": "float64"}


def make_method(name, seed=0, max_length=MAX_LENGTH, device="cpu", **changes):
    """A tiny instance of a built-in method's `name`, or of a class."""
    method_type = METHODS.get(name, name)
    settings = method_type.settings_type(**method_type.select_supported_settings(TINY) | changes)
    return method_type(settings, Context(seed, max_length, torch.device(device)))


def make_random_cases(count, items, seed=0, max_length=MAX_LENGTH):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, max_length + 1, count)
    events, targets = rng.integers(items, size=lengths.sum()), rng.integers(items, size=count)
    times = rng.choice([0, 0, 7, 10, 25, 4000], len(events)).cumsum()
    return Cases(Prefixes.from_lengths(events, lengths, times), targets, np.arange(count))


def make_random_stage(index, items, cases=70):
    return Stage(
        index, items, make_random_cases(cases, items, index), make_random_cases(20, items, 99)
    )


def train_stages(method, *stages):
    for stage in stages:
        method.update(stage)
        method.consolidate(stage)
    return method


def randomize_weights(model, seed=0):
    """Weights of a size at which every term matters."""
    values = torch.empty_like(model.weights, device="cpu")
    model.weights.copy_(values.normal_(0, 0.4, generator=torch.Generator().manual_seed(seed)))
    return model


def split_by_parameter(model, vector=None):
    """A vector laid out like the model's weights, cut up by parameter name."""
    vector = (model.weights if vector is None else vector).cpu()
    return {
        name: vector[p.storage_offset() : p.storage_offset() + p.numel()].view(p.shape).clone()
        for name, p in model.named_parameters()
    }


def make_random_events(stages=4, seed=0):
    """40 users of 8 events in every stage, over a catalogue that grows."""
    rng = np.random.default_rng(seed)
    rows = [
        (f"u{20 * stage + user}", f"i{item}", f"c{item % 3}", stage)
        for stage in range(stages)
        for _ in range(8)
        for user, item in enumerate(rng.integers(30 + 5 * stage, size=40))
    ]
    events = pd.DataFrame(rows, columns=["user", "item", "category", "stage"])
    return events.assign(time=pd.to_datetime(events.index, unit="s"))


def store_events(events, name="small", origin="imported", max_length=MAX_LENGTH):
    prepare_dataset(
        events, name, origin=origin, max_length=max_length, recipe={}, dropped={}
    ).save()
    return read_dataset(get_prepared_path(name))
