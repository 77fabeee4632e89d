"""Random generators derived from their arguments alone, so that resuming needs no saved state."""

import zlib

import numpy as np


def create_rng(seed: int, stage: int, purpose: str) -> np.random.Generator:
    """Return the generator for `purpose` at `stage` of a run with `seed`."""
    return np.random.default_rng([seed, stage, zlib.crc32(purpose.encode())])
