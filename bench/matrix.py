"""Expands dataset names, method names, seeds and overrides into a list of runs."""

import math
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from ..baselines.registry import MethodType, find_methods
from ..datasets.columns import TIME
from ..datasets.errors import InputError
from ..datasets.registry import check_dataset_name, fetch_dataset
from ..datasets.staged import DatasetInfo
from ..datasets.store import get_prepared_path, has_column
from .run_spec import BACKBONE, TUNED, RunSpec, list_setting_keys, parse_settings

MAX_GRID_SIZE = 1000  # combinations of values for one method


class Axis(tuple[Any, ...]):
    """The values of a setting in a grid. As an override, it gives one run for each."""


class _FlagValue(str):
    """A value from `--set`. Unlike a file's, it is always meant for this run."""


@dataclass(frozen=True)
class Matrix:
    """The `runs` that can start, and an error message in `problems` for those that cannot."""

    runs: list[RunSpec]
    problems: list[str]

    def __add__(self, other: "Matrix") -> "Matrix":
        runs, problems = self.runs + other.runs, self.problems + other.problems
        return Matrix(list(dict.fromkeys(runs)), list(dict.fromkeys(problems)))


def build_matrix(
    datasets: Sequence[str],
    methods: Sequence[str],
    seeds: Sequence[int] = (0,),
    settings: Mapping[str, Any] | None = None,
) -> Matrix:
    """Return the product of `datasets`, `methods` and `seeds`, fetching any missing dataset.

    `settings` has keys such as `dropout`, for every method that has it, or `ewc.dropout`.
    """
    overrides = resolve_overrides(find_methods(methods), settings or {})
    available, problems = fetch_all(datasets)
    return Matrix([], problems) + expand_matrix(available, overrides, seeds)


def expand_matrix(
    datasets: Sequence[DatasetInfo],
    overrides: Mapping[MethodType, Mapping[str, Any]],
    seeds: Sequence[int],
    variants: Sequence[Mapping[str, Any]] = ({},),
) -> Matrix:
    """Return the product of `datasets`, the methods of `overrides`, `variants` and `seeds`.

    Each of `variants` takes precedence over a method's overrides, whose axes are expanded too.
    """
    runs, problems = [], []
    combinations = [(m, values) for m in overrides for values in expand_grid(overrides[m])]
    for info, (method, values), variant, seed in product(datasets, combinations, variants, seeds):
        run = RunSpec.from_overrides(info, method, seed, {**values, **variant})
        if problem := _find_incompatibility(run):
            problems.append(problem)
        else:
            runs.append(run)
    return Matrix(runs, list(dict.fromkeys(problems)))


