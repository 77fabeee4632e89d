"""Validation for a method that learns held-out targets from the same users' training cases."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...datasets.cases import IntArray
from ...datasets.staged import Stage
from ..method import Method

type FoldFilter = Callable[[IntArray], NDArray[np.bool_]]  # whether each user is in a fold

_FOLD_COUNT = 5


def cross_validate(stage: Stage, remove_fold: Callable[[FoldFilter], Method[Any]]) -> float:
    """The validation score on `stage`, with each fold of users left out in turn.

    `remove_fold` returns the method without those users' training cases of `stage`.
    """
    scores = []
    for fold in range(_FOLD_COUNT):
        is_in_fold = partial(_is_in_fold, fold)
        if held_out := stage.validation[is_in_fold(stage.validation.users)]:
            score = Method.validate(remove_fold(is_in_fold), replace(stage, validation=held_out))
            scores.append(len(held_out) / len(stage.validation) * score)
    return sum(scores)


def _is_in_fold(fold: int, users: IntArray) -> NDArray[np.bool_]:
    return np.equal(users % _FOLD_COUNT, fold)
