"""Drops the users and items that have few events."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..drop_counts import DropCounter

type Threshold = tuple[str, int]  # a column, and the minimum number of events for each of its ids


def drop_rare_ids(
    events: pd.DataFrame,
    thresholds: Sequence[Threshold],
    drops: DropCounter,
    *,
    iterate: bool = False,
) -> pd.DataFrame:
    """Apply `thresholds` once, in order. With `iterate`, repeat until the result is a k-core."""
    codes = {column: pd.factorize(events[column])[0] for column in dict(thresholds)}
    rows = np.arange(len(events))
    while True:
        previous_count = len(rows)
        for step, (column, min_count) in enumerate(thresholds, 1):
            ids = codes[column][rows]
            rows = rows[np.bincount(ids)[ids] >= min_count]
            reason = f"filter {step}: {column}s under {min_count} events"
            drops.counts[reason] += len(ids) - len(rows)  # listed even if it drops nothing
        if not iterate or len(rows) == previous_count:
            return events.iloc[rows]
