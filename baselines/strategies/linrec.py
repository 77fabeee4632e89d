"""Retrain with linear attention (Liu et al., SIGIR 2023)."""

from ..training.settings import BackboneName, NeuralSettings
from .retrain import Retrain


class LinRecSettings(NeuralSettings):
    """Linear attention as the default `backbone`."""

    backbone: BackboneName = "linrec"


class LinRec(Retrain):
    """The paper lists this backbone as a method."""

    name = "linrec"
    label = "LinRec"
    settings_type = LinRecSettings
    shares_base = False  # no other method of the paper would use it
    capturable = True
