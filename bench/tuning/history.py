"""The finished trials of a search, on disk."""

from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from ...datasets.errors import InputError
from ...datasets.files import write_file
from .trial import Trial, TrialValues

_TRIALS = TypeAdapter(list[Trial])


class TrialHistory:
    """The file at `path`, which lists `trials` in order and without a gap.

    A trial that finishes before an earlier one waits in a file in `work_directory`. There it is
    named by its `index` and its `known_count`, the number of results that it could depend on.
    """

    def __init__(self, path: Path, work_directory: Path) -> None:
        self._path, self._work_directory = path, work_directory
        self._waiting: dict[int, Trial] = {}
        try:
            self.trials = _TRIALS.validate_json(path.read_bytes()) if path.exists() else []
        except ValidationError as error:
            raise InputError(f"{path} is corrupt. Move it away to start again.") from error

    def count_finished(self) -> int:
        """Return the number of `trials`, with those that wait for an earlier one."""
        return len(self.trials) + len(self._waiting)

    def add_trial(self, index: int, known_count: int, trial: Trial) -> None:
        """Store `trial`, which has the position `index` and depended on `known_count` results."""
        self._waiting[index] = trial
        if index > len(self.trials):
            content = trial.model_dump_json(by_alias=True).encode()
            write_file(self._get_waiting_path(index, known_count), content)
            return
        while len(self.trials) in self._waiting:
            self.trials.append(self._waiting.pop(len(self.trials)))
        write_file(self._path, _TRIALS.dump_json(self.trials, indent=1, by_alias=True))
        for stored_index in range(index, len(self.trials)):
            for path in self._work_directory.glob(f"trial-{stored_index}-*.json"):
                path.unlink()

    def find_trial(self, index: int, known_count: int, values: TrialValues) -> Trial | None:
        """Return the trial of `values` that a stopped search left at `index` and `known_count`."""
        with suppress(FileNotFoundError, ValidationError):
            content = self._get_waiting_path(index, known_count).read_bytes()
            if (trial := Trial.model_validate_json(content)).values == values:
                return trial
        return None

    def _get_waiting_path(self, index: int, known_count: int) -> Path:
        return self._work_directory / f"trial-{index}-{known_count}.json"
