"""Fresh weights at every stage, trained on that stage alone."""

from ..training.neural import NeuralMethod
from ..training.settings import NeuralSettings


class Scratch(NeuralMethod[NeuralSettings]):
    """Carries no state, so its stages run in parallel."""

    name = "scratch"
    label = "Scratch"
    carries_state = False
    capturable = True
