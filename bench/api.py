"""The commands as functions that return DataFrames. Bad input raises `InputError`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Annotated, Any, Literal, Unpack

import pandas as pd
from pydantic import Field, NonNegativeInt, PositiveInt, TypeAdapter, ValidationError

from ..baselines.recommender import DEFAULT_TOP_K, Recommender
from ..datasets.appending import append_log
from ..datasets.errors import InputError
from ..datasets.files import write_file
from ..datasets.import_options import LogLike, ReadOptions
from ..datasets.importing import import_log
from .analysis.case_metrics import evaluate_store
from .contract import check_contract
from .defaults import DEFAULT_REPORTS, DEFAULT_RESULTS
from .evaluation.metrics import CUTOFFS
from .experiments.report import load_report_records, summarize_store, write_full_report
from .experiments.results_table import FORMATS_BY_SUFFIX, Selection, build_results_table
from .extras import require_extra
from .matrix import add_grid, build_matrix, flatten_settings, read_settings
from .models.fitting import TrainingError, fit_model
from .runner.display import print_message
from .runner.resources import Resources
from .runner.runner import run_matrix
from .storage.cleanup import CleanupResult, delete_checkpoints
from .storage.export import build_stage_frame
from .storage.selection import RunFilter
from .storage.store import Store

__all__ = [
    "InputError",
    "RunError",
    "append_log",
    "check_method",
    "clean",
    "compare",
    "evaluate",
    "fit",
    "import_log",
    "load",
    "recommend",
    "report",
    "run",
    "table",
    "tune",
]

Names = str | Sequence[str]
# Such as {"dropout": 0.1, "ewc": {"strength": 100}}, or the path of a TOML file.
SettingsLike = Mapping[str, Any] | str | Path | None
Device = Literal["auto", "cpu", "cuda"]
_SEEDS_AND_STAGES = TypeAdapter(
    tuple[Annotated[list[NonNegativeInt], Field(min_length=1)], NonNegativeInt | None]
)
_CUTOFFS_AND_STAGES = TypeAdapter(
    tuple[Annotated[list[PositiveInt], Field(min_length=1)], NonNegativeInt | None]
)


class RunError(RuntimeError):
    """Some runs failed or could not start. The others finished and are stored."""


def run(
    datasets: Names,
    methods: Names,
    *,
    seeds: Sequence[int] = (0,),
    stages: int | None = None,
    settings: SettingsLike = None,
    grid: Mapping[str, Any] | None = None,
    results: str | Path = DEFAULT_RESULTS,
    jobs: int | None = None,
    threads: int | None = None,
    device: Device = "auto",
    scheduler: str | None = None,
) -> pd.DataFrame:
    """Train the stages that are not recorded yet, and return a row for each run and stage.

    Args:
        datasets: A dataset name, or a list of them.
        methods: A method name, `FILE.py:CLASS` or `module:Class`, or a list of them.
        seeds: Each dataset and method runs once for each seed.
        stages: The last update to run. None runs all.
        settings: Overrides such as `{"dropout": 0.1, "ewc": {"strength": 100}}`, or a TOML file.
        grid: Lists of values, such as `{"dropout": [0.1, 0.3], "ewc": {"strength": [1, 10]}}`.
            A method runs every combination, up to 1,000. They take precedence over `settings`.
        results: The results directory.
        jobs: Worker processes at a time. None starts one for each core or GPU.
        threads: Threads for each worker process.
        device: Where to train.
        scheduler: The address of a Dask scheduler, whose workers then run the jobs.

    Raises:
        RunError: If a run failed, after the others have finished.
    """
    seeds, stages = _validate_seeds_and_stages(seeds, stages)
    resources = Resources.from_options(jobs, threads, device, scheduler)
    if not isinstance(grid, Mapping | None):
        raise InputError(f"grid must map settings to lists of values, not {grid!r}.")
    overrides = add_grid(_parse_settings(settings), grid or {})
    matrix = build_matrix(_parse_names(datasets), _parse_names(methods), seeds, overrides)
    records, problems = run_matrix(matrix, Store(Path(results)), resources, stages)
    if problems:
        raise RunError("\n".join(problems))
    rows = build_stage_frame(records)
    return rows if stages is None else rows[rows.stage <= stages].reset_index(drop=True)


def load(results: str | Path = DEFAULT_RESULTS) -> pd.DataFrame:
    """Return a row for each run and stage in the directory `results`, as `export` writes."""
    return build_stage_frame(Store(Path(results)).require_records())


def evaluate(
    results: str | Path = DEFAULT_RESULTS,
    *,
    cutoffs: Sequence[int] = CUTOFFS,
    by: Literal["repeat", "popularity", "item-age", "prefix-length"] | None = None,
    exclude_seen: bool = False,
    datasets: Names | None = None,
    methods: Names | None = None,
    stages: int | None = None,
) -> pd.DataFrame:
    """Return mean accuracy over the updates from stored ranks, a row for each run and slice.

    Runs without ranks are named on standard error, and in the frame's `attrs["skipped"]`.

    Args:
        results: The results directory.
        cutoffs: The values of K in `recall@K`, `mrr@K` and `ndcg@K`.
        by: How to slice the test cases. None gives one slice, "all".
        exclude_seen: Whether to rank without the prefix's items. A seen target is then a miss.
        datasets: Only the runs on these datasets.
        methods: Only the runs of these methods.
        stages: The last update to include. None includes all that a run has.
    """
    try:
        cutoffs, stages = _CUTOFFS_AND_STAGES.validate_python((cutoffs, stages))
    except ValidationError as error:
        raise InputError(
            "cutoffs takes a list of positive integers and stages a non-negative integer, not "
            f"{cutoffs!r} and {stages!r}."
        ) from error
    evaluation = evaluate_store(
        Store(Path(results)),
        _parse_run_filter(datasets, methods),
        cutoffs=cutoffs,
        by=by,
        exclude_seen=exclude_seen,
        updates=stages,
    )
    for message in evaluation.skipped:
        print_message(message, "yellow")
    evaluation.rows.attrs["skipped"] = evaluation.skipped
    return evaluation.rows


def compare(
    results: str | Path = DEFAULT_RESULTS,
    *,
    stages: int | None = None,
    reference: bool | None = None,
) -> pd.DataFrame:
    """Return mean accuracy and cost over the same updates, a row for each dataset and method.

    Args:
        results: The results directory.
        stages: The last update to include. None includes as many as the longest run has.
        reference: Whether to add the reference records. None adds them beside a user's method.
    """
    return summarize_store(Store(Path(results)), stages, reference)


def report(
    results: str | Path = DEFAULT_RESULTS,
    out: str | Path = DEFAULT_REPORTS,
    *,
    stages: int | None = None,
    reference: bool | None = None,
    papers: bool | None = None,
) -> Path:
    """Write the report into the directory `out`, and return the path of its HTML page.

    `results`, `stages` and `reference` are as for `compare`. `papers` is whether to judge the
    papers' claims. None does so unless `results` has a run on a user's data or of a user's method.
    """
    return write_full_report(Store(Path(results)), Path(out), stages, reference, papers)


def table(
    results: str | Path = DEFAULT_RESULTS,
    *,
    datasets: Names | None = None,
    methods: Names | None = None,
    metrics: Names | None = None,
    highlight: str | None = None,
    stages: int | None = None,
    reference: bool | None = None,
    out: str | Path | None = None,
) -> pd.DataFrame:
    """Return a results table's numbers, a row for each dataset, metric and method.

    Prints its caveats to standard error. `results`, `stages` and `reference` are as for `compare`.

    Args:
        datasets: Dataset names, in column order. None takes all.
        methods: Method names or row labels, in row order. None takes all.
        metrics: Such as "recall@20". None takes the three metrics at 20.
        highlight: The method to test against the best other one. None takes a user's only method.
        out: A .tex, .md or .csv file that gets the table.
    """
    if out is not None and Path(out).suffix not in FORMATS_BY_SUFFIX:
        raise InputError(f"out must end in {', '.join(FORMATS_BY_SUFFIX)}, not {str(out)!r}.")
    datasets, methods, metrics = (
        None if each is None else _parse_names(each) for each in (datasets, methods, metrics)
    )
    records = load_report_records(Store(Path(results)), stages, reference)
    result = build_results_table(records, Selection(datasets, methods, metrics, highlight), stages)
    for note in result.caveats:
        print_message(str(note))
    if out is not None:
        write_file(Path(out), result.format_text(FORMATS_BY_SUFFIX[Path(out).suffix]).encode())
    return result.frame


def tune(
    dataset: str,
    methods: Names,
    *,
    trials: int,
    out: str | Path,
    stages: int = 1,
    seed: int = 0,
    settings: SettingsLike = None,
    results: str | Path = DEFAULT_RESULTS,
    jobs: int | None = None,
    threads: int | None = None,
    device: Device = "auto",
    scheduler: str | None = None,
) -> pd.DataFrame:
    """Search hyperparameters on validation data, and return a row for each trial.

    Args:
        dataset: A dataset name.
        methods: As for `run`.
        trials: The most trials for each method.
        out: The TOML file that gets the best settings, for the `settings` of `run`.
        stages: The objective is the mean validation score over updates 1 to `stages`.
        seed: Seeds the training and the search.
        settings: As for `run`. These keys are fixed, and are not searched.
        results: The results directory, which keeps the finished trials.
        jobs: Trials at a time. None means 1, or on a cluster one for each worker thread.
        threads: Threads for each trial. None divides the cores among `jobs`.
        device: Where to train.
        scheduler: The address of a Dask scheduler, whose workers then run the trials.
    """
    require_extra("tune", "optuna", "tomli_w")
    from .tuning.tune import tune_methods

    return tune_methods(
        dataset,
        _parse_names(methods),
        trial_count=trials,
        updates=stages,
        seed=seed,
        settings=_parse_settings(settings),
        results_directory=Path(results),
        output_path=Path(out),
        jobs=jobs,
        threads=threads,
        device=device,
        scheduler=scheduler,
    ).trials


def check_method(method: str, *, settings: SettingsLike = None) -> pd.DataFrame:
    """Check the contract of `method` under `settings`, which are as for `run`.

    Returns a row for each check, with the columns `check`, `status` and `detail`.
    """
    (name,) = _parse_names([method])
    return pd.DataFrame(map(asdict, check_contract(name, _parse_settings(settings))))


def fit(
    dataset: str,
    method: str,
    out: str | Path,
    *,
    seed: int = 0,
    stages: int | None = None,
    settings: SettingsLike = None,
    results: str | Path = DEFAULT_RESULTS,
    jobs: int | None = None,
    threads: int | None = None,
    device: Device = "auto",
    scheduler: str | None = None,
) -> Path:
    """Train `method` through the newest stage of `dataset`, and save it in the directory `out`.

    Returns that directory, for `Recommender.load`. The other parameters are as for `run`.

    Raises:
        RunError: If training failed.
    """
    if not (isinstance(dataset, str) and isinstance(method, str)):
        raise InputError(f"fit takes one dataset name and one method name: {dataset=}, {method=}.")
    (seed,), stages = _validate_seeds_and_stages([seed], stages)
    try:
        fit_model(
            dataset,
            method,
            Path(out),
            seed=seed,
            updates=stages,
            settings=_parse_settings(settings),
            store=Store(Path(results)),
            resources=Resources.from_options(jobs, threads, device, scheduler),
        )
    except TrainingError as error:
        raise RunError(str(error)) from error
    return Path(out)


def recommend(
    model: str | Path,
    log: LogLike,
    *,
    top_k: int = DEFAULT_TOP_K,
    exclude_seen: bool = False,
    trust_code: bool = False,
    device: Device = "cpu",
    **read_options: Unpack[ReadOptions],
) -> pd.DataFrame:
    """Return `user_id`, `rank`, `item_id` and `score` for each user of `log`, from `model`.

    Prints the counts of skipped items and users to standard error. The parameters are those of
    `Recommender.load` and `Recommender.recommend_log`.
    """
    recommender = Recommender.load(model, trust_code=trust_code, device=device)
    result = recommender.recommend_log(log, top_k, exclude_seen=exclude_seen, **read_options)
    print_message(result.summary)
    return result.to_frame()


def clean(
    results: str | Path = DEFAULT_RESULTS,
    *,
    datasets: Names | None = None,
    methods: Names | None = None,
    unfinished: bool = False,
    dry_run: bool = False,
) -> pd.DataFrame:
    """Delete the checkpoints of finished runs, and return a row for each checkpoint.

    Args:
        results: The results directory.
        datasets: Only the runs on these datasets.
        methods: Only the runs of these methods.
        unfinished: Whether to include the runs that have stages left.
        dry_run: Whether to only report each `outcome`, and delete nothing.
    """
    cleaned = delete_checkpoints(
        Store(Path(results)),
        _parse_run_filter(datasets, methods),
        include_unfinished=unfinished,
        dry_run=dry_run,
    )
    return pd.DataFrame(map(asdict, cleaned), columns=[each.name for each in fields(CleanupResult)])


def _validate_seeds_and_stages(
    seeds: Sequence[int], stages: int | None
) -> tuple[list[int], int | None]:
    try:
        return _SEEDS_AND_STAGES.validate_python((seeds, stages))
    except ValidationError as error:
        rules = (
            f"seeds takes a list of non-negative integers, such as [0, 1], not {seeds!r}.",
            f"stages takes a non-negative integer, not {stages!r}.",
        )
        raise InputError(rules[int(error.errors()[0]["loc"][0])]) from error


def _parse_names(names: Names) -> list[str]:
    listed = list(names) if isinstance(names, Sequence) and not isinstance(names, str) else [names]
    if not listed or not all(isinstance(name, str) for name in listed):
        raise InputError(
            f"Expected a name or a list of names, not {names!r}. A user's method runs in "
            "another process, so save it in a file and pass 'FILE.py:CLASS'."
        )
    return listed


def _parse_run_filter(datasets: Names | None, methods: Names | None) -> RunFilter:
    return RunFilter(*([] if each is None else _parse_names(each) for each in (datasets, methods)))


def _parse_settings(settings: SettingsLike) -> dict[str, Any]:
    if isinstance(settings, str | Path):
        return read_settings(Path(settings), [])
    return flatten_settings(settings or {})
