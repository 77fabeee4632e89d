"""What every backbone has: an item table that grows, and all its parameters in one vector."""

import copy
import weakref
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from ...datasets.cases import Prefixes
from ..hardware import is_accelerator
from ..ops.matmul import multiply_matrices
from .dropout import NO_DROPOUT, Dropout
from .packing import PaddingMode

ITEM_DEVIATION = 0.007
_CASES_PER_CPU_PASS, _CASES_PER_GPU_PASS = 512, 4096


def list_flattenable_parameters(module: nn.Module) -> list[nn.Parameter]:
    """The parameters of a user's `module`, in an order in which they can share one real vector.

    Those of even size come first, as `torch.view_as_complex` needs an even offset.
    """
    for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
        if tensor.is_complex():
            raise ValueError(
                f"{type(module).__name__}.{name} is complex: store it as real numbers of shape "
                "(..., 2), and call `torch.view_as_complex` in `forward`"
            )
    return sorted(module.parameters(), key=lambda parameter: parameter.numel() % 2)


def bind_flat_parameters(parameters: list[nn.Parameter], weights: Tensor) -> Tensor:
    """Make `parameters` views of `weights`. Returns the vector that their gradients view."""
    gradient, sizes = torch.zeros_like(weights), [parameter.numel() for parameter in parameters]
    views = zip(parameters, weights.split(sizes), gradient.split(sizes), strict=True)
    for parameter, values, gradient_values in views:
        parameter.grad = None
        parameter.data = values.view(parameter.shape)
        parameter.grad = gradient_values.view(parameter.shape)
    return gradient


class Backbone[InputsT](nn.Module, ABC):
    """Encodes prefixes as states. A state's scores are its products with the output table.

    Attributes:
        items: The item embeddings, shape (item_count, width).
        weights: The vector that all parameters view. The item table comes last, so anything
            with this layout grows by appending.
        gradient: The vector that their gradients view.
    """

    revision: ClassVar[int] = 0  # added to the revision of each method that uses this backbone
    needs_times: ClassVar[bool] = False
    # Set if `forward` takes `PackedPrefixes` of this mode, so that shapes can be static.
    padding_mode: ClassVar[PaddingMode | None] = None
    instances: ClassVar[weakref.WeakSet["Backbone[Any]"]] = weakref.WeakSet()

    uses_batch_statistics = False  # if so, a batch of one case cannot be trained on
    weights: Tensor
    gradient: Tensor

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        Backbone.instances.add(instance)  # here, so that copies are listed too
        return instance

    def __init__(self, width: int, max_length: int) -> None:
        super().__init__()
        self.width, self.max_length = width, max_length
        self.items = nn.Parameter(torch.empty(0, width))

    @abstractmethod
    def collate_prefixes(self, prefixes: Prefixes) -> InputsT:
        """The tensors that `forward` takes, on this model's device."""

    @abstractmethod
    def forward(
        self, inputs: InputsT, dropout: Dropout = NO_DROPOUT, dtype: torch.dtype | None = None
    ) -> Tensor:
        """Each prefix's last state, shape (case_count, width), in the dtype of the weights.

        A backbone may hold its activations in `dtype`.
        """

    @torch.no_grad()
    def compute_states(self, prefixes: Prefixes) -> Tensor:
        """The last states of any number of `prefixes`, without dropout or gradients."""
        states = self.items.new_empty(len(prefixes), self.width)
        size = _CASES_PER_GPU_PASS if is_accelerator(states.device) else _CASES_PER_CPU_PASS
        for start in range(0, len(prefixes), size):
            rows = slice(start, start + size)
            states[rows] = self(self.collate_prefixes(prefixes[rows]))
        return states

    def compute_output_table(self, dropout: Dropout = NO_DROPOUT) -> Tensor:
        """The rows that states are scored against, shape (item_count, width)."""
        return self.items

    @torch.no_grad()
    def compute_scores(self, states: Tensor) -> Tensor:
        """The scores of `states`, shape (case_count, item_count), without gradients."""
        return multiply_matrices(states.detach(), self.compute_output_table().detach().T)

    def get_ordered_parameters(self) -> list[nn.Parameter]:
        """The parameters in their order within `weights`."""
        return [*(each for each in self.parameters() if each is not self.items), self.items]

    def flatten_weights(self) -> None:
        """Create `weights` from the parameters of a new model."""
        self.bind_weights(parameters_to_vector(self.get_ordered_parameters()).detach())

    def bind_weights(self, weights: Tensor) -> None:
        """Make the parameters views of `weights`, whose length decides the catalogue's size."""
        parameters = self.get_ordered_parameters()
        table_start = sum(parameter.numel() for parameter in parameters[:-1])
        self.items.grad = None
        self.items.data = weights[table_start:].view(-1, self.width)
        self.weights, self.gradient = weights, bind_flat_parameters(parameters, weights)

    def resize_item_embeddings(self, item_count: int, generator: torch.Generator) -> None:
        """Append embeddings drawn from the CPU `generator`, up to `item_count`."""
        new_rows = torch.empty(item_count - len(self.items), self.width)
        new_rows.normal_(0, ITEM_DEVIATION, generator=generator)
        self.bind_weights(torch.cat([self.weights, new_rows.flatten().to(self.weights)]))

    def clone(self) -> Self:
        """A copy that shares no tensor with this model."""
        # The memo keeps deepcopy off the large tensors, which `bind_weights` replaces anyway.
        empty_table = nn.Parameter(self.weights.new_empty(0))
        memo = {id(self.weights): None, id(self.gradient): None, id(self.items): empty_table}
        model_copy = copy.deepcopy(self, memo)
        model_copy.bind_weights(self.weights.clone())
        return model_copy


class CausalBackbone[InputsT](Backbone[InputsT]):
    """A backbone that may be trained on a target at every position."""

    @abstractmethod
    def encode_events(self, inputs: InputsT, dropout: Dropout = NO_DROPOUT) -> Tensor:
        """The state at every event, prefix after prefix: shape (event_count, width)."""
