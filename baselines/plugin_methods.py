"""Turns a plugin's class into a validated method type."""

import inspect
import math
import re
from functools import cache
from typing import Any

from ..datasets.errors import InputError
from .method import INCREMENTAL, Choice, Method, Range, Settings
from .plugins import PluginSource, load_class
from .training.neural import NeuralMethod
from .training.settings import NeuralSettings


@cache
def load_method(source: PluginSource) -> type[Method[Any]]:
    """Return the method of `source`, with defaults for `name`, `label` and `resumable`.

    Raises:
        InputError: If the class cannot be loaded, or is not a valid method.
    """
    method = load_class(source)
    if not issubclass(method, Method):
        raise InputError(f"{source.reference} must be a subclass of Method or NeuralMethod.")
    user_attributes = {
        name
        for ancestor in method.__mro__
        if not ancestor.__module__.startswith("isrbench.")
        for name in _get_declared_attributes(ancestor)
    }
    method.source = source
    method.name = _get_declared_attributes(method).get("name", source.class_name)
    method.label = _get_declared_attributes(method).get("label", method.name)
    if "resumable" not in user_attributes:
        method.resumable = "state" in user_attributes
    _validate_method(method, user_attributes)
    return method


@cache
def _get_declared_attributes(user_class: type) -> dict[str, Any]:
    """The class body as it was before `load_method` added defaults to it."""
    return dict(vars(user_class))


def _validate_method(method: type[Method[Any]], user_attributes: set[str]) -> None:
    name = method.name
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w-]{0,59}", name)):
        raise InputError(f"Invalid method name {name!r}: expected 1 to 60 letters, digits, - or _.")
    if inspect.isabstract(method):
        raise InputError(f"{name} must define {' and '.join(sorted(method.__abstractmethods__))}.")
    if method.protocol != INCREMENTAL:
        raise InputError(f"{name} must follow the incremental protocol.")
    lacks_restore = method.restore is Method.restore or (
        "state" in user_attributes and "restore" not in user_attributes
    )
    if method.resumable and method.carries_state and lacks_restore:
        raise InputError(f"To be resumable, {name} must define both state and restore.")
    if not all(isinstance(bounds, Range | Choice) for bounds in method.search_space.values()):
        raise InputError(
            f"Each value in {name}.search_space must be a Range(low, high) or a Choice(values)."
        )
    base = NeuralSettings if issubclass(method, NeuralMethod) else Settings
    if not (isinstance(method.settings_type, type) and issubclass(method.settings_type, base)):
        raise InputError(f"{name}.settings_type must be a subclass of {base.__name__}.")
    for key, field in method.settings_type.model_fields.items():
        default = field.get_default(call_default_factory=True)
        if field.is_required() or (isinstance(default, float) and not math.isfinite(default)):
            raise InputError(f"The setting {name}.{key} needs a finite default.")
