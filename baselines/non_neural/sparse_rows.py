"""Operations on the rows of sparse matrices, whose entries are stored row after row."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from ...datasets.cases import IntArray, Prefixes, compute_segment_offsets
from ..method import State

_ARRAY_NAMES = ("data", "indices", "indptr")


def build_from_entries(
    values: np.ndarray, rows: IntArray, columns: np.ndarray, shape: tuple[int, int]
) -> sparse.csr_array:
    """A matrix of entries whose `rows` are sorted. It keeps their order, and any duplicates."""
    row_bounds = np.searchsorted(rows, np.arange(shape[0] + 1))
    # SciPy converts both operands of a product to the wider index type, on every call.
    indices = columns.astype(np.int32, copy=False), row_bounds.astype(np.int32)
    return sparse.csr_array((values, *indices), shape=shape)


def find_last_positions(
    sequences: Prefixes, item_count: int
) -> tuple[IntArray, IntArray, IntArray]:
    """The row, item and last position (from 1) of each distinct item of `sequences`, by row."""
    rows = np.repeat(np.arange(len(sequences)), sequences.lengths)
    offsets = compute_segment_offsets(sequences.lengths)
    items = sequences.events[sequences.starts[rows] + offsets]
    keys = rows * item_count + items
    order = np.argsort(keys, kind="stable")
    kept = order[np.diff(keys[order], append=-1) != 0]
    return rows[kept], items[kept], offsets[kept] + 1


def find_row_maxima(values: np.ndarray, row_sizes: np.ndarray, count: int) -> NDArray[np.bool_]:
    """Whether each of `values` is among its row's `count` largest. The earlier entry wins a tie."""
    keys, thresholds = compute_row_thresholds(values, row_sizes, count)
    is_kept = keys < thresholds
    tied = np.flatnonzero(keys == thresholds)
    tied_sizes = np.bincount(keys[tied] >> 32, minlength=len(row_sizes))
    free_counts = count - sum_row_flags(is_kept, row_sizes)
    is_kept[tied] = compute_segment_offsets(tied_sizes) < np.repeat(free_counts, tied_sizes)
    return is_kept


def compute_row_thresholds(
    values: np.ndarray, row_sizes: np.ndarray, rank: int
) -> tuple[IntArray, IntArray]:
    """For each of `values`, which are not negative: its sort key, and that of its row's `rank`-th.

    Keys order by row and then by falling value. A row with too few entries is padded with zeros.
    Values are compared in float32, which keeps the last bit of a sum from deciding a tie.
    """
    zero_keys = (np.arange(len(row_sizes)) << 32) + 2**31
    # A positive float's bits rise with it.
    keys = np.repeat(zero_keys, row_sizes) - values.astype(np.float32, copy=False).view(np.int32)
    is_long = row_sizes >= rank
    thresholds = zero_keys.copy()
    indices = row_sizes[is_long].cumsum() - row_sizes[is_long] + rank - 1
    thresholds[is_long] = np.sort(keys[np.repeat(is_long, row_sizes)])[indices]
    return keys, np.repeat(thresholds, row_sizes)


def sum_row_flags(flags: NDArray[np.bool_], row_sizes: np.ndarray) -> IntArray:
    """The number of true `flags` in each of the consecutive rows of `row_sizes`."""
    return np.diff(np.searchsorted(np.flatnonzero(flags), row_sizes.cumsum()), prepend=0)


def convert_to_float32(matrix: sparse.csr_array) -> sparse.csr_array:
    """`matrix.astype(np.float32)`, without its sort of the column indices."""
    arrays = matrix.data.astype(np.float32), matrix.indices, matrix.indptr
    return sparse.csr_array(arrays, shape=matrix.shape)


def get_matrix_state(matrix: sparse.csr_array) -> State:
    """The arrays of the square `matrix` as tensors."""
    return {name: torch.from_numpy(getattr(matrix, name)) for name in _ARRAY_NAMES}


def restore_matrix(state: State) -> sparse.csr_array:
    """The inverse of `get_matrix_state`."""
    data, indices, indptr = (state[name].numpy() for name in _ARRAY_NAMES)
    return sparse.csr_array((data, indices, indptr), shape=(len(indptr) - 1, len(indptr) - 1))
