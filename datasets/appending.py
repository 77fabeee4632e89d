"""Appends new events to an imported dataset, as new stages. Earlier stages never change."""

import sys
from collections import Counter
from dataclasses import replace
from datetime import datetime
from typing import Unpack

import numpy as np
import pandas as pd

from . import import_options as options
from .cases import IntArray
from .checks import check_stage_order, check_test_stage_sizes
from .columns import CATEGORY, STAGE, TIME, USER
from .drop_counts import DropCounter
from .errors import InputError
from .import_options import DateLike, LogLike, ReadOptions
from .importing import ImportResult, get_default_layout
from .locks import hold_lock
from .overlap import check_no_repeated_stage, drop_earlier_events
from .prepare import prepare_dataset, read_prepared_events
from .preprocessing import splits
from .preprocessing.ordering import order_events
from .preprocessing.recipe import CALENDAR_PERIODS, Recipe
from .preprocessing.sessions import split_sessions
from .readers.events import EventLog, read_events
from .readers.layout import Layout
from .source_state import SourceState, read_source_state
from .staged import DatasetInfo
from .store import get_data_directory, get_prepared_path, read_info
from .summary import summarize_log

APPENDABLE_SPLITS = (*CALENDAR_PERIODS, "blocks", "cut", "given")
_ADVICE = "Append the events of a longer time span."


def append_log(
    log: LogLike,
    name: str,
    *,
    from_: DateLike | None = None,
    until: DateLike | None = None,
    quiet: bool = False,
    **read_options: Unpack[ReadOptions],
) -> ImportResult:
    """Add the new events of `log` to the imported dataset `name`, as `isrbench data append` does.

    Rows up to the dataset's last time are dropped and counted. An error changes nothing.

    Args:
        log: A DataFrame, or one or more paths of files and of directories.
        name: The dataset's name.
        from_: The first date or time to keep.
        until: The last date to keep, or the first time to drop.
        quiet: Whether to omit the summary from standard error.
        **read_options: Each replaces the import's option, for this call: see `ReadOptions`.

    Returns:
        The whole dataset's description, with the `summary` of the new events.
    """
    window = options.parse_window(from_, until)
    if "/" in name or not get_prepared_path(name).exists():
        raise InputError(f"There is no imported dataset {name!r}. Create it with `data import`.")
    busy_message = f"Another process is appending to {name}. Repeat this when it has ended."
    with hold_lock(get_data_directory() / "locks" / f"{name}.lock", busy_message):
        info = read_info(get_prepared_path(name))
        recipe = _parse_stored_recipe(info).model_copy(update=window)
        result = _append_stages(log, info, recipe, read_options)
    if not quiet:
        print(result.summary, file=sys.stderr)
    return result


def _parse_stored_recipe(info: DatasetInfo) -> Recipe:
    if info.origin != "imported":
        raise InputError(f"{info.name} is built in. Only an imported dataset can be appended to.")
    if (split := info.recipe.get("split")) not in APPENDABLE_SPLITS:
        raise InputError(
            f"{info.name} has the split {split}, under which new events would change earlier "
            "stages. Import the whole log again with --replace."
        )
    return Recipe.model_validate({k: v for k, v in info.recipe.items() if k in Recipe.model_fields})


