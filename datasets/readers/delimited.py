"""CSV and its relatives. Every field is read as text, so that no id is ever retyped."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice, tee
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..columns import ITEM, TIME
from ..drop_counts import DropCounter
from ..errors import InputError
from .compression import open_binary, open_text
from .layout import Layout
from .raw_table import RawTable
from .roles import assign_roles, count_recognized_roles

SEPARATORS = (",", ";", "\t", "|", "::", " ")
MAX_HEADER_LINE = 50
MAX_LINE_LENGTH = 2**20
_SENTINEL = "\ue000"  # follows the last line, so that an unclosed quote includes it


@dataclass(frozen=True)
class _DelimitedFile:
    path: Path
    layout: Layout
    separator: str
    header: Sequence[str]
    title_line_count: int
    has_header: bool
    has_quoting: bool = True

    @property
    def skipped_line_count(self) -> int:
        return self.title_line_count + self.has_header

    @property
    def field_count(self) -> int:
        """Parsers split on one character, so "::" reads as ":" with empty fields between."""
        return len(self.separator) * (len(self.header) - 1) + 1


def read_delimited(path: Path, layout: Layout, drops: DropCounter) -> RawTable:
    """Read the columns of `path` that have a role, and count the skipped lines in `drops`."""
    file = _locate_table(path, layout)
    drops.add_count("lines above the table", file.title_line_count)
    indices = assign_roles(file.header, layout)
    try:
        table = _parse_rows(file, indices, drops)
    except InputError:
        # A file written without quoting has literal quotes. They are harmless in unused columns.
        with suppress(InputError):
            table = _parse_rows(replace(file, has_quoting=False), indices, drops)
            quotes = (pc.match_substring(column, '"') for column in table.columns.values())
            if not any(pc.any(has_quote).as_py() for has_quote in quotes):
                return table
        raise
    if layout.item_pattern and not (file.has_header or layout.column_names):
        _check_item_pattern(table, layout.item_pattern)
    return table


def _parse_rows(file: _DelimitedFile, indices: dict[str, int], drops: DropCounter) -> RawTable:
    field_names = [str(index) for index in range(file.field_count)]
    column_names = field_names[:: len(file.separator)]
    blank_row_count = 0

    def locate_row(row: int) -> str:
        records = _iterate_records(file)
        lines = (line for line, fields, _ in records if len(fields) in (0, file.field_count))
        return f"line {next(islice(lines, row, None))}"

    def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        nonlocal blank_row_count
        if row.text.strip(f" \t{file.separator}"):
            return "error"
        blank_row_count += 1
        return "skip"

    try:
        with open_binary(file.path, file.layout.member) as stream:
            table = pyarrow.csv.read_csv(
                stream,
                pyarrow.csv.ReadOptions(
                    column_names=field_names,
                    skip_rows=file.skipped_line_count,
                    encoding=file.layout.encoding,
                    use_threads=False,
                    block_size=2**24,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=file.separator[0],
                    quote_char=file.has_quoting and '"',
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=handle_invalid_row,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(field_names, pa.string()),
                    include_columns=[column_names[i] for i in sorted(set(indices.values()))],
                ),
            )
    except pa.ArrowInvalid:
        _check_field_counts(file)
        raise
    if _count_lines(file) > file.skipped_line_count + len(table) + blank_row_count:
        _check_unbalanced_quotes(file, indices.get(TIME))
    drops.add_count("empty rows", blank_row_count)
    return RawTable.from_columns(file.header, indices, lambda i: table[column_names[i]], locate_row)


def _iterate_records(file: _DelimitedFile) -> Iterator[tuple[int, list[str], list[str]]]:
    """Yield each record's line number, fields and lines. Slow, so used only for diagnostics."""
    csv.field_size_limit(2**31 - 1)
    with open_text(file.path, file.layout) as text:
        parsed_lines, raw_lines = tee(islice(text, file.skipped_line_count, None))
        reader = csv.reader(
            chain(parsed_lines, ["\n", _SENTINEL]),
            delimiter=file.separator[0],
            quoting=csv.QUOTE_MINIMAL if file.has_quoting else csv.QUOTE_NONE,
        )
        consumed_count = 0
        for fields in reader:
            line = file.skipped_line_count + consumed_count + 1
            lines = list(islice(raw_lines, reader.line_num - consumed_count))
            if lines and fields and fields[-1].endswith(_SENTINEL):
                raise InputError(f"line {line} opens a quote that is never closed.")
            yield line, fields, lines
            consumed_count = reader.line_num


