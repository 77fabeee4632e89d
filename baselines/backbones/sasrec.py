"""SASRec with one head. As released with SA-CAISR, it attends to its left padding."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn

from ...datasets.cases import Prefixes
from ..ops.matmul import apply_linear
from ..ops.rows import lookup_embeddings
from .backbone import Backbone, CausalBackbone
from .dropout import NO_DROPOUT, Dropout
from .packing import PackedPrefixes, PaddingMode, Queries, pack_prefixes

NORM_EPSILON = 1e-8


class XavierLinear(nn.Linear):
    """A linear layer with Xavier-normal weights, computed in the dtype of its inputs."""

    def __init__(self, input_width: int, output_width: int) -> None:
        super().__init__(input_width, output_width)
        nn.init.xavier_normal_(self.weight)

    def forward(self, input: Tensor) -> Tensor:
        return apply_linear(input, self.weight, self.bias)


def create_embedding_table(row_count: int, width: int) -> nn.Parameter:
    """A Xavier-normal parameter of shape (row_count, width)."""
    return nn.Parameter(nn.init.xavier_normal_(torch.empty(row_count, width)))


def compute_attention_output(
    queries: Queries, weights: Tensor, x: Tensor, value: tuple[Tensor, Tensor], output: nn.Linear
) -> Tensor:
    """output(Σ weight × value(x)), with the two projections folded into one after the sum.

    `value` is the value projection's weight and bias.
    """
    value_weight, value_bias = value
    sums, totals = queries.sum_values(weights.to(x.dtype), x)
    folded_weight = output.weight.to(x.dtype) @ value_weight.to(x.dtype)
    projected = apply_linear(sums, folded_weight, output.bias)
    return projected.addcmul_(totals, (output.weight @ value_bias).to(x.dtype))


class SoftmaxAttention(nn.Module):
    """Causal attention. Its residual adds the normalised queries."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query_key_value = XavierLinear(width, 3 * width)
        self.output = XavierLinear(width, width)
        nn.init.zeros_(self.query_key_value.bias)
        nn.init.zeros_(self.output.bias)

    def forward(self, normed: Tensor, x: Tensor, queries: Queries, dropout: Dropout) -> Tensor:
        query_weight, key_weight, value_weight = self.query_key_value.weight.chunk(3)
        query_bias, _, value_bias = self.query_key_value.bias.chunk(3)
        # The key projection moves to the query's side. Its bias cancels in the softmax.
        to_keys = key_weight.T / math.sqrt(x.shape[1])
        folded_weight = to_keys.to(x.dtype) @ query_weight.to(x.dtype)
        logits = queries.compute_logits(
            apply_linear(normed, folded_weight, to_keys @ query_bias), x
        )
        weights = dropout(queries.compute_weights(logits), queries.key_is_event)
        value = value_weight, value_bias
        return compute_attention_output(queries, weights, x, value, self.output).add_(normed)


class Block(nn.Module):
    """`attention` and a feed-forward layer, from (slot_count, width) to (query_count, width)."""

    def __init__(self, width: int, attention: nn.Module) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width, NORM_EPSILON)
        self.attention = attention
        self.norm2 = nn.LayerNorm(width, NORM_EPSILON)
        self.ffn1 = XavierLinear(width, width)
        self.ffn2 = XavierLinear(width, width)

    def forward(self, x: Tensor, queries: Queries, dropout: Dropout, *extras: object) -> Tensor:
        normed = self.norm1(queries.select_states(x))
        z: Tensor = self.norm2(self.attention(normed, x, queries, dropout, *extras))
        hidden = dropout(self.ffn1(z), queries.is_event, inplace=True).relu_()
        return dropout(self.ffn2(hidden), queries.is_event, inplace=True).add_(z)


class SASRec(Backbone[PackedPrefixes]):
    """Kang and McAuley (2018), with `blocks` blocks of size `width`."""

    attention_type: ClassVar[type[nn.Module]] = SoftmaxAttention
    padding_mode: ClassVar[PaddingMode] = "shared"

    def __init__(self, width: int, max_length: int, blocks: int) -> None:
        super().__init__(width, max_length)
        self.positions = create_embedding_table(max_length, width)
        self.blocks = nn.ModuleList(Block(width, self.attention_type(width)) for _ in range(blocks))
        self.final_norm = nn.LayerNorm(width, NORM_EPSILON)

    def collate_prefixes(self, prefixes: Prefixes) -> PackedPrefixes:
        return pack_prefixes(prefixes, self.max_length, self.padding_mode, self.items.device)

    def forward(
        self,
        inputs: PackedPrefixes,
        dropout: Dropout = NO_DROPOUT,
        dtype: torch.dtype | None = None,
    ) -> Tensor:
        embeddings = lookup_embeddings(self.items, inputs.items)
        return self.encode_slots(inputs, embeddings, dropout, dtype, last_only=True)

    def encode_slots(
        self,
        packed: PackedPrefixes,
        embeddings: Tensor,
        dropout: Dropout,
        dtype: torch.dtype | None = None,
        *,
        last_only: bool,
    ) -> Tensor:
        """From each slot's item embedding to its state, or to each prefix's last state."""
        all_queries = packed.get_queries(self.items.dtype, last_only=False)
        final_queries = packed.get_queries(self.items.dtype, last_only=last_only)
        x = lookup_embeddings(self.positions, packed.positions)
        x.add_(embeddings, alpha=math.sqrt(self.width))
        x = x.mul_(all_queries.is_event).to(dtype or x.dtype)
        x = dropout(x, all_queries.is_event, inplace=True)
        for block in self.blocks:
            x = block(x, final_queries if block is self.blocks[-1] else all_queries, dropout)
        states: Tensor = self.final_norm(x.to(self.items.dtype))
        return states


class MaskedSASRec(SASRec, CausalBackbone[PackedPrefixes]):
    """The usual SASRec, which never attends to padding."""

    padding_mode: ClassVar[PaddingMode] = "masked"

    def encode_events(self, inputs: PackedPrefixes, dropout: Dropout = NO_DROPOUT) -> Tensor:
        embeddings = lookup_embeddings(self.items, inputs.items)
        return inputs.select_events(self.encode_slots(inputs, embeddings, dropout, last_only=False))
