"""The options of every command that reads a log."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...datasets.readers.layout import TieOrder

LogFiles = Annotated[
    list[Path],
    Argument(
        metavar="FILE…",
        help="CSV, TSV, JSON Lines, Parquet or .inter, possibly compressed; or a directory.",
    ),
]
_Column = Annotated[str | None, Option(metavar="COL", help="Needed only for an unusual name.")]


def add_read_options[CommandT: Callable[..., None]](command: CommandT) -> CommandT:
    """Show Typer an option for each key of `ReadOptions`, in place of `**kwargs` of `command`."""
    signature = inspect.signature(command)
    *parameters, _ = signature.parameters.values()
    parameters += inspect.signature(_declare_read_options).parameters.values()
    vars(command)["__signature__"] = signature.replace(parameters=parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _declare_read_options(
    *,
    user: _Column = None,
    item: _Column = None,
    time: Annotated[
        str | None, Option(metavar="COL[,COL]", help="The time, or a date and a time of day.")
    ] = None,
    category: _Column = None,
    columns: Annotated[
        str | None,
        Option(metavar="NAMES", help="For a file without a header, such as user,item,,event,time."),
    ] = None,
    file_order: Annotated[
        bool, Option("--file-order", help="Use no times: the rows are in chronological order.")
    ] = False,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="If not UTF-8, such as latin-1 or utf-16.")
    ] = None,
    time_format: Annotated[
        str | None, Option(metavar="FORMAT", help="For ambiguous dates, such as '%d/%m/%Y'.")
    ] = None,
    ties: Annotated[
        TieOrder | None,
        Option(help="How the file lists the events of one time, or shuffle if it is unknown."),
    ] = None,
    keep_duplicates: Annotated[
        bool | None,
        Option(
            "--keep-duplicates/--drop-duplicates",
            help="Rows that repeat a user, item and time. Default: drop them, but stop if the "
            "times are whole days.",
        ),
    ] = None,
    where: Annotated[
        list[str] | None,
        Option(metavar="COL=V1,V2", help="Keep these rows, or with != drop them. May be repeated."),
    ] = None,
    skip_missing: Annotated[
        bool, Option("--skip-missing", help="Drop rows with no user, item or time.")
    ] = False,
) -> None:
    """Only the signature is used."""
