"""Options that several commands share."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from ...datasets.errors import InputError
from ..defaults import DEFAULT_REPORTS as DEFAULT_REPORTS
from ..defaults import DEFAULT_RESULTS as DEFAULT_RESULTS

if TYPE_CHECKING:
    from ..storage.selection import RunFilter

Results = Annotated[Path, Option(metavar="DIR", file_okay=False, help="The results directory.")]
Out = Annotated[Path, Option(metavar="DIR", file_okay=False, help="The output directory.")]
Methods = Annotated[
    str, Option(metavar="M[,M…]", help="Names, FILE.py:CLASS or module:Class, separated by commas.")
]
DatasetFilter = Annotated[
    str | None, Option(metavar="D[,D…]", help="Only the runs on these datasets.")
]
MethodFilter = Annotated[
    str | None, Option(metavar="M[,M…]", help="Only the runs of the methods with these names.")
]
Seeds = Annotated[str, Option(metavar="0,1,2", help="Seeds, separated by commas.")]
Stages = Annotated[int | None, Option(min=0, metavar="N", help="Stop after update N.")]
Assignments = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="[METHOD.]KEY=VALUE", help="Override a setting. Repeat for other keys."
    ),
]
SettingsFile = Annotated[
    Path | None, Option(metavar="FILE", exists=True, dir_okay=False, help="Settings, as TOML.")
]
Jobs = Annotated[
    int | None, Option(min=1, metavar="N", help="Processes at a time. Default: one for each core.")
]
Threads = Annotated[
    int | None,
    Option(min=1, metavar="N", help="Threads for each process. Default: cores / jobs."),
]
Device = Annotated[Literal["auto", "cpu", "cuda"], Option(help="Where to train.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
]


def split_names(text: str, option: str) -> list[str]:
    """Split `text`, the value of `option`, at commas outside parentheses."""
    names = [name.strip() for name in re.split(r",(?![^()]*\))", text) if name.strip()]
    if not names:
        raise InputError(f"{option} is empty.")
    return names


def parse_run_filter(dataset: str | None, method: str | None) -> "RunFilter":
    """Parse `dataset` and `method`, the values of `--dataset` and `--method`. None selects all."""
    from ..storage.selection import RunFilter  # Slow to import, and `--help` does not need it.

    return RunFilter(
        [] if dataset is None else split_names(dataset, "--dataset"),
        [] if method is None else split_names(method, "--method"),
    )


def parse_grid(assignments: list[str]) -> dict[str, list[str]]:
    """Parse `assignments`, the values of `--grid`, into each key's values."""
    grid = {}
    for assignment in assignments:
        key, separator, values = (part.strip() for part in assignment.partition("="))
        if not (key and separator):
            raise InputError(f"--grid takes [METHOD.]KEY=V1,V2,…, not {assignment!r}.")
        if key in grid:
            raise InputError(f"--grid has {key} twice. List its values once, separated by commas.")
        grid[key] = split_names(values, f"--grid {key}")
    return grid


def split_seeds(text: str) -> list[int]:
    """Parse `text`, the value of `--seeds`."""
    seeds = split_names(text, "--seeds")
    if not all(seed.isdecimal() for seed in seeds):
        raise InputError(f"--seeds takes non-negative integers, such as 0,1,2, not {text!r}.")
    return [int(seed) for seed in seeds]
