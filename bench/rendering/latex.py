"""A table as a LaTeX float that fits its page. It needs the packages booktabs and graphicx."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched, chain, compress, groupby

from pylatexenc.latexencode import unicode_to_latex

from .table import Cell, Number, Table, expand_published, select_format

_MAX_LINE_LENGTH = 28  # characters of a text cell, after which it wraps
_MAX_NARROW_LENGTH = 62  # characters of a row that fit one column of a two-column page
_MAX_PANEL_COLUMNS = 8  # Further column groups go into another tabular below.
# These shrink their content only if it is too large.
_FIT_WIDTH = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
_FIT_HEIGHT = r"\resizebox*{!}{\ifdim\totalheight>.8\textheight.8\textheight\else\totalheight\fi}{%"


def format_latex(table: Table) -> str:
    """The float of `table`, with its title as the caption and `tab:{name}` as the label."""
    panels = _split_columns(table)
    row_length = max(_measure_row_length(table, indices) for indices in panels)
    environment = "table*" if row_length > _MAX_NARROW_LENGTH else "table"
    # LaTeX numbers the float, so a paper's table number would be a second one.
    title = re.sub(r"^Table \d+: (.)", lambda match: match[1].upper(), table.title)
    tabulars = "\\\\\n\\addlinespace\n".join(_format_tabular(table, each) for each in panels)
    if len(panels) > 1:
        tabulars = f"\\begin{{tabular}}{{@{{}}l@{{}}}}\n{tabulars}\n\\end{{tabular}}"
    notes = re.sub(r",(?=\S\D)", r",\\allowbreak{}", _escape_text(table.caption))
    lines = [
        rf"\begin{{{environment}}}",
        rf"\caption{{{_escape_text(title)}}}",
        rf"\label{{tab:{table.name}}}",
        r"\centering\small\setlength{\tabcolsep}{4pt}",
        *(_FIT_HEIGHT, _FIT_WIDTH, f"{tabulars}}}}}"),
        *[rf"\par\smallskip\raggedright\footnotesize {notes}"] * bool(notes),
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines) + "\n"


def _split_columns(table: Table) -> list[list[int]]:
    """The column indices of each tabular. Each has the text columns and whole column groups."""
    indices = list(range(len(table.header)))
    if not table.column_groups:
        return [indices]
    texts, numbers = indices[: table.text_columns], indices[table.text_columns :]
    groups = [list(group) for _, group in groupby(numbers, table.column_groups.__getitem__)]
    batches = batched(groups, max(1, _MAX_PANEL_COLUMNS // len(groups[0])))
    return [[*texts, *chain(*batch)] for batch in batches]


def _measure_row_length(table: Table, indices: Sequence[int]) -> int:
    lengths = (max(len(str(row[i])) for row in [table.header, *table.text_rows]) for i in indices)
    return sum(min(length, _MAX_LINE_LENGTH) + 1 for length in lengths)


def _format_tabular(table: Table, indices: Sequence[int]) -> str:
    def format_rows(rows: Sequence[Sequence[Cell]]) -> list[str]:
        cells = ([_format_cell(row[i]) for i in indices] for row in expand_published(rows))
        return [" & ".join(row) + r" \\" for row in cells]

    # Grouped columns hold metrics of equal length, so aligning them left aligns the means.
    columns = "".join(
        "l" if i < table.text_columns or table.column_groups else "r" for i in indices
    )
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
    if table.column_groups:
        headings, rules, start = [], [], 1
        for heading, members in groupby(table.column_groups[i] for i in indices):
            size = len(list(members))
            headings.append(rf"\multicolumn{{{size}}}{{c}}{{{_format_cell(heading)}}}")
            rules += [rf"\cmidrule(lr){{{start}-{start + size - 1}}}"] * bool(heading)
            start += size
        lines += [" & ".join(headings) + r" \\", " ".join(rules)]
    has_number = [any(isinstance(row[i], Number) for i in indices) for row in table.rows]
    rows = list(compress(table.rows, has_number)) if table.column_groups else table.rows
    lines += [*format_rows([table.header]), r"\midrule", *format_rows(rows)]
    lines += [r"\midrule", *format_rows(table.footer)] if table.footer else []
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _format_cell(cell: Cell) -> str:
    emphasis = select_format(cell, r"\textbf{{{}}}", r"\underline{{{}}}")
    if isinstance(cell, Number) and str(cell):
        value = _escape_text(str(replace(cell, spread=None, is_significant=False)))
        spread = rf"{{\scriptsize$\pm${_escape_text(cell.spread_text)}}}" * bool(cell.spread_text)
        dagger = r"$^\dagger$" * cell.is_significant
        return emphasis.format(value.replace("-", "$-$")) + spread + dagger
    lines = textwrap.wrap(str(cell), _MAX_LINE_LENGTH)
    # After a row's end, LaTeX would read a leading [ or * as an argument.
    text = r"\\ ".join(re.sub(r"^[\[*]", r"{\g<0>}", _escape_text(line)) for line in lines)
    wrapped = rf"\begin{{tabular}}[t]{{@{{}}l@{{}}}}{text}\end{{tabular}}"
    return emphasis.format(wrapped if len(lines) > 1 else text)


def _escape_text(text: str) -> str:
    return str(unicode_to_latex(" ".join(text.split()), unknown_char_policy="unihex"))
