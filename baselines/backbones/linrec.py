"""SASRec with LinRec's attention. It is not causal, so a prefix may have only one target."""

import math
from typing import ClassVar

from torch import Tensor, nn
from torch.nn.functional import elu, normalize

from .dropout import Dropout
from .packing import PaddingMode, Queries
from .sasrec import SASRec, XavierLinear, compute_attention_output


class LinearAttention(nn.Module):
    """Σ (q·k) v / √width over unit-length ELU queries and keys. Its residual adds `x`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = XavierLinear(width, width)
        self.key = XavierLinear(width, width)
        self.value = XavierLinear(width, width)
        self.output = XavierLinear(width, width)
        nn.init.zeros_(self.output.bias)

    def forward(self, normed: Tensor, x: Tensor, queries: Queries, dropout: Dropout) -> Tensor:
        query, key = normalize(elu(self.query(normed))), normalize(elu(self.key(x)))
        weights = queries.compute_logits(query, key) * (queries.key_counts / math.sqrt(x.shape[1]))
        value = self.value.weight, self.value.bias
        update = compute_attention_output(queries, weights, x, value, self.output)
        return queries.select_states(x) + dropout(update, queries.is_event)


class LinRecBackbone(SASRec):
    """Liu et al. (SIGIR 2023)."""

    attention_type = LinearAttention
    padding_mode: ClassVar[PaddingMode] = "separate"
