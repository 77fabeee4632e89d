"""One trial: train a run through some updates, and score it on their validation cases.

It runs in a worker process, which needs no Optuna.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from ...baselines.method import Context, Method, State
from ...baselines.strategies.window import Window
from ...datasets.locks import hold_lock
from ...datasets.staged import Stage, StagedDataset
from ..evaluation.stage_loop import train_stages
from ..run_spec import RunSpec
from ..runner.description import RunDescription
from ..runner.job_spec import RunReference
from ..runner.resources import Resources
from ..runner.worker import Task, WorkerContext
from ..storage.checkpoints import is_checkpoint_intact, load_state, save_state
from ..storage.store import Store

STARTUP_TRIALS = 5  # complete trials before the sampler models them and pruning starts
_PRUNING_WARMUP_EPOCHS = 3  # in each stage
_STEPS_PER_STAGE = 1_000_000

type TrialValues = dict[str, int | float]


class Trial(BaseModel):
    """A finished trial, as stored.

    Attributes:
        values: The sampled settings.
        state: How the trial ended.
        objective: The mean validation score. None unless the trial is complete.
        curve: The stage's best validation score so far, by `stage * _STEPS_PER_STAGE + epoch`.
    """

    values: TrialValues
    state: Literal["complete", "pruned", "diverged"]
    objective: float | None = Field(alias="quality")
    curve: dict[int, float]

    def __str__(self) -> str:
        values = " ".join(f"{key}={value:.4g}" for key, value in self.values.items())
        outcome = self.state if self.objective is None else f"validation {self.objective:.4f}"
        return f"{values}: {outcome}"


def should_prune(trials: Sequence[Trial], stage: int, epoch: int, best_score: float) -> bool:
    """Whether `best_score` is below the median of the complete `trials` at `stage` and `epoch`.

    A trial that stopped early in `stage` counts with its best score there. Optuna's MedianPruner
    takes a trial's best score over all steps, so one good stage would mask every later one.
    """
    steps = range(stage * _STEPS_PER_STAGE, stage * _STEPS_PER_STAGE + epoch + 1)
    curves = [
        [score for step, score in trial.curve.items() if step in steps]
        for trial in trials
        if trial.state == "complete"
    ]
    scores = [max(curve) for curve in curves if curve]
    return (
        epoch > _PRUNING_WARMUP_EPOCHS
        and len(scores) >= STARTUP_TRIALS
        and best_score < median(scores)
    )


class TrialSpec(BaseModel):
    """The input of a trial's process.

    Attributes:
        run: The run with the trial's settings.
        values: The sampled ones among them.
        updates: The last update.
        known_trials: The finished trials that pruning compares with.
        base_path: The checkpoint of the shared base model, if the trial starts from one, relative
            to the results directory. The trial trains the model if the file is missing.
    """

    run: RunReference
    values: TrialValues
    updates: int
    known_trials: list[Trial]
    base_path: Path | None

    @classmethod
    def from_run(
        cls,
        run: RunSpec,
        values: TrialValues,
        updates: int,
        known_trials: list[Trial],
        store: Store,
    ) -> Self:
        """Describe a trial of `run`, which takes the base model of a run in `store` if it can."""
        base_path = None
        if (base := run.base) and 0 in _get_trained_stages(run, updates):
            base_path = store.get_work_directory("tuning") / f"base-{base.id}.safetensors"
            if recorded := store.find_resumable_stage(base.header):
                base_path = store.get_checkpoint_path(base.header, recorded)
        if issubclass(run.method, Window) and "window" in values:
            known_trials = []  # their validation curves are on other stages' cases
        return cls(
            run=RunReference.from_run(RunDescription.from_run(run)),
            values=values,
            updates=updates,
            known_trials=known_trials,
            base_path=base_path and base_path.relative_to(store.root),
        )

    def list_input_paths(self, store: Store) -> list[Path]:
        """Return the files of `store` that the trial reads."""
        path = self.base_path and store.root / self.base_path
        return [path] if path and is_checkpoint_intact(path) else []

    def to_task(self, resources: Resources) -> Task:
        """Return the task that executes this trial on the device and threads of `resources`."""
        spec = self.model_dump(mode="json", by_alias=True)
        return Task(f"{__name__}:execute_trial", spec, resources.device, resources.threads)


class _TrialPruned(Exception):
    pass


def execute_trial(trial_spec: dict[str, Any], worker: WorkerContext) -> None:
    """Run `trial_spec`, a `TrialSpec` as JSON, on `worker`, and send the `Trial`."""
    spec, curve = TrialSpec.model_validate(trial_spec), {}

    def record_epoch(stage: int, epoch: int, best_score: float) -> None:
        if not math.isfinite(best_score):
            raise FloatingPointError
        curve[stage * _STEPS_PER_STAGE + epoch] = best_score
        if should_prune(spec.known_trials, stage, epoch, best_score):
            raise _TrialPruned

    try:
        if not math.isfinite(objective := _compute_objective(spec, worker, record_epoch)):
            raise FloatingPointError
        trial = Trial(values=spec.values, state="complete", quality=objective, curve=curve)
    except _TrialPruned:
        trial = Trial(values=spec.values, state="pruned", quality=None, curve=curve)
    except FloatingPointError:
        trial = Trial(values=spec.values, state="diverged", quality=None, curve=curve)
    worker.send_message({"trial": trial.model_dump(mode="json", by_alias=True)})


def _get_trained_stages(run: RunSpec, updates: int) -> list[int]:
    scored_stages = run.protocol.get_scored_stages(run.dataset, updates)
    stages = range(scored_stages.stop) if run.method.carries_state else scored_stages
    return [index for index in stages if not run.schedule.is_stale(index)]


def _compute_objective(
    spec: TrialSpec, worker: WorkerContext, on_epoch: Callable[[int, int, float], None]
) -> float:
    """Return the mean validation score over updates 1 to `spec.updates`. No test case is read.

    `on_epoch` gets the stage, the epoch and the stage's best validation score so far. It may raise
    to end the trial.
    """
    run, dataset = spec.run.load_run(), spec.run.load_dataset(worker.dataset_path)
    scored_stages = run.protocol.get_scored_stages(run.dataset, spec.updates)
    epoch_scores: dict[int, list[float]] = {}
    stage_scores = []

    def start_stage(index: int) -> None:
        epoch_scores[index] = []

    def record_epoch(score: float) -> None:
        if (index := max(epoch_scores)) in scored_stages:
            epoch_scores[index].append(score)
            on_epoch(index, len(epoch_scores[index]), max(epoch_scores[index]))

    def validate_stage(method: Method[Any], stage: Stage) -> None:
        if isinstance(method, Window):  # so that every `window` is scored on the same cases
            first_index = run.schedule.get_new_stages(stage.index).start
            stage = dataset.get_history(stage.index, run.seed, first_index)
        if stage.index in scored_stages:
            stage_scores.append(method.validate(stage))

    load_base_state = None
    if spec.base_path and (base := run.base):
        path = worker.store.root / spec.base_path
        load_base_state = partial(_load_base_state, base, path, dataset, worker)
    device = worker.claimed.device
    for _ in train_stages(
        run,
        dataset,
        _get_trained_stages(run, spec.updates),
        Context(run.seed, run.dataset.max_length, device, on_validation_score=record_epoch),
        load_state=load_base_state,
        on_start=start_stage,
        on_updated=validate_stage,
        consolidate_last=False,
    ):
        pass
    return fmean(stage_scores)


def _load_base_state(
    base: RunSpec, path: Path, dataset: StagedDataset, worker: WorkerContext
) -> State:
    """If `path` lacks `base`, one of the parallel trials trains it, without testing it."""
    with hold_lock(worker.store.get_work_directory("tuning") / f"base-{base.id}.lock"):
        if not is_checkpoint_intact(path):
            context = Context(base.seed, base.dataset.max_length, worker.claimed.device)
            (trained,) = train_stages(base, dataset, [0], context)
            save_state(path, trained.method.state())
    return load_state(path)
