"""Dense Adam on one flat vector of weights."""

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.optim.adam import adam

from ..method import State
from ..ops.dispatch import use_kernel

EPSILON = 1e-8


class Adam:
    """Adam's moments and step count, for a vector that may grow."""

    def __init__(self, learning_rate: float, beta1: float, beta2: float) -> None:
        self._hyperparameters = learning_rate, beta1, beta2, EPSILON
        self.mean, self.square, self.steps = torch.zeros(0), torch.zeros(0), torch.zeros(()).float()

    def resize_moments(self, weights: Tensor) -> None:
        """Match the length and device of `weights`. New entries start with zero moments."""
        padding = 0, len(weights) - len(self.mean)
        self.mean = F.pad(self.mean.to(weights), padding)
        self.square = F.pad(self.square.to(weights), padding)
        self.steps = self.steps.to(weights.device, copy=True)

    def update_weights(self, weights: Tensor, gradient: Tensor) -> None:
        """Take one step."""
        apply_adam(weights, gradient, self.mean, self.square, self.steps, *self._hyperparameters)

    def state(self) -> State:
        return {"adam_mean": self.mean, "adam_square": self.square, "adam_steps": self.steps}

    def restore(self, state: State) -> None:
        self.mean, self.square = state["adam_mean"], state["adam_square"]
        self.steps = state["adam_steps"]


@use_kernel
def apply_adam(
    weights: Tensor,
    gradient: Tensor,
    mean: Tensor,
    square: Tensor,
    steps: Tensor,
    learning_rate: float,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> None:
    """Increment `steps`, and update the moments and `weights` in place."""
    adam(
        [weights],
        [gradient],
        [mean],
        [square],
        [],
        [steps],
        fused=True,
        amsgrad=False,
        beta1=beta1,
        beta2=beta2,
        lr=learning_rate,
        weight_decay=0,
        eps=epsilon,
        maximize=False,
    )
