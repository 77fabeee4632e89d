"""A results directory: records and ranks by dataset, and under `.work` all the rest."""

__lazy_modules__ = ["isrbench.baselines.method"]

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from ...baselines.method import State
from ...datasets.errors import InputError
from ...datasets.files import write_file
from ...datasets.locks import hold_lock
from ...datasets.staged import DatasetInfo
from .checkpoints import is_checkpoint_intact, load_state
from .format import (
    Header,
    Record,
    StageRecord,
    read_header,
    read_record,
    try_append_stage,
    write_record,
)
from .ranks import CaseRanks, RankFileError, read_ranks
from .versions import have_conflicting_versions

BASE_METHOD = "base"  # the name of `SharedBaseMethod`
RECORD_LOCK = "record.lock"  # held while a record is rewritten
CHAIN_JOB = "chain"  # the name of the lock and the log of a job that carries state
RESTART_RECORD = "restart.jsonl"


@dataclass(frozen=True)
class Store:
    """The results directory at `root`. Each method takes the `header` of the run that it acts on.

    A chain is a run whose method carries state. One that restarts from stage 0 is recorded in
    `RESTART_RECORD` until it has every stage of the run's record, which it then replaces.
    """

    root: Path

    def read_records(self) -> list[Record]:
        """Return every record. Hidden files, such as macOS's `._NAME`, are ignored."""
        records, paths = [], dict[tuple[str, str, int], Path]()
        for path in sorted(self.root.glob("[!.]*/[!.]*.jsonl")):
            records.append(record := read_record(path))
            key = record.header.run_id, record.header.method, record.header.seed
            if (duplicate_path := paths.setdefault(key, path)) != path:
                raise InputError(
                    f"{duplicate_path} and {path} hold the same run, which would count twice. "
                    "Move one away. `isrbench merge` joins directories safely."
                )
        return records

    def require_records(self) -> list[Record]:
        """Return every record, or raise `InputError` if there is none."""
        if records := self.read_records():
            return records
        hint = "It should hold DATASET/*.jsonl" if self.root.is_dir() else "It is not a directory"
        raise InputError(f"There are no records in {self.root}. {hint}.")

    def read_record(self, header: Header) -> Record:
        """Return the run's record, which has no stages if the run has not started."""
        path = self.get_record_path(header)
        if not path.exists():
            return Record(header, {})
        record = read_record(path)
        for key, value in record.header.settings.items():
            if header.settings.get(key, value) != value:
                raise InputError(
                    f"{path} was run with {key}={value}, and the default is now "
                    f"{header.settings[key]}. Raise the revision of {header.method}."
                )
        return record

    def read_latest_attempt(self, header: Header) -> Record:
        """Return the chain's unfinished restart if there is one, and otherwise its record."""
        record, restart_path = self.read_record(header), self.get_work_path(header, RESTART_RECORD)
        if record.stages and restart_path.exists():
            restart = read_record(restart_path)
            if max(restart.stages, default=0) < max(record.stages):
                return restart
        return record

    def add_stage(self, header: Header, stage: StageRecord, rank_file: bytes | None = None) -> None:
        """Record `stage`, after writing the content `rank_file` under the name that it records.

        No recorded stage or its rank file is dropped before its replacement exists.
        """
        path = self.get_record_path(header)
        restart_path = self.get_work_path(header, RESTART_RECORD)
        with hold_lock(self.get_work_path(header, RECORD_LOCK)):
            if rank_file:
                self.write_rank_file(header, stage, rank_file)
            if try_append_stage(path, stage):
                return
            record = self.read_record(header)
            stages, last_index = record.stages, max(record.stages, default=-1)
            if header.carries_state and stage.stage <= last_index:
                stages = read_record(restart_path).stages if stage.stage else {}
            updated = Record(record.header, stages | {stage.stage: stage})
            if header.carries_state and stage.stage < last_index:
                write_record(restart_path, updated)
            else:
                write_record(path, updated)
                restart_path.unlink(missing_ok=True)
                self.delete_other_rank_files(updated)

    def write_rank_file(self, header: Header, stage: StageRecord, content: bytes) -> None:
        """Write the rank file of `stage`. The caller holds `RECORD_LOCK`."""
        path = self.get_ranks_path(header, stage)
        if not (ignore_path := path.parent.with_name(".gitignore")).exists():
            write_file(ignore_path, b"*\n")
        write_file(path, content)

    def read_ranks(self, header: Header, stage: StageRecord) -> CaseRanks:
        """Return the ranks of `stage`. Raises `RankFileError` unless they are intact."""
        if not stage.ranks_digest:
            raise RankFileError("recorded before isrbench stored ranks")
        return read_ranks(self.get_ranks_path(header, stage), stage.ranks_digest)

    def find_ranks_path(self, header: Header, stage: StageRecord) -> Path | None:
        """Return the rank file of `stage`, or None if there is none."""
        path = self.get_ranks_path(header, stage)
        return path if path.exists() else None

    def delete_other_rank_files(self, record: Record) -> None:
        """Delete the run's rank files that `record` does not name. Needs `RECORD_LOCK`."""
        kept_paths = {self.get_ranks_path(record.header, each) for each in record.stages.values()}
        for path in set(self._get_ranks_directory(record.header).glob("*.parquet*")) - kept_paths:
            path.unlink()

    def check_dataset(self, dataset: DatasetInfo) -> None:
        """Raise `InputError` if a record is of `dataset` with other appended stages."""
        for path in (self.root / dataset.name).glob("[!.]*.jsonl"):
            recorded = dataset
            with suppress(InputError):  # a damaged record stops only its own run
                recorded = read_header(path).dataset
            if recorded.import_hash == dataset.import_hash and not dataset.extends(recorded):
                raise InputError(
                    f"{path} was run on {dataset.name} with appended events that it now lacks. "
                    f"Append the same files again, move {path.parent} away, or use another "
                    "results directory."
                )

    def register_run(self, header: Header) -> None:
        """Update the record's `dataset`, `tuned` and `requested` fields before training starts.

        If another version of its code has records, this writes the header, which supersedes
        them. Reports then exclude them even if this run fails.
        """
        path = self.get_record_path(header)
        may_differ = header.tuned or header.requested or header.dataset.earlier_versions
        if not (may_differ if path.exists() else self._has_conflict(header)):
            return
        with hold_lock(self.get_work_path(header, RECORD_LOCK)):
            record = self.read_record(header)
            changes = {
                "tuned": header.tuned or record.header.tuned,
                "requested": datetime.now(UTC) if header.requested else None,
            }
            write_record(path, Record(header.model_copy(update=changes), record.stages))

    def find_resumable_stage(self, header: Header) -> StageRecord | None:
        """Return the latest attempt's last stage, unless it has a gap or no intact checkpoint."""
        stages = self.read_latest_attempt(header).stages
        last = stages.get(len(stages) - 1)
        if last is None or last.stage != max(stages):
            return None
        return last if is_checkpoint_intact(self.get_checkpoint_path(header, last)) else None

    def load_checkpoint(self, header: Header, stage: StageRecord) -> State:
        """Return the method's state after `stage`."""
        return load_state(self.get_checkpoint_path(header, stage))

    def delete_other_checkpoints(self, header: Header, stage: StageRecord) -> None:
        """Delete the run's checkpoints, partial ones included, except that of `stage`."""
        kept_path = self.get_checkpoint_path(header, stage)
        for path in set(kept_path.parent.glob("*.safetensors*")) - {kept_path}:
            path.unlink(missing_ok=True)

    def get_record_path(self, header: Header) -> Path:
        """Return the record's path. A shared base model's is under `.work`."""
        names = header.dataset.name, header.method, header.run_id
        if any(name.startswith(".") or "/" in name for name in names):
            raise InputError(f"A record has a path for a name: {', '.join(names)}.")
        if header.method == BASE_METHOD:
            return self.get_work_path(header, "base.jsonl")
        filename = f"{header.method}-{header.seed}-{header.run_id}.jsonl"
        return self.root / header.dataset.name / filename

    def get_ranks_path(self, header: Header, stage: StageRecord) -> Path:
        """Return a path that includes the digest of `stage`, so no other ranks can use it."""
        return self._get_ranks_directory(header) / f"{stage.stage}-{stage.ranks_digest}.parquet"

    def get_checkpoint_path(self, header: Header, stage: StageRecord) -> Path:
        """Return a path that includes the end time of `stage`, so no other attempt can use it."""
        filename = f"{stage.stage}-{stage.finished:%Y%m%dT%H%M%S%f}.safetensors"
        return self.get_work_path(header, filename)

    def get_work_path(self, header: Header, filename: str) -> Path:
        """Return the path of `filename` in the run's work directory."""
        return self.get_work_directory(header.run_id) / filename

    def get_work_directory(self, name: str) -> Path:
        """Return the directory under `.work` for `name`, which is a run id or a purpose."""
        return self.root / ".work" / name

    def _get_ranks_directory(self, header: Header) -> Path:
        record_path = self.get_record_path(header)
        return record_path.with_name("ranks") / record_path.stem

    def _has_conflict(self, header: Header) -> bool:
        method = "[!.]*" if header.backbone_source else header.method
        paths = self.get_record_path(header).parent.glob(f"{method}-[0-9]*.jsonl")
        return any(have_conflicting_versions(read_header(path), header) for path in paths)
