"""V-SKNN (Ludewig and Jannach, 2018): nearest sessions, weighted toward the prefix's end."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from pydantic import NonNegativeFloat
from scipy import sparse

from ...datasets.cases import Prefixes
from ..method import Range
from .neighbour_search import Candidates
from .session_knn import NeighbourSettings, SessionKNN
from .sessions import Sessions
from .sparse_rows import build_from_entries


class VSKNNSettings(NeighbourSettings):
    """The weights of a neighbour's vote.

    Attributes:
        distance_exponent: A neighbour whose latest shared item is r-th from the prefix's end
            has the weight r ** -`distance_exponent`.
        idf_weight: An item has the weight 1 + `idf_weight` * ln(sessions / its events).
    """

    distance_exponent: NonNegativeFloat = 1.0
    idf_weight: NonNegativeFloat = 5.0


class VSKNN(SessionKNN[VSKNNSettings]):
    """Scores an item by the similarities of the neighbours that contain it."""

    name = "vsknn"
    label = "V-SKNN"
    settings_type = VSKNNSettings
    dataset_settings: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "yoochoose": {
            "neighbours": 100,
            "sample_size": 1000,
            "distance_exponent": 2.0,
            "idf_weight": 0.0,
        }
    }
    search_space: ClassVar[Mapping[str, Range]] = {
        "neighbours": Range(50, 1500, log=True),
        "sample_size": Range(500, 10_000, log=True),
        "distance_exponent": Range(0, 3),
        "idf_weight": Range(0, 10),
    }

    def index_sessions(self, sessions: Sessions, item_count: int) -> None:
        super().index_sessions(sessions, item_count)
        event_counts = np.bincount(sessions.sequences.compact().events, minlength=item_count)
        # An item with more events than there are sessions would get a negative IDF.
        idf = np.log((len(sessions) / event_counts.clip(min=1)).clip(min=1))
        self._item_weights = self.index.positions.astype(np.float64)
        self._item_weights.data = (1 + self.settings.idf_weight * idf)[self._item_weights.indices]

    def score_candidates(self, prefixes: Prefixes, candidates: Candidates) -> sparse.csr_array:
        rows = candidates.entry_rows
        weights = (candidates.entry_positions / prefixes.lengths[rows]) ** 2
        overlaps = candidates.sum_shared(weights / np.bincount(rows)[rows])
        sample, count = candidates.select_sample(overlaps), self.settings.neighbours
        kept, similarities = candidates.select_neighbours(sample, overlaps[sample], count)

        rows, sessions = candidates.rows[kept], candidates.sessions[kept]
        distances = prefixes.lengths[rows] - candidates.find_last_prefix_positions()[kept]
        decays = np.arange(1.0, prefixes.lengths.max() + 1) ** -self.settings.distance_exponent
        shape = len(prefixes), len(self.sessions)
        votes = build_from_entries(similarities * decays[distances], rows, sessions, shape)
        scores: sparse.csr_array = votes @ self._item_weights
        return scores
