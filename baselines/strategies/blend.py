"""Finetune-b999 and co-occurrence counts propose candidates, and a small reranker orders them."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveInt
from scipy import sparse
from torch import Tensor
from torch.nn import functional as F

from ...datasets.cases import Cases, IntArray, Prefixes
from ...datasets.staged import Stage
from ..method import Context, Method, Range, State, TrainingLog
from ..non_neural.cooccurrence import (
    Cooccurrence,
    CountSettings,
    add_to_dense,
    build_recency_matrix,
)
from ..ranking import iter_chunks
from ..training.reranker import Reranker
from .finetune import Beta999Settings, FinetuneBeta999

_FEATURE_COUNT = 13
_EVIDENCE_SCALE = 1 / 300  # evidence well under this counts as none
_EPSILON = 1e-30


class BlendSettings(Beta999Settings, CountSettings):
    """The reranker orders `candidates` items, and is fitted on up to `ranker_cases` cases."""

    candidates: PositiveInt = 100
    ranker_cases: NonNegativeInt = 16_000


class Blend(Method[BlendSettings]):
    """isrbench's hybrid baseline. It keeps no past sequence."""

    name = "blend"
    label = "Blend"
    settings_type = BlendSettings
    revision = -3  # offsets the components' revisions as of Blend's revision 1
    knows_validation = True
    search_space: ClassVar[Mapping[str, Range]] = {
        **FinetuneBeta999.search_space,
        "decay": Cooccurrence.search_space["decay"],
    }

    def __init__(self, settings: BlendSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.network = FinetuneBeta999(settings, context)
        self.counts = Cooccurrence(settings, context)
        self.ranker = Reranker(_FEATURE_COUNT, self.network.model.weights.dtype)

    @classmethod
    def get_revision(cls, settings: BlendSettings) -> int:
        components = FinetuneBeta999.get_revision(settings) + Cooccurrence.get_revision(settings)
        return super().get_revision(settings) + components

    @classmethod
    def requires_times(cls, settings: BlendSettings) -> bool:
        return cls.needs_times or FinetuneBeta999.requires_times(settings)

    def update(self, stage: Stage) -> TrainingLog:
        # Fit the reranker before updating `network` and `counts`, so that its features are
        # out-of-sample, as they are at test time.
        if known := len(self.counts.popularity):
            rng = self.context.create_rng(stage.index, "ranker")
            cases = stage.train.filter_known_items(known).sample(self.settings.ranker_cases, rng)
            self._fit_ranker(cases, rng)
        self.counts.update(stage)
        return self.network.update(stage)

    def score(self, prefixes: Prefixes) -> Tensor:
        scores, candidates, features = self._propose_candidates(prefixes)
        order = self.ranker.score(features)
        reranked_scores = scores.gather(1, candidates[:, :1]) + order - order.amin(1, keepdim=True)
        return scores.scatter_(1, candidates, reranked_scores)

    def validate(self, stage: Stage) -> float:
        def replace_counts(counts: Cooccurrence) -> Method[BlendSettings]:
            fold_method = copy.copy(self)
            fold_method.counts = counts
            return fold_method

        return self.counts.cross_validate(stage, replace_counts)

    def _fit_ranker(self, cases: Cases, rng: np.random.Generator) -> None:
        items = len(self.counts.popularity)
        shape = len(cases), min(self.settings.candidates, items)
        # Preallocated: small tensors kept between the chunks' large ones would fragment the heap.
        features = self.ranker.mean.new_empty(*shape, _FEATURE_COUNT)
        candidates = torch.empty(shape, dtype=torch.int64)
        for rows in iter_chunks(len(cases), items):
            _, candidates[rows], features[rows] = self._propose_candidates(cases.prefixes[rows])
        found, target_indices = torch.where(candidates == torch.as_tensor(cases.targets[:, None]))
        if len(found):
            self.ranker.fit_weights(features[found], target_indices, rng)

    def _propose_candidates(self, prefixes: Prefixes) -> tuple[Tensor, Tensor, Tensor]:
        """The parts' summed scores, the best items by them, and those items' features."""
        model = self.network.model
        states, table = model.compute_states(prefixes), model.compute_output_table().detach()
        recency_weights = build_recency_matrix(prefixes, len(table))
        last = build_recency_matrix(prefixes.last(1), len(table))
        weight, parts = recency_weights.sum(1)[:, None], self.counts.compute_score_parts(prefixes)
        scores = model.compute_scores(states).softmax(1).cpu()
        scores *= torch.as_tensor(weight).to(scores)  # as the counts' sum grows with the prefix
        for part in parts:
            add_to_dense(scores.numpy(), part)
        total, candidates = scores.topk(min(self.settings.candidates, len(table)))

        one_step, two_steps, after_last, recency, is_last = _gather_columns(
            [*parts[:2], last @ self.counts.links, recency_weights, last], candidates.numpy()
        )
        vectors = table[candidates]
        directions = (
            F.normalize(table[torch.as_tensor(recency_weights.indices)]).cpu().numpy()
            * recency_weights.data[:, None]
        )
        mean_prefix_embedding = torch.as_tensor(
            np.add.reduceat(directions, recency_weights.indptr[:-1]) / weight
        ).to(table)
        logits, similarities = (vectors @ torch.stack([states, mean_prefix_embedding], 2)).unbind(2)
        popularity = np.log1p(self.counts.popularity)
        distinct_share = np.diff(recency_weights.indptr) / prefixes.lengths
        features = [
            np.log(total.numpy() / weight + _EPSILON),
            logits.log_softmax(1).cpu().numpy(),
            (similarities / vectors.norm(dim=2)).cpu().numpy(),
            np.log1p(one_step / weight / _EVIDENCE_SCALE),
            np.log1p(two_steps / weight / _EVIDENCE_SCALE),
            np.log1p(after_last / _EVIDENCE_SCALE),
            recency,
            recency > 0,
            is_last,
            popularity[candidates.numpy()],
            np.log(prefixes.lengths)[:, None],
            (last @ popularity)[:, None],
            distinct_share[:, None],
        ]
        stacked = np.stack(np.broadcast_arrays(*features), -1, dtype=scores.numpy().dtype)
        return scores, candidates, torch.from_numpy(stacked)

    def state(self) -> State:
        return self.network.state() | self.counts.state() | self.ranker.state()

    def restore(self, state: State) -> None:
        for part in (self.network, self.counts, self.ranker):
            part.restore(state)


def _gather_columns(
    matrices: Sequence[sparse.csr_array], columns: IntArray
) -> Iterator[np.ndarray]:
    """Each row's entries at its `columns`, per matrix. SciPy's indexing is much slower."""
    rows, count = columns.shape
    column_indices = np.zeros(matrices[0].shape, np.min_scalar_type(count))  # 0 if not gathered
    np.put_along_axis(column_indices, columns, np.arange(1, count + 1), 1)
    for matrix in matrices:
        entries, values = matrix.tocoo(), np.zeros((rows, count + 1))
        values[entries.row, column_indices[entries.row, entries.col]] = entries.data
        yield values[:, 1:]
