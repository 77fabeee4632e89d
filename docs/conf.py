"""Sphinx settings. The source directory is the repository, so the pages' links also work on GitHub.

Pages hold plain Markdown. The navigation and the generated references are appended on reading.
"""

import shutil

import typer
from sphinx.application import Sphinx
from typer.cli import get_docs_for_click

from isrbench.bench.cli.main import app as command_line

project = "isrbench"
html_title = "isrbench"
html_theme = "furo"
html_show_copyright = False
html_copy_source = False
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_copybutton"]

root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**.md", "reports/**.md"]
exclude_patterns = [".*", "build", "reports/local"]
myst_heading_anchors = 4
highlight_language = "text"
smartquotes = False  # would turn the "--" of an option into a dash

default_role = "literal"  # docstrings put names in single backticks
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_default_options = {"exclude-members": "model_config"}
napoleon_use_ivar = True
strip_signature_backslash = True  # also keeps the underscore of a parameter such as `from_`
add_module_names = False
python_use_unqualified_type_names = True
python_maximum_signature_line_length = 88

_NAVIGATION = {
    "Tutorials": "tutorials/reproduce tutorials/method tutorials/log tutorials/serving",
    "Results": "results ../reports/report performance",
    "Reference": (
        "protocol methods datasets your-own running evaluation models clusters robustness "
        "reports gate"
    ),
    "Look-up": "cli api glossary",
    "Development": "architecture ../CHANGELOG",
}
_API_DIRECTIVES = {
    "isrbench.bench.api": "automodule",
    "isrbench.datasets.import_options.ReadOptions": "autoclass",
    "isrbench.baselines": "automodule",
}


def append_generated_content(app: Sphinx, name: str, source: list[str]) -> None:
    """Extend `source[0]`, the Markdown of the page `name`."""
    if name == root_doc:
        for caption, pages in _NAVIGATION.items():
            entries = "\n".join(f"docs/{page}" for page in pages.split())
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n{entries}\n```\n"
    elif name == "docs/api":
        for target, directive in _API_DIRECTIVES.items():
            text = f".. {directive}:: {target}\n   :members:\n   :show-inheritance:"
            source[0] += f"\n## `{target}`\n\n```{{eval-rst}}\n{text}\n```\n"
    elif name == "docs/cli":
        group = typer.main.get_command(command_line)
        for command in group.commands.values():
            context = typer.Context(command)
            text = get_docs_for_click(obj=command, ctx=context, indent=1, call_prefix="isrbench")
            source[0] += f"\n{text}"
    elif name.startswith("reports/"):  # the report links its own pages
        source[0] = f"---\norphan: true\n---\n{source[0]}"


def write_index_page(app: Sphinx, error: Exception | None) -> None:
    """Copy the root page to the name that web servers look for, unless the build had an `error`."""
    if not error:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app: Sphinx) -> None:
    """Register the event handlers."""
    app.connect("source-read", append_generated_content)
    app.connect("build-finished", write_index_page)
