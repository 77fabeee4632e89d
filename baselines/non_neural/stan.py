"""STAN (Garg et al., 2019): nearest sessions, with decays by position and by age."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from pydantic import PositiveFloat, PositiveInt
from scipy import sparse

from ...datasets.cases import IntArray, Prefixes
from ..method import Choice, Range
from .neighbour_search import Candidates
from .session_knn import NeighbourSettings, SessionKNN
from .sessions import Sessions


class STANSettings(NeighbourSettings):
    """The scales of three exponential decays.

    Attributes:
        prefix_scale: λ₁, in events before the prefix's end.
        age_scale: λ₂, in days of a neighbour's age.
        position_scale: λ₃, in events from the neighbour's last shared item.
        stage_days: The duration of a stage, if the dataset has no timestamps.
    """

    sample_size: PositiveInt = 10_000
    prefix_scale: PositiveFloat = 1.225
    age_scale: PositiveFloat = 20.0
    position_scale: PositiveFloat = 4.9
    stage_days: PositiveFloat = 7.0


class STAN(SessionKNN[STANSettings]):
    """Scores an item by the neighbours that contain it, more so near their last shared item."""

    name = "stan"
    label = "STAN"
    settings_type = STANSettings
    dataset_settings: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "yoochoose": {
            "neighbours": 1000,
            "prefix_scale": 1e-5,
            "age_scale": 10.0,
            "position_scale": 2.0,
            "stage_days": 1.0,
        }
    }
    search_space: ClassVar[Mapping[str, Range | Choice]] = {
        "neighbours": Range(100, 2000, log=True),
        "sample_size": Range(1000, 10_000, log=True),
        "prefix_scale": Choice((1e-5, 0.3, 0.6, 1.225, 2.5, 5, 10)),
        "age_scale": Range(1, 1000, log=True),
        "position_scale": Range(0.3, 20, log=True),
    }

    def get_stage_days(self) -> float:
        return self.settings.stage_days

    def index_sessions(self, sessions: Sessions, item_count: int) -> None:
        super().index_sessions(sessions, item_count)
        self._session_norms = np.sqrt(np.diff(self.index.positions.indptr))
        self._identity = sparse.eye_array(item_count, format="csr")
        distances = np.arange(sessions.sequences.lengths.max(initial=0))
        self._position_decays = np.exp(-distances / self.settings.position_scale)

    def score_candidates(self, prefixes: Prefixes, candidates: Candidates) -> sparse.csr_array:
        kept, similarities = self._find_neighbours(prefixes, candidates)
        positions = self.index.positions[candidates.sessions[kept]]
        sizes, last_shared = np.diff(positions.indptr), candidates.find_last_session_positions()
        offsets = positions.data - last_shared[kept].repeat(sizes)
        distances = np.abs(offsets)
        votes = np.repeat(similarities, sizes) * self._position_decays.take(distances)
        bounds = np.searchsorted(candidates.rows[kept], np.arange(len(prefixes) + 1))
        arrays = votes, positions.indices, positions.indptr[bounds]
        # The product sums each row's duplicates without the sort of `sum_duplicates`.
        shape = len(prefixes), positions.shape[1]
        scores: sparse.csr_array = sparse.csr_array(arrays, shape) @ self._identity
        return scores

    def _find_neighbours(
        self, prefixes: Prefixes, candidates: Candidates
    ) -> tuple[IntArray, np.ndarray]:
        settings, rows, days = self.settings, candidates.entry_rows, self.index.days
        distances = prefixes.lengths[rows] - candidates.entry_positions
        weights = np.exp(-distances / settings.prefix_scale)
        overlaps = candidates.sum_shared(weights / np.sqrt(np.bincount(rows, weights**2))[rows])
        sample = candidates.select_sample(overlaps)
        sessions = candidates.sessions[sample]
        cosines = overlaps[sample] / self._session_norms[sessions]
        # Age from any other time would scale a whole row alike, but could underflow it.
        ages = days[candidates.get_newest_sessions(candidates.rows[sample])] - days[sessions]
        similarities = cosines * np.exp(-ages / settings.age_scale)
        return candidates.select_neighbours(sample, similarities, settings.neighbours)
