"""Dropout from an explicit generator, at 16 random bits an entry."""

import torch
from torch import Tensor

from ..ops.dispatch import use_kernel

_LEVEL_COUNT = 2**16


class Dropout:
    """Dropout at `rate`, rounded to a multiple of 1/65,536. The scaling uses the rounded rate."""

    def __init__(self, rate: float, generator: torch.Generator | None = None) -> None:
        self._level = round(rate * _LEVEL_COUNT)
        self._generator = generator

    def __call__(self, values: Tensor, where: Tensor, *, inplace: bool = False) -> Tensor:
        """Drop among the `values` at which `where`, broadcast, is 1. Keep those where it is 0."""
        if not self._level:
            return values
        draws = self.draw_integers(values)
        mask = compute_dropout_mask(where, draws, self._level, values.dtype)
        return values.mul_(mask) if inplace else values * mask

    def replace_rate(self, rate: float) -> "Dropout":
        """Dropout at `rate` from the same generator, or none if this one's rate is 0."""
        return Dropout(rate, self._generator) if self._level else self

    def draw_integers(self, values: Tensor) -> Tensor:
        """Uniform int16 draws in the shape of `values`."""
        words = values.new_empty(-(-values.numel() // 4), dtype=torch.int64)
        words.random_(-(2**63), None, generator=self._generator)
        return words.view(torch.int16)[: values.numel()].view(values.shape)


@use_kernel
def compute_dropout_mask(where: Tensor, draws: Tensor, level: int, dtype: torch.dtype) -> Tensor:
    """The factor of each entry, at a rate of `where` × `level` / 65,536. May overwrite `draws`."""
    dropped = where * level
    is_kept = draws.ge_((dropped - _LEVEL_COUNT // 2).short()).to(dtype)
    return is_kept.mul_((_LEVEL_COUNT / (_LEVEL_COUNT - dropped)).to(dtype))


NO_DROPOUT = Dropout(0)  # also selects evaluation mode
