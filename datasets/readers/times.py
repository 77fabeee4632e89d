"""Parses a column of times into microseconds in UTC. A column has one format."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import product
from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..errors import InputError

type TimeArray = NDArray[np.datetime64]
type ParsedTimes = tuple[TimeArray, str]  # with a description of their format
type RejectRow = Callable[[int, str], NoReturn]  # takes a row index and the problem with its time

DEFAULT_YEAR = 2000  # for a format without a year. A leap year, so that 29 February is valid

_NUMBER_PATTERN = r"^-?(\d+(\.\d*)?([eE]\+?\d+)?|\d{9,},\d+)$"
# Formats of digits alone, by length: those that cannot be an epoch, and those that can.
_DIGIT_FORMATS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S", 17: "%Y%m%d%H%M%S%f"}
_AMBIGUOUS_DIGIT_FORMATS = {
    4: ("%m%d", "%d%m"),
    6: ("%y%m%d", "%d%m%y", "%m%d%y", "%Y%m"),
    8: ("%d%m%Y", "%m%d%Y"),
    10: ("%Y%m%d%H",),
}
# An epoch below 1e11 is in seconds (up to the year 5138), and so on in steps of a thousand.
_UNIT_LIMITS = (1e11, 1e14, 1e17)
_UNITS = (("seconds", 10**9), ("milliseconds", 10**6), ("microseconds", 10**3), ("nanoseconds", 1))
_SPREADSHEET_EPOCH_DAY = 25_569  # the serial number of 1 January 1970
_DATE_FORMATS = [
    *(mark.join(["%Y", "%m", "%d"]) for mark in "/.-"),
    *(f"%d{mark}%m{mark}{year}" for mark in "/.-" for year in ("%Y", "%y")),
    *(f"%m{mark}%d{mark}{year}" for mark in "/-" for year in ("%Y", "%y")),
    *("%y-%m-%d", "%y/%m/%d", "%d-%b-%Y", "%d-%b-%y", "%a, %d %b %Y"),
    *(form.format(m) for form in ("%d {} %Y", "{} %d, %Y", "{} %d %Y") for m in ("%b", "%B")),
]
_CLOCK_FORMATS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")
_TEXT_FORMATS = [
    *_DATE_FORMATS,
    *map("".join, product(_DATE_FORMATS, (" ", ", "), _CLOCK_FORMATS, ("", "%z", " %z", " GMT"))),
    "%a %b %d %H:%M:%S %z %Y",  # Twitter's and Foursquare's
]


def parse_times(values: pa.ChunkedArray, time_format: str | None, reject: RejectRow) -> ParsedTimes:
    """Parse `values`, which are text or timestamps. A time without a zone is taken as UTC.

    Args:
        values: The column, without nulls.
        time_format: A `strptime` pattern, "epoch" or "spreadsheet". None infers it.
        reject: Raises the error for an invalid or ambiguous row.
    """
    if pa.types.is_timestamp(values.type):
        return _convert_timestamps(values), "the column's timestamp type"
    if time_format in ("epoch", "spreadsheet"):
        return _parse_numbers(values, time_format, reject)
    if time_format:
        if re.fullmatch(r"(%[dmyY])+", time_format):  # restore a lost leading zero
            values = pc.utf8_lpad(values, len(datetime(2000, 1, 1).strftime(time_format)), "0")
        if re.search("%[dj]", time_format) and not re.search("%[yY]", time_format):
            values = pc.utf8_replace_slice(values, 0, 0, f"{DEFAULT_YEAR} ")
            times, _ = _parse_with_formats(values, [f"%Y {time_format}"], reject)
            return times, f"{time_format}, with the year taken as {DEFAULT_YEAR}"
        return _parse_with_formats(values, [time_format], reject)
    first = values[0].as_py()
    if re.match(_NUMBER_PATTERN, first):
        return _parse_numbers(values, None, reject)
    for zone in ("UTC", None):  # Arrow is fast, but accepts only the strictest ISO spellings
        with suppress(pa.ArrowInvalid):
            values[:1].cast(pa.timestamp("us", zone))
            return _convert_timestamps(values.cast(pa.timestamp("us", zone))), "ISO8601"
    if first.endswith(" UTC"):  # as BigQuery writes it
        values = pc.replace_substring_regex(values, " UTC$", "")
        first = values[0].as_py()
    is_iso = first[:4].isdigit() and not np.isnat(_parse_or_nat(values[:1], "ISO8601")[0])
    formats = ["ISO8601"] if is_iso else [each for each in _TEXT_FORMATS if _is_date(first, each)]
    if not formats:
        reject(0, "is in no known form. Describe it with --time-format, such as '%d/%m/%Y %H:%M'")
    return _parse_with_formats(values, formats, reject)


def _parse_numbers(values: pa.ChunkedArray, kind: str | None, reject: RejectRow) -> ParsedTimes:
    if (row := pc.index(pc.match_substring_regex(values, _NUMBER_PATTERN), False).as_py()) >= 0:
        reject(row, "is not a plain number")
    if not kind and (digit_format := _infer_digit_format(values, reject)):
        return _parse_with_formats(values, [digit_format], reject)
    numbers = pc.replace_substring(values, ",", ".").cast(pa.float64()).to_numpy()
    if kind == "spreadsheet":
        numbers = np.rint((numbers - _SPREADSHEET_EPOCH_DAY) * 86_400)
    elif not kind:
        _check_significant_digits(values, reject)
        if numbers.min() > _SPREADSHEET_EPOCH_DAY and numbers.max() < 2 * _SPREADSHEET_EPOCH_DAY:
            advice = "Choose with --time-format spreadsheet or --time-format epoch"
            reject(0, f"is ambiguous: a spreadsheet's count of days, or seconds? {advice}")
    units = np.searchsorted(_UNIT_LIMITS, np.abs(numbers), "right")
    if (is_outlier := (units != np.median(units).astype(int)) | (np.abs(numbers) >= 9e18)).any():
        problem = "is not in the same unit (seconds, milliseconds) as the rest"
        reject(int(is_outlier.argmax()), problem)
    unit_name, nanoseconds_per_unit = _UNITS[units[0]]
    times = np.rint(numbers * (nanoseconds_per_unit / 1000)).astype(np.int64).view("M8[us]")
    return times, "spreadsheet days" if kind == "spreadsheet" else f"epoch {unit_name}"


def _check_significant_digits(values: pa.ChunkedArray, reject: RejectRow) -> None:
    """An epoch needs ten digits to resolve seconds. A spreadsheet saves as few as three."""
    has_exponent = pc.or_(pc.match_substring(values, "e"), pc.match_substring(values, "E"))
    if (row := pc.index(has_exponent, True).as_py()) < 0:
        return
    # Some writers shorten only round numbers, so one precise value shows that none was rounded.
    if not pc.any(pc.match_substring_regex(values, r"^(\d\.?){10}")).as_py():
        reject(row, "was rounded to scientific notation. Export the times with all their digits")


def _infer_digit_format(values: pa.ChunkedArray, reject: RejectRow) -> str | None:
    sample = values[:: max(1, len(values) // 200)].to_pylist()
    length = max(map(len, sample))
    if _is_date(sample[0], digit_format := _DIGIT_FORMATS.get(length, "")):
        return digit_format
    length += length % 2  # a spreadsheet drops a leading zero
    for candidate in _AMBIGUOUS_DIGIT_FORMATS.get(length, ()):
        year, directive = (f"{DEFAULT_YEAR} ", "%Y ") if length == 4 else ("", "")
        if all(_is_date(year + text.zfill(length), directive + candidate) for text in sample):
            advice = f"Choose with --time-format '{candidate}' or the like, or --time-format epoch"
            reject(0, f"is ambiguous: a date in digits, or seconds? {advice}")
    return None


def _parse_with_formats(
    values: pa.ChunkedArray, formats: Sequence[str], reject: RejectRow
) -> ParsedTimes:
    """Parse with the formats that fit every value, provided that they agree."""
    results = {each: _parse_or_nat(values, each) for each in formats}
    complete_results = {each: times for each, times in results.items() if not np.isnat(times).any()}
    if not complete_results:
        row, best_format = max((int(np.isnat(t).argmax()), each) for each, t in results.items())
        reject(row, f"cannot be read as {best_format}")
    (time_format, times), *alternatives = complete_results.items()
    for other_format, other_times in alternatives:
        if (differs := times != other_times).any():
            advice = f"Choose with --time-format '{time_format}' or '{other_format}'"
            reject(int(differs.argmax()), f"is ambiguous. {advice}")
    return times, time_format


def _parse_or_nat(values: pa.ChunkedArray, time_format: str) -> TimeArray:
    # pandas would read "now" as the current time, and "2024" or "2024-05" as ISO dates.
    min_digits = 8 if time_format == "ISO8601" else 1
    text = pc.if_else(pc.match_substring_regex(values, rf"(\d\D*){{{min_digits}}}"), values, None)
    try:
        times = pd.to_datetime(text.to_pandas(), format=time_format, utc=True, errors="coerce")
    except (ValueError, re.error) as error:
        raise InputError(f"--time-format {time_format!r} is invalid: {error}") from error
    result: TimeArray = times.dt.tz_localize(None).to_numpy("datetime64[us]")
    return result


def _is_date(text: str, time_format: str) -> bool:
    try:
        return 1950 < datetime.strptime(text, time_format).year < 2100
    except ValueError:
        return False


def _convert_timestamps(timestamps: pa.ChunkedArray) -> TimeArray:
    times: TimeArray = timestamps.cast(pa.int64()).to_numpy().view("datetime64[us]")
    return times
