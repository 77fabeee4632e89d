"""Reads a DataFrame, a file, several files or a directory as one raw table."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa

from ..drop_counts import DropCounter
from ..errors import InputError
from .compression import DECOMPRESSION_ERRORS, open_binary, open_text
from .delimited import read_delimited
from .layout import Layout
from .raw_table import RawTable
from .roles import EVENT_TYPE_NAMES, normalize_name
from .structured import read_frame, read_json_lines, read_parquet

type LogSource = pd.DataFrame | Sequence[Path]

# By a regular expression for a file's first bytes.
_UNSUPPORTED_FORMATS = {
    rb"(?s).{257}ustar": "a tar archive. Unpack it, and give the log's files",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "a spreadsheet or a zip archive. Save the log as CSV",
    rb"\x1f\x8b": "compressed with gzip. Unpack it, or end its name with .gz",
    rb"7z\xbc\xaf|Rar!\x1a": "a 7z or RAR archive. Unpack it, and give the log's files",
    rb"\x80[\x02-\x05]": "a pickle, which is unsafe to load. Save the log as Parquet",
}


def read_raw_table(source: LogSource, layout: Layout, drops: DropCounter) -> RawTable:
    """Read `source` into a table of text with one row for each event.

    Args:
        source: A DataFrame, or paths of files and of directories, which are read in order.
        layout: How each file is laid out.
        drops: Counts the lines that hold no event.
    """
    if isinstance(source, pd.DataFrame):
        with _convert_errors("The DataFrame", layout):
            return _flatten_table(read_frame(source, layout), "The DataFrame", drops)
    parts: list[RawTable] = []
    for path in _list_files(source):
        with _convert_errors(str(path), layout):
            for table in _read_file(path, layout, drops):
                parts.append(_flatten_table(table, str(path), drops))
                _check_same_columns(parts[0], table)
    return RawTable.concatenate_parts(parts)


def _list_files(paths: Iterable[Path]) -> list[Path]:
    files = [
        file for path in paths for file in (_list_directory(path) if path.is_dir() else [path])
    ]
    if not files:
        raise InputError("No file was given.")
    seen_paths = set()
    for file in files:
        if file.resolve() in seen_paths:
            raise InputError(f"{file} is given twice.")
        seen_paths.add(file.resolve())
    return files


def _list_directory(directory: Path) -> list[Path]:
    """List data files in natural order: part-2 precedes part-10. `_SUCCESS` is no data file."""
    files = [
        path
        for path in directory.rglob("*")
        if path.is_file()
        and path.stat().st_size
        and not any(name.startswith((".", "_")) for name in path.relative_to(directory).parts)
    ]
    if not files:
        raise InputError(f"The directory {directory} holds no data file.")
    # A partition's key, as in event=view/part-0.parquet, is not a column of its files.
    partitions = {name for path in files for name in path.relative_to(directory).parent.parts}
    event_types = sorted(
        name for name in partitions if normalize_name(name.rpartition("=")[0]) in EVENT_TYPE_NAMES
    )
    if len(event_types) > 1:
        raise InputError(
            f"{directory} mixes event types: {', '.join(event_types)}. That inflates accuracy. "
            "Give the subdirectories to import."
        )
    return sorted(files, key=lambda path: re.sub(r"\d+", lambda m: m[0].zfill(20), str(path)))


def _read_file(path: Path, layout: Layout, drops: DropCounter) -> Iterable[RawTable]:
    if path.exists() and not path.is_file():
        raise InputError("it is a pipe or a device, not a file.")
    with open_binary(path, layout.member) as stream:
        first_bytes = stream.read(512)
    if first_bytes.startswith(b"PAR1"):
        return [read_parquet(path, layout)]
    for signature, description in _UNSUPPORTED_FORMATS.items():
        if re.match(signature, first_bytes):
            raise InputError(f"it is {description}.")
    with open_text(path, layout) as text:
        is_json = text.read(4096).lstrip().startswith(("{", "[{", "[\n", "[\r"))
    return read_json_lines(path, layout) if is_json else [read_delimited(path, layout, drops)]


def _flatten_table(table: RawTable, source_name: str, drops: DropCounter) -> RawTable:
    table.expand_lists(drops)
    table.convert_to_text()
    table.locate_row = partial(
        lambda locate_row, row: f"{source_name}: {locate_row(row)}", table.locate_row
    )
    return table


def _check_same_columns(first: RawTable, table: RawTable) -> None:
    expected, actual = (
        {role: normalize_name(name) for role, name in part.names.items()} for part in (first, table)
    )
    if actual != expected:
        raise InputError(
            f"its columns {', '.join(table.names.values())} differ from those of the first file: "
            f"{', '.join(first.names.values())}."
        )


@contextmanager
def _convert_errors(source_name: str, layout: Layout) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"{source_name} is not {layout.encoding.upper()} text. Name its encoding with "
            "--encoding, such as latin-1, cp1252 or utf-16."
        ) from error
    except InputError as error:
        raise InputError(f"{source_name}: {error}") from error
    except OSError as error:
        raise InputError(f"{source_name} cannot be read: {error.strerror or error}.") from error
    except (*DECOMPRESSION_ERRORS, pa.ArrowException, csv.Error) as error:
        raise InputError(f"{source_name} cannot be read: {error}") from error