def _count_lines(file: _DelimitedFile) -> int:
    """May overcount, as in UTF-16, which only costs a needless check."""
    line_count, last_byte = 0, b""
    with open_binary(file.path, file.layout.member) as stream:
        while block := stream.read(2**24):
            line_count += block.count(b"\n") + block.count(b"\r")
            line_count -= (last_byte + block).count(b"\r\n")
            last_byte = block[-1:]
    return line_count + (last_byte not in b"\r\n")


def _check_field_counts(file: _DelimitedFile) -> None:
    for line, fields, lines in _iterate_records(file):
        if lines and len(fields) != file.field_count and "".join(fields).strip():
            actual = (len(fields) - 1) // len(file.separator) + 1
            raise InputError(f"line {line} has {actual} fields, not {len(file.header)}.")


def _check_unbalanced_quotes(file: _DelimitedFile, time_index: int | None) -> None:
    """A quoted value may span lines, but not lines that each have the form of an event."""
    for line, _, lines in _iterate_records(file):
        rows = [text.split(file.separator) for text in lines if text.strip()][:2]
        if len(rows) == 2 and all(len(row) == len(file.header) for row in rows):
            times = ("" if time_index is None else row[time_index].strip() for row in rows)
            if len({re.sub(r"\d+", "0", time) for time in times}) == 1:
                raise InputError(f"line {line} has a stray quote, which encloses the next rows.")


def _check_item_pattern(table: RawTable, pattern: str) -> None:
    if not pc.any(pc.match_substring_regex(table.columns[ITEM][:1000], pattern)).as_py():
        problem = (
            f"does not have the form of this dataset's item ids, so the columns may not be "
            f"{','.join(table.header)}. Give their order with --columns"
        )
        table.reject_value(ITEM, 0, problem)


def _locate_table(path: Path, layout: Layout) -> _DelimitedFile:
    """Find the separator, and the header or the first row, among the first lines."""
    with open_text(path, layout) as text:
        lines = [text.readline(MAX_LINE_LENGTH) for _ in range(MAX_HEADER_LINE)]
    candidates = [
        _DelimitedFile(path, layout, separator, fields, index, has_header=True)
        for index, line in enumerate(lines)
        for separator in SEPARATORS
        if len(fields := _split_line(line, separator)) > 1 and "".join(fields).strip()
    ]
    if not candidates:
        raise InputError("it holds no table." if "".join(lines).strip() else "it is empty.")
    names = layout.column_names or layout.default_column_names
    matches = [  # a trailing separator adds an empty field
        file
        for file in candidates
        if len(file.header) >= len(names) and not "".join(file.header[len(names) :]).strip()
    ]

    def score_header(file: _DelimitedFile) -> tuple[int, bool]:
        return count_recognized_roles(file.header, layout), file.separator != " "

    best = max((layout.column_names and matches) or candidates, key=score_header)
    has_header = score_header(best)[0] > 1
    if not layout.column_names and (has_header or not names):
        return best
    separators = [file.separator for file in matches]
    if not matches or (set(separators) == {" "} and candidates[0].separator != " "):
        raise InputError(
            f"line {candidates[0].title_line_count + 1} has {len(candidates[0].header)} fields, "
            f"not the {len(names)} of {','.join(names)}. Name every column with --columns."
        )
    if not has_header:
        best = max(matches, key=lambda file: separators.count(file.separator))
    padding = [""] * (len(best.header) - len(names))
    return replace(best, header=[*names, *padding], has_header=has_header)


def _split_line(line: str, separator: str) -> list[str]:
    if len(separator) > 1:
        return line.rstrip("\r\n").split(separator)
    return next(csv.reader([line], delimiter=separator), [])
