"""The summary of an import: how the log was interpreted, and what may distort its results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .columns import TIME
from .preprocessing.ordering import OrderStatistics
from .readers.events import EventLog

# What programs write for a missing id. Each can also be a real id, so it is only reported.
PLACEHOLDER_IDS = (
    *("nan", "none", "null", "na", "n/a", "<na>", "nil", "undefined", "unknown"),
    *("anonymous", "guest", "(not set)", "-", "-1"),
)


@dataclass(frozen=True)
class LogSummary:
    """What an import read. `str` formats it.

    Attributes:
        columns: The source's column for each role.
        ignored_columns: The source's other columns.
        time_format: A description of the times' format, or None if there are no times.
        time_range: The first and the last time in UTC, or None if there are no times.
        order: The shares of duplicates, ties and immediate repeats.
        placeholder_shares: The share of rows of each role and id that looks like a missing value.
        notes: Other observations.
    """

    columns: Mapping[str, str]
    ignored_columns: Sequence[str]
    time_format: str | None
    time_range: tuple[datetime, datetime] | None
    order: OrderStatistics
    placeholder_shares: Mapping[tuple[str, str], float]
    notes: Sequence[str]

    def __str__(self) -> str:
        times = "none; the rows are taken in the order of the log"
        if self.time_range:
            first, last = (time.isoformat(" ", "seconds") for time in self.time_range)
            times = f"{self.time_format}, from {first} to {last} UTC"
        lines = [
            f"Columns: {', '.join(f'{role}: {name!r}' for role, name in self.columns.items())}.",
            f"Ignored columns: {', '.join(map(repr, self.ignored_columns[:50])) or 'none'}.",
            f"Times: {times}.",
            f"Duplicates: {self.order.duplicate_share:.1%} of rows. "
            f"Ties: {self.order.tie_share:.1%} of events. "
            f"Immediate repeats: {self.order.repeat_share:.1%} of events.",
            *(
                f"The {role} {value!r} has {share:.1%} of rows. If it is a placeholder for a "
                f"missing id, drop it with --where '{self.columns[role]}!={value}'."
                for (role, value), share in self.placeholder_shares.items()
            ),
            *self.notes,
        ]
        return "\n".join(lines)


def summarize_log(log: EventLog, order: OrderStatistics) -> LogSummary:
    """Summarize the sorted `log`, whose ties and duplicates `order` describes."""
    time_range = None
    if TIME in log.events:
        first, last = log.events[TIME].to_numpy()[[0, -1]].astype("M8[us]").tolist()
        time_range = first, last
    shares = {}
    for role, ids in log.ids.items():
        is_placeholder = pc.is_in(pc.ascii_lower(ids), pa.array(PLACEHOLDER_IDS))
        for index in np.flatnonzero(is_placeholder):
            if share := float(np.mean(log.events[role].to_numpy() == index)):
                shares[role, ids[index].as_py()] = share
    return LogSummary(
        log.column_names, log.ignored_columns, log.time_format, time_range, order, shares, log.notes
    )
