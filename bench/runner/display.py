"""The progress output of a run, on standard error."""

import time
from collections.abc import Callable
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from ..storage.format import StageRecord
from .plan import Job

RESUME_HINT = "Finished work is kept, and the same command resumes"
_MAX_SILENCE_SECONDS = 180  # off a terminal, where there are no bars
_console = Console(stderr=True, highlight=False, soft_wrap=True)


def print_message(text: str, style: str | None = None) -> None:
    """Print `text` literally on standard error, in a Rich `style`."""
    _console.print(text, style=style, markup=False, emoji=False)


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun`, which is made plural unless `count` is 1."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def format_size(byte_count: float) -> str:
    """Return `byte_count` in kB, MB or GB. As in records, these are powers of 1,024."""
    for unit, unit_bytes in (("GB", 2**30), ("MB", 2**20)):
        if byte_count >= unit_bytes:
            return f"{byte_count / unit_bytes:,.1f} {unit}"
    return f"{byte_count / 1024:.1f} kB"


def format_time_left(seconds: float | None) -> str:
    """Return `seconds` as a rounded phrase. None means that there is no estimate."""
    if seconds is None:
        return "no time estimate yet"
    for unit, unit_seconds in (("h", 3600), ("min", 60)):
        if seconds >= 1.5 * unit_seconds:
            return f"about {seconds / unit_seconds:.0f} {unit} left"
    return f"about {seconds:.0f} s left"


class ProgressDisplay:
    """A bar for all `stage_count` stages and one for each job, below a line for each stage."""

    def __init__(self, stage_count: int, seconds_left: float | None) -> None:
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=12),
            TimeElapsedColumn(),
            TextColumn("{task.fields[status]}", markup=False),
            console=_console,
            transient=True,
            refresh_per_second=2,
            disable=not _console.is_terminal,
        )
        self._total_bar = self._progress.add_task(
            "All", total=stage_count, status=format_time_left(seconds_left)
        )
        self._job_bars: dict[Job, TaskID] = {}
        self._output_time = time.monotonic()

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._progress.stop()

    def add_job(self, job: Job, stage_count: int) -> None:
        """Add a bar of `stage_count` stages for `job`."""
        bar = self._progress.add_task(str(job.run), total=stage_count, status="starting")
        self._job_bars[job] = bar

    def set_status(self, job: Job, stage_index: int, status: str) -> None:
        """Show the `status` of `job` at `stage_index`."""
        self._progress.update(self._job_bars[job], status=f"stage {stage_index}: {status}")

    def report_stage(self, job: Job, stage: StageRecord, seconds_left: float | None) -> None:
        """Print the result of `stage` with `seconds_left`, and advance the bar of `job`."""
        self._output_time = time.monotonic()
        self._progress.advance(self._job_bars[job])
        self._progress.update(self._total_bar, advance=1, status=format_time_left(seconds_left))
        epochs = (
            f"{format_count(stage.training.epochs, 'epoch')}, " if stage.training.epochs else ""
        )
        cost = "shared" if stage.shared_base else f"{epochs}{stage.cost.total_seconds:.0f} s"
        if stage.is_stale:
            share = stage.unranked_cases / stage.test_cases
            cost = f"no update, so {share:.1%} of the cases miss on newer items; {cost}"
        result = f"Recall@20 {stage.metrics['recall@20']:.4f}"
        if stage.sampled:
            result = f"sampled NDCG@10 {stage.sampled_metrics['ndcg@10']:.4f}"
        time_left = f"; {format_time_left(seconds_left)}" if seconds_left else ""
        print_message(f"{job.run}, stage {stage.stage}: {result} ({cost}){time_left}")
        if reason := stage.training.eager_reason:
            print_message(f"{job.run}, stage {stage.stage}: no CUDA graph: {reason}.", "yellow")

    def report_if_silent(self, estimate_seconds: Callable[[], float | None]) -> None:
        """Off a terminal, print the bars' content and `estimate_seconds()` after a long silence."""
        if _console.is_terminal or time.monotonic() < self._output_time + _MAX_SILENCE_SECONDS:
            return
        self._output_time = time.monotonic()
        total, *jobs = self._progress.tasks
        print_message(
            f"Progress: {total.completed:.0f} of {total.total:.0f} stages; "
            f"{format_time_left(estimate_seconds())}."
        )
        for job in jobs:
            print_message(f"  {job.description}, {job.fields['status']}")

    def remove_job(self, job: Job) -> None:
        """Remove the bar of `job`."""
        self._progress.remove_task(self._job_bars.pop(job))
