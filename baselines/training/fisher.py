"""Fisher information as SA-CAISR's code defines it: the square of a batch's mean gradient."""

from typing import Any

import torch
from torch import Tensor

from ...datasets.staged import Stage
from ..backbones.backbone import Backbone
from ..hardware import is_accelerator
from .batching import Batch
from .neural import NeuralMethod


def compute_batch_gradient(method: NeuralMethod[Any], model: Backbone[Any], batch: Batch) -> Tensor:
    """The gradient of the cross-entropy of `model`, without dropout, in `model.gradient`."""
    model.gradient.zero_()
    method.compute_cross_entropy(model, method.encode(model, batch), batch).backward()
    return model.gradient


def compute_mean_fisher(method: NeuralMethod[Any], model: Backbone[Any], stage: Stage) -> Tensor:
    """The mean squared batch gradient of `model` over one pass of the training cases of `stage`."""
    total = torch.zeros_like(model.weights)

    def accumulate_square(batch: Batch) -> None:
        gradient = compute_batch_gradient(method, model, batch)
        total.addcmul_(gradient, gradient)

    order = method.context.create_rng(stage.index, "fisher").permutation(len(stage.train))
    with method.trainer.open_epochs(stage.train, accumulate_square) as run_epoch:
        return total.div_(run_epoch(order))


class FrozenGradients:
    """`compute_batch_gradient` for a `model` that never changes, on `case_count` training cases.

    A case's gradient at its last state is then the same in every epoch. A CPU caches it, which
    saves one of the three catalogue products. On an accelerator the lookup would be a host read.
    """

    def __init__(self, method: NeuralMethod[Any], model: Backbone[Any], case_count: int) -> None:
        self._method, self._model = method, model
        cached_count = 0 if is_accelerator(model.items.device) else case_count
        self._is_cached = torch.zeros(cached_count, dtype=torch.bool)
        self._cache = torch.empty(cached_count, model.width, dtype=method.trainer.product_dtype)

    def compute_gradient(self, batch: Batch) -> Tensor:
        """The next call overwrites the result."""
        method, model, indices = self._method, self._model, batch.indices
        if not len(self._cache):
            return compute_batch_gradient(method, model, batch)
        model.gradient.zero_()
        states = method.encode(model, batch)
        detached = states.detach().requires_grad_(not self._is_cached[indices].all())
        method.compute_cross_entropy(model, detached, batch).backward()
        if detached.grad is not None:
            self._cache[indices] = (detached.grad * len(batch)).to(self._cache.dtype)
            self._is_cached[indices] = True
        states.backward(self._cache[indices].to(states.dtype) / len(batch))
        return model.gradient
