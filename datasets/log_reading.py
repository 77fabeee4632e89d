"""Reads a log's events in chronological order, without staging them."""

from typing import Unpack

import pandas as pd

from .drop_counts import DropCounter
from .import_options import IMPORT_LAYOUT, LogLike, ReadOptions, override_layout, parse_source
from .preprocessing.ordering import order_events
from .readers.events import read_events


def read_log(log: LogLike, **options: Unpack[ReadOptions]) -> pd.DataFrame:
    """Return the events of `log` from oldest to newest, as an import would read and order them.

    No frequency filter applies, and one user or one event is enough.

    Args:
        log: A DataFrame, or one or more paths of files and of directories.
        **options: How to read it: see `ReadOptions`.

    Returns:
        The raw ids as text in `user` and `item` and, where `log` has them, `time` (in UTC, without
        a time zone) and `category`.
    """
    layout, drops = override_layout(IMPORT_LAYOUT, options), DropCounter()
    event_log = read_events(parse_source(log), layout, drops)
    order_events(event_log, layout, drops)
    return event_log.decode_ids().reset_index(drop=True)
