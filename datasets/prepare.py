"""Turns a staged event table into a prepared dataset: numbers its ids and hashes its content."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, JsonValue

from .checks import check_stages
from .columns import CATEGORY, ITEM, STAGE, TIME, USER
from .errors import InputError
from .staged import DatasetInfo, DatasetVersion, Origin, StagedDataset
from .store import (
    assemble_dataset,
    get_prepared_path,
    read_info,
    read_metadata,
    read_raw_ids,
    write_dataset,
)

NO_CATEGORY = "(none)"
MAX_ITEM_COUNT = 10_000_000  # ranks are counted in float32, which is exact to 16.7 million


@dataclass(frozen=True)
class PreparedDataset:
    """A dataset in memory, with the `table` that its Parquet file would hold."""

    dataset: StagedDataset
    table: pa.Table

    def save(self, source: BaseModel | None = None) -> DatasetInfo:
        """Store the dataset and the `SourceState` of an import, and return its description."""
        info, categories = self.dataset.info, self.dataset.category_names
        write_dataset(get_prepared_path(info.name), self.table, info, categories, source)
        return info


def prepare_dataset(
    events: pd.DataFrame,
    name: str,
    *,
    origin: Origin,
    max_length: int,
    recipe: dict[str, JsonValue],
    dropped: Mapping[str, int],
    advice: str = "",
    earlier_versions: Sequence[DatasetVersion] = (),
) -> PreparedDataset:
    """Number the ids of `events` by first appearance, hash the content and check the stages.

    Args:
        events: An event table with raw ids and a STAGE column, chronological within each stage.
        name: The dataset's name.
        origin: Where the events come from.
        max_length: The maximum number of events in a sequence.
        recipe: How the stages were made. It is stored, but not hashed.
        dropped: The source's dropped rows, by reason.
        advice: The end of the error message about a stage that is too small.
        earlier_versions: The dataset before each append.
    """
    events = events.sort_values(STAGE, kind="stable")
    users, user_ids = pd.factorize(events[USER])
    items, item_ids = pd.factorize(events[ITEM])
    if len(item_ids) > MAX_ITEM_COUNT:
        raise InputError(f"There are {len(item_ids):,} items, and the limit is {MAX_ITEM_COUNT:,}.")
    columns = {STAGE: events[STAGE].to_numpy(np.int64), USER: users, ITEM: items}
    if TIME in events:
        columns[TIME] = events[TIME].to_numpy("datetime64[us]").view(np.int64)
    categories: list[str] = []
    if CATEGORY in events and events[CATEGORY].notna().any():
        item_categories = events[CATEGORY].groupby(items).first().astype("str").fillna(NO_CATEGORY)
        codes, names = pd.factorize(item_categories)
        columns[CATEGORY], categories = codes[items], list(names)

    digest = hashlib.sha256(json.dumps([list(columns), max_length, categories]).encode())
    for values in columns.values():
        digest.update(np.ascontiguousarray(values, "<i8").data)
    info = DatasetInfo(
        name=name,
        origin=origin,
        content_hash=digest.hexdigest(),
        stage_events=np.bincount(columns[STAGE]).tolist(),
        max_length=max_length,
        recipe=recipe,
        dropped=dict(dropped),
        earlier_versions=list(earlier_versions),
    )
    dataset = assemble_dataset(info, categories, columns)
    check_stages(dataset, advice)
    raw_ids = {
        "user_id": pa.array(user_ids.astype("str")).take(users),
        "item_id": pa.array(item_ids.astype("str")).take(items),
    }
    return PreparedDataset(dataset, pa.table(columns | raw_ids))


def add_categories(path: Path, categories: Mapping[str, str]) -> None:
    """Add `categories`, by raw item id, to the built-in dataset at `path`, which has none.

    No method reads them, so the content hash stays, and with it the id of every run.
    """
    item_categories = pd.Series(read_raw_ids(path, "item")).map(categories)
    if item_categories.isna().all():
        raise InputError(f"The metadata has a category for no item of {path.stem}.")
    table, (codes, names) = pq.read_table(path), pd.factorize(item_categories.fillna(NO_CATEGORY))
    table = table.append_column(CATEGORY, pa.array(codes[table[ITEM].to_numpy()]))
    write_dataset(path, table, read_info(path), list(names))


def read_prepared_events(path: Path) -> pd.DataFrame:
    """Return the event table, with raw ids, that `prepare_dataset` stored at `path`."""
    table = pq.read_table(path).drop_columns([USER, ITEM])
    events: pd.DataFrame = table.rename_columns({"user_id": USER, "item_id": ITEM}).to_pandas()
    if TIME in events:
        events[TIME] = events[TIME].astype("M8[us]")
    if CATEGORY in events:
        names = pd.array(read_metadata(path)["categories"], "str")
        events[CATEGORY] = names[events[CATEGORY].to_numpy()]
    return events
