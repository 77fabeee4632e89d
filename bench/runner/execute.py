"""Executes one job in the current process."""

import time
from functools import partial
from pathlib import Path
from typing import Any

from ...baselines.method import Context, Method
from ...datasets.errors import InputError
from ..evaluation.profiling import reset_memory_peaks
from ..evaluation.restoring import find_restore_problem
from ..evaluation.stage_evaluation import evaluate_stage, extend_base_record
from ..evaluation.stage_loop import TrainedStage, create_method, train_stages
from ..run_spec import RunSpec
from ..storage.checkpoints import load_state, save_state
from ..storage.ranks import serialize_ranks
from .description import RunDescription
from .job_spec import JobSpec
from .plan import Job
from .worker import WorkerContext


def execute_job(job_spec: dict[str, Any], worker: WorkerContext) -> None:
    """Train, evaluate and record the stages of `job_spec`, a `JobSpec` as JSON, on `worker`.

    Sends each status, and each stage once it is recorded.
    """
    spec = JobSpec.model_validate(job_spec)
    run, dataset = spec.run.load_run(), spec.run.load_dataset(worker.dataset_path)
    initial_stage, index = spec.initial_stage, spec.first_stage
    job = Job(RunDescription.from_run(run), spec.last_stage)
    store, claimed, start_time = worker.store, worker.claimed, worker.start_time

    def report_status(status: str) -> None:
        worker.send_message({"stage": index, "status": status})

    def start_stage(stage_index: int) -> None:
        nonlocal index
        index = stage_index
        reset_memory_peaks(claimed.device)
        claimed.reset_sharing()
        report_status("starting")

    load_initial_state = None
    if initial_stage:
        checkpoint_path = job.get_initial_checkpoint_path(store, spec.first_stage, initial_stage)
        load_initial_state = partial(load_state, checkpoint_path)
    context = Context(run.seed, run.dataset.max_length, claimed.device, report_status)
    indices = range(spec.first_stage, spec.last_stage + 1)
    for trained in train_stages(
        run, dataset, indices, context, load_state=load_initial_state, on_start=start_stage
    ):
        if index == 0 and initial_stage:
            stage = extend_base_record(trained, dataset, initial_stage)
            base_ranks_path = job.find_base_ranks_path(store, initial_stage)
            rank_file = base_ranks_path.read_bytes() if base_ranks_path else None
        else:
            stage, ranks = evaluate_stage(trained, dataset)
            rank_file = serialize_ranks(ranks)
        # Checkpoint, record, then delete: a kill at any point leaves a matching pair.
        if run.method.carries_state and run.method.resumable:
            state = load_state(checkpoint_path) if trained.is_stale else trained.method.state()
            checkpoint_path = store.get_checkpoint_path(run.header, stage)
            save_state(checkpoint_path, state)
            del state
            if run.method.source and run.schedule.interval > 1 and not trained.is_stale:
                _check_restored_scores(run, trained, checkpoint_path)
        total_seconds = stage.cost.total_seconds + time.time() - start_time
        shared_gpu = stage.environment.shared_gpu or claimed.has_been_shared()
        changes = {
            "cost": stage.cost.model_copy(update={"total_seconds": total_seconds}),
            "environment": stage.environment.model_copy(update={"shared_gpu": shared_gpu}),
        }
        stage = stage.model_copy(update=changes)
        store.add_stage(run.header, stage, rank_file)
        start_time = time.time()
        store.delete_other_checkpoints(run.header, stage)
        worker.send_message({"record": stage.model_dump(mode="json")})


def _check_restored_scores(run: RunSpec, trained: TrainedStage, checkpoint_path: Path) -> None:
    """A run that resumes at a stale stage scores right after `restore`, with no update between."""

    def restore_method() -> Method[Any]:
        method = create_method(run, trained.method.context)
        method.restore(load_state(checkpoint_path))
        return method

    if problem := find_restore_problem(trained.method, trained.stage, restore_method):
        raise InputError(
            f"{run.method.name} cannot resume between updates, because {problem} "
            "Otherwise set `resumable = False`."
        )
