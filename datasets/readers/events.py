"""Reads a log into an event table, or reports the row that prevents it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..cases import IntArray
from ..columns import CATEGORY, ITEM, RATING, STAGE, TIME, USER
from ..drop_counts import DropCounter
from ..errors import InputError
from .layout import Layout
from .parts import LogSource, read_raw_table
from .raw_table import RawTable
from .row_selection import drop_missing_values, select_rows
from .time_columns import read_times

_SERIALIZED_LIST_PATTERN = r"\[.*[, ].*\]"


@dataclass
class EventLog:
    """A log's events, and how its source was interpreted.

    Attributes:
        events: The event table. Its USER and ITEM columns hold indices into `ids`.
        ids: The distinct raw ids of USER and of ITEM.
        column_names: The source's column for each role.
        ignored_columns: The source's other columns.
        time_format: A description of the times' format, or None if there are no times.
        notes: Other observations for the import's summary.
    """

    events: pd.DataFrame
    ids: dict[str, pa.Array]
    column_names: Mapping[str, str]
    ignored_columns: Sequence[str]
    time_format: str | None
    notes: list[str]

    def decode_ids(self) -> pd.DataFrame:
        """Return `events` with raw ids in the USER and ITEM columns."""
        columns = {role: ids.take(self.events[role].to_numpy()) for role, ids in self.ids.items()}
        return self.events.assign(**{role: pd.array(ids, "str") for role, ids in columns.items()})


def read_events(source: LogSource, layout: Layout, drops: DropCounter) -> EventLog:
    """Read the events of `source` in the order of its rows, and count the rest in `drops`."""
    table = read_raw_table(source, layout, drops)
    notes = select_rows(table, layout, drops)
    events, time_format = pd.DataFrame(), None
    if TIME in table.columns:
        events[TIME], time_format = read_times(table, layout, drops)
    else:
        drop_missing_values(table, layout, drops)
    if re.fullmatch(_SERIALIZED_LIST_PATTERN, table.columns[ITEM][0].as_py()):
        table.reject_value(ITEM, 0, "is a list saved as text. Save lists as Parquet or JSON Lines")
    if RATING in table.columns:
        events[RATING] = table.parse_numbers(RATING)
    if CATEGORY in table.columns:
        events[CATEGORY] = pd.array(table.columns.pop(CATEGORY), dtype="str")
    if STAGE in table.columns:
        events[STAGE], labels = _parse_stages(table, events)
        notes.append(f"Stages, in order: {', '.join(labels[:20])}{', …' * (len(labels) > 20)}.")
    ids = {}
    for role in (USER, ITEM):  # each is popped, so that a large log's text is never held twice
        encoded = table.columns.pop(role).dictionary_encode().combine_chunks()
        events[role], ids[role] = encoded.indices.to_numpy(), encoded.dictionary
    pa.default_memory_pool().release_unused()
    ignored_columns = [name for name in table.header if name and name not in table.names.values()]
    return EventLog(events, ids, table.names, ignored_columns, time_format, notes)


def _parse_stages(table: RawTable, events: pd.DataFrame) -> tuple[IntArray, list[str]]:
    """Order stage labels by their numbers, or else by their first times, or else as listed."""
    encoded = table.columns[STAGE].dictionary_encode().combine_chunks()
    codes, labels = encoded.indices.to_numpy(), encoded.dictionary
    if pc.all(pc.match_substring_regex(labels, r"^-?\d+(\.\d+)?$")).as_py():
        keys = labels.cast(pa.float64()).to_numpy()
    elif TIME in events:
        keys = events[TIME].groupby(codes).min().rank(method="first").to_numpy()
    elif (np.diff(codes) >= 0).all():
        keys = np.arange(len(labels))
    else:
        raise InputError(
            f"The order of the stages in {table.names[STAGE]!r} is unknown. Number them, or list "
            "the rows one stage after another."
        )
    _, first_indices, stages = np.unique(keys, return_index=True, return_inverse=True)
    return stages[codes], labels.take(first_indices).to_pylist()
