# mypy: disable-error-code="no-untyped-call"
"""Distributes a step's operations over CUDA streams during capture, by their data dependencies.

A step is hundreds of kernels that are each too small to fill a GPU, and fewer than half of them
lie on its critical path: masks, weight gradients and a teacher's pass do not. Captured on one
stream they would replay one after another. The kernels, and so the results, stay the same.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode


class OperationMode(TorchDispatchMode):
    """Sees every operation below autograd, with the tensors that it reads and writes."""

    def run_operation(self, call: "OperationCall") -> Any:
        """Called in place of each operation that is not a view."""
        raise NotImplementedError

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        call = OperationCall(func, args, kwargs or {})
        is_view = func.is_view or func is torch.ops.aten._unsafe_view.default
        return call.execute_operation() if is_view else self.run_operation(call)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operation would import the compiler, which takes seconds


class OperationCall(NamedTuple):
    """An operator and its arguments."""

    operator: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]

    def execute_operation(self) -> Any:
        """Call the operator on the current stream."""
        return self.operator(*self.args, **self.kwargs)

    def iter_arguments(self) -> Iterator[tuple[Any, bool]]:
        """Each argument, lists flattened, and whether the operator's schema says it is written."""
        for index, parameter in enumerate(self.operator._schema.arguments):
            value = self.args[index] if index < len(self.args) else self.kwargs.get(parameter.name)
            is_written = parameter.alias_info is not None and parameter.alias_info.is_write
            is_written |= parameter.name.startswith("running_")  # batch norm's schema omits it
            for element in _to_sequence(value):
                yield element, is_written

    def list_tensors(self) -> list[tuple[Tensor, bool]]:
        """The arguments that hold data, and whether each is written."""
        name = self.operator.overloadpacket.__name__
        if name.startswith("new_") or name.endswith("_like"):  # these read only metadata
            return []
        return [pair for pair in self.iter_arguments() if _has_data(pair[0])]

    def list_new_tensors(self, result: Any) -> list[Tensor]:
        """Those tensors in the operation's `result` that it allocated."""
        known = {get_storage_address(tensor) for tensor, _ in self.list_tensors()}
        outputs = filter(_has_data, _to_sequence(result))
        return [tensor for tensor in outputs if get_storage_address(tensor) not in known]


def get_storage_address(tensor: Tensor) -> int:
    """Identifies the allocation that `tensor` views, while that allocation lives."""
    return tensor.untyped_storage().data_ptr()


def _to_sequence(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _has_data(value: Any) -> bool:
    return isinstance(value, Tensor) and value.numel() > 0


@dataclass(eq=False)
class Node:
    """A scheduled operation."""

    stream_index: int
    finish_time: int  # if every operation took one unit
    dependencies: list["Node"]  # on other streams
    event: Any = None


class _Access(NamedTuple):
    start: int
    end: int
    is_write: bool
    node: Node


class DependencyScheduler:
    """Assigns operations, in program order, to `stream_count` streams.

    Two operations are ordered if they touch overlapping bytes and at least one writes.
    """

    def __init__(self, stream_count: int) -> None:
        self.last_nodes: list[Node | None] = [None] * stream_count
        self._accesses = defaultdict[int, list[_Access]](list)
        # A freed block could be reused on one stream while another still reads it.
        self._storages: list[torch.UntypedStorage] = []

    def schedule_node(self, tensors: Sequence[tuple[Tensor, bool]]) -> Node:
        """Add an operation on `tensors`, each paired with whether it is written."""
        dependencies: dict[int, Node] = {}  # on each stream, the latest implies the others
        for tensor, is_write in tensors:
            start, end = _get_byte_range(tensor)
            for access in self._accesses[get_storage_address(tensor)]:
                if (is_write or access.is_write) and access.start < end and start < access.end:
                    node = access.node
                    if node.finish_time > _get_finish_time(dependencies.get(node.stream_index)):
                        dependencies[node.stream_index] = node
        ready_time = max(map(_get_finish_time, dependencies.values()), default=0)

        def compute_cost(index: int) -> tuple[int, bool, int]:
            """Start earliest; then add no false dependency; then leave idle streams free."""
            last = self.last_nodes[index]
            free_time = _get_finish_time(last)
            return max(free_time, ready_time), last not in dependencies.values(), -free_time

        index = min(range(len(self.last_nodes)), key=compute_cost)
        finish_time = compute_cost(index)[0] + 1
        dependencies.pop(index, None)
        node = self.last_nodes[index] = Node(index, finish_time, list(dependencies.values()))
        self.record_accesses(node, tensors)
        return node

    def record_accesses(self, node: Node, tensors: Sequence[tuple[Tensor, bool]]) -> None:
        """Note that `node` touches `tensors`, each paired with whether it is written."""
        for tensor, is_write in tensors:
            self._storages.append(tensor.untyped_storage())
            access = _Access(*_get_byte_range(tensor), is_write, node)
            self._accesses[get_storage_address(tensor)].append(access)


def _get_finish_time(node: Node | None) -> int:
    return node.finish_time if node else 0


def _get_byte_range(tensor: Tensor) -> tuple[int, int]:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()


class MultiStreamMode(OperationMode):
    """Runs each operation on one of `streams`, forked from and joined to the current stream."""

    def __init__(self, streams: Sequence[torch.cuda.Stream]) -> None:
        super().__init__()
        self._streams, self._scheduler = streams, DependencyScheduler(len(streams))

    def __enter__(self) -> Any:
        for stream in self._streams:
            stream.wait_stream(torch.cuda.current_stream())
        return super().__enter__()

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        for stream in self._streams:
            torch.cuda.current_stream().wait_stream(stream)

    def run_operation(self, call: OperationCall) -> Any:
        node = self._scheduler.schedule_node(call.list_tensors())
        stream = self._streams[node.stream_index]
        for dependency in node.dependencies:
            stream.wait_event(dependency.event)
        with torch.cuda.stream(stream):
            result = call.execute_operation()
        node.event = stream.record_event()
        self._scheduler.record_accesses(node, [(t, True) for t in call.list_new_tensors(result)])
        return result
