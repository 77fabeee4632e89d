"""Prefixes of sequences, and cases: prefixes with the item that came next."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

IntArray = NDArray[np.int64]
Selection = IntArray | NDArray[np.bool_] | slice


def compute_segment_offsets(lengths: IntArray) -> IntArray:
    """Return 0, 1, ... within each of the consecutive segments that have these `lengths`."""
    starts: IntArray = np.repeat(lengths.cumsum() - lengths, lengths)
    return np.arange(len(starts)) - starts


@dataclass(frozen=True)
class Prefixes:
    """Item sequences, stored as windows on one shared array.

    Prefix i is `events[starts[i] : starts[i] + lengths[i]]`. Items are numbered from 0.
    """

    events: IntArray
    starts: IntArray
    lengths: IntArray
    times: IntArray | None = None  # parallel to `events`, in microseconds

    @classmethod
    def from_lengths(
        cls, events: IntArray, lengths: IntArray, times: IntArray | None = None
    ) -> Prefixes:
        """Split `events`, and their `times`, into consecutive sequences of these `lengths`."""
        return cls(events, lengths.cumsum() - lengths, lengths, times)

    @classmethod
    def from_lists(cls, sequences: Sequence[Sequence[int]]) -> Prefixes:
        """Build prefixes, without times, from `sequences` of item numbers."""
        events = np.array([item for sequence in sequences for item in sequence], np.int64)
        return cls.from_lengths(events, np.array([len(each) for each in sequences], np.int64))

    @classmethod
    def concatenate(cls, parts: Sequence[Prefixes]) -> Prefixes:
        """Join `parts` in order. The result has times only if every part does."""
        shifts = np.cumsum([0, *(len(part.events) for part in parts[:-1])])
        times = [part.times for part in parts if part.times is not None]
        return cls(
            np.concatenate([part.events for part in parts]),
            np.concatenate([p.starts + shift for p, shift in zip(parts, shifts, strict=True)]),
            np.concatenate([part.lengths for part in parts]),
            np.concatenate(times) if len(times) == len(parts) else None,
        )

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Selection) -> Prefixes:
        return Prefixes(self.events, self.starts[rows], self.lengths[rows], self.times)

    def __iter__(self) -> Iterator[IntArray]:
        for start, length in zip(self.starts, self.lengths, strict=True):
            yield self.events[start : start + length]

    @property
    def ends(self) -> IntArray:
        """The index in `events` after each prefix's last event."""
        return self.starts + self.lengths

    def get_event_indices(self) -> IntArray:
        """Return the index in `events` of every event of every prefix, in order."""
        return np.repeat(self.starts, self.lengths) + compute_segment_offsets(self.lengths)

    def compact(self) -> Prefixes:
        """Return a copy whose `events` holds only the events of these prefixes."""
        return self._gather_events(self.get_event_indices(), self.lengths)

    def first(self, count: int) -> Prefixes:
        """Keep at most the first `count` events of each prefix."""
        return replace(self, lengths=np.minimum(self.lengths, count))

    def last(self, count: int) -> Prefixes:
        """Keep at most the last `count` events of each prefix."""
        lengths = np.minimum(self.lengths, count)
        return replace(self, starts=self.ends - lengths, lengths=lengths)

    def drop_last(self, count: int) -> Prefixes:
        """Remove the last `count` events of each prefix, but keep at least one."""
        return replace(self, lengths=np.maximum(self.lengths - count, 1))

    def can_remove_event(self, from_end: int) -> NDArray[np.bool_]:
        """Return whether each prefix has an event `from_end` from its end, and one other."""
        return self.lengths >= max(from_end, 2)

    def drop_event(self, from_end: int) -> Prefixes:
        """Remove the event `from_end` from the end (1 is the last) where `can_remove_event`."""
        is_removable = self.can_remove_event(from_end)
        index = np.delete(self.get_event_indices(), self.lengths.cumsum()[is_removable] - from_end)
        return self._gather_events(index, self.lengths - is_removable)

    def _gather_events(self, index: IntArray, lengths: IntArray) -> Prefixes:
        times = None if self.times is None else self.times[index]
        return Prefixes.from_lengths(self.events[index], lengths, times)


@dataclass(frozen=True)
class Cases:
    """Prefixes, each with its next item in `targets` and its user in `users`."""

    prefixes: Prefixes
    targets: IntArray
    users: IntArray

    @classmethod
    def from_every_prefix(cls, sequences: Prefixes, users: IntArray) -> Cases:
        """Make a case of each event of `sequences` but the first. `users` has one for each."""
        counts = sequences.lengths - 1
        starts = np.repeat(sequences.starts, counts)
        lengths = compute_segment_offsets(counts) + 1
        prefixes = replace(sequences, starts=starts, lengths=lengths)
        return cls(prefixes, sequences.events[starts + lengths], np.repeat(users, counts))

    @classmethod
    def from_last_event(cls, sequences: Prefixes, users: IntArray) -> Cases:
        """Make a case of the last event of each of `sequences`, which belong to `users`."""
        return cls(sequences.drop_last(1), sequences.events[sequences.ends - 1], users)

    @classmethod
    def concatenate(cls, parts: Iterable[Cases]) -> Cases:
        """Join `parts` in order."""
        parts = list(parts)
        return cls(
            Prefixes.concatenate([part.prefixes for part in parts]),
            np.concatenate([part.targets for part in parts]),
            np.concatenate([part.users for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, rows: Selection) -> Cases:
        return Cases(self.prefixes[rows], self.targets[rows], self.users[rows])

    def filter_known_items(self, items: int) -> Cases:
        """Remove events on items from `items` up, and cases left without a prefix or target."""
        prefixes = self.prefixes.compact()
        known = prefixes.events < items
        lengths = np.add.reduceat(known.astype(np.int64), prefixes.starts)
        kept = replace(self, prefixes=prefixes._gather_events(np.flatnonzero(known), lengths))
        return kept[(lengths > 0) & (self.targets < items)]

    def sample(self, size: int, rng: np.random.Generator) -> Cases:
        """Return up to `size` distinct cases drawn with `rng`, in their present order."""
        return self[np.sort(rng.permutation(len(self))[:size])]
