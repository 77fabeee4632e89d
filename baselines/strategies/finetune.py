"""The previous model, trained further on the new stage."""

from ..training.neural import NeuralMethod
from ..training.settings import DropoutRate, Fraction, NeuralSettings


class FinetuneSettings(NeuralSettings):
    """The released baseline script's `dropout`."""

    dropout: DropoutRate = 0.082


class Finetune(NeuralMethod[FinetuneSettings]):
    """Cross-entropy alone, at the dropout rate of the released baseline script."""

    name = "finetune"
    label = "Finetune"
    settings_type = FinetuneSettings
    capturable = True


class Beta999Settings(NeuralSettings):
    """PyTorch's default `beta2`."""

    beta2: Fraction = 0.999


class FinetuneBeta999(NeuralMethod[Beta999Settings]):
    """Finetune at Adam's default β₂ and the other methods' dropout rate."""

    name = "finetune-b999"
    label = "Finetune-b999"
    settings_type = Beta999Settings
    capturable = True
