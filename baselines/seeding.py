"""The global generators of Python, NumPy and PyTorch, which a plugin may draw from."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from ..datasets.randomness import create_rng

CONSTRUCTION = "construction"  # the purpose under which a method's `__init__` runs, at stage 0


def seed_global_generators(seed: int, stage_index: int, purpose: str) -> None:
    """Seed Python, NumPy and PyTorch, so that a method that uses them repeats and resumes."""
    global_seed = int(create_rng(seed, stage_index, purpose).integers(2**32))
    random.seed(global_seed)
    np.random.seed(global_seed)
    torch.manual_seed(global_seed)


@contextmanager
def preserve_global_generators() -> Iterator[None]:
    """Restore the states of the global CPU generators when the block ends."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
