"""A log's selected columns before their values are parsed, and the origin of each row."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NoReturn, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..columns import CATEGORY, ITEM, TIME, USER
from ..drop_counts import DropCounter
from ..errors import InputError
from .roles import DATE, EVENT_TYPE_PREFIX

_NULL_VALUES = pa.array(["", "NULL", r"\N"])  # as databases export them. "NA" can be an id
_MAX_EXACT_INTEGERS = {pa.float32(): 2**24, pa.float64(): 2**53}


@dataclass
class RawTable:
    """The columns of a log that have a role. Its methods modify it in place, to save memory.

    Attributes:
        header: The names of all of the source's columns.
        names: The name of each role's column.
        columns: Each role's values.
        locate_row: Maps a row index to its origin, such as "line 7".
    """

    header: Sequence[str]
    names: dict[str, str]
    columns: dict[str, pa.ChunkedArray]
    locate_row: Callable[[int], str]

    @classmethod
    def from_columns(
        cls,
        header: Sequence[str],
        indices: Mapping[str, int],
        read_column: Callable[[int], pa.ChunkedArray],
        locate_row: Callable[[int], str],
    ) -> Self:
        """Build a table from the columns at `indices`, which `read_column` returns by index."""
        names = {role: header[index] for role, index in indices.items()}
        return cls(header, names, {role: read_column(i) for role, i in indices.items()}, locate_row)

    @classmethod
    def concatenate_parts(cls, parts: Sequence[Self]) -> Self:
        """Join `parts`, which have the same roles, and take over their columns."""
        starts = [0, *accumulate(map(len, parts))]
        columns = {}
        for role in parts[0].names:
            arrays = [part.columns.pop(role) for part in parts]
            if len({array.type for array in arrays}) > 1:  # times as text and as timestamps
                arrays = [array.cast(pa.string()) for array in arrays]
            chunks = [chunk for array in arrays for chunk in array.chunks]
            columns[role] = pa.chunked_array(chunks, arrays[0].type)

        def locate_row(row: int) -> str:
            index = bisect_right(starts, row) - 1
            return parts[index].locate_row(row - starts[index])

        return cls(parts[0].header, parts[0].names, columns, locate_row)

    def __len__(self) -> int:
        return len(self.columns[ITEM])

    def drop_rows(self, drop_mask: NDArray[np.bool_], reason: str, drops: DropCounter) -> None:
        """Remove the rows where `drop_mask` is true, and count them in `drops` under `reason`."""
        if drop_mask.any():
            drops.add_count(reason, int(drop_mask.sum()))
            for role, column in self.columns.items():
                self.columns[role] = column.filter(~drop_mask)
            locate_row = self.locate_row
            self.locate_row = lambda row: locate_row(int(np.flatnonzero(~drop_mask)[row]))

    def reject_value(self, role: str, row: int, problem: str) -> NoReturn:
        """Raise an error that quotes the value of `role` in `row`, followed by `problem`."""
        value = str(self.columns[role][row])[:60]
        raise InputError(f"{self.locate_row(row)}: the {role} {value!r} {problem}.")

    def parse_numbers(self, role: str) -> NDArray[np.float64]:
        """Return the values of `role` as non-negative numbers. A decimal comma is accepted."""
        text = pc.replace_substring(self.columns[role], ",", ".")
        if (row := pc.index(pc.match_substring_regex(text, r"^\d+\.?\d*$"), False).as_py()) >= 0:
            self.reject_value(role, row, "is not a number")
        return np.asarray(text.cast(pa.float64()))

    def expand_lists(self, drops: DropCounter) -> None:
        """If the item column holds lists, make a row of each element. Scalars are repeated."""
        if not is_list_type(self.columns[ITEM].type):
            return
        self.drop_rows(get_list_lengths(self.columns[ITEM]) == 0, "empty rows", drops)
        lengths = get_list_lengths(self.columns[ITEM])
        parents = np.repeat(np.arange(len(lengths)), lengths)
        for role, column in self.columns.items():
            if not is_list_type(column.type):
                self.columns[role] = column.take(parents)
            elif (mismatches := get_list_lengths(column) != lengths).any():
                self.reject_value(role, int(mismatches.argmax()), "is not as long as the item list")
            else:
                self.columns[role] = pc.list_flatten(column)
        locate_row = self.locate_row
        self.locate_row = lambda row: locate_row(int(parents[row]))

    def convert_to_text(self) -> None:
        """Make each column trimmed text, with nulls where it is empty. Timestamps stay as is."""
        for role, column in self.columns.items():
            if role == TIME and (
                pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)
            ):
                self.columns[role] = column.cast(pa.timestamp("us"), safe=False)
            elif pa.types.is_nested(column.type) and (
                role == DATE or role.startswith(EVENT_TYPE_PREFIX)  # matched by its name alone
            ):
                self.columns[role] = pa.chunked_array([pa.nulls(len(column), pa.string())])
            elif pa.types.is_nested(column.type):
                advice = ". To ignore it, give --category ''" if role == CATEGORY else ""
                row = max(pc.index(pc.is_valid(column), True).as_py(), 0)
                self.reject_value(role, row, f"must be plain text or a number{advice}")
            else:
                self.columns[role] = _convert_column(column, role)


def is_list_type(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is one of Arrow's list types."""
    return isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def get_list_lengths(column: pa.Array | pa.ChunkedArray) -> NDArray[np.int64]:
    """Return the length of each list in `column`. A null has length 0."""
    return np.asarray(pc.list_value_length(column).fill_null(0), np.int64)


def _convert_column(column: pa.ChunkedArray, role: str) -> pa.ChunkedArray:
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
        largest = pc.max(pc.abs(column)).as_py() or 0
        if role in (USER, ITEM, TIME) and largest > _MAX_EXACT_INTEGERS.get(column.type, 0):
            raise InputError(f"the {role} column is {column.type}, which has rounded its values.")
        if largest < 2**63 and pc.all(pc.equal(column, pc.floor(column))).as_py():
            column = column.cast(pa.int64())
        elif role in (USER, ITEM, TIME, CATEGORY):
            column = column.cast(pa.decimal128(38, 6))  # formatted without an exponent
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():  # "é" has two encodings
        text = pa.chunked_array([text.to_pandas().str.normalize("NFC")], pa.string())
    is_null = pc.is_in(text, _NULL_VALUES)
    return pc.if_else(is_null, None, text) if pc.any(is_null).as_py() else text
