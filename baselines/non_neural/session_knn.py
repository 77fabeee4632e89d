"""What the session-based nearest-neighbour methods share: their history and its validation."""

from __future__ import annotations

import copy
from abc import abstractmethod

import numpy as np
import torch
from pydantic import PositiveInt
from scipy import sparse

from ...datasets.cases import Prefixes
from ...datasets.staged import Stage
from ..method import Context, Settings, State
from .cross_validation import FoldFilter, cross_validate
from .neighbour_search import Candidates, SessionIndex
from .sessions import Sessions, select_longest_cases
from .sparse_method import SparseMethod
from .sparse_rows import convert_to_float32


class NeighbourSettings(Settings):
    """Of the `sample_size` newest sessions that share an item, the best `neighbours` count."""

    neighbours: PositiveInt = 500
    sample_size: PositiveInt = 5000


class SessionKNN[SettingsT: NeighbourSettings](SparseMethod[SettingsT]):
    """Keeps every past session, and scores items by the sessions most similar to the prefix."""

    knows_validation = True  # a held-out target lies inside its session's longer training cases

    def __init__(self, settings: SettingsT, context: Context) -> None:
        super().__init__(settings, context)
        self.sessions = Sessions.create_empty()

    @abstractmethod
    def score_candidates(self, prefixes: Prefixes, candidates: Candidates) -> sparse.csr_array:
        """Scores of shape (len(prefixes), item_count) from the neighbours among `candidates`."""

    def get_stage_days(self) -> float:
        """The duration of a stage whose events have no timestamps."""
        return 1.0

    def index_sessions(self, sessions: Sessions, item_count: int) -> None:
        """Make `sessions` the history, and derive all that scoring reads."""
        self.sessions = sessions
        self.index = SessionIndex(sessions, item_count, self.settings.sample_size)

    def update(self, stage: Stage) -> None:
        self.index_sessions(self.sessions.add_stage(stage, self.get_stage_days()), stage.items)

    def compute_sparse_scores(self, prefixes: Prefixes) -> sparse.csr_array:
        batches = [
            convert_to_float32(self.score_candidates(batch, Candidates(self.index, batch)))
            for batch in self.index.iter_batches(prefixes)
        ]
        return sparse.vstack(batches, format="csr")

    def validate(self, stage: Stage) -> float:
        users = select_longest_cases(stage.train).users  # of the last sessions

        def remove_fold(is_in_fold: FoldFilter) -> SessionKNN[SettingsT]:
            is_removed = np.pad(is_in_fold(users), (len(self.sessions) - len(users), 0))
            method = copy.copy(self)
            method.index_sessions(self.sessions[~is_removed], stage.items)
            return method

        return cross_validate(stage, remove_fold)

    def state(self) -> State:
        item_count = self.index.positions.shape[1]
        return self.sessions.to_state() | {"item_count": torch.tensor(item_count)}

    def restore(self, state: State) -> None:
        self.index_sessions(Sessions.from_state(state), int(state["item_count"]))
