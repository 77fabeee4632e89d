"""A record is a JSON Lines file: the header of a run, then one line for each finished stage."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from ...baselines.metadata import TrainingLog
from ...datasets.errors import InputError
from ...datasets.files import write_file
from ...datasets.staged import DatasetInfo

FORMAT_VERSION = 3
# The fields of a `StageRecord` that are written with its rank file.
RANK_FIELDS = ("ranks_digest", "unseen_metrics", "slices", "coverage", "cold_start_share")
_INDEPENDENT_IN_VERSION_1 = ("scratch", "retrain", "linrec")
_STAGE_INDEX_PATTERN = re.compile(rb'\{"stage":(\d+),')

PeakRssSource = Literal["VmHWM", "getrusage"]


class _RecordModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Tuning(_RecordModel):
    """The search that chose a run's settings, and the `values` that it found."""

    dataset: str
    trials: int
    updates: int
    seed: int
    values: dict[str, int | float]


class Header(_RecordModel):
    """The identity and settings of a run."""

    format: int = FORMAT_VERSION
    cell: str
    protocol: str
    dataset: DatasetInfo
    method: str
    label: str
    revision: int
    seed: int
    changes: dict[str, JsonValue]
    settings: dict[str, JsonValue]
    carries_state: bool
    tuned: Tuning | None = None
    # For plugins: the method's digest and FILE.py:CLASS without directories, the backbone's digest,
    # and when this version was last requested. `changes` has the backbone's name.
    source: str | None = None
    source_name: str | None = None
    backbone_source: str | None = None
    requested: datetime | None = None

    @property
    def run_id(self) -> str:
        """The hash that identifies the run, stored under the key `cell`."""
        return self.cell


class Cost(_RecordModel):
    """The time and memory of one stage."""

    seconds: float  # steps, validation and end-of-stage work
    cpu_seconds: float  # of the same
    test_seconds: float
    probe_seconds: float
    total_seconds: float = 0.0  # all of these, with process start, loading and the checkpoint
    peak_rss_mb: float
    peak_rss_source: PeakRssSource | None = None  # None before format 3
    gpu_peak_mb: float | None
    state_mb: float | None  # unknown for a method that is not resumable


class Retention(_RecordModel):
    """A model's accuracy on a sample of the validation cases of `stage`."""

    stage: int
    cases: int
    metrics: dict[str, float]


class SliceSummary(_RecordModel):
    """The accuracy on the `cases` test cases of one slice."""

    cases: int
    metrics: dict[str, float]


class Removal(_RecordModel):
    """Accuracy and rank stability with `events` events removed from each prefix."""

    events: int
    # With this many events removed from the end:
    metrics: dict[str, float]
    similarity: dict[str, float]
    shortened_less: int = 0  # cases that lost fewer events, because one must remain
    # The top item's rank drop with only the event at this offset from the end removed:
    top_item_mean_fall: float | None
    top_item_median_fall: float | None
    top_item_kept: float | None
    buckets: dict[str, list[float]] = {}  # in the robustness study


class Robustness(_RecordModel):
    """One `Removal` for each removal count from 0 up, over `cases` test cases."""

    cases: int
    removals: list[Removal]


class CategoryShares(_RecordModel):
    """The category shares of one user's recommendations (`predicted`) and targets (`true`)."""

    user: int
    cases: int
    predicted: dict[str, float]
    true: dict[str, float]


class Environment(_RecordModel):
    """The hardware and software that a stage ran on."""

    cpu: str
    instructions: str
    gpu: str | None
    shared_gpu: bool = False  # another isrbench job used the same GPU during the stage
    threads: int
    system: str
    commit: str | None
    versions: dict[str, str]

    @property
    def machine(self) -> str:
        """The processor and thread count, as a label."""
        # A virtual machine may give one name to CPUs that are generations apart.
        processor = self.gpu or f"{self.cpu} ({self.instructions})"
        return f"{processor}, {self.threads} thread{'s' * (self.threads > 1)}"


