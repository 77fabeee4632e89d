"""`isrbench export` and `isrbench merge`."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from ...datasets.errors import InputError
from . import options


def export_records(
    results: options.Results = options.DEFAULT_RESULTS,
    file_format: Annotated[
        Literal["csv", "parquet"] | None,
        Option("--format", help="Default: parquet for a FILE.parquet, else csv."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", dir_okay=False, help="Default: standard output.")
    ] = None,
) -> None:
    """Write one row for each run and stage."""
    from ..rendering.table import write_numeric_csv
    from ..storage.export import build_stage_frame
    from ..storage.store import Store

    table = build_stage_frame(Store(results).require_records())
    file_format = file_format or ("parquet" if out and out.suffix.lower() == ".parquet" else "csv")
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
    if file_format == "csv":
        write_numeric_csv(table, out or sys.stdout)
    elif out:
        table.to_parquet(out, index=False)
    elif sys.stdout.isatty():
        raise InputError("Parquet is not text. Give --out FILE, or redirect the output.")
    else:
        sys.stdout.buffer.write(table.to_parquet(index=False))


def merge_records(
    directories: Annotated[
        list[Path], Argument(metavar="DIR…", help="Results directories to read.")
    ],
    results: options.Results = options.DEFAULT_RESULTS,
    replace: Annotated[
        bool,
        Option("--replace", help="Take DIR's side of a conflict, and move the other to replaced/."),
    ] = False,
) -> None:
    """Copy the records and ranks of other results directories into --results."""
    from ..runner.display import format_count, print_message
    from ..storage.merge import MergeOutcome, merge_directories
    from ..storage.store import Store
    from ..storage.versions import select_latest_revisions

    store = Store(results)
    merged = merge_directories(directories, store, replace=replace)
    for outcome, count in Counter(result.outcome for result in merged).items():
        print_message(f"{format_count(count, 'run')} {outcome}")
    records = store.read_records()
    if superseded_count := len(records) - len(select_latest_revisions(records)):
        runs = format_count(superseded_count, "run")
        print_message(f"{runs} from an older version of a method, which reports leave out")
    if conflicts := [result for result in merged if result.outcome is MergeOutcome.CONFLICT]:
        pairs = "".join(f"\n  {each.source_path} and {each.target_path}" for each in conflicts)
        raise InputError(
            f"These records of the same run have different results:{pairs}\nThe stages in "
            f"{results} were kept, and everything else was merged. --replace takes the other side."
        )
