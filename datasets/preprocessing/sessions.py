"""Splits each user's events into sessions."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..cases import compute_segment_offsets
from ..columns import TIME, USER
from ..readers.events import EventLog
from .ordering import group_rows_by_user


def split_sessions(
    log: EventLog, max_gap: timedelta, earlier_sessions: pd.Series | None = None
) -> None:
    """Replace the users of the sorted `log` by their sessions, with the ids USER#1, USER#2, ...

    A session ends where the user's next event is more than `max_gap` later. Each user's
    numbers continue from those among the ids `earlier_sessions`.
    """
    rows, is_same_user = group_rows_by_user(log.events)
    is_start = ~is_same_user
    is_start[1:] |= np.diff(log.events[TIME].to_numpy()[rows]) > np.timedelta64(max_gap)
    users = log.events[USER].to_numpy()[rows[is_start]]
    numbers = compute_segment_offsets(np.bincount(users)) + 1
    if earlier_sessions is not None:
        earlier_users, earlier_numbers = parse_session_ids(earlier_sessions.drop_duplicates())
        last_numbers = earlier_numbers.groupby(earlier_users).max()
        numbers += last_numbers.reindex(log.ids[USER].to_pandas(), fill_value=0).to_numpy()[users]
    sessions = np.empty_like(rows)
    sessions[rows] = is_start.cumsum() - 1
    suffixes = pa.array(numbers).cast(pa.string())
    log.ids[USER] = pc.binary_join_element_wise(log.ids[USER].take(users), suffixes, "#")
    log.events = log.events.assign(**{USER: sessions})


def parse_session_ids(ids: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return the user and the number of each of the session `ids`."""
    numbers = ids.str.replace(r"(?s)^.*#", "", regex=True).astype("int64")
    return ids.str.replace(r"#\d+$", "", regex=True), numbers
