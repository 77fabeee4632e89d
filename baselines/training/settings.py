"""The trainer's hyperparameters. The defaults are those of the SA-CAISR paper."""

from typing import Annotated

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt

from ..backbones.registry import validate_backbone_name
from ..hardware import Precision
from ..method import Settings

Fraction = Annotated[float, Field(ge=0, lt=1)]
DropoutRate = Annotated[float, Field(ge=0, le=0.99)]
BackboneName = Annotated[str, AfterValidator(validate_backbone_name)]


class TrainerSettings(Settings):
    """The model's size, Adam and early stopping."""

    width: Annotated[int, Field(ge=2, le=4096)] = 150
    blocks: Annotated[int, Field(ge=1, le=64)] = 2
    dropout: DropoutRate = 0.3
    learning_rate: PositiveFloat = 5e-4
    beta1: Fraction = 0.9
    beta2: Fraction = 0.98
    batch_size: PositiveInt = 256
    max_epochs: PositiveInt = 100
    patience: PositiveInt = 5
    precision: Precision = "auto"


class NeuralSettings(TrainerSettings):
    """The settings that every `NeuralMethod` has."""

    backbone: BackboneName = "sasrec"
    base_dropout: DropoutRate = 0.3  # replaces `dropout` at stage 0
