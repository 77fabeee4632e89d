"""Ranks cases on an accelerator in static batches, with one host read for all of them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...datasets.cases import Cases, IntArray
from ..backbones.backbone import Backbone
from ..full_ranking import FullRanking, SeenItems, create_coverage_flags, mark_top_items
from ..ops.rows import add_rows
from ..ranking import count_ranks, get_chunk_size
from .batching import Batch
from .static_batching import StaticLoader
from .step_runner import StepRunner

MIN_STATIC_CASE_COUNT = 2048  # for fewer, capture takes longer than one eager pass


class StaticRanker(StepRunner):
    """Ranks the targets of `cases` under `model`, whose weights may change between calls."""

    def __init__(self, model: Backbone[Any], cases: Cases) -> None:
        super().__init__(self._rank_batch, model.items.device, is_static=True)
        self._model = model
        self._loader = StaticLoader(model, cases, get_chunk_size(len(model.items)))
        # Consecutive cases are prefixes of one sequence, and a batch of them could be very long.
        self._order = np.random.default_rng(0).permutation(len(cases))
        self._ranks = model.items.new_zeros(len(cases), 1)

    def compute_ranks(self) -> IntArray:
        """As `ranking.rank_targets` on the model's scores."""
        self._ranks.zero_()
        step_count = self._loader.start_epoch(self._order)
        self.run_steps(step_count, self._loader.shape)
        ranks = self._ranks.flatten().cpu()
        if ranks.isnan().any():
            raise FloatingPointError("a score is NaN")
        return ranks.long().numpy()

    @torch.no_grad()
    def _rank_batch(self) -> None:
        batch = self._loader.get_next_batch()
        self._add_results(batch, self._model.compute_scores(self._model(batch.inputs)))

    def _add_results(self, batch: Batch, scores: Tensor) -> None:
        ranks = count_ranks(scores, batch.labels) * (batch.weights > 0)
        nan_or_zero = scores.amax(1).clamp(0, 0)
        add_rows(self._ranks, batch.indices, (ranks + nan_or_zero)[:, None])


class StaticFullRanker(StaticRanker):
    """Also gathers the rest of a `FullRanking` of `cases` under `model`, in the same steps."""

    def __init__(self, model: Backbone[Any], cases: Cases) -> None:
        super().__init__(model, cases)
        self._cases, device = cases, model.items.device
        self._seen_items = SeenItems(cases.prefixes, device)
        self._seen_counts = torch.zeros_like(self._ranks)
        self._is_covered = create_coverage_flags(len(model.items), device)

    def compute_full_ranking(self) -> FullRanking:
        """As `full_ranking.compute_full_ranking` on the model's scores."""
        self._seen_counts.zero_()
        self._is_covered.zero_()
        ranks = self.compute_ranks()
        seen_counts = self._seen_counts.flatten().long().cpu().numpy()
        return FullRanking.from_counts(self._cases, ranks, seen_counts, self._is_covered)

    def _add_results(self, batch: Batch, scores: Tensor) -> None:
        super()._add_results(batch, scores)
        is_case = batch.weights[:, None] > 0
        counts = self._seen_items.count_ahead(scores, batch.labels, batch.indices)[:, None]
        add_rows(self._seen_counts, batch.indices, (counts * is_case).to(self._seen_counts.dtype))
        mark_top_items(self._is_covered, scores, is_case)
