"""Writes pages of tables and figures to a directory."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from ...datasets.files import write_file
from .figure import Figure
from .latex import format_latex
from .table import Link, Table, TextCell, escape_markdown, format_csv, format_markdown_cell

type Block = Table | Figure


@dataclass(frozen=True)
class Page:
    """One Markdown file, or one view of the HTML page.

    Attributes:
        name: The stem of its file.
        category: The heading under which the navigation lists it.
    """

    name: str
    title: str
    blocks: Sequence[Block]
    category: str = ""


def write_pages(pages: Sequence[Page], directory: Path) -> None:
    """Write `pages` as Markdown into `directory`, with their `tables/` and `figures/`.

    The first page links to the others, and they link back to it.
    """
    for block in {
        (type(block), block.name): block for page in pages for block in page.blocks
    }.values():
        if isinstance(block, Table):
            stem = directory / "tables" / block.name
            write_file(Path(f"{stem}.csv"), format_csv(block.to_frame(), _format_float).encode())
            write_file(Path(f"{stem}.tex"), format_latex(block).encode())
        else:
            from .plots import render_figure  # Slow to import, and tables do not need it.

            for suffix, content in render_figure(block).items():
                write_file(directory / "figures" / f"{block.name}.{suffix}", content)
    for page in pages:
        write_file(directory / f"{page.name}.md", format_markdown_page(page, pages).encode())


def format_anchor(block: Block) -> str:
    """The id that GitHub derives from the heading of `block`."""
    return re.sub(r"[^\w-]", "", block.title.lower().replace(" ", "-"))


def format_markdown_page(page: Page, pages: Sequence[Page]) -> str:
    """The Markdown of `page`, which is one of `pages`."""

    def format_link(target: Page) -> str:
        return format_markdown_cell(TextCell(target.title, link=Link(target.name)))

    index, *others = pages
    parts = [f"# {escape_markdown(page.title)}", "" if page is index else format_link(index)]
    for block in page.blocks:
        title = escape_markdown(block.title)
        image = f"![{title}](figures/{block.name}.png)"
        parts.append(f"## {title}")
        parts.append(block.to_markdown_grid() if isinstance(block, Table) else image)
        parts.append(escape_markdown(block.caption))
    for category, members in groupby(others if page is index else [], lambda each: each.category):
        parts += [f"## {category}", "\n".join(f"- {format_link(each)}" for each in members)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _format_float(value: float) -> str:
    """Six significant digits, so that rounding errors do not make a committed file change."""
    return f"{value:.0f}" if value.is_integer() else f"{round(value, 12):.6g}"
