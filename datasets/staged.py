"""A dataset split into stages, and the cases that the protocols draw from it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, JsonValue

from .cases import Cases, IntArray, Prefixes
from .errors import InputError
from .randomness import create_rng

VALIDATION_FRACTION = 0.1

Origin = Literal["published", "synthetic", "imported"]


class DatasetVersion(BaseModel):
    """A dataset as an import or an append left it: its `content_hash` and its `stage_count`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    content_hash: str
    stage_count: int


class DatasetInfo(BaseModel):
    """The description of a dataset, stored in its file and in every record made on it.

    Attributes:
        name: The dataset's name.
        origin: Where its events come from.
        content_hash: The SHA-256 of its numbered events, categories and `max_length`.
        stage_events: The number of events in each stage.
        max_length: The maximum number of events in a sequence.
        recipe: How its stages were made.
        dropped: The source's dropped rows, by reason.
        earlier_versions: The dataset before each append, oldest first.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    origin: Origin
    content_hash: str
    stage_events: list[int]
    max_length: int
    recipe: dict[str, JsonValue]
    dropped: dict[str, int] = {}
    earlier_versions: list[DatasetVersion] = Field(default=[], exclude_if=lambda v: not v)

    @property
    def versions(self) -> list[DatasetVersion]:
        """`earlier_versions`, and then the current version."""
        current = DatasetVersion(content_hash=self.content_hash, stage_count=self.stages)
        return [*self.earlier_versions, current]

    @property
    def import_hash(self) -> str:
        """The content hash before any append. Run ids use it, so that an append keeps them."""
        return self.earlier_versions[0].content_hash if self.earlier_versions else self.content_hash

    def extends(self, other: DatasetInfo) -> bool:
        """Return whether this is `other`, or `other` with appended stages."""
        hashes = [version.content_hash for version in self.versions]
        return self.import_hash == other.import_hash and other.content_hash in hashes

    @property
    def stages(self) -> int:
        """The number of stages."""
        return len(self.stage_events)

    @property
    def rows_read(self) -> int:
        """The number of kept and dropped rows."""
        return sum(self.stage_events) + sum(self.dropped.values())

    @property
    def is_incremental(self) -> bool:
        """Whether the stages are periods, and not a leave-last-two split."""
        return self.recipe.get("split") != "leave-last-two"

    @property
    def label(self) -> str:
        """The name for display, which marks synthetic data."""
        return f"{self.name} (synthetic)" if self.origin == "synthetic" else self.name

    @property
    def updates(self) -> int:
        """The number of updates: stage 0 trains the base model, and the last stage only tests."""
        return self.stages - 2

    @property
    def family(self) -> str:
        """The built-in dataset whose default settings apply to this one."""
        like = self.recipe.get("like", self.name if self.origin == "published" else "")
        return str(like).removesuffix("-raw") or self.name


@dataclass(frozen=True)
class Stage:
    """The data that a method receives for one update.

    Attributes:
        index: 0 for the base model, and then the update's number.
        items: The size of the catalogue so far, whose items are 0 to `items - 1`.
        train: The training cases.
        validation: The validation cases.
    """

    index: int
    items: int
    train: Cases
    validation: Cases


@dataclass(frozen=True)
class StagedDataset:
    """Events in stage order, then time order.

    Users and items are numbered by first appearance, so each stage's catalogue is a prefix of
    the next one's.
    """

    info: DatasetInfo
    bounds: IntArray  # stage t is events bounds[t] : bounds[t + 1]
    users: IntArray
    items: IntArray
    times: IntArray | None  # microseconds
    item_categories: IntArray | None  # an index into `category_names` for each item
    category_names: Sequence[str]

    def get_catalogue_size(self, index: int) -> int:
        """Return the number of distinct items in stages 0 to `index`."""
        return int(self.items[: self.bounds[index + 1]].max()) + 1

    def get_time_range(self, index: int) -> tuple[np.datetime64, np.datetime64] | None:
        """Return the first and the last time of stage `index`, or None if there are no times."""
        if self.times is None:
            return None
        times = self.times[slice(*self.bounds[index : index + 2])].view("datetime64[us]")
        return times.min(), times.max()

    def get_stage(self, index: int, seed: int) -> Stage:
        """Return stage `index`: every prefix of each sequence's last `max_length` events.

        `seed` determines which cases are held out for validation.
        """
        sequences, users = self._group_sequences(np.arange(*self.bounds[index : index + 2]))
        cases = Cases.from_every_prefix(sequences.last(self.info.max_length), users)
        order = create_rng(seed, index, "validation").permutation(len(cases))
        held_out = order < max(1, round(VALIDATION_FRACTION * len(cases)))
        return Stage(index, self.get_catalogue_size(index), cases[~held_out], cases[held_out])

    def get_history(self, index: int, seed: int, first_index: int = 0) -> Stage:
        """Return stages `first_index` to `index` as one, each with the validation of `seed`."""
        stages = [self.get_stage(earlier, seed) for earlier in range(first_index, index + 1)]
        train = Cases.concatenate(stage.train for stage in stages)
        validation = Cases.concatenate(stage.validation for stage in stages)
        return Stage(index, stages[-1].items, train, validation)

    def get_test_cases(self, index: int) -> Cases:
        """Return the test cases of stage `index`: the next stage, without its unseen items."""
        rows = np.arange(*self.bounds[index + 1 : index + 3])
        sequences, users = self._group_sequences(
            rows[self.items[rows] < self.get_catalogue_size(index)]
        )
        return Cases.from_every_prefix(sequences.first(self.info.max_length), users)

    def compute_cold_start_share(self, index: int) -> float:
        """Return the share of the next stage's events that `get_test_cases(index)` drops.

        Those are the events on items that stages 0 to `index` lack.
        """
        items = self.items[slice(*self.bounds[index + 1 : index + 3])]
        return float(np.mean(items >= self.get_catalogue_size(index)))

    def split_leave_last_two(self) -> tuple[Stage, Cases]:
        """Return the robustness study's stage and test cases, with one case for each user in each.

        A user's last event is the test target, and the one before it the validation target.
        """
        sequences, users = self._group_sequences(np.arange(len(self.items)))
        sequences, users = sequences[sequences.lengths >= 3], users[sequences.lengths >= 3]
        is_trainable = sequences.lengths >= 4
        if not is_trainable.any():
            raise InputError("No user has the 4 events that leave-last-two needs to train on.")
        train = Cases.from_last_event(sequences[is_trainable].drop_last(2), users[is_trainable])
        validation = Cases.from_last_event(sequences.drop_last(1), users)
        stage = Stage(0, int(self.items.max()) + 1, train, validation)
        return stage, Cases.from_last_event(sequences, users)

    def _group_sequences(self, rows: IntArray) -> tuple[Prefixes, IntArray]:
        rows = rows[np.argsort(self.users[rows], kind="stable")]
        users, lengths = np.unique(self.users[rows], return_counts=True)
        times = None if self.times is None else self.times[rows]
        return Prefixes.from_lengths(self.items[rows], lengths, times), users
