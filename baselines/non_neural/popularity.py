"""A baseline without a network: every prefix gets the most popular recent items."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from ...datasets.cases import Prefixes
from ...datasets.staged import Stage
from ..method import Method, Range, Settings, State


class PopularitySettings(Settings):
    """`decay` multiplies the counts at each stage."""

    decay: Annotated[float, Field(ge=0, le=1)] = 0.5


class Popularity(Method[PopularitySettings]):
    """Scores an item by its decayed count as a training target."""

    name = "popularity"
    label = "Popularity"
    updates_by_gradient = False
    settings_type = PopularitySettings
    search_space: ClassVar[Mapping[str, Range]] = {"decay": Range(0, 1)}

    counts = torch.zeros(0, dtype=torch.float64)

    def update(self, stage: Stage) -> None:
        counts = torch.bincount(
            torch.from_numpy(stage.train.targets), minlength=stage.items
        ).double()
        counts[: len(self.counts)] += self.settings.decay * self.counts
        self.counts = counts

    def score(self, prefixes: Prefixes) -> Tensor:
        return self.counts.expand(len(prefixes), -1)

    def state(self) -> State:
        return {"counts": self.counts}

    def restore(self, state: State) -> None:
        self.counts = state["counts"]
