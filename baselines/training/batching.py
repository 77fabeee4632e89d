"""Batches, and the loader that collates them on the host."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from ...datasets.cases import Cases, IntArray, Prefixes, Selection
from ..backbones.backbone import Backbone


@dataclass(frozen=True)
class Batch:
    """One step's cases as tensors on the model's device.

    A batch that was collated on the host also reads as `Cases`: `prefixes`, `targets` and `users`
    are NumPy data. A static batch has none of those, and ends with filler cases of weight 0.

    Attributes:
        inputs: What the backbone's `forward` takes.
        labels: The target items, shape (case_count,).
        weights: Each case's share of a mean over the batch, shape (case_count,).
        indices: Each case's index among the loader's cases, shape (case_count,).
    """

    inputs: Any
    labels: Tensor
    weights: Tensor
    indices: Tensor
    host_cases: Cases | None = None

    @property
    def cases(self) -> Cases:
        """The batch as NumPy data. A static batch raises `ValueError`."""
        if self.host_cases is None:
            raise ValueError("a static batch has no NumPy data: remove `capturable = True`")
        return self.host_cases

    @property
    def prefixes(self) -> Prefixes:
        """The prefixes of `cases`."""
        return self.cases.prefixes

    @property
    def targets(self) -> IntArray:
        """The targets of `cases`, shape (case_count,)."""
        return self.cases.targets

    @property
    def users(self) -> IntArray:
        """The users of `cases`, shape (case_count,)."""
        return self.cases.users

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Selection) -> Cases:
        return self.cases[rows]


class Loader(Protocol):
    """Yields the batches of an epoch, one for each call of `get_next_batch`."""

    def start_epoch(self, order: IntArray) -> int:
        """Cut the case indices in `order` into consecutive batches, and return their count."""

    def get_next_batch(self) -> Batch:
        """The epoch's next batch."""


class HostLoader:
    """Collates each batch of `cases` for `model` when it is needed, in a shape of its own."""

    def __init__(self, model: Backbone[Any], cases: Cases, batch_size: int) -> None:
        self._model, self._cases, self._batch_size = model, cases, batch_size
        self._batches: Iterator[IntArray] = iter([])

    def start_epoch(self, order: IntArray) -> int:
        # For batch norm, a single last case joins the batch before it.
        starts = range(0, len(order) - self._model.uses_batch_statistics, self._batch_size)
        batches = np.split(order, starts[1:])
        self._batches = iter(batches)
        return len(batches)

    def get_next_batch(self) -> Batch:
        indices = next(self._batches)
        cases, table = self._cases[indices], self._model.items
        return Batch(
            self._model.collate_prefixes(cases.prefixes),
            torch.as_tensor(cases.targets, device=table.device),
            table.new_full((len(cases),), 1 / len(cases)),
            torch.as_tensor(indices, device=table.device),
            cases,
        )
