"""Training on a sliding window of recent stages."""

from collections.abc import Mapping
from typing import ClassVar

from pydantic import PositiveInt

from ...datasets.staged import Stage
from ..method import Range
from ..training.neural import NeuralMethod
from ..training.settings import NeuralSettings
from ..training.trainer import Objective


class WindowSettings(NeuralSettings):
    """An update trains on the last `window` stages, from new weights and Adam if `fresh`."""

    window: PositiveInt = 3
    fresh: bool = False


class Window(NeuralMethod[WindowSettings]):
    """Finetune at a `window` of 1, and Retrain if `fresh` and the window holds every stage."""

    name = "window"
    label = "Window"
    settings_type = WindowSettings
    search_space: ClassVar[Mapping[str, Range]] = {
        **NeuralMethod.search_space,
        "window": Range(1, 8),
    }
    sees_history = True
    shares_base = True
    capturable = True

    @classmethod
    def get_training_stages(cls, settings: WindowSettings, new_stages: range) -> range:
        first = min(new_stages.start, new_stages.stop - settings.window)
        return range(max(first, 0), new_stages.stop)

    def prepare_stage(self, stage: Stage) -> Objective:
        if self.settings.fresh and stage.index:
            self.reset_model()
        return super().prepare_stage(stage)
