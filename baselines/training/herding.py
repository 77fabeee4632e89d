"""ADER's choice of exemplars: for each target item, the cases that best keep its mean state."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.nn.functional import normalize

from ...datasets.cases import Cases
from ..backbones.backbone import Backbone

_STATE_BUFFER_SIZE = 16_384
_TIE_TOLERANCE = 1e-6


def choose_exemplars(
    model: Backbone[Any], pool: Cases, budget: int, rng: np.random.Generator
) -> Cases:
    """Up to `budget` cases of `pool`, divided among the targets in proportion to their counts."""
    sizes = np.bincount(pool.targets)
    quotas = np.minimum(rng.multinomial(budget, sizes / sizes.sum()), sizes)
    eligible = np.flatnonzero(quotas[pool.targets])
    pool = pool[eligible[np.argsort(pool.targets[eligible], kind="stable")]]
    ends = sizes[quotas > 0].cumsum().tolist()

    chosen: list[int] = []
    start = buffer_start = buffer_end = 0
    for end, quota in zip(ends, quotas[quotas > 0].tolist(), strict=True):
        if end > buffer_end:
            buffer_start, buffer_end = start, max(end, start + _STATE_BUFFER_SIZE)
            states = (
                normalize(model.compute_states(pool.prefixes[buffer_start:buffer_end]))
                .cpu()
                .numpy()
            )
        chosen += [
            start + pick
            for pick in select_by_herding(states[start - buffer_start : end - buffer_start], quota)
        ]
        start = end
    return pool[np.array(chosen, np.int64)]


def select_by_herding(unit_states: NDArray[np.floating], quota: int) -> list[int]:
    """Up to `quota` distinct rows, in the order picked. A repeated pick uses up a step."""
    mean = unit_states.sum(0) / len(unit_states)
    direction = mean
    picks: dict[int, None] = {}
    for _ in range(math.ceil(11 * quota / 10)):
        similarities = unit_states @ direction
        # Ties are common (any group of two starts with one). The first wins, not rounding.
        pick = int((similarities >= similarities.max() - _TIE_TOLERANCE).argmax())
        picks[pick] = None
        if len(picks) == quota:
            break
        direction = direction + mean - unit_states[pick]
    return list(picks)
