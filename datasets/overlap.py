"""Finds the rows of a new log that a dataset already has, or that arrive after their stage."""

from dataclasses import replace
from datetime import datetime

import pandas as pd

from .columns import ITEM, STAGE, TIME, USER
from .drop_counts import DropCounter
from .errors import InputError
from .preprocessing.sessions import parse_session_ids
from .readers.events import EventLog

OVERLAP_REASON = "appended rows that the dataset already had"
LATE_REASON = "appended rows that were late, or filtered before"


def drop_earlier_events(
    log: EventLog,
    stored: pd.DataFrame,
    last_time: datetime,
    drops: DropCounter,
    *,
    has_sessions: bool,
) -> None:
    """Drop the events of `log` up to `last_time`, and raise if none is left.

    Args:
        log: The new log, which gets a note of the counts.
        stored: The dataset's events, with raw ids.
        last_time: The last time that the dataset covers.
        drops: Counts the events that `stored` has apart from the others.
        has_sessions: Whether the users of `stored` are sessions of the users of `log`.
    """
    is_earlier = log.events[TIME] <= last_time
    if not is_earlier.any():
        return
    earlier = replace(log, events=log.events.loc[is_earlier, [USER, ITEM, TIME]]).decode_ids()
    candidates = stored.loc[stored[TIME] >= earlier[TIME].min(), [USER, ITEM, TIME]]
    if has_sessions:
        candidates[USER] = parse_session_ids(candidates[USER])[0]
    overlap_count = len(earlier.merge(candidates.drop_duplicates()))
    drops.add_count(OVERLAP_REASON, overlap_count)
    drops.add_count(LATE_REASON, len(earlier) - overlap_count)
    counts = (
        f"{len(earlier):,} row(s) are not after the dataset's last time, {last_time} UTC: it "
        f"already has {overlap_count:,}, and {len(earlier) - overlap_count:,} are late or were "
        "filtered before"
    )
    if is_earlier.all():
        raise InputError(f"There is nothing to append. All {counts}.")
    log.notes.append(f"{counts}. They are dropped.")
    log.events = log.events.loc[~is_earlier]


def check_no_repeated_stage(log: EventLog, stored: pd.DataFrame) -> None:
    """Raise if `log` contains a stage of `stored` in order. It serves where there are no times."""
    users, items = (
        pd.Index(log.ids[role].to_pandas()).get_indexer(pd.Index(stored[role]))
        for role in (USER, ITEM)
    )
    stored_pairs = pd.Series(users << 32 | items)  # negative where `log` lacks an id
    new_pairs = log.events[USER].to_numpy("int64") << 32 | log.events[ITEM].to_numpy("int64")
    for stage, pairs in stored_pairs.groupby(stored[STAGE].to_numpy()):
        remaining = iter(new_pairs.tolist() if pairs.min() >= 0 else ())
        if all(pair in remaining for pair in pairs):
            raise InputError(
                f"The log contains every event of stage {stage}. Without times, an overlap cannot "
                "be dropped: give only the new rows, or select them with --where."
            )
