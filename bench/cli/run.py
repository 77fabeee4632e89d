"""`isrbench run` and `isrbench reproduce`."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option, secho

from ...datasets.errors import InputError
from . import options
from .options import split_names, split_seeds

if TYPE_CHECKING:
    from ..experiments.reproduce import Request
    from ..runner.runner import Plan
    from .child_calls import DeferredCall

TargetName = Literal[
    "table1",
    "table2",
    "table3",
    "table4",
    "table5",
    "figure3",
    "figure4",
    "beta2",
    "robustness",
    "all",
]


def run_methods(
    dataset: Annotated[str, Option(metavar="D[,D…]", help="Datasets, separated by commas.")],
    method: options.Methods,
    seeds: options.Seeds = "0",
    stages: options.Stages = None,
    assignments: options.Assignments = None,
    grid: Annotated[
        list[str] | None,
        Option(
            metavar="[METHOD.]KEY=V1,V2,…",
            help="Run each value. Repeat for other keys, up to 1,000 combinations.",
        ),
    ] = None,
    settings: options.SettingsFile = None,
    results: options.Results = options.DEFAULT_RESULTS,
    jobs: options.Jobs = None,
    threads: options.Threads = None,
    device: options.Device = "auto",
    scheduler: options.Scheduler = None,
) -> None:
    """Train methods on datasets, skipping finished work, and print their accuracy."""
    resource_options = jobs, threads, device, scheduler
    build_request = partial(
        _build_request,
        dataset,
        method,
        seeds,
        stages,
        assignments,
        settings,
        results,
        resource_options,
        grid,
    )
    _execute_command(partial(_plan_command, build_request), scheduler)


def reproduce_target(
    target: Annotated[TargetName, Argument(help="What to reproduce.")],
    demo: Annotated[bool, Option("--demo", help="Use the synthetic demo data.")] = False,
    dataset: Annotated[
        str | None, Option(metavar="D[,D…]", help="Default: the paper's datasets.")
    ] = None,
    method: Annotated[
        str | None, Option(metavar="M[,M…]", help="Only these of its methods.")
    ] = None,
    out: options.Out = options.DEFAULT_REPORTS,
    seeds: options.Seeds = "0",
    stages: options.Stages = None,
    assignments: options.Assignments = None,
    settings: options.SettingsFile = None,
    results: options.Results = options.DEFAULT_RESULTS,
    jobs: options.Jobs = None,
    threads: options.Threads = None,
    device: options.Device = "auto",
    scheduler: options.Scheduler = None,
) -> None:
    """Train what a paper's table or figure needs, and render it."""
    if demo and dataset not in (None, "demo"):
        raise InputError("Give --demo or --dataset, not both.")
    dataset, resource_options = "demo" if demo else dataset, (jobs, threads, device, scheduler)
    build_request = partial(
        _build_request,
        dataset,
        method,
        seeds,
        stages,
        assignments,
        settings,
        results,
        resource_options,
    )
    _execute_command(partial(_plan_command, build_request, (target, out)), scheduler)


def _build_request(
    datasets: str | None,
    methods: str | None,
    seeds: str,
    updates: int | None,
    assignments: list[str] | None,
    settings: Path | None,
    results: Path,
    resource_options: tuple[int | None, int | None, str, str | None],
    grid: list[str] | None = None,
) -> "Request":
    from ..experiments.reproduce import Request
    from ..matrix import read_settings
    from ..runner.resources import Resources
    from ..storage.store import Store

    return Request(
        None if datasets is None else split_names(datasets, "--dataset"),
        None if methods is None else split_names(methods, "--method"),
        split_seeds(seeds),
        read_settings(settings, assignments or [], options.parse_grid(grid or [])),
        updates,
        Store(results),
        Resources.from_options(*resource_options),
    )


def _plan_command(
    build_request: Callable[[], "Request"], target_and_directory: tuple[str, Path] | None = None
) -> tuple["Plan", "DeferredCall"]:
    from ..experiments.reproduce import plan_request, plan_target
    from .child_calls import DeferredCall

    request = build_request()
    plan, show_results = (
        plan_target(*target_and_directory, request)
        if target_and_directory
        else plan_request(request)
    )
    return plan, DeferredCall(show_results)


def _execute_command(
    plan_command: Callable[[], tuple["Plan", "DeferredCall"]], scheduler: str | None
) -> None:
    """Plan and render in children, so that this process waits for the jobs without PyTorch."""
    from ..runner.forking import FORK_SERVER
    from ..runner.runner import execute_plan
    from .child_calls import call_in_child

    with nullcontext() if scheduler else FORK_SERVER:  # a cluster's jobs do not use this server
        plan, show_results = call_in_child(plan_command)
        errors = execute_plan(plan)
        call_in_child(show_results)
    for error in errors:
        secho(f"Error: {error}", fg="red", err=True)
    raise Exit(1 if errors else 0)
