"""Imports a user's log as a dataset."""

import dataclasses
import re
import sys
from collections.abc import Sequence
from datetime import timedelta
from typing import Unpack, get_args

from pydantic import Field, JsonValue, SkipValidation, ValidationError

from . import import_options as options
from .declarations import DATASETS
from .errors import InputError
from .import_options import IMPORT_LAYOUT, DateLike, LogLike, ReadOptions, remove_none
from .preprocessing.recipe import Recipe, Split
from .readers.layout import Layout
from .source_state import SourceState
from .staged import DatasetInfo
from .staging import stage_log
from .store import get_prepared_path, read_info
from .summary import LogSummary


class ImportResult(DatasetInfo):
    """An imported dataset's description, with the `summary` of its log, which is not stored."""

    summary: SkipValidation[LogSummary] = Field(exclude=True, repr=False)


def import_log(
    log: LogLike,
    name: str,
    *,
    stage: str | None = None,
    from_: DateLike | None = None,
    until: DateLike | None = None,
    like: str | None = None,
    split: Split | None = None,
    cut: DateLike | Sequence[DateLike] | None = None,
    session_gap: str | timedelta | None = None,
    min_events: int | None = None,
    iterate: bool | None = None,
    max_length: int | None = None,
    replace: bool = False,
    quiet: bool = False,
    **read_options: Unpack[ReadOptions],
) -> ImportResult:
    """Stage a log and store it as a dataset. The options are those of `isrbench data import`.

    Args:
        log: A DataFrame, or one or more paths of files and of directories.
        name: The dataset's name.
        stage: A column that gives each row's stage.
        from_: The first date or time to keep.
        until: The last date to keep, or the first time to drop.
        like: A built-in dataset whose layout and recipe are the defaults.
        split: How to form stages. The default is "blocks".
        cut: The dates or times that start stages 1, 2, ...
        session_gap: The inactivity, such as "30m", that ends a session.
        min_events: The minimum number of events of an item and of a user.
        iterate: Whether to repeat that filter until it drops nothing.
        max_length: The maximum number of events in a sequence.
        replace: Whether to overwrite a dataset of this name that has other content.
        quiet: Whether to omit the summary from standard error.
        **read_options: How to read `log`: see `ReadOptions`.

    Returns:
        The dataset's description. Its `dropped` counts every row that was not kept, by reason.
    """
    _check_name(name)
    options.check_choice("--like", like, list(DATASETS))
    options.check_choice("--split", split, get_args(Split))
    options.check_exclusive({"--split": split, "--cut": cut, "--stage": stage})
    layout = options.override_layout(get_default_layout(like), read_options, stage)
    recipe = _override_recipe(
        DATASETS[like].recipe if like else Recipe(),
        split="given" if stage is not None else "cut" if cut is not None else split,
        cuts=None if cut is None else options.parse_cuts(cut),
        **options.parse_window(from_, until),
        session_gap=None if session_gap is None else options.parse_session_gap(session_gap),
        min_events=min_events,
        iterate=iterate,
        max_length=max_length,
    )
    provenance: dict[str, JsonValue] = {
        "like": like,
        "where": "; ".join(map(str, layout.row_filters)) or None,
        "ties": read_options.get("ties"),
        "keep_duplicates": read_options.get("keep_duplicates"),
    }
    prepared, summary = stage_log(
        options.parse_source(log), name, "imported", layout, recipe, remove_none(provenance)
    )
    stored_info = None if replace else _read_same_content(prepared.dataset.info)
    if stored_info and stored_info.earlier_versions:  # overwriting it would change its run ids
        info = stored_info
    else:
        info = prepared.save(SourceState.from_summary(layout, summary))
    if not quiet:
        print(summary, file=sys.stderr)
    return ImportResult(**dict(info), summary=summary)


def get_default_layout(like: str | None) -> Layout:
    """Return the layout of an import that has no options but `like`."""
    if like is None:
        return IMPORT_LAYOUT
    return dataclasses.replace(DATASETS[like].layout, duplicates="keep-if-rare")


def _override_recipe(recipe: Recipe, **overrides: object) -> Recipe:
    values = recipe.model_dump(exclude={"cuts"} if overrides["split"] else None)
    try:
        return Recipe.model_validate(values | remove_none(overrides))
    except ValidationError as error:
        problem = error.errors()[0]
        option = str(problem["loc"][0]).replace("_", "-")
        raise InputError(f"--{option} {problem['input']}: {problem['msg']}.") from error


def _check_name(name: str) -> None:
    if not re.fullmatch(r"[^\W_][\w.-]{0,59}", name):
        raise InputError(
            f"{name!r} cannot be a dataset's name. A name is not a path: use up to 60 letters, "
            "digits, dots, dashes and underscores, and start with a letter or digit."
        )
    if name.casefold() in DATASETS:
        raise InputError(f"{name!r} is a built-in dataset. Choose another name, such as my-{name}.")


def _read_same_content(info: DatasetInfo) -> DatasetInfo | None:
    """Return the stored dataset named as `info`, if any. Raises if its content differs."""
    path = get_prepared_path(info.name)
    stored_info = read_info(path) if path.exists() else None
    if stored_info and stored_info.content_hash != info.content_hash:
        raise InputError(
            f"There is already a dataset {info.name!r} with other content. Choose another name, or "
            "add --replace: results on the old data are then kept, and never reused for the new."
        )
    return stored_info
