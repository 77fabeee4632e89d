"""The models and losses as their equations read: padded, dense, and differentiated by autograd.

The tests take this as their oracle, and the benchmark as a peer. It shares no code
with the product. Weights are a dict with the product's parameter names.
"""

import math
from itertools import pairwise

import torch
from torch.nn import functional as F


def pad_prefixes(prefixes, max_length):
    """Items from 1, right-aligned; 0 is padding."""
    ids = torch.zeros(len(prefixes), max_length, dtype=torch.long)
    for row, prefix in enumerate(prefixes):
        ids[row, -len(prefix) :] = torch.as_tensor(prefix[-max_length:]) + 1
    return ids


def apply_linear(weights, name, x):
    return F.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])


def apply_norm(weights, name, x):
    return F.layer_norm(x, x.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"], 1e-8)


def list_blocks(weights):
    return sorted({name[: name.index(".norm1")] for name in weights if ".norm1" in name})


def project_query_key_value(weights, name, q, x):
    matrices = weights[f"{name}.query_key_value.weight"].chunk(3)
    return map(F.linear, (q, x, x), matrices, weights[f"{name}.query_key_value.bias"].chunk(3))


def apply_causal_softmax(logits):
    future = torch.ones(logits.shape[-2:], dtype=torch.bool, device=logits.device).triu(1)
    return logits.masked_fill(future, -math.inf).softmax(-1)


def apply_feed_forward(weights, block, x, dropout):
    z = apply_norm(weights, f"{block}.norm2", x)
    hidden = F.dropout(apply_linear(weights, f"{block}.ffn1", z), dropout).relu()
    return z + F.dropout(apply_linear(weights, f"{block}.ffn2", hidden), dropout)


def apply_softmax_attention(weights, name, q, x, dropout):
    query, key, value = project_query_key_value(weights, name, q, x)
    attention = apply_causal_softmax(query @ key.mT / math.sqrt(x.shape[-1]))
    return q + apply_linear(weights, f"{name}.output", F.dropout(attention, dropout) @ value)


def apply_linear_attention(weights, name, q, x, dropout):
    query = F.normalize(F.elu(apply_linear(weights, f"{name}.query", q)), dim=-1)
    key = F.normalize(F.elu(apply_linear(weights, f"{name}.key", x)), dim=-1)
    mixed = query @ key.mT @ apply_linear(weights, f"{name}.value", x) / math.sqrt(x.shape[-1])
    return x + F.dropout(apply_linear(weights, f"{name}.output", mixed), dropout)


def compute_last_states(weights, ids, dropout=0.0):
    attention = (
        apply_linear_attention
        if "blocks.0.attention.key.bias" in weights
        else apply_softmax_attention
    )
    x = F.embedding((ids - 1).clamp(min=0), weights["items"]) * math.sqrt(weights["items"].shape[1])
    x = F.dropout(x + weights["positions"], dropout) * (ids > 0)[..., None]
    for block in list_blocks(weights):
        x = attention(
            weights, f"{block}.attention", apply_norm(weights, f"{block}.norm1", x), x, dropout
        )
        x = apply_feed_forward(weights, block, x, dropout)
    return apply_norm(weights, "final_norm", x)[:, -1]


def compute_scores(weights, ids, dropout=0.0):
    return compute_last_states(weights, ids, dropout) @ weights["items"].T


def compute_infonce(student_scores, teacher_scores, top_k, temperature):
    logits = F.normalize(student_scores) @ F.normalize(teacher_scores).T / temperature
    size = len(logits)
    others = logits[~torch.eye(size, dtype=torch.bool, device=logits.device)].view(size, size - 1)
    negatives = others.sort(descending=True).values[:, :top_k]
    candidates = torch.cat([logits.diagonal()[:, None], negatives], 1)
    return F.cross_entropy(candidates, logits.new_zeros(size, dtype=torch.long))


def compute_kl(student_scores, teacher_scores):
    return F.kl_div(student_scores.log_softmax(1), teacher_scores.softmax(1), reduction="batchmean")


def compute_squared_gradient(weights, ids, targets):
    loss = F.cross_entropy(compute_scores(weights, ids), targets)
    gradients = torch.autograd.grad(loss, list(weights.values()))
    return {name: gradient**2 for name, gradient in zip(weights, gradients, strict=True)}


def compute_mask_probability(fisher, limit=0.8):
    return (fisher - fisher.min()) / (fisher.max() - fisher.min() + 1e-8) * limit


def make_trainable(weights):
    return {name: value.detach().clone().requires_grad_() for name, value in weights.items()}


class Finetune:
    def __init__(self, weights, dropout):
        self.weights, self.dropout = make_trainable(weights), dropout
        self.optimiser = torch.optim.Adam(self.weights.values(), lr=5e-4, betas=(0.9, 0.98))

    def run_step(self, ids, targets):
        scores = compute_scores(self.weights, ids, self.dropout)
        loss = F.cross_entropy(scores, targets) + self.extra_loss(ids, targets, scores)
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        return loss.detach()

    def extra_loss(self, ids, targets, scores):
        return 0


class SACAISR(Finetune):
    """Algorithm 1 at the default settings."""

    def __init__(self, weights, dropout):
        super().__init__(weights, dropout)
        self.reference = make_trainable(weights)
        self.fisher = {name: torch.zeros_like(value) for name, value in weights.items()}

    def extra_loss(self, ids, targets, scores):
        squares, teacher = compute_squared_gradient(self.reference, ids, targets), {}
        with torch.no_grad():
            for name, value in self.reference.items():
                self.fisher[name] = 0.63 * self.fisher[name] + 0.37 * squares[name]
                probability = compute_mask_probability(self.fisher[name])
                teacher[name] = value * self.draw_keep_mask(name, probability) / (1 - probability)
            teacher_scores = compute_scores(teacher, ids)
        return 4 * compute_infonce(scores, teacher_scores, 128, 0.07)

    def draw_keep_mask(self, name, probability):
        return torch.rand_like(probability) >= probability


def compute_masked_states(weights, items, times=None):
    """SASRec, or with `times` TiSASRec, on one sequence without padding: a state per event."""
    width, length = weights["items"].shape[1], len(items)
    x = weights["items"][torch.as_tensor(items)] * math.sqrt(width)
    extra_keys = extra_values = torch.zeros(length, length, width, dtype=x.dtype)
    if times is None:
        x = x + weights["positions"][-length:]
    else:
        unit = min((b - a for a, b in pairwise(times) if b > a), default=1)
        scaled = torch.tensor([round((time - times[0]) / unit) for time in times])
        r = (scaled[:, None] - scaled).abs().clamp(max=len(weights["interval_keys"]) - 1)
        extra_keys = weights["interval_keys"][r] + weights["position_keys"][-length:]
        extra_values = weights["interval_values"][r] + weights["position_values"][-length:]
    for block in list_blocks(weights):
        q = apply_norm(weights, f"{block}.norm1", x)
        query, key, value = project_query_key_value(weights, f"{block}.attention", q, x)
        logits = torch.einsum("id,ijd->ij", query, key + extra_keys) / math.sqrt(width)
        mixed = torch.einsum("ij,ijd->id", apply_causal_softmax(logits), value + extra_values)
        x = apply_feed_forward(
            weights, block, q + apply_linear(weights, f"{block}.attention.output", mixed), 0
        )
    return apply_norm(weights, "final_norm", x)


def compute_gru_states(weights, items):
    x = weights["items"][torch.as_tensor(items)] * math.sqrt(weights["items"].shape[1])
    for layer in sorted({name.rpartition(".")[0] for name in weights if "_ih_" in name}):
        state, states = torch.zeros_like(x[0]), []
        for step in x:
            inputs, recurrent = (
                F.linear(
                    v, weights[f"{layer}.weight_{k}_l0"], weights[f"{layer}.bias_{k}_l0"]
                ).chunk(3)
                for v, k in ((step, "ih"), (state, "hh"))
            )
            reset, keep = ((inputs[gate] + recurrent[gate]).sigmoid() for gate in (0, 1))
            state = (1 - keep) * (inputs[2] + reset * recurrent[2]).tanh() + keep * state
            states.append(state)
        x = torch.stack(states)
    return x


def compute_narm_state(weights, items):
    states = compute_gru_states(weights, items)
    gates = states[-1] @ weights["query.weight"].T + states @ weights["key.weight"].T
    local = (gates.sigmoid() @ weights["attention.weight"][0]) @ states
    return weights["output.weight"] @ torch.cat([local, states[-1]])


def compute_core_state(weights, items):
    logits = compute_masked_states(weights, items) @ weights["pooling.weight"][0]
    return logits.softmax(0) @ weights["items"][torch.as_tensor(items)]


def compute_narm_scores(weights, ids, dropout=0.0):
    states = torch.stack([compute_narm_state(weights, row[row > 0] - 1) for row in ids])
    return states @ weights["items"].T


def compute_core_scores(weights, ids, dropout=0.0):
    states = torch.stack([compute_core_state(weights, row[row > 0] - 1) for row in ids])
    return F.cosine_similarity(states[:, None], weights["items"], dim=2) / 0.07
