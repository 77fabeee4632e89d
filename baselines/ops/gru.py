"""A GRU layer on packed sequences, with a backward pass written for the CPU.

Autograd would run some twenty small operations at every time step. Here the local derivatives and
the weight gradient are each computed once for all the events, which leaves four.
"""

import warnings
from typing import Any, cast

import torch
from torch import Tensor, nn

from .matmul import apply_linear, multiply_matrices

# cuDNN copies weights that are views of `Backbone.weights`, which is small beside a step.
warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous")


def apply_gru(layer: nn.GRU, inputs: Tensor, batch_sizes: Tensor) -> Tensor:
    """The outputs of `layer` on the data and the `batch_sizes` of a `PackedSequence`."""
    if not inputs.is_cpu:
        return cast(Tensor, layer(nn.utils.rnn.PackedSequence(inputs, batch_sizes))[0].data)
    input_weight, state_weight, input_bias, state_bias = layer.parameters()
    input_gates = apply_linear(inputs, input_weight, input_bias)
    states: Tensor = _Recurrence.apply(input_gates, state_weight, state_bias, batch_sizes.tolist())
    return states


class _Recurrence(torch.autograd.Function):
    """Gates have shape (event_count, 3 × width), in the order reset, update, candidate."""

    @staticmethod
    def forward(
        ctx: Any, input_gates: Tensor, weight: Tensor, bias: Tensor, sizes: list[int]
    ) -> Tensor:
        event_count, width = len(input_gates), weight.shape[1]
        # Gate by gate, so that a time step's part of each is contiguous and its loops vectorise.
        gates = torch.stack(input_gates.chunk(3, 1))
        weights, biases = weight.view(3, width, width).mT.contiguous(), bias.view(3, 1, width)
        gates[:2] += biases[:2]
        states, state_parts = (gates.new_empty(event_count, width) for _ in range(2))
        state, previous_states = gates.new_zeros(sizes[0], width), []
        steps = (each.split(sizes) for each in (*gates, state_parts, states))
        reset_weight, update_weight, candidate_weight = weights
        for reset, update, candidate, state_part, output in zip(*steps, strict=True):
            previous_states.append(state := state[: len(output)])
            reset.addmm_(state, reset_weight).sigmoid_()
            update.addmm_(state, update_weight).sigmoid_()
            torch.addmm(biases[2], state, candidate_weight, out=state_part)
            candidate.addcmul_(reset, state_part).tanh_()
            state = torch.lerp(candidate, state, update, out=output)
        if any(ctx.needs_input_grad):
            ctx.save_for_backward(gates, state_parts, torch.cat(previous_states), weight)
            ctx.sizes = sizes
        return states

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        (reset, update, candidate), state_parts, previous_states, weight = ctx.saved_tensors
        # The derivatives of a state by its gates' recurrent terms, and by the candidate's input.
        by_candidate = torch.ops.aten.tanh_backward(1 - update, candidate)
        by_reset = torch.ops.aten.sigmoid_backward(by_candidate * state_parts, reset)
        by_update = torch.ops.aten.sigmoid_backward(previous_states - candidate, update)
        gate_gradient = torch.stack([by_reset, by_update, by_candidate * reset], 1)
        state_gradient = upstream.clone(memory_format=torch.contiguous_format)
        steps, updates, gate_steps = (
            each.split(ctx.sizes) for each in (state_gradient, update, gate_gradient)
        )
        for index in reversed(range(len(steps))):
            gate_step = gate_steps[index].mul_(steps[index][:, None]).flatten(1)
            if index:
                earlier = steps[index - 1][: len(gate_step)]
                earlier.addcmul_(steps[index], updates[index]).addmm_(gate_step, weight)
        flat_gradient = gate_gradient.flatten(1)
        weight_gradient = multiply_matrices(flat_gradient.T, previous_states)
        bias_gradient = flat_gradient.sum(0)
        torch.mul(by_candidate, state_gradient, out=gate_gradient[:, 2])
        return flat_gradient, weight_gradient, bias_gradient, None
