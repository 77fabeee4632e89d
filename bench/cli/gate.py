"""`isrbench check` and `isrbench regression`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Exit, Option

from . import options

if TYPE_CHECKING:
    from ..gate.compare import Comparison

Summary = Annotated[
    Path | None,
    Option(metavar="FILE", envvar="GITHUB_STEP_SUMMARY", help="Append the tables as Markdown."),
]


def check_results(
    against: Annotated[Path, Option(metavar="DIR", help="The expected records.")],
    results: options.Results = options.DEFAULT_RESULTS,
    dataset: options.DatasetFilter = None,
    method: options.MethodFilter = None,
    only_regressions: Annotated[
        bool, Option("--only-regressions", help="Let any increase of a metric pass.")
    ] = False,
    tolerance: Annotated[
        list[str] | None,
        Option(
            metavar="[METRIC=]X[%]",
            help="The largest change allowed, absolute or relative. Repeat for other metrics.",
        ),
    ] = None,
    max_time_increase: Annotated[
        str | None,
        Option(metavar="X[%]", help="Also check the updates' time. In seconds, or relative."),
    ] = None,
    max_memory_increase: Annotated[
        str | None,
        Option(metavar="X[%]", help="Also check the memory peaks. In MB, or relative."),
    ] = None,
    any_seeds: Annotated[
        bool, Option("--any-seeds", help="Accept other seeds than the old ones.")
    ] = False,
    file_format: Annotated[
        Literal["table", "json"], Option("--format", help="What to write to standard output.")
    ] = "table",
    summary: Summary = None,
) -> None:
    """Fail if a metric moved, a run is missing, or the data differs."""
    from ..gate.records import CheckOptions, compare_records
    from ..gate.tolerances import parse_metric_tolerances, parse_tolerance
    from ..storage.store import Store

    time_limit, memory_limit = (
        None if text is None else parse_tolerance(text, f"--max-{kind}-increase")
        for kind, text in [("time", max_time_increase), ("memory", max_memory_increase)]
    )
    check_options = CheckOptions(
        tolerances=parse_metric_tolerances(tolerance or []),
        only_regressions=only_regressions,
        any_seeds=any_seeds,
        run_filter=options.parse_run_filter(dataset, method),
        time_limit=time_limit,
        memory_limit=memory_limit,
    )
    new, old = Store(results).require_records(), Store(against).require_records()
    comparison = compare_records(new, old, check_options)
    _report_and_exit([comparison], summary, as_json=file_format == "json")


def check_regression(
    accept: Annotated[
        bool, Option("--accept", help="Measure a new baseline, and write it to results/gate.")
    ] = False,
    seed: Annotated[int, Option(min=0, help="The seed that the statistical tier trains.")] = 100,
    summary: Summary = None,
) -> None:
    """Check the numbers that this code computes against the committed baseline."""
    import torch

    from ...baselines.hardware import configure_process
    from ..gate.fingerprint import accept_fingerprint, check_fingerprint
    from ..gate.retraining import accept_retraining, check_retraining

    configure_process(1, torch.device("cpu"))
    if accept:
        accept_fingerprint()
        accept_retraining()
    else:
        _report_and_exit([check_fingerprint(), check_retraining(seed)], summary)


def _report_and_exit(
    comparisons: "list[Comparison]", summary: Path | None, *, as_json: bool = False
) -> None:
    for comparison in comparisons:
        table = comparison.to_table()
        if as_json:
            print(json.dumps(comparison.to_dict(), indent=2))
        else:
            table.print()
        if summary:
            with summary.open("a", encoding="utf-8") as file:
                print(table.to_markdown(), file=file)
    raise Exit(0 if all(comparison.passed for comparison in comparisons) else 1)
