"""Selects between an operation's PyTorch definition and its Triton kernel in `kernels.py`."""

import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from importlib import import_module
from typing import Any, cast

import torch
from torch import Tensor

type Operation = Callable[..., Any]

_TOLERANCE = 0.05  # relative; a definition rounds to bfloat16 where its kernel does not


def use_kernel[**P, R](definition: Callable[P, R]) -> Callable[P, R]:
    """Decorate `definition` to call the kernel of the same name where there is one.

    That is where the first argument is a float32 or bfloat16 CUDA tensor. Neither form is
    differentiable.
    """
    implementations: dict[torch.dtype, Operation] = {}

    @wraps(definition)
    def dispatch_call(first: Tensor, *rest: Any) -> Any:
        if not first.is_cuda or first.dtype == torch.float64:
            return cast(Operation, definition)(first, *rest)
        if first.dtype not in implementations:
            implementations[first.dtype] = select_implementation(definition, [first, *rest])
        return implementations[first.dtype](first, *rest)

    return cast(Callable[P, R], dispatch_call)


def load_kernel(name: str) -> Operation:
    """The operator that launches the kernel for the definition `name`."""
    import_module(".kernels", __package__)
    return cast(Operation, getattr(torch.ops.isrbench, name))


def select_implementation(definition: Operation, arguments: Sequence[Any]) -> Operation:
    """The kernel, if it runs here and agrees with `definition` on copies of `arguments`.

    Triton needs a supported GPU and, at run time, a C compiler.
    """
    try:
        kernel = load_kernel(definition.__name__)
        effects = (_compute_effects(operation, arguments) for operation in (kernel, definition))
        for actual, expected in zip(*effects, strict=True):
            if not actual.sub_(expected).norm() <= _TOLERANCE * expected.norm():
                raise ArithmeticError("its result differs from the definition's")
    except Exception as error:
        message = f"{definition.__name__} runs without its Triton kernel, more slowly: {error}"
        warnings.warn(message, stacklevel=1)
        return definition
    return kernel


def _compute_effects(operation: Operation, arguments: Sequence[Any]) -> list[Tensor]:
    """How `operation` changes each floating-point argument, and then its result if it has one."""
    copies = [each.detach().clone() if isinstance(each, Tensor) else each for each in arguments]
    result = operation(*copies)
    results = [] if result is None else [result.to(torch.float32, copy=True)]  # may be an argument
    changes = [
        copy.float().sub_(original.detach())
        for copy, original in zip(copies, arguments, strict=True)
        if isinstance(copy, Tensor) and copy.is_floating_point()
    ]
    return changes + results
