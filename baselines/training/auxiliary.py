"""A strategy's own trainable modules, such as a projection head."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

from ..backbones.backbone import Backbone, bind_flat_parameters, list_flattenable_parameters
from ..method import State
from .adam import Adam

_PREFIX = "module."


class AuxiliaryModules:
    """Trains and checkpoints modules by name. Each has an Adam from `create_optimiser`.

    `like` gives their device and dtype.
    """

    def __init__(self, like: Tensor, create_optimiser: Callable[[], Adam]) -> None:
        self._device, self._dtype, self._create_optimiser = (
            like.device,
            like.dtype,
            create_optimiser,
        )
        self.modules: dict[str, nn.Module] = {}
        self._vectors: dict[str, tuple[Tensor, Tensor, Adam]] = {}
        self._unclaimed_state: State = {}  # restored for modules that are not registered yet

    def register_module(self, name: str, module: nn.Module) -> None:
        """Add `module`. It continues from the state of an earlier module called `name`."""
        if not name.isidentifier():
            raise ValueError(f"invalid module name {name!r}: expected an identifier")
        state = self.state()
        parameters = list_flattenable_parameters(module)
        module.to(self._device, self._dtype)
        empty = torch.empty(0, device=self._device, dtype=self._dtype)
        weights = torch.cat([empty, *(parameter.detach().flatten() for parameter in parameters)])
        optimiser = self._create_optimiser()
        optimiser.resize_moments(weights)
        self.modules[name] = module
        self._vectors[name] = weights, bind_flat_parameters(parameters, weights), optimiser
        self.restore(state)

    def set_training_mode(self, is_training: bool) -> None:
        """Call `train(is_training)` on every module."""
        for module in self.modules.values():
            module.train(is_training)

    def reset_gradients(self) -> None:
        """Zero every module's gradients."""
        for _, gradient, _ in self._vectors.values():
            gradient.zero_()

    def update_weights(self) -> None:
        """Take one Adam step for every module."""
        for weights, gradient, optimiser in self._vectors.values():
            optimiser.update_weights(weights, gradient)

    def get_model_tensors(self) -> State:
        """The weights and buffers, which early stopping restores."""
        tensors = {}
        for name, module in self.modules.items():
            tensors[f"{_PREFIX}{name}.weights"] = self._vectors[name][0]
            tensors |= dict(module.named_buffers(f"{_PREFIX}{name}.buffer"))
        return tensors

    def state(self) -> State:
        state = self._unclaimed_state | self.get_model_tensors()
        for name, (_, _, optimiser) in self._vectors.items():
            state |= {f"{_PREFIX}{name}.{key}": value for key, value in optimiser.state().items()}
        return state

    def restore(self, state: State) -> None:
        self._unclaimed_state = {}
        current = self.state()
        for key, value in state.items():
            if key in current:
                if current[key].shape != value.shape:
                    raise ValueError(
                        f"module {key.split('.')[1]!r} has another size than at the last stage: "
                        "register it under a new name"
                    )
                current[key].copy_(value)
            elif key.startswith(_PREFIX):
                self._unclaimed_state[key] = value


class UntrainedParameterCheck:
    """Detects leaf tensors outside the model and `registered` that no optimiser updates."""

    def __init__(self, registered: AuxiliaryModules) -> None:
        self._registered = registered
        # Weak keys, because a leaf that lives for one step is not meant to be trained.
        self._initial_values = WeakTensorKeyDictionary()

    def inspect_loss(self, loss: Tensor) -> None:
        """Note the value of each such tensor that `loss` depends on."""
        # A copy of the model is a teacher, whether or not its gradients were switched off.
        modules = [*Backbone.instances, *self._registered.modules.values()]
        known = {id(parameter) for module in modules for parameter in module.parameters()}
        for leaf in _iter_leaves(loss):
            if id(leaf) not in known and leaf not in self._initial_values:
                self._initial_values[leaf] = leaf.detach().clone()

    def check_parameters(self) -> None:
        """Raise if one of them has a gradient and its noted value. Call it after each epoch."""
        for leaf, initial in self._initial_values.items():
            if leaf.grad is not None and leaf.grad.any() and leaf.equal(initial):
                raise RuntimeError(
                    f"a parameter of shape {tuple(leaf.shape)} gets gradients but is never "
                    'trained. Create its module with `self.register_module("name", module)`, or '
                    "freeze it with `module.requires_grad_(False)`"
                )


def _iter_leaves(loss: Tensor) -> Iterator[Tensor]:
    pending: list[Any] = [loss.grad_fn]
    visited = {None}
    while pending:
        if (node := pending.pop()) not in visited:
            visited.add(node)
            pending += [child for child, _ in node.next_functions]
            if isinstance(leaf := getattr(node, "variable", None), Tensor):
                yield leaf
