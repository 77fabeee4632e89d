"""A recipe: the time window, the filters and the split that turn events into stages."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from ..cases import IntArray
from ..columns import ITEM, RATING, STAGE, TIME, USER
from ..drop_counts import DropCounter
from ..errors import InputError
from . import splits
from .filters import Threshold, drop_rare_ids

MAX_STAGE_COUNT = 400
MAX_SEQUENCE_LENGTH = 500

Split = Literal["blocks", "day", "week", "month", "leave-last-two", "ader-weeks", "ader-days"]

CALENDAR_PERIODS: dict[str, Literal["D", "W", "M"]] = {"day": "D", "week": "W", "month": "M"}
# These splits follow a filter over the whole log. The others precede a filter within each stage.
_SPLITS_AFTER_FILTER: dict[str, Callable[[pd.DataFrame], IntArray]] = {
    "leave-last-two": splits.split_leave_last_two,
    "ader-weeks": splits.split_ader_weeks,
    "ader-days": splits.split_ader_days,
}


class Recipe(BaseModel):
    """How a log becomes stages. Times are in UTC, without a time zone.

    Attributes:
        split: A named split, "cut" for stages that start at `cuts`, or "given" for the log's own.
        min_events: The k of the frequency filter. By default 1 within stages, 5 over a whole log.
        iterate: Whether to repeat the filter until it drops nothing.
        min_rating: The lowest rating to keep.
        max_length: The maximum number of events in a sequence.
        start: The first time to keep.
        end: The first later time to drop.
        cuts: The ascending start times of stages 1, 2, ...
        session_gap: The inactivity after which a user's events form a new sequence.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    split: Split | Literal["cut", "given"] = "blocks"
    min_events: PositiveInt | None = None
    iterate: bool = False
    min_rating: float | None = None
    max_length: Annotated[int, Field(ge=2, le=MAX_SEQUENCE_LENGTH)] = 50
    start: datetime | None = None
    end: datetime | None = None
    cuts: list[datetime] | None = None
    session_gap: Annotated[timedelta, Field(gt=timedelta(0))] | None = None

    @property
    def min_event_count(self) -> int:
        """`min_events`, or its default for this split."""
        return self.min_events or (5 if self.split in _SPLITS_AFTER_FILTER else 1)

    @property
    def thresholds(self) -> list[Threshold]:
        """The steps of the frequency filter."""
        count = self.min_event_count
        if self.split == "given" and count == 1:
            return []
        if self.split not in _SPLITS_AFTER_FILTER:
            return [(USER, 2), *([(ITEM, count), (USER, count)] if count > 1 else [])]
        if self.split == "leave-last-two":
            return [(ITEM, count), (USER, max(count, 3))]
        return [(USER, 2), (ITEM, count), (USER, 2)]

    @property
    def requires_times(self) -> bool:
        """Whether the recipe cannot be applied to a log that has only an order."""
        is_split_by_time = self.split not in ("blocks", "leave-last-two", "given")
        return bool(is_split_by_time or self.start or self.end or self.session_gap)

    @property
    def advice(self) -> str:
        """The options that can fix a stage with too few events or cases."""
        options = {
            "lower --min-events": self.min_event_count > 1,
            "raise --session-gap": self.session_gap is not None,
            "merge stages in the --stage column": self.split == "given",
            "choose longer stages with --split or --cut": self.split != "given",
            "exclude stray times with --from and --until": self.requires_times,
        }
        text = ", or ".join(option for option, applies in options.items() if applies)
        return f"{text.capitalize()}."

    def select_window(self, events: pd.DataFrame, drops: DropCounter) -> pd.DataFrame:
        """Return the events from `start` to `end`, and count the others in `drops`."""
        kept = events
        if self.start:
            is_early = (kept[TIME] < self.start).to_numpy()
            kept = drops.drop_rows(kept, is_early, f"before {self.start.isoformat()}")
        if self.end:
            is_late = (kept[TIME] >= self.end).to_numpy()
            kept = drops.drop_rows(kept, is_late, f"at or after {self.end.isoformat()}")
        if kept.empty:
            raise InputError(f"--from and --until keep no event of the log{_format_span(events)}.")
        return kept

    def assign_stages(self, events: pd.DataFrame, drops: DropCounter) -> pd.DataFrame:
        """Filter the sorted `events`, add their STAGE column, and count the rest in `drops`."""
        events = self.drop_low_ratings(events, drops, self.advice)
        if self.split not in _SPLITS_AFTER_FILTER:
            return self.filter_stages(events, self._split_events(events), drops, self.advice)
        events = drop_rare_ids(events, self.thresholds, drops=drops, iterate=self.iterate)
        stages = _SPLITS_AFTER_FILTER[self.split](
            _require_events(events, "The log", drops, self.advice)
        )
        events = events.assign(**{STAGE: stages})
        return drops.drop_rows(events, stages == splits.NO_STAGE, "after the last stage")

    def drop_low_ratings(
        self, events: pd.DataFrame, drops: DropCounter, advice: str
    ) -> pd.DataFrame:
        """Return `events` without ratings under `min_rating`. `advice` ends an error message."""
        if RATING in events and self.min_rating is not None:
            is_low = events[RATING].to_numpy() < self.min_rating
            events = drops.drop_rows(events, is_low, f"ratings under {self.min_rating:g}")
        return _require_events(events, "The log", drops, advice)

    def filter_stages(
        self, events: pd.DataFrame, stages: IntArray, drops: DropCounter, advice: str
    ) -> pd.DataFrame:
        """Add `stages` to `events`, and filter within each. `advice` ends an error message."""
        if stages.max() >= MAX_STAGE_COUNT:
            raise InputError(
                f"The split {self.split!r} gives {stages.max() + 1:,} stages, and the limit is "
                f"{MAX_STAGE_COUNT}. Choose longer stages, or a window with --from and --until."
            )
        parts = []
        for stage, part in events.assign(**{STAGE: stages}).groupby(np.asarray(stages)):
            label = f"Stage {stage} ({len(part):,} events{_format_span(part)})"
            kept = drop_rare_ids(part, self.thresholds, drops=drops, iterate=self.iterate)
            parts.append(_require_events(kept, label, drops, advice))
        return pd.concat(parts)

    def _split_events(self, events: pd.DataFrame) -> IntArray:
        if self.split == "given":
            return splits.split_by_label(events)
        if self.split == "blocks":
            return splits.split_into_blocks(events)
        if self.cuts is None:
            return splits.split_by_calendar(events, CALENDAR_PERIODS[self.split])
        stages = splits.split_at_times(events, self.cuts)
        sizes = np.bincount(stages, minlength=len(self.cuts) + 1)
        if not sizes.all():
            raise InputError(
                f"The --cut dates leave stage {sizes.argmin()} empty. Stage 0 precedes the first "
                f"date, and the log has {len(events):,} events{_format_span(events)}."
            )
        return stages


def _require_events(
    events: pd.DataFrame, label: str, drops: DropCounter, advice: str
) -> pd.DataFrame:
    if events.empty:
        counts = "; ".join(f"{reason}: {count:,}" for reason, count in drops.counts.items())
        raise InputError(f"{label} is left empty by filtering. {advice} Dropped so far: {counts}.")
    return events


def _format_span(events: pd.DataFrame) -> str:
    if TIME not in events:
        return ""
    return f", {events[TIME].min():%Y-%m-%d} to {events[TIME].max():%Y-%m-%d}"