def _append_stages(
    source: LogLike, info: DatasetInfo, recipe: Recipe, read_options: ReadOptions
) -> ImportResult:
    path, drops = get_prepared_path(info.name), DropCounter()
    stored = read_prepared_events(path)
    state = read_source_state(path) or _infer_source_state(info, stored)
    if state.last_time is None and (recipe.requires_times or read_options.get("time")):
        raise InputError("The dataset has no times, so --time, --from and --until do not apply.")
    layout = options.override_layout(state.layout, read_options)
    log = _read_new_events(source, layout, recipe, stored, state.last_time, drops)
    summary = summarize_log(log, order_events(log, layout, drops))
    if TIME not in stored:
        check_no_repeated_stage(log, stored)
    if recipe.session_gap:
        split_sessions(log, recipe.session_gap, earlier_sessions=stored[USER])

    log.events = recipe.drop_low_ratings(log.events, drops, _ADVICE)
    stages = _assign_new_stages(log, stored, recipe, state.last_time)
    log.events = recipe.filter_stages(log.events, info.stages + stages, drops, _ADVICE)
    dropped = Counter(info.dropped)
    dropped.update(drops.counts)
    prepared = prepare_dataset(
        pd.concat([stored, log.decode_ids().reindex(columns=stored.columns)], ignore_index=True),
        info.name,
        origin=info.origin,
        max_length=info.max_length,
        recipe=info.recipe,
        dropped=dropped,
        advice=_ADVICE,
        earlier_versions=info.versions,
    )
    check_test_stage_sizes(prepared.dataset, _ADVICE, first_stage=info.stages)
    new_info = prepared.save(SourceState.from_summary(state.layout, summary))
    note = (
        f"Appended {len(log.events):,} events as {new_info.stages - info.stages} new stage(s), "
        f"from stage {info.stages} on."
    )
    return ImportResult(**dict(new_info), summary=replace(summary, notes=[*log.notes, note]))


def _infer_source_state(info: DatasetInfo, stored: pd.DataFrame) -> SourceState:
    """isrbench 0.3 stored neither the options of an import nor the last time that it read."""
    like = info.recipe.get("like")
    return SourceState(
        layout=get_default_layout(str(like) if like else None),
        last_time=stored[TIME].max() if TIME in stored else None,
    )


def _read_new_events(
    source: LogLike,
    layout: Layout,
    recipe: Recipe,
    stored: pd.DataFrame,
    last_time: datetime | None,
    drops: DropCounter,
) -> EventLog:
    """Read the events of `source` that are in the window of `recipe` and follow `last_time`."""
    layout = replace(layout, is_stage_optional=True)
    if CATEGORY not in stored:
        layout = replace(layout, names_by_role={**layout.names_by_role, CATEGORY: ""})
    if last_time is None:
        return read_events(options.parse_source(source), replace(layout, file_order=True), drops)
    log = read_events(options.parse_source(source), layout, drops)
    if TIME not in log.events:
        raise InputError("The dataset has times, so the new events need a time column too.")
    log.events = recipe.select_window(log.events, drops)
    drop_earlier_events(log, stored, last_time, drops, has_sessions=bool(recipe.session_gap))
    check_stage_order(log.events)
    return log


def _assign_new_stages(
    log: EventLog, stored: pd.DataFrame, recipe: Recipe, last_time: datetime | None
) -> IntArray:
    """Return 0, 1, ... for the events of the first, second, ... new stage."""
    stages = np.zeros(len(log.events), np.int64)
    if STAGE in log.events:
        return splits.split_by_label(log.events)
    if last_time is None or not (period := CALENDAR_PERIODS.get(recipe.split)):
        return stages

    min_size = splits.compute_min_period_size(np.bincount(stored[STAGE]))
    last_period = pd.Period(last_time, period)
    in_last_period = stored[TIME][stored[STAGE] == stored[STAGE].max()] >= last_period.start_time
    # A period has at most one stage. It has none if its few events joined the previous period's.
    has_stage = in_last_period.all() or in_last_period.sum() >= min_size
    next_start = (last_period + 1).start_time
    remainder_count = int((log.events[TIME] < next_start).sum()) if has_stage else 0
    if remainder_count == len(stages):
        raise InputError(
            f"All {len(stages):,} new events are in the {recipe.split} of the last stage, which "
            f"cannot change. Append them together with events from {next_start:%Y-%m-%d} on."
        )
    if len(stages) < min_size:
        raise InputError(
            f"There are only {len(stages):,} new events, and a {recipe.split} of this dataset "
            f"needs {np.ceil(min_size):,.0f} to be a stage. {_ADVICE}"
        )
    if remainder_count:
        log.notes.append(
            f"The last stage's {recipe.split} was incomplete. Its other {remainder_count:,} events "
            "join the first new stage."
        )
    later_events = log.events.iloc[remainder_count:]
    stages[remainder_count:] = splits.split_by_calendar(later_events, period, min_size)
    return stages
