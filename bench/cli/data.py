"""`isrbench data`."""

import sys
from typing import Annotated, Any, Literal

from typer import Argument, Option, Typer

from .read_options import LogFiles, add_read_options

app = Typer(help="Fetch, import, append to and inspect datasets.", no_args_is_help=True)

Name = Annotated[str, Argument(metavar="DATASET")]
FirstDay = Annotated[
    str | None, Option("--from", metavar="DATE", help="The first day to keep, in UTC.")
]
LastDay = Annotated[str | None, Option(metavar="DATE", help="The last day to keep.")]


@app.command("list")
def list_datasets() -> None:
    """Show each dataset's state, size, source and terms."""
    from .data_tables import build_dataset_list

    build_dataset_list().print()


@app.command("fetch")
def fetch_dataset(name: Name) -> None:
    """Download a dataset, check it and prepare it."""
    from ...datasets import registry
    from .data_tables import print_dataset_tables

    print_dataset_tables(registry.fetch_dataset(name, retry_categories=True))


@app.command("stats")
def print_statistics(
    name: Name,
    file_format: Annotated[Literal["table", "csv"], Option("--format")] = "table",
) -> None:
    """Count users, items and interactions at each stage."""
    from ...datasets import registry, store
    from ...datasets.statistics import compute_stage_statistics
    from ..experiments.sa_caisr.table1 import build_table1

    info = registry.fetch_dataset(name)
    dataset = store.read_dataset(store.get_prepared_path(name))
    if file_format == "csv":
        compute_stage_statistics(dataset).assign(origin=info.origin).to_csv(sys.stdout, index=False)
    else:
        build_table1(dataset).print()


@app.command("import")
@add_read_options
def import_files(
    files: LogFiles,
    name: Annotated[str, Option(metavar="D", help="The dataset's name.")],
    stage: Annotated[
        str | None, Option(metavar="COL", help="Take each row's stage from this column.")
    ] = None,
    from_: FirstDay = None,
    until: LastDay = None,
    like: Annotated[
        str | None, Option(metavar="DATASET", help="Take that dataset's raw layout and recipe.")
    ] = None,
    split: Annotated[
        Literal["blocks", "day", "week", "month", "leave-last-two", "ader-weeks", "ader-days"]
        | None,
        Option(help="Default: blocks."),
    ] = None,
    cut: Annotated[
        str | None, Option(metavar="DATE,DATE,…", help="Start a new stage at each of these dates.")
    ] = None,
    session_gap: Annotated[
        str | None, Option(metavar="30m", help="End a user's session after this much inactivity.")
    ] = None,
    min_events: Annotated[
        int | None, Option(metavar="K", help="Drop items, then users, with fewer events.")
    ] = None,
    iterate: Annotated[
        bool, Option("--iterate", help="Repeat the filter until it drops nothing: a true k-core.")
    ] = False,
    max_length: Annotated[
        int | None, Option(metavar="L", help="The most events that a model sees. Default: 50.")
    ] = None,
    replace: Annotated[bool, Option("--replace", help="Overwrite a dataset of that name.")] = False,
    **read_options: Any,
) -> None:
    """Import your own log as a dataset."""
    from ...datasets.importing import import_log
    from .data_tables import print_dataset_tables

    info = import_log(
        files,
        name,
        stage=stage,
        from_=from_,
        until=until,
        like=like,
        split=split,
        cut=cut,
        session_gap=session_gap,
        min_events=min_events,
        iterate=iterate,
        max_length=max_length,
        replace=replace,
        quiet=True,
        **read_options,
    )
    print(info.summary, end="\n\n")
    print_dataset_tables(info)


@app.command("append")
@add_read_options
def append_files(
    name: Name, files: LogFiles, from_: FirstDay = None, until: LastDay = None, **read_options: Any
) -> None:
    """Add new events to an imported dataset, as new stages.

    The files are read with the import's options. An option given here replaces the import's.
    """
    from ...datasets.appending import append_log
    from .data_tables import print_dataset_tables

    info = append_log(files, name, from_=from_, until=until, quiet=True, **read_options)
    print(info.summary, end="\n\n")
    print_dataset_tables(info)
