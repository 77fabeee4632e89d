"""Divides test cases into slices, by the columns of their rank file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..storage.format import SliceSummary
from ..storage.ranks import CaseRanks
from .metrics import CUTOFFS, compute_metrics


@dataclass(frozen=True)
class Slicing:
    """Slices by `column`: each label of `upper_bounds` with the highest value that it takes."""

    column: str
    upper_bounds: dict[str, float]
    description: str = ""

    def summarize_slices(
        self, ranks: CaseRanks, rank_column: str = "rank", cutoffs: Sequence[int] = CUTOFFS
    ) -> Iterator[tuple[str, SliceSummary]]:
        """Yield each slice that has cases in `ranks`, with its `rank_column` at `cutoffs`."""
        indices = np.searchsorted(list(self.upper_bounds.values()), ranks[self.column])
        for index, label in enumerate(self.upper_bounds):
            if len(selected := ranks[rank_column][indices == index]):
                metrics = compute_metrics(selected, cutoffs)
                yield label, SliceSummary(cases=len(selected), metrics=metrics)


SLICINGS = {
    "repeat": Slicing(
        "is_repeat", {"new": False, "repeat": True}, "A repeat is a target that is in its prefix."
    ),
    "popularity": Slicing(
        "popularity_quantile",
        {"head": 0.2, "middle": 0.5, "tail": 1},
        "The head is the top 20% of the items by events so far, and the tail the bottom 50%.",
    ),
    "item-age": Slicing(
        "item_age",
        {"0": 0, "1": 1, "2-3": 3, "4-7": 7, "8+": np.inf},
        "The age is the number of stages since the target's first event.",
    ),
    "prefix-length": Slicing(
        "prefix_length",
        {"1": 1, "2": 2, "3-4": 4, "5-9": 9, "10+": np.inf},
        "The length is the number of events.",
    ),
}
NO_SLICING = Slicing("stage", {"all": np.inf})
