"""A baseline without gradient steps: decayed counts of which items follow which."""

import copy
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from scipy import sparse
from torch import Tensor

from ...datasets.cases import Cases, Prefixes, compute_segment_offsets
from ...datasets.staged import Stage
from ..method import Context, Method, Range, Settings, State
from .cross_validation import FoldFilter, cross_validate
from .sparse_rows import find_row_maxima, get_matrix_state, restore_matrix

_TIE_BREAK = 1e-6  # the most that popularity adds to a score
_SORTED_BLOCK_ROWS = 512  # at a time, which bounds the memory
_ROUNDING = 1e-9


class CountSettings(Settings):
    """How counts decay and become links, and the weights of a score's parts."""

    decay: Annotated[float, Field(ge=0, le=1)] = 0.95  # multiplies the counts at each stage
    reverse: NonNegativeFloat = 0.7  # the weight of the transposed counts
    smoothing: PositiveFloat = 3.0
    damping: NonNegativeFloat = 0.8  # a row is divided by (its sum + smoothing) ** damping
    neighbours: PositiveInt = 20  # of each item, that a two-step path may pass through
    two_steps: NonNegativeFloat = 1.0
    repeat: NonNegativeFloat = 1.0


class Cooccurrence(Method[CountSettings]):
    """Scores items by one-step and two-step links from the prefix's items, and by repeats."""

    name = "cooccurrence"
    label = "Co-occurrence"
    updates_by_gradient = False
    settings_type = CountSettings
    # Only training cases are counted. But a held-out a → b lies inside the longer training case
    # (a, b) → c, and two steps lead from a through c back to b.
    knows_validation = True
    search_space: ClassVar[Mapping[str, Range]] = {
        "decay": Range(0.5, 1),
        "reverse": Range(0, 1),
        "damping": Range(0.5, 1),
        "repeat": Range(0, 2),
    }

    def __init__(self, settings: CountSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.pairs = sparse.csr_array((0, 0))  # earlier item by later item
        self.popularity = np.zeros(0)

    def update(self, stage: Stage) -> None:
        cases, items, decay = stage.train, stage.items, self.settings.decay
        self.pairs.resize((items, items))  # type: ignore[arg-type]
        self.pairs = (decay * self.pairs + count_pairs(cases, items)).tocsr()
        self.popularity = decay * np.pad(self.popularity, (0, items - len(self.popularity)))
        self.popularity += np.bincount(cases.targets, minlength=items)
        self._derive_links()

    def compute_score_parts(self, prefixes: Prefixes) -> list[sparse.csr_array]:
        """The parts of each prefix's scores: one step from its items, two steps, and repeats."""
        settings = self.settings
        recency_weights = build_recency_matrix(prefixes, len(self.popularity))
        two_steps = (settings.two_steps * recency_weights) @ self.strongest @ self.strongest
        return [recency_weights @ self.links, two_steps, settings.repeat * recency_weights]

    def score(self, prefixes: Prefixes) -> Tensor:
        scores = np.tile(self.tie_break, (len(prefixes), 1))
        for part in self.compute_score_parts(prefixes):
            add_to_dense(scores, part)
        return torch.from_numpy(scores)

    def validate(self, stage: Stage) -> float:
        return self.cross_validate(stage, lambda counts: counts)

    def cross_validate(self, stage: Stage, create_method: Callable[[Self], Method[Any]]) -> float:
        """The validation score on `stage`, with each fold of users left out of the counts in turn.

        `create_method` maps a fold's counts to the method that scores its validation cases.
        """

        def remove_fold(is_in_fold: FoldFilter) -> Method[Any]:
            fold_cases = stage.train[is_in_fold(stage.train.users)]
            counts = copy.copy(self)
            counts.pairs = self.pairs - count_pairs(fold_cases, stage.items)
            counts.pairs.data[counts.pairs.data < _ROUNDING] = 0
            counts._derive_links()
            return create_method(counts)

        return cross_validate(stage, remove_fold)

    def state(self) -> State:
        return get_matrix_state(self.pairs) | {"counts": torch.from_numpy(self.popularity)}

    def restore(self, state: State) -> None:
        self.popularity, self.pairs = state["counts"].numpy(), restore_matrix(state)
        self._derive_links()

    def _derive_links(self) -> None:
        settings = self.settings
        self.pairs.sort_indices()  # a tie between neighbours goes to the older item
        self.links = (self.pairs + settings.reverse * self.pairs.T).tocsr()
        scales = (self.links.sum(1) + settings.smoothing) ** -settings.damping
        self.links.data *= np.repeat(scales, np.diff(self.links.indptr))
        starts = range(0, len(self.popularity), _SORTED_BLOCK_ROWS)
        blocks = (self.links[start : start + _SORTED_BLOCK_ROWS] for start in starts)
        kept = [select_row_maxima(block, settings.neighbours) for block in blocks]
        self.strongest = sparse.vstack(kept, format="csr")
        self.tie_break = (_TIE_BREAK * self.popularity / self.popularity.max()).astype(np.float32)


def count_pairs(cases: Cases, items: int, exponent: float = 1) -> sparse.csr_array:
    """Counts of (prefix item, target) by `build_recency_matrix`, of shape (items, items)."""
    targets = Prefixes.from_lengths(cases.targets, np.ones_like(cases.targets))
    return sparse.csr_array(
        build_recency_matrix(cases.prefixes, items, exponent).T
        @ build_recency_matrix(targets, items)
    )


def build_recency_matrix(prefixes: Prefixes, items: int, exponent: float = 1) -> sparse.csr_array:
    """A row for each prefix. The event d positions before the target weighs d ** -`exponent`."""
    distances = np.repeat(prefixes.lengths, prefixes.lengths) - compute_segment_offsets(
        prefixes.lengths
    )
    rows = np.repeat(np.arange(len(prefixes)), prefixes.lengths)
    # SciPy keeps the indices' type, through every product, and widens it when it must.
    coordinates = (
        rows.astype(np.int32),
        prefixes.events[prefixes.get_event_indices()].astype(np.int32),
    )
    return sparse.csr_array((1 / distances**exponent, coordinates), shape=(len(prefixes), items))


def select_row_maxima(matrix: sparse.csr_array, count: int) -> sparse.csr_array:
    """`matrix` with only the `count` largest entries of each row."""
    entries = matrix.tocoo()
    kept = find_row_maxima(entries.data, np.diff(matrix.indptr), count)
    coordinates = entries.row[kept], entries.col[kept]
    return sparse.csr_array((entries.data[kept], coordinates), shape=matrix.shape)


def add_to_dense(dense: np.ndarray, part: sparse.csr_array) -> None:
    """Add `part` to the contiguous array `dense` in place."""
    starts = np.repeat(np.arange(0, dense.size, dense.shape[1]), np.diff(part.indptr))
    np.add.at(dense.reshape(-1), starts + part.indices, part.data.astype(dense.dtype))
