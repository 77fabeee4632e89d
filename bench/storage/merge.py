"""Copies the records and ranks of other results directories, which it only reads, into one."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from ...datasets.files import write_atomically, write_file
from ...datasets.locks import hold_lock
from .format import RANK_FIELDS, Header, Record, StageRecord, read_record, write_record
from .ranks import RankFileError
from .store import CHAIN_JOB, RECORD_LOCK, RESTART_RECORD, Store
from .versions import check_method_name, find_latest_plugins, find_longest_datasets

# The fields of a stage that repeat exactly when a run repeats.
_RESULT_FIELDS = {"items", "train_cases", "test_cases", "metrics", "buckets"}


class MergeOutcome(StrEnum):
    """What a merge did with one run. The value completes "N runs ..."."""

    ADDED = "added"
    EXTENDED = "extended"
    RANKS_ADDED = "given their ranks"
    UNCHANGED = "already here"
    REPLACED = "replaced, with the previous record moved to replaced/"
    CONFLICT = "in conflict"


@dataclass(frozen=True)
class MergeResult:
    """The `outcome` for the record at `source_path`, whose run is recorded at `target_path`."""

    outcome: MergeOutcome
    source_path: Path
    target_path: Path


def merge_directories(
    source_directories: Sequence[Path], target: Store, *, replace: bool = False
) -> list[MergeResult]:
    """Merge every record of `source_directories` into `target`.

    Two records of a run conflict if a stage that both have differs in its results. The target's
    stages are then kept, unless `replace` is set or the source is a longer chain.
    """
    # Read all sources first, so that a damaged record stops the merge before any write.
    sources = [(store, store.require_records()) for store in map(Store, source_directories)]
    directories = [target.read_records(), *(records for _, records in sources)]
    _check_method_names(directories)
    find_longest_datasets(record.header.dataset for records in directories for record in records)
    return [
        MergeResult(
            _merge_record(record, source, target, replace),
            source.get_record_path(record.header),
            target.get_record_path(record.header),
        )
        for source, records in sources
        for record in records
    ]


def _check_method_names(directories: Sequence[Sequence[Record]]) -> None:
    latest: dict[tuple[str, ...], Header] = {}
    for records in directories:
        for key, header in find_latest_plugins(record.header for record in records).items():
            if key[-2] == "method":
                check_method_name(latest.setdefault(key, header), header)


def _merge_record(incoming: Record, source: Store, target: Store, replace: bool) -> MergeOutcome:
    header = incoming.header
    path = target.get_record_path(header)
    busy_message = f"A run is working on {path}. Merge when it has ended."
    with (
        hold_lock(target.get_work_path(header, f"{CHAIN_JOB}.lock"), busy_message),
        hold_lock(target.get_work_path(header, RECORD_LOCK)),
    ):
        is_new = not path.exists()
        existing = Record(header, {}) if is_new else read_record(path)
        has_conflict = any(
            _have_different_results(stage, incoming.stages[index])
            for index, stage in existing.stages.items()
            if index in incoming.stages
        )
        stages = _select_stages(existing, incoming, prefer_incoming=has_conflict and replace)
        is_replaced = any(stage != stages.get(index) for index, stage in existing.stages.items())
        if is_replaced:
            end_time = max(stage.finished for stage in existing.stages.values())
            name = f"{path.stem}-{end_time:%Y%m%dT%H%M%S%f}"
            _archive_record(existing, target, target.root / "replaced" / name)
        if header.carries_state and stages != existing.stages:
            _copy_checkpoint(header, stages[max(stages)], source, target)
            target.get_work_path(header, RESTART_RECORD).unlink(missing_ok=True)
        ranked_stages = _copy_ranks(stages, incoming, source, target)
        merged = Record(_merge_headers(existing.header, header), stages | ranked_stages)
        if is_new or merged != existing:
            write_record(path, merged)
        if is_replaced:
            target.delete_other_rank_files(merged)

    if is_replaced:
        return MergeOutcome.REPLACED
    if has_conflict:
        return MergeOutcome.CONFLICT
    if not is_new and stages == existing.stages:
        return MergeOutcome.RANKS_ADDED if ranked_stages else MergeOutcome.UNCHANGED
    return MergeOutcome.EXTENDED if existing.stages else MergeOutcome.ADDED


def _have_different_results(first: StageRecord, second: StageRecord) -> bool:
    return first.model_dump(include=_RESULT_FIELDS) != second.model_dump(include=_RESULT_FIELDS)


def _select_stages(
    existing: Record, incoming: Record, *, prefer_incoming: bool
) -> dict[int, StageRecord]:
    if incoming.header.carries_state:  # the stages of two attempts at a chain are never mixed
        is_longer = len(incoming.stages) > len(existing.stages)
        return incoming.stages if prefer_incoming or is_longer else existing.stages
    if prefer_incoming:
        return existing.stages | incoming.stages
    return incoming.stages | existing.stages


def _copy_ranks(
    stages: dict[int, StageRecord], incoming: Record, source: Store, target: Store
) -> dict[int, StageRecord]:
    """Copy the rank files that `target` lacks for `stages`, and return the stages that got one.

    A stage of an older format takes the `RANK_FIELDS` of an incoming stage with equal results.
    """
    header, ranked_stages = incoming.header, {}
    for index in stages.keys() & incoming.stages.keys():
        stage, other = stages[index], incoming.stages[index]
        if not (stage.ranks_digest or _have_different_results(stage, other)):
            stage = stage.model_copy(update={name: getattr(other, name) for name in RANK_FIELDS})
        if _has_intact_ranks(source, header, stage) and not _has_intact_ranks(
            target, header, stage
        ):
            target.write_rank_file(header, stage, source.get_ranks_path(header, stage).read_bytes())
            ranked_stages[index] = stage
    return ranked_stages


def _has_intact_ranks(store: Store, header: Header, stage: StageRecord) -> bool:
    try:
        store.read_ranks(header, stage)
    except RankFileError:
        return False
    return True


def _archive_record(record: Record, store: Store, directory: Path) -> None:
    """Copy the rank files of `record` from `store` into `directory`, and write it beside that."""
    for stage in record.stages.values():
        if path := store.find_ranks_path(record.header, stage):
            write_file(directory / ".gitignore", b"*\n")
            write_file(directory / path.name, path.read_bytes())
    write_record(directory.with_name(f"{directory.name}.old"), record)


def _copy_checkpoint(header: Header, stage: StageRecord, source: Store, target: Store) -> None:
    if (source_path := source.get_checkpoint_path(header, stage)).exists():
        with write_atomically(target.get_checkpoint_path(header, stage)) as temporary_path:
            shutil.copyfile(source_path, temporary_path)


def _merge_headers(existing: Header, incoming: Header) -> Header:
    requested = max(filter(None, (existing.requested, incoming.requested)), default=None)
    tuned = existing.tuned or incoming.tuned
    dataset = max(existing.dataset, incoming.dataset, key=lambda dataset: dataset.stages)
    return existing.model_copy(update={"dataset": dataset, "tuned": tuned, "requested": requested})
