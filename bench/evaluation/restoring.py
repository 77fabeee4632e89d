"""Checks that a restored method scores as the trained one does, before any further update."""

from collections.abc import Callable
from typing import Any

import torch

from ...baselines.method import Method
from ...baselines.plugins import format_user_error
from ...baselines.ranking import compute_checked_scores
from ...datasets.staged import Stage

_VERIFIED_PREFIX_COUNT = 32


def find_restore_problem(
    method: Method[Any], stage: Stage, restore_method: Callable[[], Method[Any]]
) -> str | None:
    """Return how `restore_method()` fails to score as `method`, trained on `stage`, or None."""
    prefixes, item_count = stage.validation.prefixes[:_VERIFIED_PREFIX_COUNT], stage.items
    expected = compute_checked_scores(method.score, prefixes, item_count)
    problem = "its scores differ"
    try:
        scores = compute_checked_scores(restore_method().score, prefixes, item_count)
        if torch.allclose(scores.to(expected), expected, rtol=1e-4, atol=1e-6):
            return None
    except Exception as error:
        problem = format_user_error(error)
    return (
        f"a new instance fails to score as the trained one does: {problem}. `__init__` and "
        "`restore` must recreate all that `score` reads."
    )
