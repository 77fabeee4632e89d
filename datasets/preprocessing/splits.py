"""Each split returns a stage index for every event of a table that is sorted by time."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

import numpy as np
import pandas as pd

from ..cases import IntArray
from ..columns import STAGE, TIME, USER

NO_STAGE = -1
ADER_STAGE_COUNT = 17
BLOCK_COUNT = 4
MIN_PERIOD_FRACTION = 0.1  # of the median period's events
# A period is stray if it has fewer events than both of these.
MAX_STRAY_EVENT_COUNT = 1000
MAX_STRAY_FRACTION = 0.2  # of the typical period's events


def split_into_blocks(events: pd.DataFrame) -> IntArray:
    """The first 60% of events, then four equal blocks, of which the last takes the remainder."""
    base_size = len(events) * 6 // 10
    starts = base_size + (len(events) - base_size) // BLOCK_COUNT * np.arange(BLOCK_COUNT)
    return np.searchsorted(starts, np.arange(len(events)), "right")


def split_by_label(events: pd.DataFrame) -> IntArray:
    """The stages that the log gives, renumbered without gaps."""
    return np.unique(events[STAGE].to_numpy(), return_inverse=True)[1]


def split_by_calendar(
    events: pd.DataFrame, period: Literal["D", "W", "M"], min_size: float | None = None
) -> IntArray:
    """Days, weeks from Monday, or months, in UTC.

    A very small period, such as the minutes after the last midnight, would weigh as much in a
    mean as a full one. It is merged into the previous stage or, at the start, into the next.
    `min_size` is the fewest events that are not merged. By default it follows from `events`.
    """
    periods = np.asarray(pd.factorize(events[TIME].dt.to_period(period))[0], np.int64)
    sizes = np.bincount(periods)
    min_size = min_size or compute_min_period_size(sizes)
    stages: IntArray = ((sizes >= min_size).cumsum() - 1).clip(min=0)[periods]
    return stages


def compute_min_period_size(sizes: IntArray) -> float:
    """Return the number of events that a period needs to be a stage, among periods of `sizes`."""
    min_size = min(MAX_STRAY_EVENT_COUNT, MAX_STRAY_FRACTION * compute_typical_size(sizes))
    return max(min_size, MIN_PERIOD_FRACTION * float(np.median(sizes[sizes >= min_size])))


def compute_typical_size(sizes: IntArray) -> float:
    """Return the median of the largest `sizes` that hold 90% of their sum.

    Unlike the plain median, it is unaffected where most periods hold only a few stray events.
    """
    descending = np.sort(sizes)[::-1]
    return float(
        np.median(descending[: np.searchsorted(descending.cumsum(), 0.9 * sizes.sum()) + 1])
    )


def split_at_times(events: pd.DataFrame, cuts: Sequence[datetime]) -> IntArray:
    """Stage 0 precedes the ascending `cuts`, and each cut starts another stage."""
    return np.searchsorted(np.array(cuts, "M8[us]"), events[TIME].to_numpy(), "right")


def split_ader_weeks(events: pd.DataFrame) -> IntArray:
    """Weeks counted back from the last event. Stage 0 takes all that precedes 16 of them."""
    times = events[TIME].to_numpy()
    ages: IntArray = ((times[-1] - times) // np.timedelta64(7, "D")).clip(0, ADER_STAGE_COUNT - 1)
    return int(ages.max()) - ages


def split_ader_days(events: pd.DataFrame) -> IntArray:
    """17 days from the first end of a session. Later events get `NO_STAGE`."""
    times = events[TIME].to_numpy()
    users = pd.factorize(events[USER])[0]
    last_rows = np.zeros(users.max() + 1, np.int64)
    np.maximum.at(last_rows, users, np.arange(len(users)))
    cuts = times[last_rows.min()] + np.arange(1, ADER_STAGE_COUNT + 1) * np.timedelta64(1, "D")
    days = np.searchsorted(cuts, times, "left")
    return np.where(days < ADER_STAGE_COUNT, days, NO_STAGE)


def split_leave_last_two(events: pd.DataFrame) -> IntArray:
    """A user's last event is stage 2 (test), and the one before it stage 1 (validation)."""
    from_end = events.groupby(USER, sort=False).cumcount(ascending=False)
    return np.asarray(2 - from_end.clip(upper=2), np.int64)
