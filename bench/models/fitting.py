"""Trains one run through the dataset's newest stage, which the benchmark only tests on."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ...baselines.hardware import configure_temporarily
from ...baselines.method import Context, Method, State
from ...baselines.plugins import format_user_error
from ...baselines.strategies.frozen import Frozen
from ...datasets.errors import InputError
from ...datasets.staged import StagedDataset
from ...datasets.store import get_prepared_path, read_dataset, read_raw_ids
from ..evaluation.stage_loop import create_method, train_stages
from ..matrix import build_matrix
from ..run_spec import RunSpec
from ..runner.display import print_message
from ..runner.gpus import claim_device
from ..runner.resources import Resources
from ..runner.runner import execute_runs
from ..storage.store import Store
from .saving import check_can_save, save_model


class TrainingError(RuntimeError):
    """The method failed while it trained."""


def fit_model(
    dataset_name: str,
    method_name: str,
    output_directory: Path,
    *,
    seed: int,
    updates: int | None,
    settings: Mapping[str, Any],
    store: Store,
    resources: Resources,
) -> None:
    """Train a model and save it.

    Args:
        dataset_name: The dataset.
        method_name: A method name or a plugin reference.
        output_directory: Receives the model.
        seed: The run's seed.
        updates: The last stage to train on. None means the newest.
        settings: Overrides, as for `build_matrix`.
        store: Supplies checkpoints, and receives the missing stages that have a test stage.
        resources: Where to train. The stages after the last checkpoint train in this process.

    Raises:
        TrainingError: If the method raises an error, or its process fails.
    """
    matrix = build_matrix([dataset_name], [method_name], [seed], settings)
    if matrix.problems:
        raise InputError(" ".join(matrix.problems))
    (run,) = matrix.runs
    if not run.protocol.is_incremental:
        raise InputError(
            f"{run.method.name} never trains on a user's last two events ({run.protocol.label}). "
            "Fit an incremental method, such as retrain, with --set backbone=NAME."
        )
    check_can_save(run, output_directory)
    store.check_dataset(run.dataset)
    path = get_prepared_path(run.dataset.name)
    item_ids, dataset = read_raw_ids(path, "item"), read_dataset(path)
    if dataset.info.content_hash != run.dataset.content_hash:
        raise InputError(f"{run.dataset.name} changed while it was read. Start again.")

    # Frozen knows only the items of stage 0, so `recommend` must count the others as unknown.
    newest_stage = 0 if issubclass(run.method, Frozen) else run.dataset.stages - 1
    last_stage = newest_stage if updates is None else min(updates, newest_stage)
    is_resumable_chain = run.method.carries_state and run.method.resumable
    if is_resumable_chain and (failures := execute_runs([run], store, resources, last_stage)):
        raise TrainingError(f"{run} failed: {failures[run]}")
    stage = dataset.get_stage(last_stage, run.seed)
    with (
        claim_device(resources.device) as claimed,
        configure_temporarily(resources.threads, claimed.device),
    ):
        context = Context(run.seed, run.dataset.max_length, claimed.device)
        method = _train_remaining_stages(run, dataset, last_stage, store, context)
        save_model(run, method, stage, item_ids[: stage.items], output_directory)
    print_message(
        f"Saved {run} in {output_directory}: trained through stage {last_stage}, with "
        f"{stage.items:,} items."
    )


def _find_initial_state(
    run: RunSpec, last_stage: int, store: Store
) -> tuple[int, Callable[[], State] | None]:
    """Return the first stage left to train, and the `load_state` of `train_stages`."""
    first_stage = 0 if run.method.carries_state else last_stage
    if run.method.carries_state:
        recorded = store.find_resumable_stage(run.header)
        if recorded and recorded.stage <= last_stage:
            # A stale checkpoint of `last_stage` still lacks the update at that stage.
            first_stage = min(recorded.stage + 1, last_stage + (not recorded.is_stale))
            return first_stage, partial(store.load_checkpoint, run.header, recorded)
        print_message(f"{run}: no checkpoint applies, so it trains from stage 0.", "yellow")
    base = run.base if first_stage == 0 else None
    if base and (recorded := store.find_resumable_stage(base.header)):
        return 0, partial(store.load_checkpoint, base.header, recorded)
    return first_stage, None


def _train_remaining_stages(
    run: RunSpec, dataset: StagedDataset, last_stage: int, store: Store, context: Context
) -> Method[Any]:
    def report_stage(index: int) -> None:
        print_message(f"{run}, stage {index}: training, without a test")

    first_stage, load_state = _find_initial_state(run, last_stage, store)
    stages = range(first_stage, last_stage + 1)
    try:
        if load_state and not stages:
            method = create_method(run, context)
            method.restore(load_state())
        for trained in train_stages(
            run,
            dataset,
            stages,
            context,
            load_state=load_state,
            on_start=report_stage,
            update_last=True,
        ):
            method = trained.method
    except (Exception, SystemExit) as error:
        raise TrainingError(f"{run} failed: {format_user_error(error)}") from error
    return method
