"""Counts a log's dropped rows by reason, so that kept and dropped rows add up to those read."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray


@dataclass
class DropCounter:
    """`counts` maps each reason to its number of dropped rows."""

    counts: Counter[str] = field(default_factory=Counter)

    def add_count(self, reason: str, row_count: int) -> None:
        """Count `row_count` rows under `reason`, unless it is 0."""
        if row_count:
            self.counts[reason] += int(row_count)

    def drop_rows(
        self, events: pd.DataFrame, drop_mask: NDArray[np.bool_], reason: str
    ) -> pd.DataFrame:
        """Return `events` without the rows where `drop_mask` is true, and count those."""
        self.add_count(reason, int(drop_mask.sum()))
        return events.loc[~drop_mask] if drop_mask.any() else events
