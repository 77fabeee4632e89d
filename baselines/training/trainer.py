"""The training loop: Adam on shuffled batches, stopped early on validation."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from ...datasets.cases import Cases, IntArray
from ...datasets.staged import Stage
from ..backbones.backbone import Backbone
from ..hardware import allow_tf32, choose_product_dtype, is_accelerator, release_free_memory
from ..method import Context, State, TrainingLog
from .adam import Adam
from .auxiliary import AuxiliaryModules, UntrainedParameterCheck
from .batching import Batch, HostLoader, Loader
from .settings import TrainerSettings
from .static_batching import StaticLoader
from .step_runner import StepRunner


@dataclass(frozen=True)
class Objective:
    """What a strategy gives the trainer for one stage."""

    compute_loss: Callable[[Batch], Tensor]
    adjust_gradient: Callable[[], None] = lambda: None
    end_epoch: Callable[[], None] = lambda: None


class Trainer:
    """Trains `model`, which it moves to the device and dtype that `context` and `settings` ask for.

    If `is_capturable`, the strategy's steps read nothing on the host. On an accelerator they then
    get static batches, if the backbone takes those, and are captured.
    """

    revision: ClassVar[int] = 1

    def __init__(
        self,
        model: Backbone[Any],
        settings: TrainerSettings,
        context: Context,
        *,
        is_capturable: bool,
    ) -> None:
        self.model, self._settings, self._context = model, settings, context
        self.product_dtype = choose_product_dtype(settings.precision, context.device)
        dtype = torch.promote_types(self.product_dtype, torch.float32)
        model.to(context.device, dtype).bind_weights(model.weights.to(context.device, dtype))
        create_optimiser = partial(Adam, settings.learning_rate, settings.beta1, settings.beta2)
        self.optimiser = create_optimiser()
        self.auxiliary = AuxiliaryModules(model.weights, create_optimiser)

        self._dynamic_reason = None
        if not is_capturable:
            self._dynamic_reason = "the method does not declare `capturable = True`"
        elif not model.padding_mode:
            self._dynamic_reason = "the backbone has no static-shape form"
        self.is_static = is_accelerator(context.device) and not self._dynamic_reason
        self._static_loaders: list[StaticLoader] = []
        self.parameter_check = UntrainedParameterCheck(self.auxiliary)

    def prepare_stage(self, stage: Stage) -> None:
        """Add embeddings and Adam moments for the new items of `stage`."""
        generator = torch.Generator().manual_seed(self._context.derive_seed(stage.index, "items"))
        self.model.resize_item_embeddings(stage.items, generator)
        self.optimiser.resize_moments(self.model.weights)
        self._static_loaders.clear()

    def create_loader(self, cases: Cases, batch_size: int) -> Loader:
        """A loader of `cases`, valid until the next stage, for use within a step."""
        if not self.is_static:
            return HostLoader(self.model, cases, batch_size)
        self._static_loaders.append(StaticLoader(self.model, cases, batch_size))
        return self._static_loaders[-1]

    @contextmanager
    def open_epochs(
        self, cases: Cases, step: Callable[[Batch], None], log: TrainingLog | None = None
    ) -> Iterator[Callable[[IntArray], int]]:
        """Yield a function that calls `step` on each batch of `cases`, in a given order.

        That function returns the step count. On a GPU, `log` is told how the steps were executed.
        """
        loader = self.create_loader(cases, self._settings.batch_size)
        device = self._context.device
        runner = StepRunner(lambda: step(loader.get_next_batch()), device, is_static=self.is_static)

        def run_epoch(order: IntArray) -> int:
            step_count = loader.start_epoch(order)
            with allow_tf32(self.product_dtype == torch.bfloat16):
                runner.run_steps(step_count, tuple(each.shape for each in self._static_loaders))
            if log and device.type == "cuda":
                log.eager_reason = self._dynamic_reason or runner.failure_reason
                log.execution = "eager" if log.eager_reason else "captured"
            return step_count

        with runner:
            yield run_epoch

    def run_step(self, objective: Objective, batch: Batch) -> Tensor:
        """Take one optimiser step on `batch`, and return its loss."""
        self.model.gradient.zero_()
        self.auxiliary.reset_gradients()
        loss = objective.compute_loss(batch)
        loss.backward()
        objective.adjust_gradient()
        self.optimiser.update_weights(self.model.weights, self.model.gradient)
        self.auxiliary.update_weights()
        return loss.detach()

    def fit_stage(
        self, stage: Stage, objective: Objective, validate: Callable[[], float]
    ) -> TrainingLog:
        """Train on `stage` until `validate` stops improving, and restore the best weights."""
        log = TrainingLog(precision=str(self.product_dtype).removeprefix("torch."))
        rng = self._context.create_rng(stage.index, "shuffle")
        best_tensors = {key: value.clone() for key, value in self._get_model_tensors().items()}
        # A running sum. Each loss tensor that was kept would pin up to a megabyte of the heap.
        total_loss = self.model.weights.new_zeros((), dtype=torch.float64)

        def accumulate_loss(batch: Batch) -> None:
            total_loss.add_(self.run_step(objective, batch))

        with self.open_epochs(stage.train, accumulate_loss, log) as run_epoch:
            for log.epochs in range(1, self._settings.max_epochs + 1):
                started = time.perf_counter()
                release_free_memory()
                total_loss.zero_()
                self.auxiliary.set_training_mode(True)
                step_count = run_epoch(rng.permutation(len(stage.train)))
                log.steps += step_count
                log.loss_curve.append(total_loss.item() / step_count)
                objective.end_epoch()
                self._check_epoch(log)
                trained = time.perf_counter()
                release_free_memory()
                self.auxiliary.set_training_mode(False)
                validation_score = validate()
                log.train_seconds += trained - started
                log.validation_seconds += time.perf_counter() - trained
                if validation_score > max(log.validation_curve, default=-math.inf):
                    log.best_epoch = log.epochs
                    _copy_tensors(self._get_model_tensors(), best_tensors)
                log.validation_curve.append(validation_score)
                self._context.report(f"epoch {log.epochs}, validation {validation_score:.4f}")
                self._context.on_validation_score(validation_score)
                if log.epochs - log.best_epoch >= self._settings.patience:
                    break
        _copy_tensors(best_tensors, self._get_model_tensors())
        self._static_loaders.clear()
        release_free_memory()
        return log

    def _check_epoch(self, log: TrainingLog) -> None:
        if not math.isfinite(log.loss_curve[-1]):
            raise FloatingPointError(f"the loss is {log.loss_curve[-1]} in epoch {log.epochs}")
        self.parameter_check.check_parameters()
        address = self.model.weights.untyped_storage().data_ptr()
        for name, parameter in self.model.named_parameters():
            if parameter.untyped_storage().data_ptr() != address:
                raise RuntimeError(
                    f"the backbone replaced the storage of {name}, which then cannot be trained. "
                    "Create parameters in `__init__`, and do not call `flatten_parameters`"
                )

    def _get_model_tensors(self) -> State:
        buffers = dict(self.model.named_buffers("buffer"))
        return {"weights": self.model.weights} | buffers | self.auxiliary.get_model_tensors()

    def state(self, *, include_optimiser: bool) -> State:
        """The weights and buffers and, if `include_optimiser`, Adam's state."""
        state = self._get_model_tensors()
        return (
            state | self.optimiser.state() | self.auxiliary.state() if include_optimiser else state
        )

    def restore(self, state: State, *, include_optimiser: bool) -> None:
        """Load the result of `state`."""
        self.model.bind_weights(state["weights"].to(self._context.device))
        _copy_tensors(state, dict(self.model.named_buffers("buffer")))
        self.auxiliary.restore(state)
        if include_optimiser:
            self.optimiser.restore(state)


@torch.no_grad()
def _copy_tensors(sources: State, targets: State) -> None:
    for key, target in targets.items():
        target.copy_(sources[key])
