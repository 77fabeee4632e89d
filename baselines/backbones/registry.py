"""The values of the `backbone` setting."""

from typing import Any

from ..plugins import load_encoder
from .backbone import Backbone
from .core import CORE
from .gru4rec import GRU4Rec, GRUBackbone
from .linrec import LinRecBackbone
from .narm import NARM
from .padded import EncoderBackbone
from .sasrec import SASRec
from .tisasrec import TiSASRec

BACKBONES: dict[str, type[SASRec | GRUBackbone | TiSASRec]] = {
    "sasrec": SASRec,
    "linrec": LinRecBackbone,
    "gru4rec": GRU4Rec,
    "tisasrec": TiSASRec,
    "narm": NARM,
    "core": CORE,
}


def validate_backbone_name(name: str) -> str:
    """Return `name` if it is a built-in backbone or has the form of a plugin reference."""
    if name not in BACKBONES and ":" not in name:
        raise ValueError(f"expected {', '.join(BACKBONES)}, FILE.py:CLASS or MODULE:CLASS")
    return name


def get_backbone_type(name: str) -> type[Backbone[Any]]:
    """The class that `create_backbone` returns for `name`."""
    return BACKBONES.get(name, EncoderBackbone)


def create_backbone(name: str, width: int, max_length: int, blocks: int) -> Backbone[Any]:
    """A new model with an empty item table. A user's encoder does not take `blocks`."""
    if name in BACKBONES:
        return BACKBONES[name](width, max_length, blocks)
    return EncoderBackbone(width, max_length, load_encoder(name))
