# mypy: disable-error-code="no-untyped-call"
"""Captures a static-shape step as a CUDA graph, and checks it against eager steps."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor

from .streams import MultiStreamMode, OperationCall, OperationMode, get_storage_address

STREAM_COUNT = 8
_CHECKED_STEP_COUNT = 2  # the second shows a host value that capture has frozen


class Snapshot(OperationMode):
    """Saves each existing tensor and generator before an operation first changes it."""

    def __init__(self) -> None:
        super().__init__()
        self.generator_states: dict[torch.Generator, Tensor] = {}
        self.tensors: list[Tensor] = []  # whole allocations, as bytes
        self._originals: list[Tensor] = []
        self._seen_addresses: set[int] = set()

    def add_generator(self, generator: torch.Generator) -> None:
        """Save the state of `generator`, unless it is already saved."""
        if generator not in self.generator_states:
            self.generator_states[generator] = generator.get_state()

    def run_operation(self, call: OperationCall) -> Any:
        for argument, _ in call.iter_arguments():
            if isinstance(argument, torch.Generator):
                self.add_generator(argument)
        for tensor, is_written in call.list_tensors():
            if is_written and get_storage_address(tensor) not in self._seen_addresses:
                self._seen_addresses.add(get_storage_address(tensor))
                allocation = tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
                self._originals.append(allocation.clone())
                self.tensors.append(allocation)
        result = call.execute_operation()
        self._seen_addresses.update(map(get_storage_address, call.list_new_tensors(result)))
        return result

    def restore_state(self) -> None:
        """Undo every change since the snapshot began."""
        for tensor, original in zip(self.tensors, self._originals, strict=True):
            tensor.copy_(original)
        for generator, state in self.generator_states.items():
            generator.set_state(state)


def capture_verified_graph(
    step: Callable[[], None], max_step_count: int
) -> tuple[torch.cuda.CUDAGraph | None, str | None]:
    """Capture `step`, and require its first replays to equal eager steps bit for bit.

    At most `max_step_count` steps are tried, and all their effects are undone. Returns the graph,
    or else the reason that there is none.
    """
    step_count, snapshot = min(max_step_count, _CHECKED_STEP_COUNT), Snapshot()
    snapshot.add_generator(torch.cuda.default_generators[torch.cuda.current_device()])
    origin, *streams = _create_streams(torch.cuda.current_device(), STREAM_COUNT + 1)
    torch.cuda.synchronize()
    with torch.cuda.stream(origin):  # autograd needs the eager steps on the capturing stream
        try:
            with snapshot:  # also compiles the kernels
                for _ in range(step_count):
                    step()
            expected = [tensor.clone() for tensor in snapshot.tensors]
            snapshot.restore_state()
            graph = _capture_graph(step, list(snapshot.generator_states), streams)
            for _ in range(step_count):
                graph.replay()
            if all(map(torch.equal, snapshot.tensors, expected)):
                return graph, None
            graph.reset()
            return None, "the graph's replays differ from eager steps"
        except Exception as error:  # an error in the step itself recurs in the eager steps
            return None, f"capture failed: {_describe_first_error(error)}"
        finally:
            snapshot.restore_state()
            torch.cuda.synchronize()


def _capture_graph(
    step: Callable[[], None], generators: list[torch.Generator], streams: list[torch.cuda.Stream]
) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    backups = [generator.clone_state() for generator in generators]
    with warnings.catch_warnings(action="ignore"):  # PyTorch 2.11 needs this; 2.16 deprecates it
        for generator in generators:
            graph.register_generator_state(generator)
    try:
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()), MultiStreamMode(streams):
            step()
    except Exception:
        # A failed capture leaves its generators in capture mode, where eager draws are refused.
        for generator, backup in zip(generators, backups, strict=True):
            generator.graphsafe_set_state(backup)
        with suppress(RuntimeError):
            graph.reset()
        raise
    return graph


def _describe_first_error(error: BaseException) -> str:
    """An illegal operation also fails every later call, so the first error names the cause."""
    while error.__context__:
        error = error.__context__
    return str(error).partition("\n")[0]


@cache
def _create_streams(device_index: int, count: int) -> list[torch.cuda.Stream]:
    """The same streams for every capture, as cuBLAS keeps a workspace for each."""
    return [torch.cuda.Stream(device_index) for _ in range(count)]