class StageRecord(_RecordModel):
    """All that one stage of a run measured."""

    stage: int
    shared_base: bool = False
    items: int
    train_cases: int
    test_cases: int
    metrics: dict[str, float]
    training: TrainingLog
    cost: Cost
    buckets: dict[str, list[float]]
    forgetting: list[Retention]
    robustness: Robustness | None
    sampled: Robustness | None = None  # the one part that is not ranked on the full catalogue
    categories: list[CategoryShares]
    environment: Environment
    finished: datetime
    # Fields of format 3:
    is_stale: bool = False  # no update ran, so `items` is that of an earlier stage's model
    unranked_cases: int = 0  # those that a stale model misses, as it has not seen their items
    ranks_digest: str | None = Field(None, pattern=r"^[0-9a-f]{16}$")  # names the rank file
    unseen_metrics: dict[str, float] = {}
    slices: dict[str, dict[str, SliceSummary]] = {}
    coverage: float | None = None
    cold_start_share: float | None = None

    @property
    def sampled_metrics(self) -> dict[str, float]:
        """The metrics of intact inputs against sampled negatives. Empty without `sampled`."""
        return self.sampled.removals[0].metrics if self.sampled else {}


@dataclass(frozen=True)
class Record:
    """A run's header, and its finished stages by index."""

    header: Header
    stages: dict[int, StageRecord]
    is_reference: bool = False  # a packaged record that a report adds; never stored
    # FILE.py:CLASS with its directory, by "method" or "backbone"; never stored
    plugin_references: dict[str, str] = field(default_factory=dict)


def write_record(path: Path, record: Record) -> None:
    """Write `record` to `path` atomically."""
    parts = [record.header, *(record.stages[index] for index in sorted(record.stages))]
    write_file(path, b"".join(map(_serialize_line, parts)))


def try_append_stage(path: Path, stage: StageRecord) -> bool:
    """Append `stage` atomically, without parsing the stages of the record at `path`.

    Returns False, and writes nothing, unless the file has the current format and ends with the
    preceding stage.
    """
    content = path.read_bytes() if path.exists() else b""
    match = _STAGE_INDEX_PATTERN.match(content, content.rfind(b"\n", 0, -1) + 1)
    is_current = content.startswith(b'{"format":%d,' % FORMAT_VERSION) and content.endswith(b"\n")
    if not (is_current and match and int(match[1]) == stage.stage - 1):
        return False
    write_file(path, content + _serialize_line(stage))
    return True


def read_record(path: Path) -> Record:
    """Return the record at `path`, migrated to the current format."""
    with _open_record(path) as (header, lines):
        stages = sorted(map(StageRecord.model_validate_json, lines), key=lambda stage: stage.stage)
        return Record(header, {stage.stage: stage for stage in stages})


def read_header(path: Path) -> Header:
    """Return the header of the record at `path`, without reading its stages."""
    with _open_record(path) as (header, _):
        return header


@contextmanager
def _open_record(path: Path) -> Iterator[tuple[Header, Iterator[bytes]]]:
    """Yield the migrated header and the other non-blank lines. Converts parsing errors."""
    try:
        with path.open("rb") as file:
            lines = (line for line in file if not line.isspace())
            fields = json.loads(next(lines, b""))
            if fields["format"] == 1:
                fields["carries_state"] = fields["method"] not in _INDEPENDENT_IN_VERSION_1
            if fields["format"] <= FORMAT_VERSION:  # format 3 added only fields with defaults
                yield Header.model_validate(fields | {"format": FORMAT_VERSION}), lines
                return
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is not a record, or is damaged. Move it away to repeat its run."
        ) from error
    raise InputError(f"{path} was written by a newer isrbench. Upgrade to read it.")


def _serialize_line(part: _RecordModel) -> bytes:
    return f"{part.model_dump_json()}\n".encode()
