"""The pipeline from a raw log to a prepared dataset."""

from collections.abc import Mapping

from pydantic import JsonValue

from .checks import check_block_times, check_stage_order, check_test_stage_sizes
from .columns import STAGE, TIME
from .drop_counts import DropCounter
from .errors import InputError
from .prepare import PreparedDataset, prepare_dataset
from .preprocessing.ordering import order_events
from .preprocessing.recipe import Recipe
from .preprocessing.sessions import split_sessions
from .readers.events import EventLog, read_events
from .readers.layout import Layout
from .readers.parts import LogSource
from .staged import Origin
from .summary import LogSummary, summarize_log


def stage_log(
    source: LogSource,
    name: str,
    origin: Origin,
    layout: Layout,
    recipe: Recipe,
    provenance: Mapping[str, JsonValue],
) -> tuple[PreparedDataset, LogSummary]:
    """Read, order, filter and split a log. Nothing is stored.

    Args:
        source: A DataFrame, or paths of files and of directories.
        name: The dataset's name.
        origin: An "imported" log gets further checks. A built-in one follows its paper's recipe.
        layout: How to read and order the log.
        recipe: How to filter and split it.
        provenance: Further entries for the stored recipe.
    """
    drops = DropCounter()
    log = read_events(source, layout, drops)
    if origin == "imported":
        _check_times(log, recipe)
    log.events = recipe.select_window(log.events, drops)
    summary = summarize_log(log, order_events(log, layout, drops))
    if recipe.session_gap:
        split_sessions(log, recipe.session_gap)
    log.events = recipe.assign_stages(log.events, drops)
    filters = ", then ".join(f"{column}s under {count}" for column, count in recipe.thresholds)
    prepared = prepare_dataset(
        log.decode_ids(),
        name,
        origin=origin,
        max_length=recipe.max_length,
        recipe={
            **recipe.model_dump(mode="json", exclude_none=True),
            "filters": filters,
            **provenance,
        },
        dropped=drops.counts,
        advice=recipe.advice,
    )
    if layout.ties is None and recipe.split == "blocks":
        check_block_times(prepared.dataset)
    if origin == "imported" and prepared.dataset.info.is_incremental:
        check_test_stage_sizes(prepared.dataset, recipe.advice)
    return prepared, summary


def _check_times(log: EventLog, recipe: Recipe) -> None:
    if TIME not in log.events:
        if recipe.requires_times:
            raise InputError(
                "Without a time column, --from, --until, --cut and --session-gap do not apply, "
                "and --split must be blocks or leave-last-two."
            )
    elif STAGE in log.events:
        check_stage_order(log.events)
    elif log.events[TIME].min() == log.events[TIME].max():
        raise InputError(
            f"Every event has one time, {log.events[TIME].iloc[0]}. Name another column with "
            "--time, or give --file-order if the rows are in chronological order."
        )
