"""Repeats a step: as a CUDA graph where its shapes are static, and otherwise call by call."""

from collections.abc import Callable, Hashable
from typing import Self

import torch

from .graphs import capture_verified_graph


class StepRunner:
    """Runs `step` on `device`. Use it as a context manager, which frees the graph.

    If `is_static`, `step` must keep all its state in device tensors and generators.

    Attributes:
        failure_reason: Why a static step on a GPU runs eagerly, if it does.
    """

    def __init__(self, step: Callable[[], None], device: torch.device, *, is_static: bool) -> None:
        self._step, self._should_capture = step, is_static and device.type == "cuda"
        self._graph: torch.cuda.CUDAGraph | None = None
        self._shapes: Hashable = None
        self.failure_reason: str | None = None

    def run_steps(self, count: int, shapes: Hashable) -> None:
        """Run `count` steps. The step is captured again if `shapes` is not the last call's."""
        if self._should_capture and (self._graph is None or shapes != self._shapes):
            self._release_graph()
            self._shapes = shapes
            self._graph, self.failure_reason = capture_verified_graph(self._step, count)
            self._should_capture = self._graph is not None
        run_step = self._graph.replay if self._graph else self._step
        for _ in range(count):
            run_step()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._release_graph()  # the garbage collector might do so during another capture

    def _release_graph(self) -> None:
        if self._graph:
            torch.cuda.synchronize()
            self._graph.reset()
        self._graph = None
