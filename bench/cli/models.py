"""`isrbench fit`, `isrbench recommend` and `isrbench clean`."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from ...datasets.errors import InputError
from . import options
from .read_options import add_read_options


def fit_model(
    dataset: Annotated[str, Option(metavar="D", help="The dataset.")],
    method: Annotated[str, Option(metavar="M", help="A name, FILE.py:CLASS or module:Class.")],
    out: Annotated[Path, Option(metavar="DIR", file_okay=False, help="The model directory.")],
    seeds: Annotated[str, Option(metavar="N", help="One seed.")] = "0",
    stages: options.Stages = None,
    assignments: options.Assignments = None,
    settings: options.SettingsFile = None,
    results: options.Results = options.DEFAULT_RESULTS,
    jobs: options.Jobs = None,
    threads: options.Threads = None,
    device: options.Device = "auto",
    scheduler: options.Scheduler = None,
) -> None:
    """Train a method through the newest stage, reusing checkpoints, and save the model."""
    lists = options.split_names(dataset, "--dataset"), options.split_names(method, "--method")
    seed, *other_seeds = options.split_seeds(seeds)
    if other_seeds or max(map(len, lists)) > 1:
        raise InputError("fit saves one model: give one dataset, one method and one seed.")
    from ..matrix import read_settings
    from ..models import fitting
    from ..runner.resources import Resources
    from ..storage.store import Store

    try:
        fitting.fit_model(
            lists[0][0],
            lists[1][0],
            out,
            seed=seed,
            updates=stages,
            settings=read_settings(settings, assignments or []),
            store=Store(results),
            resources=Resources.from_options(jobs, threads, device, scheduler),
        )
    except fitting.TrainingError as error:
        sys.exit(f"Error: {error}")


@add_read_options
def recommend_items(
    model: Annotated[Path, Option(metavar="DIR", help="A directory that `fit` wrote.")],
    inputs: Annotated[
        list[Path],
        Option("--input", metavar="FILE", help="A log, as for `data import`. May be repeated."),
    ],
    top_k: Annotated[int, Option(min=1, metavar="K", help="Items for each user.")] = 20,
    exclude_seen: Annotated[
        bool, Option("--exclude-seen", help="Leave out the items that a user has in the input.")
    ] = False,
    file_format: Annotated[Literal["table", "csv", "jsonl"], Option("--format")] = "table",
    trust_code: Annotated[
        bool, Option("--trust-code", help="Execute the method or backbone that the model holds.")
    ] = False,
    device: Annotated[Literal["auto", "cpu", "cuda"], Option(help="Where to score.")] = "cpu",
    **read_options: Any,
) -> None:
    """Write each user's next items: user_id, rank, item_id and score."""
    from ...baselines import Recommender
    from ..rendering.table import escape_csv_formula

    recommender = Recommender.load(model, trust_code=trust_code, device=device)
    result = recommender.recommend_log(inputs, top_k, exclude_seen=exclude_seen, **read_options)
    print(result.summary, file=sys.stderr)
    if len(result.skipped_users) == len(result):
        raise InputError(
            f"The model knows none of the input's items, such as {min(result.unknown_items)!r}. "
            f"Its own ids are like {recommender.item_ids[0]!r}. Check --item and --model."
        )
    frame = result.to_frame()
    if file_format == "jsonl":
        frame.to_json(sys.stdout, orient="records", lines=True, double_precision=15)
    elif file_format == "csv":
        ids = frame[["user_id", "item_id"]]
        if not (escaped_ids := ids.map(escape_csv_formula)).equals(ids):
            print(
                "Ids that a spreadsheet would run as formulas start with an added apostrophe. "
                "--format jsonl writes them unchanged.",
                file=sys.stderr,
            )
        frame.assign(**escaped_ids).to_csv(sys.stdout, index=False)
    else:
        print(frame.to_string(index=False, float_format="{:.6g}".format))


def clean_checkpoints(
    results: options.Results = options.DEFAULT_RESULTS,
    dataset: options.DatasetFilter = None,
    method: options.MethodFilter = None,
    unfinished: Annotated[
        bool, Option("--unfinished", help="Also the runs that have stages left.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the sizes; delete nothing.")] = False,
) -> None:
    """Delete the checkpoints of finished runs. Extending such a run restarts it from stage 0."""
    from ..runner.display import format_count, format_size
    from ..storage.cleanup import CleanupOutcome, delete_checkpoints
    from ..storage.store import Store

    cleaned = delete_checkpoints(
        Store(results),
        options.parse_run_filter(dataset, method),
        include_unfinished=unfinished,
        dry_run=dry_run,
    )
    templates = {
        CleanupOutcome.DELETED: "Would free {}." if dry_run else "Freed {}.",
        CleanupOutcome.UNFINISHED: "Kept {} of unfinished runs, which --unfinished includes.",
        CleanupOutcome.IN_USE: "Kept {} that a runner is using.",
    }
    for outcome, template in templates.items():
        sizes = [result.byte_count for result in cleaned if result.outcome is outcome]
        if sizes or outcome is CleanupOutcome.DELETED:
            count = format_count(len(sizes), "checkpoint")
            print(template.format(f"{format_size(sum(sizes))} in {count}"))
