"""Runs the trials of a search in parallel, so that no trial depends on which finishes first.

With N slots, trial n is sampled and pruned from the results of trials 1 to n - N alone, and waits
for those. The same seed and N then give the same trials, in a resumed search too.
"""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, Queue
from statistics import fmean

from ...datasets.errors import InputError
from ...datasets.locks import hold_lock
from ..run_spec import RunSpec
from ..runner.display import format_time_left, print_message
from ..runner.executors import Executor, JobHandle
from ..runner.worker import Message
from ..storage.store import Store
from .history import TrialHistory
from .search import Search
from .trial import STARTUP_TRIALS, Trial, TrialSpec, TrialValues

_POLL_SECONDS = 0.5


def run_trials(search: Search, trial_count: int, store: Store, executor: Executor) -> list[Trial]:
    """Return up to `trial_count` trials of `search`. `executor` runs those not in `store`."""
    run, digest = search.run_spec, search.compute_digest()
    path = store.root / "tuning" / f"{run.dataset.name}-{run.method.name}-{digest}.json"
    directory = store.get_work_directory("tuning")
    with hold_lock(directory / f"{digest}.lock", f"Another process is tuning {run}."):
        (directory / digest).mkdir(exist_ok=True)
        history = TrialHistory(path, directory / digest)
        # A stored search may hold repeats, which cover no point.
        distinct_count = len({frozenset(trial.values.items()) for trial in history.trials})
        trial_count = int(
            min(trial_count, search.point_count + len(history.trials) - distinct_count)
        )
        print_message(
            f"Tuning {run}: {min(len(history.trials), trial_count)} of {trial_count} trials done; "
            f"--jobs {executor.get_slot_count()} --threads {executor.resources.threads}."
        )
        _Scheduler(
            search, trial_count, history, store, executor, directory / digest
        ).execute_trials()
    return history.trials[:trial_count]


@dataclass
class _ActiveTrial:
    run: RunSpec
    known_count: int
    log_path: Path
    handle: JobHandle
    start_time: float
    result: Trial | None = None


class _Scheduler:
    """The loop that launches the trials which `history` lacks, and stores their results."""

    def __init__(
        self,
        search: Search,
        trial_count: int,
        history: TrialHistory,
        store: Store,
        executor: Executor,
        log_directory: Path,
    ) -> None:
        self.search, self.trial_count, self.history = search, trial_count, history
        self.store, self.executor, self.log_directory = store, executor, log_directory
        self.sampled_values = [trial.values for trial in history.trials]
        self.active: dict[int, _ActiveTrial] = {}
        self.messages: Queue[tuple[int, Message | None]] = Queue()
        # The first trials may also train the base model, so they are not timed.
        self.first_timed_index = len(history.trials) + executor.get_slot_count()
        self.durations: list[float] = []

    def execute_trials(self) -> None:
        try:
            self.start_ready_trials()
            while self.active:
                with suppress(Empty):
                    index, message = self.messages.get(timeout=_POLL_SECONDS)
                    if message is None:
                        self.finish_trial(index)
                    elif "trial" in message:
                        self.active[index].result = Trial.model_validate(message["trial"])
                self.start_ready_trials()
        finally:
            for trial in self.active.values():
                trial.handle.stop()

    def start_ready_trials(self) -> None:
        slot_count, finished = self.executor.get_slot_count(), self.history.trials
        while len(self.active) < slot_count:
            index = len(self.sampled_values)
            known_count = index + 1 - slot_count
            if known_count < STARTUP_TRIALS:  # fewer results affect neither sampling nor pruning
                known_count = 0
            if index >= self.trial_count or known_count > len(finished):
                return
            values = self.search.sample_values(
                finished[:known_count], self.sampled_values[known_count:]
            )
            self.sampled_values.append(values)
            if trial := self.history.find_trial(index, known_count, values):
                self.history.add_trial(index, known_count, trial)
            else:
                self.start_trial(index, known_count, values)

    def start_trial(self, index: int, known_count: int, values: TrialValues) -> None:
        run, log_path = (
            self.search.create_run(values),
            self.log_directory / f"trial-{index + 1}.log",
        )
        known_trials = self.history.trials[:known_count]
        spec = TrialSpec.from_run(run, values, self.search.updates, known_trials, self.store)
        handle = self.executor.launch_task(
            spec.to_task(self.executor.resources),
            self.store,
            run.dataset.name,
            spec.list_input_paths(self.store),
            log_path,
            lambda message: self.messages.put((index, message)),
        )
        self.active[index] = _ActiveTrial(run, known_count, log_path, handle, time.monotonic())

    def finish_trial(self, index: int) -> None:
        trial = self.active.pop(index)
        if not trial.result:
            reason = trial.handle.get_failure() or "the process exited with code 0 and no result"
            raise InputError(f"{trial.run} failed: {reason}. Log: {trial.log_path}")
        self.history.add_trial(index, trial.known_count, trial.result)
        if index >= self.first_timed_index:
            self.durations.append(time.monotonic() - trial.start_time)
        message = f"{trial.run.method.name}, trial {index + 1}: {trial.result}"
        remaining_count = self.trial_count - self.history.count_finished()
        if remaining_count and self.durations:
            round_count = max(remaining_count / self.executor.get_slot_count(), 1)
            message += f"; {format_time_left(round_count * fmean(self.durations))} for this method"
        print_message(message)
