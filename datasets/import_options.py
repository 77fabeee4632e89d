"""Parses the values of import options, as the command line and the Python API give them."""

import io
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any, TypedDict, get_args

import pandas as pd

from .columns import CATEGORY, ITEM, STAGE, TIME, USER
from .errors import InputError
from .readers.layout import Layout, RowFilter, TieOrder
from .readers.parts import LogSource

type LogLike = str | Path | Sequence[str | Path] | pd.DataFrame
type Names = str | Sequence[str]  # a sequence, or one string with commas
type DateLike = str | date  # ISO 8601 text, a date or a datetime
type Conditions = str | Sequence[str] | Mapping[str, object]

IMPORT_LAYOUT = Layout(ties=None, duplicates="drop-if-precise")  # the defaults for a user's log
_DURATION_UNITS = {"s": "seconds", "m": "minutes", "min": "minutes", "h": "hours", "d": "days"}


class ReadOptions(TypedDict, total=False):
    """The keyword arguments that say how to read a log. None is the same as omitting one.

    Attributes:
        user: The user's or session's column, if its name is unusual.
        item: The item's column, likewise.
        time: The time's column, or a date column and a time-of-day column.
        category: The category's column. "" ignores categories.
        columns: A name for each column of a file without a header. "" skips a column.
        file_order: Whether to ignore times, and take the rows as chronological.
        encoding: The codec of a text file, if it is not UTF-8.
        time_format: A `strptime` pattern, "epoch" or "spreadsheet".
        ties: How to order a user's events that have one time.
        keep_duplicates: Whether to keep rows that repeat a user, item and time. By default they
            are dropped, but raise an error if the times are whole days.
        where: "COLUMN=V1,V2" or "COLUMN!=V1,V2", a list of those, or kept values by column.
        skip_missing: Whether to drop rows that lack a value, instead of raising.
    """

    user: str | None
    item: str | None
    time: Names | None
    category: str | None
    columns: Names | None
    file_order: bool
    encoding: str | None
    time_format: str | None
    ties: TieOrder | None
    keep_duplicates: bool | None
    where: Conditions | None
    skip_missing: bool


def override_layout(layout: Layout, options: ReadOptions, stage: str | None = None) -> Layout:
    """Return `layout` with `options` applied. `stage` names the column of each row's stage."""
    if unknown_keys := options.keys() - ReadOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown_keys)!r}")
    given: dict[str, Any] = remove_none({**options, STAGE: stage})
    check_choice("--ties", given.get("ties"), get_args(TieOrder))
    check_exclusive({"--file-order": given.get("file_order") or None, "--time": given.get(TIME)})
    _check_encoding(given.get("encoding", layout.encoding))
    if not isinstance(given.get(TIME, ""), str):
        given[TIME] = ",".join(given[TIME])
    roles: list[str] = [USER, ITEM, TIME, CATEGORY, STAGE]
    names = {role: given.pop(role) for role in roles if role in given}
    if "columns" in given:
        given["column_names"] = parse_names(given.pop("columns") or ())
    if "where" in given:
        given["row_filters"] = parse_row_filters(given.pop("where") or ())
    if "keep_duplicates" in given:
        given["duplicates"] = "keep" if given.pop("keep_duplicates") else "drop"
    for flag in ("file_order", "skip_missing"):
        given[flag] = given.get(flag) or getattr(layout, flag)
    return replace(layout, names_by_role={**layout.names_by_role, **names}, **given)


def parse_source(log: LogLike) -> LogSource:
    """Return the DataFrame `log`, or its paths as a list."""
    if isinstance(log, pd.DataFrame):
        return log
    return [Path(log)] if isinstance(log, str | os.PathLike) else list(map(Path, log))


def parse_names(names: Names) -> list[str]:
    """Return `names` as a list. Empty names are kept."""
    return [name.strip() for name in (names.split(",") if isinstance(names, str) else names)]


