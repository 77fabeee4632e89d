"""One table for the terminal, Markdown and CSV. A cell's text stays text in all of them."""

import io
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self, TextIO

import pandas as pd
import rich.box
import rich.table
from rich.console import Console, JustifyMethod
from rich.text import Text

_UNLIMITED_WIDTH = 10_000
_SIGNED_NUMBER = re.compile(r"[+-][\d.,]+%?")


@dataclass(frozen=True)
class Number:
    """A numeric cell, which is empty if `value` is NaN.

    `spread`, `p_value` and `published` are None where they do not apply, and NaN where they are
    unknown. Each one that applies has its own CSV column.

    Attributes:
        style: The format specification.
        spread: Shown after ± if it is finite.
        rank: 1 is set in bold, and 2 is underlined.
        is_significant: Adds †.
        published: A paper's value of the same quantity.
    """

    value: float
    style: str = ".4f"
    spread: float | None = None
    rank: int = 0
    is_significant: bool = False
    p_value: float | None = None
    published: float | None = None

    def __str__(self) -> str:
        spread = f" ±{self.spread_text}" if self.spread_text else ""
        text = f"{self.value:{self.style}}{spread}{'†' * self.is_significant}"
        return "" if math.isnan(self.value) else text

    @property
    def spread_text(self) -> str:
        """The formatted `spread`, or "" unless it is finite."""
        is_known = self.spread is not None and math.isfinite(self.spread)
        return f"{self.spread:{self.style.lstrip('+')}}" if is_known else ""

    @property
    def published_texts(self) -> tuple[str, str]:
        """`published`, and the difference of `value` from it if their texts differ."""
        if self.published is None or math.isnan(self.published):
            return "", ""
        text = format(self.published, self.style)
        difference = Number(self.value - self.published, f"+{self.style.lstrip('+')}")
        return text, "" if text == format(self.value, self.style) else str(difference)


class Link(NamedTuple):
    """The name of a report's page, and the anchor of a table or figure on it."""

    page: str
    anchor: str = ""


class TextCell(str):
    """A text cell with another `value` in CSV, a `link`, or a `css_class` in HTML."""

    value: str | float
    link: Link | None
    css_class: str

    def __new__(
        cls,
        text: str,
        value: str | float | None = None,
        link: Link | None = None,
        css_class: str = "",
    ) -> Self:
        cell = super().__new__(cls, text)
        cell.value, cell.link, cell.css_class = text if value is None else value, link, css_class
        return cell


class BoldCell(TextCell):
    """A text cell to set in bold."""

    rank = 1


@dataclass(frozen=True)
class Note:
    """A remark under a table or figure. `subjects` are the rows or commands that it concerns."""

    id: str
    text: str
    subjects: Sequence[str] = ()

    def __str__(self) -> str:
        return self.text


type Cell = str | Number


