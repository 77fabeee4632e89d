"""Prepared datasets on disk: one Parquet file each, with its description in the metadata."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import platformdirs
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from .cases import IntArray
from .columns import CATEGORY, ITEM, TIME, USER
from .errors import InputError
from .files import write_atomically
from .staged import DatasetInfo, StagedDataset

FORMAT_VERSION = 2  # only an appended dataset needs it. Others are written as format 1
METADATA_KEY = b"isrbench"


def get_data_directory() -> Path:
    """Return the cache directory: `ISRBENCH_DATA`, or `isrbench` in the user's cache."""
    override = os.environ.get("ISRBENCH_DATA")
    return Path(override).expanduser() if override else platformdirs.user_cache_path("isrbench")


def get_prepared_path(name: str) -> Path:
    """Return the path of the prepared dataset `name`, which may not exist."""
    return get_data_directory() / "prepared" / f"{name}.parquet"


def write_dataset(
    path: Path,
    table: pa.Table,
    info: DatasetInfo,
    categories: Sequence[str],
    source: BaseModel | None = None,
) -> None:
    """Write `table` to `path` atomically, with the other arguments in its metadata."""
    header = {
        "format": FORMAT_VERSION if info.earlier_versions else 1,
        "info": info.model_dump(),
        "categories": categories,
        "source": source.model_dump(mode="json") if source else None,
    }
    with write_atomically(path) as temporary_path:
        annotated_table = table.replace_schema_metadata({METADATA_KEY: json.dumps(header)})
        pq.write_table(annotated_table, temporary_path, compression="zstd")


def read_info(path: Path) -> DatasetInfo:
    """Read the description of the dataset at `path`, without its events."""
    return _read_header(path)[0]


def has_column(path: Path, name: str) -> bool:
    """Return whether the dataset at `path` has the column `name`."""
    return name in pq.read_schema(path).names


def read_dataset(path: Path) -> StagedDataset:
    """Read the dataset at `path`, without its raw ids."""
    info, category_names = _read_header(path)
    columns = {}
    with pq.ParquetFile(path) as file:
        for name in {USER, ITEM, TIME, CATEGORY}.intersection(file.schema_arrow.names):
            values = file.read([name], use_threads=False)[name].combine_chunks()
            columns[name] = np.from_dlpack(values).astype(np.int64)  # to_numpy imports pandas
    pa.default_memory_pool().release_unused()  # or it would count towards a run's peak RAM
    return assemble_dataset(info, category_names, columns)


def read_raw_ids(path: Path, column: Literal["user", "item"]) -> list[str]:
    """Return the raw id of each user number or item number of the dataset at `path`."""
    table = pq.read_table(path, columns=[column, f"{column}_id"])
    first_rows = np.unique(table[0].to_numpy(), return_index=True)[1]
    raw_ids: list[str] = table[1].take(first_rows).to_pylist()
    return raw_ids


def assemble_dataset(
    info: DatasetInfo, category_names: Sequence[str], columns: Mapping[str, IntArray]
) -> StagedDataset:
    """Build a dataset from `columns`, which hold one integer for each event."""
    items, item_categories = columns[ITEM], None
    if category_names:
        item_categories = np.zeros(items.max() + 1, np.int64)
        item_categories[items] = columns[CATEGORY]
    bounds = np.cumsum([0, *info.stage_events])
    return StagedDataset(
        info, bounds, columns[USER], items, columns.get(TIME), item_categories, category_names
    )


def read_metadata(path: Path) -> dict[str, Any]:
    """Read the JSON metadata of the dataset at `path`."""
    try:
        header: dict[str, Any] = json.loads((pq.read_schema(path).metadata or {})[METADATA_KEY])
    except (pa.ArrowInvalid, KeyError) as error:
        raise InputError(
            f"{path} is not a prepared dataset, or is damaged. "
            "Move it away, then fetch or import the dataset again."
        ) from error
    if header["format"] > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer isrbench. Upgrade to read it.")
    return header


def _read_header(path: Path) -> tuple[DatasetInfo, tuple[str, ...]]:
    header = read_metadata(path)
    return DatasetInfo.model_validate(header["info"]), tuple(header["categories"])
