"""The rank file of a stage: a Parquet table with a row for each test case."""

__lazy_modules__ = ["isrbench.baselines.full_ranking"]

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ...baselines.full_ranking import UNRANKED
from ...datasets.errors import InputError

# The columns of `SCHEMA`, each of shape (case_count,). A null rank is `UNRANKED`.
type CaseRanks = dict[str, NDArray[Any]]

CASE_KEY = ("stage", "user", "prefix_length")
SCHEMA = pa.schema(
    [
        *((name, pa.int32()) for name in (*CASE_KEY, "target", "rank", "unseen_rank")),
        ("is_repeat", pa.bool_()),
        ("popularity_quantile", pa.float64()),
        ("item_age", pa.int32()),
    ]
)
_NULLABLE_COLUMNS = ("rank", "unseen_rank")


class RankFileError(InputError):
    """A rank file is missing, or does not hold the ranks that its record names."""


def compute_ranks_digest(ranks: CaseRanks) -> str:
    """Return a hash of the values of `ranks`, which does not depend on the Parquet writer."""
    digest = hashlib.sha256()
    for name in SCHEMA.names:
        digest.update(ranks[name].astype("<f8").data)
    return digest.hexdigest()[:16]


def serialize_ranks(ranks: CaseRanks) -> bytes:
    """Return the content of the rank file of `ranks`."""
    columns = [_create_column(ranks[field.name], field) for field in SCHEMA]
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_arrays(columns, schema=SCHEMA), sink, compression="zstd")
    content: bytes = sink.getvalue().to_pybytes()
    return content


def _create_column(values: NDArray[Any], field: pa.Field) -> pa.Array:
    """`pa.array` would import pandas, which adds to a worker's time and peak memory."""
    validity = None
    if field.name in _NULLABLE_COLUMNS:
        validity = pa.py_buffer(np.packbits(values != UNRANKED, bitorder="little"))
    if field.type == pa.bool_():
        data = np.packbits(values, bitorder="little")
    else:
        data = values.astype(np.float64 if field.type == pa.float64() else np.int32)
    return pa.Array.from_buffers(field.type, len(values), [validity, pa.py_buffer(data)])


def read_ranks(path: Path, digest: str) -> CaseRanks:
    """Return the ranks at `path`. Raises `RankFileError` unless they have this `digest`."""
    try:
        with pq.ParquetFile(path) as file:
            table = file.read()
        ranks = {
            name: np.asarray(
                table[name].fill_null(UNRANKED) if name in _NULLABLE_COLUMNS else table[name]
            )
            for name in SCHEMA.names
        }
    except FileNotFoundError as error:
        raise RankFileError(f"{path} is missing") from error
    except (OSError, KeyError, ValueError, pa.ArrowException) as error:
        raise RankFileError(f"{path} is unreadable") from error
    if compute_ranks_digest(ranks) != digest:
        raise RankFileError(f"{path} differs from the ranks that were recorded")
    return ranks
