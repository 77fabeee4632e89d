"""NARM (Li et al., CIKM 2017): a GRU's last state, and an attention-weighted sum of its states."""

import torch
from torch import Tensor, nn

from ..ops.rows import select_rows
from .dropout import NO_DROPOUT, Dropout
from .gru4rec import GRUBackbone, TimeMajorPrefixes


class NARM(GRUBackbone):
    """The weight of state h_j is vᵀ sigmoid(A h_last + B h_j), with no softmax."""

    def __init__(self, width: int, max_length: int, blocks: int) -> None:
        super().__init__(width, max_length, blocks)
        self.query = _create_projection(width, width)  # A
        self.key = _create_projection(width, width)  # B
        self.attention = _create_projection(width, 1)  # v
        self.output = _create_projection(2 * width, width)

    def forward(
        self,
        inputs: TimeMajorPrefixes,
        dropout: Dropout = NO_DROPOUT,
        dtype: torch.dtype | None = None,
    ) -> Tensor:
        states = self.apply_layers(inputs, dropout)
        last_states = select_rows(states, inputs.last_indices)
        queries = select_rows(self.query(last_states), inputs.prefix_indices)
        weighted = self.attention((queries + self.key(states)).sigmoid()) * states
        sums = torch.zeros_like(last_states).index_add(0, inputs.prefix_indices, weighted)
        joined = torch.cat([sums, last_states], 1)
        result: Tensor = self.output(dropout(joined, joined.new_ones(1)))
        return result


def _create_projection(input_width: int, output_width: int) -> nn.Linear:
    layer = nn.Linear(input_width, output_width, bias=False)
    nn.init.xavier_normal_(layer.weight)
    return layer
