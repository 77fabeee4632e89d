"""Finds the past sessions that are most similar to each prefix of a batch."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ...datasets.cases import IntArray, Prefixes, compute_segment_offsets
from .sessions import Sessions
from .sparse_rows import build_from_entries, find_last_positions, find_row_maxima

_MATCHES_PER_BATCH = 2**17  # bounds the memory of a search


class SessionIndex:
    """An inverted index of `sessions` over `item_count` items, which numbers them newest first.

    Attributes:
        sample_size: How many of the newest sessions that share an item with a prefix are searched.
        days: Each session's time.
        positions: The last position, from 1, of each item. Shape (session_count, item_count).
        postings: Its transpose, with only each item's `sample_size` newest sessions. No other
            session with that item can be in the sample of a prefix that has it.
    """

    def __init__(self, sessions: Sessions, item_count: int, sample_size: int) -> None:
        sessions = sessions[np.argsort(sessions.days, kind="stable")[::-1]]
        self.sample_size, self.days = sample_size, sessions.days
        rows, items, positions = find_last_positions(sessions.sequences, item_count)
        shape = len(sessions), item_count
        self.positions = build_from_entries(positions.astype(np.int32), rows, items, shape)
        self.postings = self.positions.T.tocsr()
        newer_counts = compute_segment_offsets(np.diff(self.postings.indptr))
        self.postings.data[newer_counts >= sample_size] = 0
        self.postings.eliminate_zeros()

    def iter_batches(self, prefixes: Prefixes) -> Iterator[Prefixes]:
        """Split `prefixes`, so that the matches of a batch exceed the limit by at most one's."""
        items, bounds = prefixes.events[prefixes.get_event_indices()], self.postings.indptr
        match_totals = np.cumsum(bounds[items + 1] - bounds[items])[prefixes.lengths.cumsum() - 1]
        starts = np.flatnonzero(np.diff(match_totals // _MATCHES_PER_BATCH)) + 1
        return (prefixes[start:end] for start, end in pairwise([0, *starts, len(prefixes)]))


class Candidates:
    """The pairs of one of `prefixes` and a session of `index` that share an item.

    An entry is a distinct item of a prefix, and a match is an entry with a session that has it.

    Attributes:
        entry_rows: Each entry's prefix, in ascending order.
        entry_positions: Each entry's last position in its prefix, from 1.
        rows: Each candidate's prefix, in ascending order.
        sessions: Each candidate's session, newest first within a row.
    """

    def __init__(self, index: SessionIndex, prefixes: Prefixes) -> None:
        entries = find_last_positions(prefixes, index.positions.shape[1])
        self.entry_rows, entry_items, self.entry_positions = entries
        self._matches = index.postings[entry_items]
        self._match_counts = np.diff(self._matches.indptr)

        keys = np.repeat(self.entry_rows << 32, self._match_counts) + self._matches.indices
        order = np.argsort(keys, kind="stable")  # merges the sorted runs
        keys = keys[order]
        is_first = np.diff(keys, prepend=-1) != 0
        self._match_candidates = np.empty_like(order)
        self._match_candidates[order] = is_first.cumsum() - 1
        keys = keys[is_first]
        self.rows, self.sessions = keys >> 32, keys & (2**32 - 1)

        self._row_bounds = np.searchsorted(self.rows, np.arange(len(prefixes) + 1))
        self._sample_size = index.sample_size

    def sum_shared(self, entry_values: np.ndarray) -> np.ndarray:
        """For each candidate, the sum of `entry_values` over the items that it shares."""
        return np.bincount(self._match_candidates, np.repeat(entry_values, self._match_counts))

    def find_last_prefix_positions(self) -> np.ndarray:
        """For each candidate, the last position in its prefix of an item that it shares."""
        return self._find_maxima(np.repeat(self.entry_positions, self._match_counts))

    def find_last_session_positions(self) -> np.ndarray:
        """For each candidate, the last position in its session of an item that it shares."""
        return self._find_maxima(self._matches.data)

    def get_newest_sessions(self, rows: IntArray) -> IntArray:
        """The session of the first candidate of each of `rows`, which must have one."""
        return self.sessions[self._row_bounds[rows]]

    def select_sample(self, overlaps: np.ndarray) -> IntArray:
        """The indices of each row's `sample_size` newest candidates, less those of overlap 0."""
        is_sampled = compute_segment_offsets(np.diff(self._row_bounds)) < self._sample_size
        return np.flatnonzero(is_sampled & (overlaps > 0))

    def select_neighbours(
        self, sample: IntArray, similarities: np.ndarray, count: int
    ) -> tuple[IntArray, np.ndarray]:
        """`sample` and its `similarities`, for each row's top `count`. The newer wins a tie."""
        row_sizes = np.diff(np.searchsorted(sample, self._row_bounds))
        kept = np.flatnonzero(find_row_maxima(similarities, row_sizes, count))
        return sample[kept], similarities[kept]

    def _find_maxima(self, match_values: np.ndarray) -> np.ndarray:
        maxima = np.zeros(len(self.rows), match_values.dtype)
        np.maximum.at(maxima, self._match_candidates, match_values)
        return maxima
