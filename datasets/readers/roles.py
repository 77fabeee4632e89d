"""Assigns roles, such as user, item and time, to a log's columns by their names."""

import re
from collections.abc import Collection, Sequence

from ..columns import CATEGORY, ITEM, RATING, STAGE, TIME, USER
from ..errors import InputError
from .layout import Layout

CLOCK = "clock"  # the time of day, where TIME holds the date
DATE = "date"  # a column that may hold the date, if TIME proves to hold the time of day
TIMEFRAME = "timeframe"  # DIGINETICA's order within a date
FILTER_PREFIX = "filter on "  # followed by RowFilter.column
EVENT_TYPE_PREFIX = "event type column "  # followed by the column's name


def _add_id_suffix(*nouns: str) -> set[str]:
    return {noun + suffix for noun in nouns for suffix in ("", "id")}


DATE_NAMES = {"date", "eventdate", "day", "tdat"}
EVENT_TYPE_NAMES = {
    *("event", "eventtype", "eventname", "action", "actiontype", "interactiontype", "type"),
    *("behavior", "behaviortype", "behaviour", "behaviourtype"),
}
# Normalized names, in tiers: a later tier applies only if no column has a name of an earlier one.
USUAL_NAMES = {
    USER: [
        _add_id_suffix("user", "session", "customer", "visitor", "client", "reviewer", "member")
        | {"uid", "sid"},
        {"usersession", "userpseudoid"},
    ],
    ITEM: [
        _add_id_suffix("item", "product", "movie", "article", "track", "song", "video", "book")
        | {"venue", "venueid", "iid", "sku", "asin", "locationid", "businessid"},
        {"aid", "clickarticleid", "parentasin", "newsid", "poiid"},
    ],
    TIME: [
        {"time", "timestamp", "ts", "datetime", "createdat", "unixreviewtime", "epoch"}
        | {"eventtime", "eventtimestamp", "unixtime", "timestampms"},
        {"timems", "tsms", "clicktimestamp", "utctime", "utctimestamp", "clock", "timeofday"},
        {"date", "eventdate"},
        DATE_NAMES,
    ],
    CATEGORY: [_add_id_suffix("category", "genre", "itemcategory", "productcategory")],
}


def normalize_name(name: str) -> str:
    """Map `User ID`, `userId` and RecBole's `user_id:token` to one spelling."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.strip().casefold())


def count_recognized_roles(header: Sequence[str], layout: Layout) -> int:
    """Return the number of roles for which `header` has a candidate column."""
    roles = USUAL_NAMES.keys() | layout.names_by_role.keys()
    return sum(bool(_find_candidates(header, role, layout)) for role in roles)


def rename_columns(header: Sequence[str], layout: Layout) -> Sequence[str]:
    """Return `layout.column_names` if there are any, and otherwise `header`."""
    if layout.column_names and len(layout.column_names) != len(header):
        raise InputError(f"--columns names {len(layout.column_names)} of {len(header)} columns.")
    return layout.column_names or header


def assign_roles(header: Sequence[str], layout: Layout) -> dict[str, int]:
    """Return the index in `header` of each role's column. A nested field is named `parent.name`."""
    indices = {role: _require_column(header, role, layout) for role in (USER, ITEM)}
    if indices[USER] == indices[ITEM]:
        raise InputError(f"{header[indices[USER]]!r} cannot be both the user and the item.")
    if STAGE in layout.names_by_role and (
        not layout.is_stage_optional or _find_candidates(header, STAGE, layout)
    ):
        indices[STAGE] = _require_column(header, STAGE, layout)
    # An optional column matches by its last component only if it is nested beside the item.
    parent = header[indices[ITEM]].rpartition(".")[0] + "."
    local_header = [
        name.replace(".", "_") if "." in name.removeprefix(parent) else name for name in header
    ]
    is_time_required = STAGE not in indices or TIME in layout.names_by_role
    if not layout.file_order and (is_time_required or _find_candidates(header, TIME, layout)):
        indices |= _assign_time_roles(header, layout)
    category_name = layout.names_by_role.get(CATEGORY)
    if category_name:
        indices[CATEGORY] = _require_column(header, CATEGORY, layout)
    elif category_name is None and _find_candidates(local_header, CATEGORY, layout):
        indices[CATEGORY] = _require_column(local_header, CATEGORY, layout)
    if layout.has_rating and (matches := _match_names(header, {RATING})):
        indices[RATING] = matches[0]
    for row_filter in layout.row_filters:
        indices[FILTER_PREFIX + row_filter.column] = _get_named_column(header, row_filter.column)
    for index, name in enumerate(local_header):
        if _match_names([name], EVENT_TYPE_NAMES) and index not in indices.values():
            indices[EVENT_TYPE_PREFIX + normalize_name(name)] = index
    return indices


def _assign_time_roles(header: Sequence[str], layout: Layout) -> dict[str, int]:
    name = layout.names_by_role.get(TIME, "")
    if name.count(",") == 1 and name not in header:
        date_index, clock_index = (_get_named_column(header, part) for part in name.split(","))
        return {TIME: date_index, CLOCK: clock_index}
    time_index = _require_column(header, TIME, layout)
    names = [normalize_name(name) for name in header]
    if names[time_index] == "eventdate" and TIMEFRAME in names:
        return {TIME: time_index, TIMEFRAME: names.index(TIMEFRAME)}
    dates = _match_names(header, DATE_NAMES) or [
        index for index, name in enumerate(names) if name.endswith(("date", "day", "dt"))
    ]
    return {TIME: time_index} | ({DATE: dates[0]} if dates and time_index not in dates else {})


def _require_column(header: Sequence[str], role: str, layout: Layout) -> int:
    if role in layout.names_by_role:
        return _get_named_column(header, layout.names_by_role[role])
    candidates = _find_candidates(header, role, layout)
    if len(candidates) > 1:
        names = " or ".join(repr(header[index]) for index in candidates)
        raise InputError(f"the {role} column could be {names}. Choose with --{role}.")
    if not candidates:
        advice = " Without times, give --file-order or --stage COLUMN." if role == TIME else ""
        raise InputError(
            f"no {role} column among {_format_names(header)}. Name it with --{role}, or name the "
            f"columns of a file that has no header with --columns.{advice}"
        )
    return candidates[0]


def _get_named_column(header: Sequence[str], name: str) -> int:
    matches = _find_named_columns(header, name)
    if len(matches) != 1:
        problem = "more than one column" if matches else "no column"
        raise InputError(f"there is {problem} {name!r} among {_format_names(header)}.")
    return matches[0]


def _find_candidates(header: Sequence[str], role: str, layout: Layout) -> list[int]:
    if role in layout.names_by_role:
        return _find_named_columns(header, layout.names_by_role[role])
    chosen_indices = {
        index
        for name in layout.names_by_role.values()
        for index in _find_named_columns(header, name)
    }
    free_header = ["" if index in chosen_indices else name for index, name in enumerate(header)]
    return next(filter(None, (_match_names(free_header, tier) for tier in USUAL_NAMES[role])), [])


def _find_named_columns(header: Sequence[str], name: str) -> list[int]:
    exact_matches = [index for index, candidate in enumerate(header) if name and candidate == name]
    return exact_matches or _match_names(header, {normalize_name(name)} - {""})


def _match_names(header: Sequence[str], names: Collection[str]) -> list[int]:
    """Match whole names or, failing that, the last components of nested names."""
    return [i for i, name in enumerate(header) if normalize_name(name) in names] or [
        i for i, name in enumerate(header) if normalize_name(name.rpartition(".")[2]) in names
    ]


def _format_names(header: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in header[:30])
