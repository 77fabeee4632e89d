"""Deletes checkpoints from a results directory. Records, ranks and logs are kept."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from ...datasets.errors import InputError
from ...datasets.locks import is_locked, try_lock
from .format import Record
from .selection import RunFilter
from .store import CHAIN_JOB, RESTART_RECORD, Store

_CHECKPOINT_PATTERN = "*.safetensors*"  # also matches a partial file


class CleanupOutcome(StrEnum):
    """What happens to the checkpoints in one work directory."""

    DELETED = "deleted"
    UNFINISHED = "unfinished"
    IN_USE = "in use"


@dataclass(frozen=True)
class CleanupResult:
    """The `outcome` for the `byte_count` bytes of checkpoints in `directory`.

    `dataset`, `method` and `seed` are None for a shared base model, or if the record is gone.
    """

    dataset: str | None
    method: str | None
    seed: int | None
    byte_count: int
    outcome: CleanupOutcome
    directory: Path


def delete_checkpoints(
    store: Store,
    run_filter: RunFilter,
    *,
    include_unfinished: bool = False,
    dry_run: bool = False,
) -> list[CleanupResult]:
    """Delete the checkpoints of finished runs, except those that a runner is using.

    Args:
        store: The results directory.
        run_filter: The runs to include. If it has no names, the shared base models are deleted
            too, and so are checkpoints that have no record.
        include_unfinished: Whether to include runs that have stages left.
        dry_run: Whether to only report the outcomes.
    """
    if not store.root.is_dir():
        raise InputError(f"The results directory {store.root} does not exist.")
    records = {record.header.run_id: record for record in store.read_records()}
    run_filter.check_names(record.header for record in records.values())
    work_directory = store.get_work_directory("")
    # A runner holds no lock on a base model that its waiting jobs are going to load.
    has_runner = any(map(is_locked, work_directory.glob("*/*.lock")))

    results = []
    for directory in sorted({p.parent for p in work_directory.glob(f"*/{_CHECKPOINT_PATTERN}")}):
        record = records.get(directory.name)
        dataset, method, seed = (
            (record.header.dataset.name, record.header.method, record.header.seed)
            if record
            else (None, None, None)
        )
        if not run_filter.matches(dataset, method):
            continue
        with ExitStack() as stack:
            if lock := try_lock(directory / f"{CHAIN_JOB}.lock"):
                stack.callback(lock.release)
            outcome = CleanupOutcome.DELETED
            if not lock or (has_runner and not record):
                outcome = CleanupOutcome.IN_USE
            elif record and not (include_unfinished or _is_finished(record, store)):
                outcome = CleanupOutcome.UNFINISHED
            byte_count = 0
            for path in directory.glob(_CHECKPOINT_PATTERN):
                with suppress(FileNotFoundError):  # a runner has just replaced it
                    byte_count += path.stat().st_size
                    if outcome is CleanupOutcome.DELETED and not dry_run:
                        path.unlink()
        results.append(CleanupResult(dataset, method, seed, byte_count, outcome, directory))
    return results


def _is_finished(record: Record, store: Store) -> bool:
    header = record.header
    is_restarting = store.get_work_path(header, RESTART_RECORD).exists()
    return header.dataset.updates in record.stages and not is_restarting
