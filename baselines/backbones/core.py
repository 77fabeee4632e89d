"""CORE (Hou et al., SIGIR 2022): a prefix is a weighted mean of its items' embeddings."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from ..ops.rows import lookup_embeddings
from .dropout import NO_DROPOUT, Dropout
from .packing import PackedPrefixes, PaddingMode
from .sasrec import SASRec

TEMPERATURE = 0.07
EMBEDDING_DROPOUT = 0.2


class CORE(SASRec):
    """SASRec's blocks give the weights. A score is a cosine over `TEMPERATURE`."""

    padding_mode: ClassVar[PaddingMode] = "masked"

    def __init__(self, width: int, max_length: int, blocks: int) -> None:
        super().__init__(width, max_length, blocks)
        self.pooling = nn.Linear(width, 1, bias=False)  # a bias would cancel in the softmax
        nn.init.normal_(self.pooling.weight, std=0.02)

    def forward(
        self,
        inputs: PackedPrefixes,
        dropout: Dropout = NO_DROPOUT,
        dtype: torch.dtype | None = None,
    ) -> Tensor:
        embeddings = _drop_embeddings(lookup_embeddings(self.items, inputs.items), dropout)
        states = self.encode_slots(inputs, embeddings, dropout, dtype, last_only=False)
        queries = inputs.get_queries(self.items.dtype, last_only=True)
        weights = queries.compute_weights(self.pooling(states).view(inputs.shape[0], 1, -1))
        return normalize(queries.sum_values(weights, embeddings)[0]) / TEMPERATURE

    def compute_output_table(self, dropout: Dropout = NO_DROPOUT) -> Tensor:
        return normalize(_drop_embeddings(self.items, dropout))


def _drop_embeddings(embeddings: Tensor, dropout: Dropout) -> Tensor:
    return dropout.replace_rate(EMBEDDING_DROPOUT)(embeddings, embeddings.new_ones(1))
