"""A network of one hidden layer that corrects the scores of a short list of candidates."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..method import State

_HIDDEN_SIZE = 32
_EPOCH_COUNT = 10
_BATCH_SIZE = 128
_LEARNING_RATE = 0.01  # falls linearly to zero


class Reranker:
    """Features have shape (case_count, candidate_count, feature_count). Feature 0 is the score."""

    def __init__(self, feature_count: int, dtype: torch.dtype) -> None:
        self.mean = torch.zeros(feature_count, dtype=dtype)
        self.scale = torch.ones(feature_count, dtype=dtype)
        self.inner = torch.zeros(_HIDDEN_SIZE, feature_count, dtype=dtype)
        self.bias = torch.zeros(_HIDDEN_SIZE, dtype=dtype)
        self.outer = torch.zeros(_HIDDEN_SIZE, dtype=dtype)

    def score(self, features: Tensor) -> Tensor:
        hidden = F.linear((features - self.mean) / self.scale, self.inner, self.bias).relu()
        return features[..., 0] + hidden @ self.outer

    def fit_weights(
        self, features: Tensor, target_indices: Tensor, rng: np.random.Generator
    ) -> None:
        """Reinitialise the weights and minimise cross-entropy over the candidates.

        `target_indices` holds the index of each case's target among its candidates.
        """
        self.mean = features.mean((0, 1))
        self.scale = features.std((0, 1), correction=0).clamp(min=0.01)
        bound = features.shape[2] ** -0.5
        self.inner = torch.as_tensor(rng.uniform(-bound, bound, self.inner.shape)).to(features)
        self.bias, self.outer = torch.zeros_like(self.bias), torch.zeros_like(self.outer)
        weights = [each.requires_grad_() for each in (self.inner, self.bias, self.outer)]
        steps = _EPOCH_COUNT * (len(features) // _BATCH_SIZE)
        optimiser = torch.optim.Adam(weights)
        for step in range(steps):
            optimiser.param_groups[0]["lr"] = _LEARNING_RATE * (1 - step / steps)
            batch = torch.as_tensor(rng.integers(len(features), size=_BATCH_SIZE))
            optimiser.zero_grad()
            F.cross_entropy(self.score(features[batch]), target_indices[batch]).backward()
            optimiser.step()
        self.inner, self.bias, self.outer = (each.detach() for each in weights)

    def state(self) -> State:
        return {f"ranker_{name}": value for name, value in vars(self).items()}

    def restore(self, state: State) -> None:
        for name in list(vars(self)):
            setattr(self, name, state[f"ranker_{name}"])
