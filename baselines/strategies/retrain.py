"""Fresh weights at every stage, trained on all stages so far."""

from ..training.neural import NeuralMethod
from ..training.settings import NeuralSettings


class Retrain(NeuralMethod[NeuralSettings]):
    """Carries no state, so its stages run in parallel."""

    name = "retrain"
    label = "Retrain"
    carries_state = False
    sees_history = True
    capturable = True
