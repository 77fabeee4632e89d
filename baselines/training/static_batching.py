"""The accelerator's loader: cases stay on the device, and every batch has the same shapes.

An epoch's batches are planned at once. Within a batch, the prefixes are sorted by length and
distributed over the rows of the grid in alternating directions, which balances the rows. A step
reads its plan through a cursor on the device, so nothing in it depends on the host.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ...datasets.cases import Cases, IntArray
from ..backbones.backbone import Backbone
from ..backbones.packing import PackedPrefixes, compute_segment_sizes
from .batching import Batch

_MIN_ROW_COUNT = 8
_MEAN_COLUMN_COUNT = 192  # attention is quadratic in the columns, so longer rows are split
_COLUMN_MARGIN = 1.1  # so that a later epoch seldom needs a wider grid
_COLUMN_ALIGNMENT = 16


class StaticLoader:
    """Packs `cases` in batches of `batch_size`, for a `model` that has a `padding_mode`.

    Attributes:
        shape: The plan's step count and the grid's column count. Only `start_epoch` changes it,
            and only if a batch would not fit. A captured step is valid until then.
    """

    def __init__(self, model: Backbone[Any], cases: Cases, batch_size: int) -> None:
        assert model.padding_mode
        max_length, mode, table = model.max_length, model.padding_mode, model.items
        self._batch_size, self._max_length, self._mode = batch_size, max_length, mode
        self._device, self._dtype = table.device, table.dtype
        lengths = np.minimum(cases.prefixes.lengths, max_length)
        sizes = compute_segment_sizes(lengths, max_length, mode)
        needed_rows = int(sizes.mean() * batch_size / _MEAN_COLUMN_COUNT)
        self._row_count = max(_MIN_ROW_COUNT, 1 << needed_rows.bit_length())
        self._segment_count = -(-batch_size // self._row_count)
        # The last entry is the filler case, which is the first event alone.
        columns = sizes, lengths, cases.prefixes.ends, cases.targets
        filler = [[1], [1], [1], [0]]
        self._case_table = self._upload_array(np.hstack([np.stack(columns), filler]))
        self._events = self._upload_array(cases.prefixes.events)
        self._cursor = self._upload_array(np.zeros(1, np.int64))
        self.shape = (0, 0)

    def start_epoch(self, order: IntArray) -> int:
        step_count = -(-len(order) // self._batch_size)
        indices = self._assign_segments(self._upload_array(order), step_count)
        sizes, lengths, ends, targets = self._case_table[:, indices]
        last_columns = sizes.cumsum(2) - int(self._mode != "shared")  # shared padding is column 0
        column_count = int(last_columns.max()) + 1
        if column_count > self.shape[1]:
            column_count = int(column_count * _COLUMN_MARGIN)
            column_count += -column_count % _COLUMN_ALIGNMENT
        shape = max(step_count, self.shape[0]), max(column_count, self.shape[1])
        if shape != self.shape:
            self._allocate_plan(shape)

        is_case = indices >= 0
        search_keys = last_columns.clone()
        search_keys[:, :, -1] = shape[1]  # the last segment also takes the unused columns
        fields = [
            last_columns,
            sizes,
            lengths,
            ends - 1,
            self._max_length - lengths,
            search_keys,
            last_columns + shape[1] * torch.arange(self._row_count, device=self._device)[:, None],
            targets,
            indices.clamp(min=0),
        ]
        torch.stack(fields, 1, out=self._plan[:step_count])
        self._weights[:step_count] = is_case.to(self._dtype) / is_case.sum((1, 2), keepdim=True)
        self._cursor.zero_()
        return step_count

    def get_next_batch(self) -> Batch:
        plan = self._plan.index_select(0, self._cursor)[0]
        weights = self._weights.index_select(0, self._cursor).flatten()
        self._cursor += 1
        search_keys, last_slots, targets, indices = plan[5:]
        segments = torch.searchsorted(search_keys, self._columns)
        last_columns, sizes, lengths, last_events, padding_counts = (
            plan[:5].gather(2, segments.expand(5, -1, -1)).flatten(1)
        )
        # The distance from the segment's last event. Past that event it wraps to a large value.
        distances = (last_columns - self._columns.flatten()) & (2**62 - 1)
        is_event, is_segment = distances < lengths, distances < sizes
        event_distances = distances * is_event
        packed = PackedPrefixes(
            (self._row_count, self.shape[1]),
            self._mode,
            self._segment_count,
            items=self._events.index_select(0, last_events - event_distances),
            positions=self._max_length - 1 - event_distances,
            is_event=is_event,
            segment_ids=(segments.flatten() + 1) * is_segment,
            padding_counts=padding_counts.masked_fill_(~is_segment, 1),
            last_slots=last_slots.flatten(),
        )
        return Batch(packed, targets.flatten(), weights, indices.flatten())

    def _assign_segments(self, order: Tensor, step_count: int) -> Tensor:
        """Case indices of shape (step_count, row_count, segment_count). Filler is -1."""
        padding = step_count * self._batch_size - len(order)
        indices = F.pad(order, (0, padding), value=-1).view(step_count, -1)
        padding = self._row_count * self._segment_count - self._batch_size
        indices = F.pad(indices, (0, padding), value=-1)
        by_size = self._case_table[0, indices].argsort(dim=1, descending=True, stable=True)
        indices = indices.gather(1, by_size).view(step_count, -1, self._row_count)
        indices[:, 1::2] = indices[:, 1::2].flip(2)
        return indices.mT

    def _allocate_plan(self, shape: tuple[int, int]) -> None:
        self.shape = step_count, column_count = shape
        grid = self._row_count, self._segment_count
        self._plan = self._cursor.new_empty(step_count, 9, *grid)
        self._weights = self._cursor.new_empty(step_count, *grid, dtype=self._dtype)
        self._columns = torch.arange(column_count, device=self._device).repeat(self._row_count, 1)

    def _upload_array(self, array: IntArray) -> Tensor:
        return torch.as_tensor(array, device=self._device)
