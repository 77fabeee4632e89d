"""Methods, backbones and the trainer. Plugins and saved models need only the names here."""

# The process that waits for a run imports this package, and must not import PyTorch.
__lazy_modules__ = [
    "isrbench.baselines.method",
    "isrbench.baselines.recommendations",
    "isrbench.baselines.recommender",
    "isrbench.baselines.training.batching",
    "isrbench.baselines.training.neural",
    "isrbench.baselines.training.settings",
]

from ..datasets.cases import Cases, Prefixes
from ..datasets.staged import Stage
from .method import Choice, Context, Method, Range, Settings, State
from .recommendations import Recommendations, ScoredItem
from .recommender import Recommender
from .training.batching import Batch
from .training.neural import NeuralMethod
from .training.settings import NeuralSettings

__all__ = [
    "Batch",
    "Cases",
    "Choice",
    "Context",
    "Method",
    "NeuralMethod",
    "NeuralSettings",
    "Prefixes",
    "Range",
    "Recommendations",
    "Recommender",
    "ScoredItem",
    "Settings",
    "Stage",
    "State",
]
