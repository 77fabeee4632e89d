"""Drops the rows of a raw table that are not events, or not the requested events."""

import shlex
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..columns import CATEGORY, ITEM, TIME, USER
from ..drop_counts import DropCounter
from ..errors import InputError
from .layout import Layout, RowFilter
from .raw_table import RawTable
from .roles import EVENT_TYPE_PREFIX, FILTER_PREFIX

MAX_EVENT_TYPE_COUNT = 30  # a column with more distinct values holds something else


def select_rows(table: RawTable, layout: Layout, drops: DropCounter) -> list[str]:
    """Drop empty rows, repeated headers, and rows that fail `layout.row_filters`.

    Removes the columns that only this selection needs from `table`.

    Returns:
        Notes for the import's summary.
    """
    if all(column.null_count for column in table.columns.values()):
        is_null = [pc.is_null(column).to_numpy() for column in table.columns.values()]
        table.drop_rows(np.logical_and.reduce(is_null), "empty rows", drops)
    user_name, item_name = (table.names[role].strip() for role in (USER, ITEM))
    # Where files were concatenated, a byte order mark may precede the repeated header.
    is_header = match_values(table.columns[ITEM], [item_name, "\ufeff" + item_name])
    if is_header.any():
        is_header &= match_values(table.columns[USER], [user_name, "\ufeff" + user_name])
        table.drop_rows(is_header, "repeated headers", drops)
    check_not_empty(table)
    notes = [note for each in layout.row_filters for note in _apply_filter(table, each, drops)]
    for role in list(table.columns):
        if role.startswith(EVENT_TYPE_PREFIX):
            _check_single_event_type(table.columns.pop(role), table.names.pop(role))
        elif role.startswith(FILTER_PREFIX):
            del table.columns[role]
    return notes


def drop_missing_values(table: RawTable, layout: Layout, drops: DropCounter) -> None:
    """Raise if a required value is null or, with `layout.skip_missing`, drop its row."""
    for role in sorted(table.columns.keys() - {CATEGORY}):
        if table.columns[role].null_count:
            is_null = pc.is_null(table.columns[role]).to_numpy()
            drop_missing_rows(table, role, is_null, layout, drops)


def drop_missing_rows(
    table: RawTable, role: str, is_missing: NDArray[np.bool_], layout: Layout, drops: DropCounter
) -> None:
    """Raise if `is_missing` marks a row or, with `layout.skip_missing`, drop the marked rows."""
    if is_missing.any() and not layout.skip_missing:
        raise InputError(
            f"{table.locate_row(int(is_missing.argmax()))}: the {role} is empty or NULL"
            f"{' or a placeholder such as 0' if role == TIME else ''}. It is missing in "
            f"{is_missing.sum():,} row(s). --skip-missing drops such rows."
        )
    table.drop_rows(is_missing, f"rows with no {role}", drops)
    check_not_empty(table)


def check_not_empty(table: RawTable) -> None:
    """Raise if `table` has no rows."""
    if not len(table):
        raise InputError("The log has no events.")


def match_values(column: pa.ChunkedArray, values: list[str]) -> NDArray[np.bool_]:
    """Return a mask of the rows in which the text `column` holds one of `values`."""
    return np.array(pc.is_in(column, pa.array(values, pa.string())), np.bool_)


def _apply_filter(table: RawTable, row_filter: RowFilter, drops: DropCounter) -> list[str]:
    column = table.columns[FILTER_PREFIX + row_filter.column].fill_null("")
    # Normalized as the column is: NULL is empty, and text is composed.
    values = ["" if v == "NULL" else unicodedata.normalize("NFC", v) for v in row_filter.values]
    drop_mask = match_values(column, values) == row_filter.is_negated
    if drop_mask.all():
        raise InputError(
            f"--where {row_filter} keeps no row. The column holds {_format_counts(column)}."
        )
    table.drop_rows(drop_mask, f"rows that fail --where {row_filter}", drops)
    absent_values = [value for value in values if pc.index(column, value).as_py() < 0]
    notes = [f"No row has {row_filter.column}={value}." for value in absent_values]
    if drop_mask.any():
        notes.append(f"--where {row_filter} dropped {_format_counts(column.filter(drop_mask))}.")
    return notes


def _check_single_event_type(column: pa.ChunkedArray, name: str) -> None:
    column = column.fill_null("")
    if 1 < pc.count_distinct(column).as_py() <= MAX_EVENT_TYPE_COUNT:
        raise InputError(
            f"The column {name!r} mixes event types: {_format_counts(column)}. An event that "
            "follows another on the same item, as a purchase follows a view, inflates accuracy. "
            f"Select types with --where {shlex.quote(f'{name}=V1,V2')}. Listing every value keeps "
            "all rows."
        )


def _format_counts(column: pa.ChunkedArray) -> str:
    counts = column.to_pandas().value_counts().head(MAX_EVENT_TYPE_COUNT)
    return ", ".join(f"{value!r} ({count:,})" for value, count in counts.items())
