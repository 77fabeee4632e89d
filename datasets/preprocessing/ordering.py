"""Sorts a log by time, and handles the rows that times do not order: ties and duplicates."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..cases import IntArray
from ..columns import ITEM, STAGE, TIME, USER
from ..drop_counts import DropCounter
from ..errors import InputError
from ..randomness import create_rng
from ..readers.events import EventLog
from ..readers.layout import DuplicatePolicy, Layout

MAX_RARE_DUPLICATE_SHARE = 0.01
# Ties are sorted by item if this share of them is, among enough pairs to exclude chance.
MIN_SORTED_TIE_SHARE = 0.95
MIN_TIED_PAIR_COUNT = 20


@dataclass(frozen=True)
class OrderStatistics:
    """Shares of a log's events.

    Attributes:
        duplicate_share: Rows with the user, item and time of an earlier row.
        tie_share: Remaining events with the time of the user's previous event.
        repeat_share: Remaining events with the item of the user's previous event.
    """

    duplicate_share: float
    tie_share: float
    repeat_share: float


@dataclass(frozen=True)
class _UserSequences:
    """Events grouped by user. Each mask compares an event with its predecessor."""

    rows: IntArray
    items: IntArray
    is_same_user: NDArray[np.bool_]
    is_tied: NDArray[np.bool_]

    @classmethod
    def from_events(cls, events: pd.DataFrame) -> Self:
        rows, is_same_user = group_rows_by_user(events)
        is_tied = np.zeros_like(is_same_user)
        if TIME in events:
            is_tied = is_same_user & _compare_with_previous(events[TIME].to_numpy()[rows])
        return cls(rows, events[ITEM].to_numpy()[rows], is_same_user, is_tied)

    def find_duplicates(self) -> NDArray[np.bool_]:
        members = np.flatnonzero(self.is_tied | np.roll(self.is_tied, -1))
        groups = (~self.is_tied[members]).cumsum()
        is_duplicate = np.zeros_like(self.is_tied)
        is_duplicate[members] = pd.Index(groups << 32 | self.items[members]).duplicated()
        return is_duplicate


def order_events(log: EventLog, layout: Layout, drops: DropCounter) -> OrderStatistics:
    """Sort `log.events` from oldest to newest, applying `layout.ties` and `layout.duplicates`."""
    descending_runs = _find_descending_runs(log.events) if layout.ties is None else None
    if layout.ties == "newest-first":
        log.events = log.events.iloc[::-1]
    elif layout.ties == "shuffle":
        if TIME not in log.events:
            raise InputError("--ties shuffle needs times. Without them, only row order remains.")
        log.events = log.events.iloc[create_rng(0, 0, "ties").permutation(len(log.events))]
    if sort_column := next((name for name in (TIME, STAGE) if name in log.events), None):
        log.events = log.events.sort_values(sort_column, kind="stable", ignore_index=True)

    sequences = _UserSequences.from_events(log.events)
    if layout.ties is None:
        _check_tie_order(sequences, log.ids[ITEM], descending_runs)
    is_duplicate = sequences.find_duplicates()
    is_kept = np.ones_like(is_duplicate)
    if is_duplicate.any() and _should_drop_duplicates(log.events, is_duplicate, layout.duplicates):
        is_kept = ~is_duplicate
        drop_mask = np.zeros_like(is_duplicate)
        drop_mask[sequences.rows[is_duplicate]] = True
        log.events = drops.drop_rows(log.events, drop_mask, "duplicates")
    is_repeat = sequences.is_same_user[is_kept] & _compare_with_previous(sequences.items[is_kept])
    masks = is_duplicate, sequences.is_tied[is_kept], is_repeat
    return OrderStatistics(*(np.count_nonzero(mask) / len(mask) for mask in masks))


def group_rows_by_user(events: pd.DataFrame) -> tuple[IntArray, NDArray[np.bool_]]:
    """Return the row indices stably sorted by user, and whether each continues a user's rows."""
    # Sorting packed (user, row) keys is several times faster than a stable argsort.
    keys = events[USER].to_numpy(np.int64) << 32 | np.arange(len(events))
    keys.sort()
    return keys & 0xFFFFFFFF, _compare_with_previous(keys >> 32)


def _compare_with_previous(values: NDArray[np.generic]) -> NDArray[np.bool_]:
    return np.append(False, values[1:] == values[:-1])


def _find_descending_runs(events: pd.DataFrame) -> IntArray | None:
    """If times mostly fall, return each row's run of non-increasing times, in order of time."""
    if TIME not in events:
        return None
    times = events[TIME].to_numpy()
    is_rise = times[1:] > times[:-1]
    if np.count_nonzero(times[1:] < times[:-1]) <= 2 * np.count_nonzero(is_rise):
        return None
    runs: IntArray = np.cumulative_sum(is_rise, include_initial=True)[times.argsort(kind="stable")]
    return runs


def _check_tie_order(
    sequences: _UserSequences, item_ids: pa.Array, descending_runs: IntArray | None
) -> None:
    indices = np.flatnonzero(sequences.is_tied & ~_compare_with_previous(sequences.items))
    ties = f"{len(indices):,} event(s) share a time with another of the same user"
    if len(indices) >= MIN_TIED_PAIR_COUNT:
        ids = pa.table({"length": pc.binary_length(item_ids), "text": item_ids})
        items, previous_items = sequences.items[indices], sequences.items[indices - 1]
        for keys in (["text"], ["length", "text"]):  # as text, and as integers
            ranks = np.argsort(pc.sort_indices(ids, [(key, "ascending") for key in keys]))
            share = (ranks[items] > ranks[previous_items]).mean()
            if max(share, 1 - share) >= MIN_SORTED_TIE_SHARE:
                raise InputError(
                    f"{ties}, and the log lists them in the order of their item ids, which a "
                    "model would learn. Name a finer time with --time, or give --ties shuffle. "
                    "--ties oldest-first keeps the log's order."
                )
    if descending_runs is None:
        return
    # A reversed log has its ties reversed. One that was sorted by descending time may not.
    runs = descending_runs[sequences.rows]
    if (runs[indices] == runs[indices - 1]).any():
        raise InputError(
            f"The log's times mostly fall, and {ties}. State how it lists those: "
            "--ties newest-first, --ties oldest-first or --ties shuffle."
        )


def _should_drop_duplicates(
    events: pd.DataFrame, is_duplicate: NDArray[np.bool_], policy: DuplicatePolicy
) -> bool:
    if policy == "drop-if-precise" and _has_whole_day_times(events):
        cause = "The times are whole days, so they may be real repeats"
    elif policy == "keep-if-rare" and is_duplicate.mean() > MAX_RARE_DUPLICATE_SHARE:
        cause = "The recipe of --like keeps them, but so many inflate accuracy"
    else:
        return policy.startswith("drop")
    raise InputError(
        f"{is_duplicate.sum():,} row(s), or {is_duplicate.mean():.1%}, have the user, item and "
        f"time of an earlier row. {cause}. Give --drop-duplicates or --keep-duplicates."
    )


def _has_whole_day_times(events: pd.DataFrame) -> bool:
    """Local midnight is one time of day in UTC, or two with daylight saving time."""
    times = events[TIME].to_numpy()
    clocks = pd.unique(times - times.astype("M8[D]"))
    return len(clocks) == 1 or (len(clocks) == 2 and np.ptp(clocks).item().seconds in (3600, 82800))
