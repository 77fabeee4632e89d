"""`isrbench tune`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from ..extras import require_extra
from . import options


def tune(
    dataset: Annotated[str, Option(metavar="D", help="The dataset.")],
    method: options.Methods,
    trials: Annotated[int, Option(min=1, metavar="N", help="The most trials for each method.")],
    stages: Annotated[int, Option(min=1, metavar="N", help="Validate on updates 1 to N.")] = 1,
    seed: Annotated[int, Option(min=0, help="Seeds the training and the search.")] = 0,
    assignments: options.Assignments = None,
    settings: options.SettingsFile = None,
    results: options.Results = options.DEFAULT_RESULTS,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", dir_okay=False, help="Default: in the results directory's tuning/."),
    ] = None,
    jobs: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Trials at a time. Default: 1, or all of a cluster."),
    ] = None,
    threads: options.Threads = None,
    device: options.Device = "auto",
    scheduler: options.Scheduler = None,
) -> None:
    """Search each method's ranges on validation data, and write settings for `run`."""
    require_extra("tune", "optuna", "tomli_w")
    from ..matrix import read_settings
    from ..runner.display import print_message
    from ..tuning.tune import tune_methods

    path = tune_methods(
        dataset,
        options.split_names(method, "--method"),
        trial_count=trials,
        updates=stages,
        seed=seed,
        settings=read_settings(settings, assignments or []),
        results_directory=results,
        output_path=out,
        jobs=jobs,
        threads=threads,
        device=device,
        scheduler=scheduler,
    ).settings_path
    print(path.read_text("utf-8"), end="")
    command = ["isrbench", "run", "--dataset", dataset, "--method", method, "--settings", str(path)]
    if results != options.DEFAULT_RESULTS:
        command += ["--results", str(results)]
    print_message(f"Wrote {path}. Use it with: {shlex.join(command)}")
