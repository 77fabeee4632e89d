"""The past sessions that a nearest-neighbour method keeps, and how a stage's cases give them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from ...datasets.cases import Cases, IntArray, Prefixes, Selection
from ...datasets.staged import Stage
from ..method import State

_MICROSECONDS_PER_DAY = 86_400e6


@dataclass(frozen=True)
class Sessions:
    """Item `sequences` in the order that they were added, each with its time in `days`."""

    sequences: Prefixes
    days: NDArray[np.float64]

    @classmethod
    def create_empty(cls) -> Sessions:
        """No sessions."""
        return cls(Prefixes.from_lists([]), np.zeros(0))

    @classmethod
    def from_state(cls, state: State) -> Sessions:
        """The inverse of `to_state`."""
        events, lengths = (state[name].long().numpy() for name in ("events", "lengths"))
        return cls(Prefixes.from_lengths(events, lengths), state["days"].numpy())

    def to_state(self) -> State:
        """The sessions as tensors."""
        sequences = self.sequences.compact()
        return {
            "events": torch.from_numpy(sequences.events).int(),
            "lengths": torch.from_numpy(sequences.lengths).int(),
            "days": torch.from_numpy(self.days),
        }

    def __len__(self) -> int:
        return len(self.days)

    def __getitem__(self, rows: Selection) -> Sessions:
        return Sessions(self.sequences[rows], self.days[rows])

    def add_stage(self, stage: Stage, stage_days: float) -> Sessions:
        """Return these sessions, and then one for each of `select_longest_cases(stage.train)`.

        A session's time is that of its prefix's last event. Without timestamps, a stage lasts
        `stage_days`, and the new sessions are evenly spaced from the last one to the stage's end.
        """
        cases = select_longest_cases(stage.train)
        prefixes = cases.prefixes.compact()
        if prefixes.times is None:
            start = self.days[-1] if len(self) else 0
            days = np.linspace(start, (stage.index + 1) * stage_days, len(cases) + 1)[1:]
        else:
            days = prefixes.times[prefixes.ends - 1] / _MICROSECONDS_PER_DAY
        events = np.insert(prefixes.events, prefixes.ends, cases.targets)
        sequences = [self.sequences, Prefixes.from_lengths(events, prefixes.lengths + 1)]
        return Sessions(Prefixes.concatenate(sequences), np.concatenate([self.days, days]))


def select_longest_cases(cases: Cases) -> Cases:
    """The longest of the `cases` that each sequence gave, in the order of the sequences."""
    starts: IntArray = cases.prefixes.starts
    order = np.lexsort((cases.prefixes.lengths, starts))
    return cases[order[np.diff(starts[order], append=-1) != 0]]
