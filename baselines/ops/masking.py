"""SA-CAISR's masking: zero each weight with a probability that follows its Fisher value."""

from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from ...datasets.cases import IntArray
from ..hardware import is_accelerator
from .dispatch import use_kernel

EPSILON = 1e-8
MASK_BLOCK_SIZE = 4096


class FisherMask:
    """Masks a flat weight vector. Fisher values are min-max scaled within each of its tensors.

    Args:
        sizes: The element count of each tensor, in order.
        width: The row length of the last tensor, which is the item table.
        max_probability: The drop probability at a tensor's largest Fisher value.
        rng: Draws the masks on a CPU.
        generator: Draws the masks on an accelerator.
    """

    def __init__(
        self,
        sizes: list[int],
        width: int,
        max_probability: float,
        rng: np.random.Generator,
        generator: torch.Generator,
    ) -> None:
        self._sizes, self._width = [size for size in sizes if size], width
        self._max_probability, self._rng, self._generator = max_probability, rng, generator
        blocks = [
            (index, block_start, end)
            for index, (start, end) in enumerate(pairwise(accumulate(self._sizes, initial=0)))
            for block_start in range(start, end, MASK_BLOCK_SIZE)
        ]
        self._blocks = torch.tensor(blocks, device=generator.device)

    def apply_mask(self, weights: Tensor, fisher: Tensor, output: Tensor) -> None:
        """Write `weights` to `output`, each zeroed or divided by its keep probability."""
        if is_accelerator(weights.device):
            uniform = draw_uniform(weights, generator=self._generator)
            layout = self._sizes, self._blocks
            apply_fisher_mask(
                weights, fisher, uniform, *layout, self._max_probability, EPSILON, output
            )
            return
        _compute_keep_probabilities(fisher, self._sizes, self._max_probability, EPSILON, output)
        head_size = len(output) % self._width  # a user's backbone need not fill whole rows
        dropped = head_size + draw_dropped(output[head_size:].view(-1, self._width), self._rng)
        if head_size:
            dropped = np.append(dropped, draw_dropped(output[None, :head_size], self._rng))
        torch.div(weights, output, out=output)
        output[torch.as_tensor(dropped)] = 0


def draw_uniform(like: Tensor, generator: torch.Generator) -> Tensor:
    """Uniform draws from [0, 1), with the shape, dtype and device of `like`."""
    return torch.empty_like(like).uniform_(generator=generator)


@use_kernel
def apply_fisher_mask(
    weights: Tensor,
    fisher: Tensor,
    uniform: Tensor,
    sizes: list[int],
    blocks: Tensor,
    max_probability: float,
    epsilon: float,
    output: Tensor,
) -> None:
    """Keep the weights whose `uniform` draw is below their keep probability.

    `blocks` restates `sizes` for the kernel: rows of (tensor index, block start, tensor end).
    """
    _compute_keep_probabilities(fisher, sizes, max_probability, epsilon, output)
    output.copy_(torch.where(uniform < output, weights / output, 0))


def _compute_keep_probabilities(
    fisher: Tensor, sizes: list[int], max_probability: float, epsilon: float, output: Tensor
) -> None:
    for values, keep in zip(fisher.split(sizes), output.split(sizes), strict=True):
        low, high = torch.aminmax(values)
        slope = max_probability / (high - low + epsilon)
        if is_accelerator(fisher.device):
            torch.addcmul(1 + low * slope, values, slope, value=-1, out=keep)
        else:  # only this form is vectorised on a CPU
            torch.add(1 + low * slope, values, alpha=-float(slope), out=keep)


def draw_dropped(keep: Tensor, rng: np.random.Generator) -> IntArray:
    """Flat indices, with repeats, of independent drops with probability 1 − `keep` each.

    An entry drops when a Poisson process of rate −log(keep) hits it at least once. Hits are
    proposed at each row's highest rate and thinned to the entry's rate. That is exact, and
    takes about as many draws as there are drops, where a plain mask takes one per entry.
    """
    width = keep.shape[1]
    max_rates = _compute_rates(keep.amin(1))
    rows = np.repeat(np.arange(len(keep)), rng.poisson(max_rates * width))
    proposed = rows * width + rng.integers(width, size=len(rows))
    rates = _compute_rates(keep.view(-1)[torch.as_tensor(proposed)])
    dropped: IntArray = proposed[rng.random(len(rows)) * max_rates[rows] < rates]
    return dropped


def _compute_rates(keep: Tensor) -> np.typing.NDArray[np.float64]:
    return -keep.double().clamp(max=1).log().numpy()
