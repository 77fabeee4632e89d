"""Combines a raw table's date, time and clock columns into one time for each event."""

import re
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..columns import TIME
from ..drop_counts import DropCounter
from ..errors import InputError
from .layout import Layout
from .raw_table import RawTable
from .roles import CLOCK, DATE, DATE_NAMES, TIMEFRAME, normalize_name
from .row_selection import drop_missing_rows, drop_missing_values, match_values
from .times import TimeArray, parse_times

_SECONDS_PER_DAY = 86_400
_MAX_HHMM = 2400  # hours, minutes of the day and HHMM are at most this
_CLOCK_PATTERN = r"\d{1,2}:\d\d"
_OFFSET_PATTERN = r"^\d{1,8}([.,]\d*)?$"  # too small for an epoch, unless it is YYYYMMDD
_PLACEHOLDER_TEXTS = ["0", "0.0", "-1", "0000-00-00", "0000-00-00 00:00:00"]
_MIN_FULL_TIME_LENGTH = 8


def read_times(table: RawTable, layout: Layout, drops: DropCounter) -> tuple[TimeArray, str]:
    """Drop or reject the rows of `table` that lack a value, and parse the times of the rest.

    Returns:
        The times, and a description of their format.
    """
    if DATE in table.columns:
        _resolve_date_column(table, layout)
    if pa.types.is_string(table.columns[TIME].type):
        if TIMEFRAME in table.columns:
            is_undated = match_values(table.columns[TIME].fill_null("NA"), ["NA"])
            table.drop_rows(is_undated, "rows without a date", drops)
        table.columns[TIME] = _mask_placeholder_texts(table.columns[TIME])
    drop_missing_values(table, layout, drops)
    times, time_format = parse_times(
        table.columns[TIME], layout.time_format, partial(table.reject_value, TIME)
    )
    if CLOCK in table.columns and (has_clock := times != times.astype("M8[D]")).any():
        table.reject_value(TIME, int(has_clock.argmax()), "is a full time. Name it alone in --time")
    del table.columns[TIME]
    if layout.time_format != "epoch":
        is_placeholder = _find_placeholder_dates(times)
        drop_missing_rows(table, TIME, is_placeholder, layout, drops)
        times = times[~is_placeholder] if is_placeholder.any() else times
    if CLOCK in table.columns:
        offsets, clock_format = _parse_clocks(table)
        times, time_format = times + offsets, f"{time_format} plus {clock_format}"
    if TIMEFRAME in table.columns:
        frames = table.parse_numbers(TIMEFRAME)
        times = times + (frames / max(frames.max(), 1) * (_SECONDS_PER_DAY * 10**6)).astype(
            "m8[us]"
        )
        time_format += " plus timeframe, scaled so that its largest value is one day"
    return (times.astype("M8[s]") if layout.whole_seconds else times), time_format


def _parse_clocks(table: RawTable) -> tuple[NDArray[np.timedelta64], str]:
    """Return the CLOCK column as offsets from midnight, and a description of its format."""
    if _is_clock_text(table.columns[CLOCK]):
        texts = pc.utf8_replace_slice(table.columns[CLOCK], 0, 0, "2000-01-01 ")
        times, _ = parse_times(texts, None, partial(table.reject_value, CLOCK))
        return times - np.datetime64("2000-01-01"), "a time of day"
    seconds = table.parse_numbers(CLOCK)
    if not _MAX_HHMM < seconds.max() <= _SECONDS_PER_DAY:
        problem = "is the largest, so the column is not seconds since midnight. Save it as HH:MM:SS"
        table.reject_value(CLOCK, int(seconds.argmax()), problem)
    return np.rint(seconds * 10**6).astype("m8[us]"), "seconds since midnight"


def _resolve_date_column(table: RawTable, layout: Layout) -> None:
    """Join the DATE column if TIME holds a time of day, and otherwise discard it."""
    dates, date_name = table.columns.pop(DATE), table.names.pop(DATE)
    times, time_name = table.columns[TIME], table.names[TIME]
    if not pa.types.is_string(times.type) or layout.time_format in ("epoch", "spreadsheet"):
        return
    is_clock = _is_clock_text(times)
    if is_clock and normalize_name(date_name) in DATE_NAMES:
        table.columns |= {TIME: dates, CLOCK: times}
        table.names |= {TIME: date_name, CLOCK: time_name}
    elif is_clock or (not layout.time_format and _is_offset_text(times)):
        raise InputError(
            f"The column {time_name!r} seems to hold a time of day. Join it to its date with "
            f"--time {date_name},{time_name}. If it is the whole time, give --time-format epoch."
        )


def _is_clock_text(column: pa.ChunkedArray) -> bool:
    return any(re.match(_CLOCK_PATTERN, text) for text in column.drop_null()[:1].to_pylist())


def _is_offset_text(column: pa.ChunkedArray) -> bool:
    if not pc.all(pc.match_substring_regex(column[:1000], _OFFSET_PATTERN)).as_py():
        return False
    return not pc.all(pc.match_substring_regex(column[:1000], r"^(19|20)\d{6}$")).as_py()


def _mask_placeholder_texts(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Make "0" null among full times. In a column that counts up from 0, it is a value."""
    is_placeholder = match_values(column, _PLACEHOLDER_TEXTS)
    if not is_placeholder.any():
        return column
    masked = pc.if_else(is_placeholder, None, column)
    min_length = pc.min(pc.binary_length(masked)).as_py() or 0
    return masked if min_length >= _MIN_FULL_TIME_LENGTH else column


def _find_placeholder_dates(times: TimeArray) -> NDArray[np.bool_]:
    """Mark the zero and extreme values of date types, in a log whose other times are recent."""
    is_placeholder = (times < np.datetime64("1902")) | (times > np.datetime64("2200"))
    is_placeholder |= (times >= np.datetime64("1969-12-31")) & (times < np.datetime64("1970-01-02"))
    if is_placeholder.any() and (times[~is_placeholder] > np.datetime64("1980")).all():
        return is_placeholder & ~is_placeholder.all()
    return np.zeros_like(is_placeholder)
