"""The methods known by name."""

from collections.abc import Sequence
from typing import Any

from ..datasets.errors import InputError
from .method import Method
from .non_neural.cooccurrence import Cooccurrence
from .non_neural.popularity import Popularity
from .non_neural.sequential_rules import SequentialRules
from .non_neural.stan import STAN
from .non_neural.vsknn import VSKNN
from .plugin_methods import load_method
from .plugins import read_plugin
from .strategies.ader import ADER
from .strategies.blend import Blend
from .strategies.ewc import EWC
from .strategies.finetune import Finetune, FinetuneBeta999
from .strategies.frozen import Frozen
from .strategies.linrec import LinRec
from .strategies.lwf import LwF
from .strategies.multi_positive import STUDY_METHODS
from .strategies.replay import Replay
from .strategies.retrain import Retrain
from .strategies.sa_caisr import SACAISR
from .strategies.scratch import Scratch
from .strategies.shrink_perturb import ShrinkPerturb
from .strategies.window import Window
from .training.neural import SharedBaseMethod

MethodType = type[Method[Any]]

PAPER_METHODS: tuple[MethodType, ...] = (Scratch, Finetune, Retrain, LinRec, EWC, ADER, SACAISR)
ADDITIONAL_BASELINES: tuple[MethodType, ...] = (FinetuneBeta999, Popularity, Cooccurrence, Blend)
TABLE2_METHODS = PAPER_METHODS + ADDITIONAL_BASELINES
# Reports show these where they have run, but no `reproduce` target trains them.
OPTIONAL_BASELINES: tuple[MethodType, ...] = (
    *(Frozen, Window, Replay, LwF, ShrinkPerturb),
    *(SequentialRules, VSKNN, STAN),
)
INCREMENTAL_METHODS = TABLE2_METHODS + OPTIONAL_BASELINES
METHODS = {method.name: method for method in INCREMENTAL_METHODS + STUDY_METHODS}
BUILT_IN: dict[str, MethodType] = {**METHODS, SharedBaseMethod.name: SharedBaseMethod}


def find_method(name: str) -> MethodType:
    """Return the method `name`: a built-in name, `FILE.py:CLASS` or `module:Class`.

    Raises:
        InputError: If there is no such method, or a plugin has a built-in method's name or label.
    """
    if name in METHODS:
        return METHODS[name]
    if ":" not in name and not name.endswith(".py"):
        raise InputError(
            f"Unknown method {name!r}: expected FILE.py:CLASS, module:Class or one of "
            f"{', '.join(METHODS)}."
        )
    method = load_method(read_plugin(name))
    reserved = {text.casefold() for each in BUILT_IN.values() for text in (each.name, each.label)}
    for text in (method.name, method.label):
        if text.casefold() in reserved:
            raise InputError(f"{text!r} is a built-in method. Give {name} another name.")
    return method


def find_methods(names: Sequence[str]) -> list[MethodType]:
    """Return the distinct methods of `names`. Raises `InputError` if two have the same name."""
    methods: dict[str, MethodType] = {}
    for method in map(find_method, names):
        first, second = methods.setdefault(method.name, method).source, method.source
        if first and second and first.digest != second.digest:
            raise InputError(
                f"{first.reference} and {second.reference} are both named {method.name}. "
                "Set another `name` on one of the classes."
            )
    return list(methods.values())
