"""Figures as data. `plots` draws them, so that declaring one imports no plotting library."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import pandas as pd

from .table import Note

GROUND_TRUTH = "what the user chose"


@dataclass(frozen=True)
class Chart:
    """One pair of axes.

    Attributes:
        data: The columns label, x and y, with a row for each seed. For a heatmap, the matrix.
        style_keys: For each label, in legend order, the method or loss that sets its colour.
        options: Axes properties, such as `title`, `xlabel` and `ylim`.
    """

    data: pd.DataFrame
    style_keys: Mapping[str, str]
    options: Mapping[str, Any] = field(default_factory=dict)
    kind: Literal["line", "scatter", "heatmap"] = "line"

    @property
    def is_categorical(self) -> bool:
        """Whether the x values are text."""
        return pd.api.types.is_string_dtype(self.data.x)


@dataclass(frozen=True)
class Figure:
    """Rows of charts. `name` is the stem of its files."""

    name: str
    title: str
    notes: Sequence[Note]
    charts: Sequence[Sequence[Chart]]

    @property
    def caption(self) -> str:
        """The notes as one paragraph."""
        return " ".join(map(str, self.notes))
