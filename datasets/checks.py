"""Checks that a dataset's stages can be trained and tested on."""

import numpy as np
import pandas as pd

from .columns import STAGE, TIME
from .errors import InputError
from .preprocessing.splits import compute_typical_size
from .staged import StagedDataset

MIN_STAGE_COUNT = 3
# A test stage is too small if it has fewer cases than both of these.
MIN_TEST_CASE_COUNT = 100
MIN_TEST_CASE_FRACTION = 0.1  # of the typical stage's test cases


def check_stages(dataset: StagedDataset, advice: str) -> None:
    """Raise if a protocol cannot run on `dataset`. `advice` ends the error message."""
    info = dataset.info
    if not info.is_incremental:
        dataset.split_leave_last_two()  # raises if no user can be trained on
        return
    if info.stages < MIN_STAGE_COUNT:
        raise InputError(
            f"The split gives {info.stages} stage(s); at least {MIN_STAGE_COUNT} are required "
            "(base, update, test). Choose shorter stages, or --split blocks."
        )
    if 0 in info.stage_events:
        raise InputError(f"Stage {info.stage_events.index(0)} is left empty. {advice}")
    for index in range(info.stages - 1):
        if not len(dataset.get_stage(index, seed=0).train):
            raise InputError(f"{_format_stage(dataset, index)} has too few events. {advice}")
        if not len(dataset.get_test_cases(index)):
            raise InputError(
                f"{_format_stage(dataset, index + 1)} cannot be tested on: no user has two events "
                f"there on items of earlier stages. {advice}"
            )


def check_stage_order(events: pd.DataFrame) -> None:
    """Raise if `events`, which have times, have given stages that are not chronological."""
    if STAGE not in events:
        return
    spans = events.groupby(STAGE)[TIME].agg(["min", "max"])
    if (is_earlier := spans["max"] < spans["min"].shift()).any():
        raise InputError(
            f"Stage {is_earlier.idxmax()} ends before the previous stage starts, so a model would "
            "train on its future. Number the --stage column from oldest to newest."
        )


def check_test_stage_sizes(dataset: StagedDataset, advice: str, first_stage: int = 1) -> None:
    """Raise if a stage from `first_stage` on has so few test cases that it is mostly noise."""
    counts = np.array([len(dataset.get_test_cases(i)) for i in range(dataset.info.stages - 1)])
    typical_count = compute_typical_size(counts)
    counts = counts[first_stage - 1 :]
    if counts.min() < min(MIN_TEST_CASE_COUNT, MIN_TEST_CASE_FRACTION * typical_count):
        index = int(counts.argmin()) + first_stage
        raise InputError(
            f"{_format_stage(dataset, index)} has only {counts.min()} test case(s), against a "
            f"typical {typical_count:,.0f}, and would weigh as much in a mean. Of its events, "
            f"{dataset.compute_cold_start_share(index - 1):.0%} are on new items. {advice}"
        )


def check_block_times(dataset: StagedDataset) -> None:
    """Raise if a block lies within one timestamp, so that row order alone determined it."""
    for index in range(dataset.info.stages):
        if (span := dataset.get_time_range(index)) and span[0] == span[1]:
            raise InputError(
                f"All events of block {index} have one time, {span[0].astype('M8[s]')}, so the "
                "times are too coarse for --split blocks. Give --split day or --stage COLUMN, or "
                "--ties oldest-first if the rows are in chronological order."
            )


def _format_stage(dataset: StagedDataset, index: int) -> str:
    span = dataset.get_time_range(index)
    dates = f" ({' to '.join(str(time.astype('M8[D]')) for time in span)})" if span else ""
    return f"Stage {index}{dates}"