def expand_grid(overrides: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return `overrides` once for each combination of values from its `Axis` entries."""
    axes = {key: values for key, values in overrides.items() if isinstance(values, Axis)}
    if (size := math.prod(map(len, axes.values()))) > MAX_GRID_SIZE:
        raise InputError(
            f"The grid over {', '.join(axes)} has {size:,} combinations, and the limit for one "
            f"method is {MAX_GRID_SIZE:,}. Use fewer values, or `isrbench tune`."
        )
    return [{**overrides, **dict(zip(axes, each, strict=True))} for each in product(*axes.values())]


def _find_incompatibility(run: RunSpec) -> str | None:
    dataset_name = run.dataset.name
    if not run.protocol.supports_dataset(run.dataset):
        return f"{dataset_name} is split leave-last-two: it has no stages to update on."
    if run.method.requires_times(run.settings) and not has_column(
        get_prepared_path(dataset_name), TIME
    ):
        backbone = (
            f" with backbone={run.header.changes[BACKBONE]}" if BACKBONE in run.changes else ""
        )
        return f"{run.method.name}{backbone} needs timestamps, and {dataset_name} has none."
    return None


def fetch_all(
    names: Sequence[str], retry_categories: bool = False
) -> tuple[list[DatasetInfo], list[str]]:
    """Fetch the datasets `names`. Returns those available, and an error for each of the others."""
    for name in names:
        check_dataset_name(name)
    available, problems = [], []
    for name in dict.fromkeys(names):
        try:
            available.append(fetch_dataset(name, retry_categories=retry_categories))
        except InputError as error:
            problems.append(f"{name} is unavailable. {error}")
    return available, problems


def read_settings(
    file: Path | None, assignments: Sequence[str], grid: Mapping[str, Any] = {}
) -> dict[str, Any]:
    """Return the overrides of the command line, with keys such as `dropout` or `ewc.dropout`.

    Args:
        file: A TOML file with top-level keys, and a table for each method.
        assignments: `[METHOD.]KEY=VALUE` strings, which take precedence over `file`.
        grid: As for `add_grid`. No key may be in `assignments` too.
    """
    file_settings: dict[str, Any] = {}
    if file:
        try:
            document = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise InputError(f"{file} is not a TOML file: {error}") from error
        file_settings = flatten_settings(document)
    flags: dict[str, Any] = {}
    for assignment in assignments:
        key, separator, value = (part.strip() for part in assignment.partition("="))
        if not separator:
            raise InputError(f"--set takes key=value or method.key=value, not {assignment!r}.")
        _add_setting(flags, key, _FlagValue(value))
    if conflicts := sorted(flags.keys() & grid.keys()):
        raise InputError(f"{conflicts[0]} is in both --set and --grid. Give it to one of them.")
    return _override_settings(file_settings, flags | add_grid({}, grid))


def add_grid(settings: Mapping[str, Any], grid: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings`, overridden by an `Axis` for each list of values in `grid`."""
    axes = flatten_settings(grid)
    for key, values in axes.items():
        if isinstance(values, str) or not isinstance(values, Collection) or not len(values):
            raise InputError(f"grid[{key!r}] must be a non-empty list of values, not {values!r}.")
    return _override_settings(settings, {key: Axis(values) for key, values in axes.items()})


def _override_settings(settings: Mapping[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    # A method's table in `settings` would otherwise take precedence over an unqualified flag.
    return {k: v for k, v in settings.items() if k.rpartition(".")[2] not in flags} | flags


def flatten_settings(document: Mapping[str, Any]) -> dict[str, Any]:
    """Replace each method's table in `document` by keys such as `ewc.dropout`."""
    settings: dict[str, Any] = {}
    for name, entry in document.items():
        if isinstance(entry, Mapping):
            for key, value in entry.items():
                _add_setting(settings, f"{name}.{key}", value)
        else:
            _add_setting(settings, name, entry)
    return settings


def _add_setting(settings: dict[str, Any], key: str, value: Any) -> None:
    if key in settings and settings[key] != value:
        raise InputError(
            f"{key} is set to both {settings[key]} and {value}. A setting takes one value. "
            "`isrbench run --grid` runs several."
        )
    settings[key] = value


def resolve_overrides(
    methods: Sequence[MethodType], settings: Mapping[str, Any]
) -> dict[MethodType, dict[str, Any]]:
    """Distribute `settings` among `methods`, and validate them before any download.

    A key such as `dropout` applies to every method that has it. `ewc.dropout` applies to one, and
    takes precedence.
    """
    overrides: dict[MethodType, dict[str, Any]] = {method: {} for method in methods}
    settings = _drop_unused_tuning(settings, {method.name for method in methods})
    for name in sorted(settings, key=lambda name: "." in name):
        method_name, _, key = name.rpartition(".")
        if method_name:
            if not (targets := [method for method in methods if method.name == method_name]):
                raise InputError(
                    f"{name} is set, but {method_name} is not among the methods to run: "
                    f"{', '.join(method.name for method in methods)}."
                )
        elif not (targets := [m for m in methods if key in list_setting_keys(m)]):
            known = sorted({k for method in methods for k in list_setting_keys(method)})
            raise InputError(
                f"No method in this run has a setting {key!r}. They have: {', '.join(known)}."
            )
        for method in targets:
            overrides[method][key] = settings[name]
    for method, values in overrides.items():
        parsed = [parse_settings(method, each)[0] for each in expand_grid(values)]
        if BACKBONE in values:  # pinned now, so that every run gets the same source
            pinned = Axis(dict.fromkeys(getattr(each, BACKBONE) for each in parsed))
            values[BACKBONE] = pinned if len(pinned) > 1 else pinned[0]
    return overrides


def _drop_unused_tuning(settings: Mapping[str, Any], method_names: set[str]) -> dict[str, Any]:
    """A file of tuned settings may cover more methods than `method_names`."""
    tuned = {name.rpartition(".")[0] for name in settings if name.endswith(f".{TUNED}")}
    unused = tuned - method_names if tuned & method_names else set()
    return {
        name: value
        for name, value in settings.items()
        if name.rpartition(".")[0] not in unused or isinstance(value, _FlagValue | Axis)
    }
