"""Gives each method the same budget of trials, and writes the best settings as TOML."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ...baselines.registry import find_methods
from ...datasets.errors import InputError
from ..matrix import expand_matrix, fetch_all, resolve_overrides
from ..run_spec import BACKBONE, TUNED
from ..runner.executors import create_executor
from ..runner.resources import Resources
from ..storage.format import Tuning
from ..storage.store import Store
from .scheduling import run_trials
from .search import Search
from .settings_file import read_tuned_settings, write_tuned_settings


@dataclass(frozen=True)
class TuningResult:
    """The path of the settings file, and a DataFrame with a row for each trial."""

    settings_path: Path
    trials: pd.DataFrame


def tune_methods(
    dataset: str,
    methods: Sequence[str],
    *,
    trial_count: int,
    updates: int,
    seed: int,
    settings: Mapping[str, Any],
    results_directory: Path,
    output_path: Path | None,
    jobs: int | None,
    threads: int | None,
    device: str,
    scheduler: str | None,
) -> TuningResult:
    """Search each method's hyperparameters, with a process for each trial.

    Args:
        dataset: A dataset name.
        methods: Method names or plugin references.
        trial_count: Trials for each method, unless its search space has fewer points.
        updates: The objective is the mean validation score over updates 1 to `updates`.
        seed: Seeds the training and the sampler.
        settings: Fixed overrides, as for `build_matrix`. Their keys are not searched.
        results_directory: Finished trials are kept in its `tuning` subdirectory.
        output_path: The TOML file to write. None chooses a name in that subdirectory.
        jobs: Trials at a time. None means 1, or on a cluster one for each worker thread.
        threads: The threads of each trial. None divides the cores among `jobs`.
        device: "auto", "cpu" or "cuda".
        scheduler: The address of a Dask scheduler, or None to run on this machine.
    """
    if trial_count < 1 or updates < 1 or seed < 0:
        raise InputError(
            "Tuning requires trials >= 1, stages >= 1 and seed >= 0, "
            f"not {trial_count}, {updates} and {seed}."
        )
    if jobs is None and not scheduler:  # the sampler does best when it knows every earlier result
        jobs = 1
    resources = Resources.from_options(jobs, threads, device, scheduler)
    overrides = resolve_overrides(find_methods(methods), settings)
    datasets, problems = fetch_all([dataset])
    matrix = expand_matrix(datasets, overrides, [seed])
    if problems := problems + matrix.problems:
        raise InputError(" ".join(problems))
    searches = [Search.from_run(run, overrides[run.method], updates) for run in matrix.runs]
    names = "+".join(search.run_spec.method.name for search in searches)
    tuning_directory = results_directory / "tuning"
    output_path = output_path or tuning_directory / f"{dataset}-{names[:150]}.toml"
    output_path.parent.mkdir(parents=True, exist_ok=True)  # fail before the first trial
    read_tuned_settings(output_path)

    trials_by_search, store = [], Store(results_directory)
    with closing(create_executor(resources)) as executor:
        for search in searches:
            trials_by_search.append(trials := run_trials(search, trial_count, store, executor))
            if not any(trial.state == "complete" for trial in trials):
                name = search.run_spec.method.name
                raise InputError(f"Every trial of {name} diverged. Narrow its search_space.")

    tables, rows = {}, []
    for search, trials in zip(searches, trials_by_search, strict=True):
        name = search.run_spec.method.name
        complete = [trial for trial in trials if trial.state == "complete"]
        best = max(complete, key=lambda trial: trial.objective or 0)
        tuning = Tuning(
            dataset=dataset,
            trials=len(trials),
            updates=search.updates,
            seed=seed,
            values=best.values,
        )
        tables[name] = search.run_spec.changes | best.values | {TUNED: tuning.model_dump()}
        if backbone := search.run_spec.backbone_source:
            tables[name][BACKBONE] = backbone.reference
        rows += [
            {"method": name, "trial": number, "state": trial.state, "validation": trial.objective}
            | {"best": trial is best, **trial.values}
            for number, trial in enumerate(trials, 1)
        ]
    write_tuned_settings(output_path, tables, tuning_directory / "replaced")
    return TuningResult(output_path, pd.DataFrame(rows))
