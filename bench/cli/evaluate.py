"""`isrbench evaluate`."""

import sys
from typing import Annotated, Literal

from typer import Option

from ...datasets.errors import InputError
from . import options


def evaluate_runs(
    results: options.Results = options.DEFAULT_RESULTS,
    cutoffs: Annotated[
        str, Option(metavar="K[,K…]", help="The cutoffs of Recall, MRR and NDCG.")
    ] = "10,20",
    by: Annotated[
        Literal["repeat", "popularity", "item-age", "prefix-length"] | None,
        Option(help="One row for each slice of the test cases."),
    ] = None,
    exclude_seen: Annotated[
        bool,
        Option("--exclude-seen", help="Rank without the prefix's items. A seen target is a miss."),
    ] = False,
    dataset: options.DatasetFilter = None,
    method: options.MethodFilter = None,
    stages: options.Stages = None,
    file_format: Annotated[Literal["table", "csv"], Option("--format")] = "table",
) -> None:
    """Compute metrics from the stored ranks of runs, with no training."""
    values = options.split_names(cutoffs, "--cutoffs")
    if not all(value.isdecimal() and int(value) for value in values):
        raise InputError(f"--cutoffs takes positive integers, such as 5,50, not {cutoffs!r}.")
    from ..analysis.case_metrics import evaluate_store
    from ..rendering.evaluation import build_evaluation_table
    from ..rendering.table import write_numeric_csv
    from ..runner.display import print_message
    from ..storage.store import Store

    evaluation = evaluate_store(
        Store(results),
        options.parse_run_filter(dataset, method),
        cutoffs=list(map(int, values)),
        by=by,
        exclude_seen=exclude_seen,
        updates=stages,
    )
    for message in evaluation.skipped:
        print_message(message, "yellow")
    if file_format == "csv":
        write_numeric_csv(evaluation.rows, sys.stdout)
    else:
        build_evaluation_table(evaluation.rows, by, exclude_seen).print()
