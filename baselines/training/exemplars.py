"""A strategy that keeps some earlier cases from stage to stage."""

from dataclasses import replace

import numpy as np
import torch

from ...datasets.cases import Cases, Prefixes
from ..method import State
from .neural import NeuralMethod
from .settings import NeuralSettings

_EMPTY = np.zeros(0, np.int64)
_KEYS = tuple(f"exemplar_{key}" for key in ("targets", "users", "events", "lengths", "times"))


class ExemplarMethod[SettingsT: NeuralSettings](NeuralMethod[SettingsT]):
    """Saves and restores `exemplars`, which a subclass replaces through `store_exemplars`."""

    exemplars = Cases(Prefixes.from_lengths(_EMPTY, _EMPTY, _EMPTY), _EMPTY, _EMPTY)

    def store_exemplars(self, cases: Cases) -> None:
        """Keep a compact copy of `cases`, with their times only if the method reads them."""
        times = cases.prefixes.times if self.requires_times(self.settings) else None
        self.exemplars = replace(cases, prefixes=replace(cases.prefixes, times=times).compact())

    def state(self) -> State:
        cases, prefixes = self.exemplars, self.exemplars.prefixes
        arrays = cases.targets, cases.users, prefixes.events, prefixes.lengths, prefixes.times
        pairs = zip(_KEYS, arrays, strict=True)
        return super().state() | {key: torch.from_numpy(a) for key, a in pairs if a is not None}

    def restore(self, state: State) -> None:
        super().restore(state)
        # The shared base model has no exemplars.
        if arrays := [state[key].numpy() for key in _KEYS if key in state]:
            self.exemplars = Cases(Prefixes.from_lengths(*arrays[2:]), arrays[0], arrays[1])
