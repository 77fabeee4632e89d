"""Sources that name their columns and may nest them: Parquet, JSON Lines and DataFrames."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import batched, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..errors import InputError
from .compression import open_binary, open_text
from .layout import Layout
from .raw_table import RawTable, get_list_lengths, is_list_type
from .roles import assign_roles, rename_columns

type FieldPath = tuple[str, ...]  # the keys that lead to a nested value. Lists add no key

JSON_BATCH_SIZE = 10_000  # lines. The first batch determines the columns
_SEQUENCE_TYPES = (list, tuple, np.ndarray)


def read_parquet(path: Path, layout: Layout) -> RawTable:
    """Read the columns of `path` that have a role."""
    with open_binary(path, layout.member) as stream:
        file = pq.ParquetFile(stream)
        paths = list(_iterate_schema_paths(pa.struct(file.schema_arrow)))
        header = rename_columns([".".join(keys) for keys in paths], layout)
        indices = assign_roles(header, layout)
        table = file.read(sorted({paths[index][0] for index in indices.values()}))

    def read_column(index: int) -> pa.ChunkedArray:
        name, *keys = paths[index]
        return _select_chunked_field(table[name], keys)

    return RawTable.from_columns(header, indices, read_column, _format_row)


def read_frame(frame: pd.DataFrame, layout: Layout) -> RawTable:
    """Read the columns of `frame` that have a role."""
    paths = [
        (index, keys)
        for index in range(frame.shape[1])
        for keys in _list_value_paths(frame.iloc[:100, index].dropna().tolist()) or [()]
    ]
    names = [".".join([str(frame.columns[index]), *keys]) for index, keys in paths]
    header = rename_columns(names, layout)

    def read_column(index: int) -> pa.ChunkedArray:
        column, keys = frame.iloc[:, paths[index][0]], paths[index][1]
        if isinstance(column.dtype, pd.PeriodDtype):
            column = column.dt.to_timestamp()
        elif column.dtype == object:  # mixed types, containers, or integers too large for Arrow
            return _build_column([_select_value(value, keys) for value in column], header[index])
        values = pa.array(column)
        chunked = values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])
        return _select_chunked_field(chunked, keys)

    return RawTable.from_columns(header, assign_roles(header, layout), read_column, _format_row)


def read_json_lines(path: Path, layout: Layout) -> Iterator[RawTable]:
    """Yield the columns of `path` that have a role, for one batch of lines at a time."""
    paths = _list_value_paths(list(islice(_iterate_objects(path, layout), JSON_BATCH_SIZE)))
    header = rename_columns([".".join(keys) for keys in paths], layout)
    indices = assign_roles(header, layout)
    top_level_keys = dict.fromkeys(paths[index][0] for index in indices.values())

    def read_column(objects: Sequence[dict[str, Any]], index: int) -> pa.ChunkedArray:
        return _build_column([_select_value(row, paths[index]) for row in objects], header[index])

    for batch, objects in enumerate(batched(_iterate_objects(path, layout), JSON_BATCH_SIZE)):
        locate_row = partial(_format_line, batch * JSON_BATCH_SIZE)
        for row, values in enumerate(objects):
            if values and values.keys().isdisjoint(top_level_keys):
                raise InputError(f"{locate_row(row)} has none of {', '.join(top_level_keys)}.")
        yield RawTable.from_columns(header, indices, partial(read_column, objects), locate_row)


def _iterate_objects(path: Path, layout: Layout) -> Iterator[dict[str, Any]]:
    """Yield one object for each line. Numbers stay text, as they do in a CSV file."""
    decode = json.JSONDecoder(parse_int=str, parse_float=str).decode
    with open_text(path, layout) as text:
        for number, line in enumerate(text, 1):
            try:
                yield {**decode(line.strip() or "{}")}
            except (ValueError, TypeError, RecursionError) as error:
                raise InputError(
                    f"line {number} is not one JSON object. Save JSON Lines, one object a line."
                ) from error


def _iterate_schema_paths(data_type: pa.DataType) -> Iterator[FieldPath]:
    if is_list_type(data_type):
        yield from _iterate_schema_paths(data_type.value_type)
    elif pa.types.is_struct(data_type):
        for field in data_type:
            yield from ((field.name, *keys) for keys in _iterate_schema_paths(field.type))
    else:
        yield ()


def _select_chunked_field(column: pa.ChunkedArray, keys: Sequence[str]) -> pa.ChunkedArray:
    return pa.chunked_array([_select_field(column.combine_chunks(), keys)]) if keys else column


def _select_field(array: pa.Array, keys: Sequence[str]) -> pa.Array:
    """Return the nested field at `keys`. The field of a list of structs is a list."""
    if not keys:
        return array
    if not is_list_type(array.type):
        return _select_field(pc.struct_field(array, [keys[0]]), keys[1:])
    offsets = np.cumulative_sum(get_list_lengths(array), include_initial=True)
    return pa.LargeListArray.from_arrays(offsets, _select_field(array.flatten(), keys))


def _list_value_paths(value: object) -> list[FieldPath]:
    """Like `_iterate_schema_paths`, for Python containers. A parent of a field is not listed."""
    if isinstance(value, dict):
        return [(str(k), *keys) for k, v in value.items() for keys in _list_value_paths(v) or [()]]
    if not isinstance(value, _SEQUENCE_TYPES):
        return []
    paths = dict.fromkeys(keys for element in value for keys in _list_value_paths(element))
    parents = {keys[:length] for keys in paths for length in range(len(keys))}
    return [keys for keys in paths if keys not in parents]


def _select_value(value: Any, keys: Sequence[str]) -> object:
    """Like `_select_field`, for Python containers. Scalars become text."""
    if keys and isinstance(value, dict):
        return _select_value(value.get(keys[0]), keys[1:])
    if isinstance(value, _SEQUENCE_TYPES):
        return [_select_value(element, keys) for element in value]
    if isinstance(value, str | dict | None):
        return None if keys else value
    if isinstance(value, bool):
        return str(value).lower()
    if keys or pd.isna(value):
        return None
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _build_column(values: Sequence[object], name: str) -> pa.ChunkedArray:
    try:
        return pa.chunked_array([pa.array(values)])
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InputError(
            f"the column {name!r} mixes plain values with lists or objects."
        ) from error


def _format_row(row: int) -> str:
    return f"row {row + 1}"


def _format_line(offset: int, row: int) -> str:
    return f"line {offset + row + 1}"