def parse_row_filters(conditions: Conditions) -> list[RowFilter]:
    """Parse "COLUMN=V1,V2" and "COLUMN!=V1,V2", or a mapping from columns to kept values."""
    if isinstance(conditions, Mapping):
        return [RowFilter(column, _format_values(kept)) for column, kept in conditions.items()]
    row_filters = []
    for condition in [conditions] if isinstance(conditions, str) else conditions:
        if not (match := re.fullmatch(r"([^=<>]+?)(!?)=(?![=<>])(.*)", condition)):
            raise InputError(
                f"Invalid --where {condition!r}: expected COLUMN=V1,V2 or COLUMN!=V1,V2. It "
                "compares text, so list the values of a range."
            )
        row_filters.append(RowFilter(match[1].strip(), parse_names(match[3]), bool(match[2])))
    return row_filters


def parse_time(value: DateLike, option: str, *, end_of_day: bool = False) -> datetime:
    """Return `value` in UTC, without a time zone.

    Args:
        value: A time, or a date, which stands for its start.
        option: The option's name, for the error message.
        end_of_day: Whether a date stands for its end instead.
    """
    text = value.isoformat() if isinstance(value, date) else str(value).strip()
    try:
        time = datetime.fromisoformat(text)
        with suppress(ValueError):
            date.fromisoformat(text)
            time += timedelta(days=end_of_day)
        return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"Invalid {option} {text!r}: expected a date such as 2024-03-25 or 2024-03-25T14:00."
        ) from error


def parse_window(from_: DateLike | None, until: DateLike | None) -> dict[str, datetime | None]:
    """Return a recipe's `start` and `end` for `--from` and `--until`. The last day is kept."""
    return {
        "start": None if from_ is None else parse_time(from_, "--from"),
        "end": None if until is None else parse_time(until, "--until", end_of_day=True),
    }


def parse_cuts(values: DateLike | Sequence[DateLike]) -> list[datetime]:
    """Return the ascending times of `--cut`."""
    if isinstance(values, str | date):
        values = str(values).split(",")
    cuts = [parse_time(value, "--cut") for value in values]
    if len(cuts) < 2 or cuts != sorted(set(cuts)):
        raise InputError(
            "--cut takes two or more ascending dates. Each starts a stage, and stage 0 precedes "
            "the first."
        )
    return cuts


def parse_session_gap(value: str | timedelta) -> timedelta:
    """Parse a duration such as "30m"."""
    if isinstance(value, timedelta):
        return value
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([a-z]+)", str(value).strip())
    if not match or match[2] not in _DURATION_UNITS:
        raise InputError(
            f"Invalid --session-gap {value!r}: expected a form like 90s, 30m, 2h or 1d."
        )
    return timedelta(**{_DURATION_UNITS[match[2]]: float(match[1])})


def check_choice(option: str, value: str | None, choices: Sequence[str]) -> None:
    """Raise unless the `value` of `option` is None or one of `choices`."""
    if value is not None and value not in choices:
        raise InputError(f"{option} takes one of: {', '.join(choices)}.")


def check_exclusive(values: Mapping[str, object]) -> None:
    """Raise if more than one of `values`, which are keyed by option, is not None."""
    if len(given := remove_none(values)) > 1:
        raise InputError(f"{' and '.join(given)} exclude each other. Give one of them.")


def remove_none[T](values: Mapping[str, T | None]) -> dict[str, T]:
    """Return `values` without the keys whose value is None."""
    return {key: value for key, value in values.items() if value is not None}


def _check_encoding(encoding: str) -> None:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError as error:
        raise InputError(
            f"Unknown --encoding {encoding!r}: expected a name such as latin-1, cp1252 or utf-16."
        ) from error


def _format_values(values: object) -> list[str]:
    elements = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    return [str(value).lower() if isinstance(value, bool) else str(value) for value in elements]
