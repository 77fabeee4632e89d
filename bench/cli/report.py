"""`isrbench report` and `isrbench table`."""

import sys
from typing import Annotated, Literal

from typer import Option

from . import options

Reference = Annotated[
    bool | None,
    Option(help="Add the packaged reference records. Default: beside a method of your own."),
]


def write_report(
    results: options.Results = options.DEFAULT_RESULTS,
    out: options.Out = options.DEFAULT_REPORTS,
    stages: options.Stages = None,
    reference: Reference = None,
    papers: Annotated[
        bool | None,
        Option(help="Judge the papers' claims. Default: unless your own data or method has run."),
    ] = None,
) -> None:
    """Write an overview and a page for each dataset, as Markdown and as one HTML page."""
    from ..experiments.report import write_full_report
    from ..storage.store import Store

    page = write_full_report(Store(results), out, stages, reference, papers)
    print(f"Wrote {page.with_suffix('.md')} and {page}", file=sys.stderr)


def print_table(
    results: options.Results = options.DEFAULT_RESULTS,
    dataset: Annotated[
        str | None, Option(metavar="D[,D…]", help="In column order. Default: all.")
    ] = None,
    method: Annotated[
        str | None, Option(metavar="M[,M…]", help="Names or row labels, in order. Default: all.")
    ] = None,
    metric: Annotated[
        str | None, Option(metavar="NAME[,NAME…]", help="Default: recall@20,mrr@20,ndcg@20.")
    ] = None,
    highlight: Annotated[
        str | None,
        Option(metavar="METHOD", help="Test it against the best other. Default: your own method."),
    ] = None,
    file_format: Annotated[Literal["latex", "markdown", "csv"], Option("--format")] = "latex",
    stages: options.Stages = None,
    reference: Reference = None,
) -> None:
    """Print one table of chosen datasets, methods and metrics, ready for a paper."""
    from ..experiments.report import load_report_records
    from ..experiments.results_table import Selection, build_results_table
    from ..storage.store import Store

    texts = {"--dataset": dataset, "--method": method, "--metric": metric}
    datasets, methods, metrics = (
        None if text is None else options.split_names(text, option)
        for option, text in texts.items()
    )
    records = load_report_records(Store(results), stages, reference)
    table = build_results_table(records, Selection(datasets, methods, metrics, highlight), stages)
    print(table.format_text(file_format), end="")
    for note in table.caveats:
        print(note, file=sys.stderr)
