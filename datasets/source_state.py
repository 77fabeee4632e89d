"""What a prepared file stores about its log, so that an append can continue from it."""

from datetime import datetime
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from .readers.layout import Layout
from .store import read_metadata
from .summary import LogSummary


class SourceState(BaseModel):
    """Stored as JSON, so the field names of `Layout` are part of the file format.

    Attributes:
        layout: How the import read its log.
        last_time: The last time that was read, before the frequency filter. None without times.
    """

    layout: Layout
    last_time: datetime | None

    @classmethod
    def from_summary(cls, layout: Layout, summary: LogSummary) -> Self:
        """Return the state after the log that `summary` describes."""
        return cls(layout=layout, last_time=summary.time_range[1] if summary.time_range else None)


def read_source_state(path: Path) -> SourceState | None:
    """Return the state of the dataset at `path`, or None if it has none."""
    fields = read_metadata(path).get("source")
    return SourceState.model_validate(fields) if fields else None