@dataclass(frozen=True)
class Table:
    """Rows of cells under a header.

    Attributes:
        text_columns: The number of left-aligned columns. The others hold numbers.
        name: The stem of its files.
        footer: Rows that are derived from `rows`. They are not sorted, and not in CSV.
        column_groups: If given, a heading above each column. Equal neighbours share one.
        spread_name: The suffix of the CSV columns that hold the cells' spreads.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[Note | str] = ()
    text_columns: int = 1
    name: str = "table"
    footer: Sequence[Sequence[Cell]] = ()
    column_groups: Sequence[str] = ()
    spread_name: str = "std"

    @property
    def caption(self) -> str:
        """The notes as one paragraph."""
        return " ".join(map(str, self.notes))

    @property
    def text_rows(self) -> list[Sequence[Cell]]:
        """`rows` and `footer` as text formats show them."""
        return list(expand_published([*self.rows, *self.footer]))

    def print(self) -> None:
        """Write to standard output. Off a terminal, `*` and `_` stand for bold and underline."""
        console = Console()
        if not console.is_terminal:
            console.width = _UNLIMITED_WIDTH
        grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for index, name in enumerate(self.header):
            justify: JustifyMethod = "left" if index < self.text_columns else "right"
            grid.add_column(Text(name), justify=justify, overflow="fold")
        for row in self.text_rows:
            if console.is_terminal:
                styles = (select_format(cell, "bold", "underline", "") for cell in row)
                grid.add_row(*map(Text, map(str, row), styles))
            else:
                grid.add_row(*(Text(select_format(c, "*{}*", "_{}_").format(c)) for c in row))
        notes = (Text(str(note)) for note in [*self.notes, ""])
        console.print(Text(self.title, "bold"), grid, *notes, sep="\n")

    def to_markdown(self) -> str:
        """A heading, the table and its notes."""
        title, caption = escape_markdown(self.title), escape_markdown(self.caption)
        return "\n\n".join(filter(None, [f"### {title}", self.to_markdown_grid(), caption])) + "\n"

    def to_markdown_grid(self) -> str:
        """The table without its title and notes."""
        groups = self.column_groups or [""] * len(self.header)
        header = [": ".join(filter(None, pair)) for pair in zip(groups, self.header, strict=True)]
        rule = ["---" if i < self.text_columns else "---:" for i in range(len(header))]
        rows = [header, rule, *self.text_rows]
        return "\n".join(f"| {' | '.join(map(format_markdown_cell, row))} |" for row in rows)

    def to_frame(self) -> pd.DataFrame:
        """The text columns, the others as floats, and the title in the column "Table"."""
        columns: dict[str, object] = {}
        suffixes = {"spread": self.spread_name, "p_value": "p_value", "published": "published"}
        for index, title in enumerate(self.header):
            cells = [row[index] for row in self.rows]
            values: list[Any] = [getattr(cell, "value", cell) for cell in cells]
            columns[title] = values
            if index >= self.text_columns:
                columns[title] = [math.nan if isinstance(v, str) else float(v) for v in values]
            for field, suffix in suffixes.items():
                parts = [getattr(cell, field, None) for cell in cells]
                if any(part is not None for part in parts):
                    columns[f"{title} {suffix}"] = pd.Series(parts, dtype=float)
        return pd.DataFrame(columns).replace(math.inf, math.nan).assign(Table=self.title)


def expand_published(rows: Sequence[Sequence[Cell]]) -> Iterator[Sequence[Cell]]:
    """Each of `rows`, followed by a row of its published values and one of its differences."""
    for row in rows:
        yield row
        texts = (cell.published_texts if isinstance(cell, Number) else ("", "") for cell in row[1:])
        columns = zip(("(published)", "(difference)"), *texts, strict=True)
        yield from (cells for cells in columns if any(cells[1:]))


def write_numeric_csv(
    frame: pd.DataFrame, output: Path | TextIO, float_format: Callable[[Any], str] | None = None
) -> None:
    """Write `frame` to `output`, by default in full precision, with text safe for a spreadsheet."""
    escaped = frame.rename(columns=escape_csv_formula).map(
        lambda value: escape_csv_formula(value) if isinstance(value, str) else value
    )
    escaped.to_csv(output, index=False, float_format=float_format)


def format_csv(frame: pd.DataFrame, float_format: Callable[[Any], str] | None = None) -> str:
    """What `write_numeric_csv` writes."""
    write_numeric_csv(frame, text := io.StringIO(), float_format)
    return text.getvalue()


def escape_csv_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would run it as a formula."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula and not _SIGNED_NUMBER.fullmatch(text) else text


def escape_markdown(cell: Cell) -> str:
    """The text of `cell` on one line, with Markdown's special characters escaped."""
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(str(cell).splitlines()))


def format_markdown_cell(cell: Cell) -> str:
    """The escaped text of `cell`, with its emphasis and link."""
    text = select_format(cell, "**{}**", "<ins>{}</ins>").format(escape_markdown(cell))
    link = getattr(cell, "link", None)
    return f"[{text}]({link.page}.md{'#' * bool(link.anchor)}{link.anchor})" if link else text


def select_format(cell: Cell, bold: str, underlined: str, plain: str = "{}") -> str:
    """`bold` if the rank of `cell` is 1, `underlined` if it is 2, and otherwise `plain`."""
    return {1: bold, 2: underlined}.get(getattr(cell, "rank", 0), plain)
