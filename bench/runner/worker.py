"""The process of one task: a child of the fork server."""

import os
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..storage.store import Store
    from .gpus import ClaimedDevice

# {"stage": index, "status": text}, {"error": text}, or a result such as {"record": a StageRecord}.
type Message = dict[str, Any]


@dataclass(frozen=True)
class Task:
    """The work of one process, in a form that can be sent to another machine.

    Attributes:
        function: The `module:name` of a function that takes `spec` and a `WorkerContext`.
        spec: Its input, as JSON.
        device: `auto`, `cpu` or `cuda`.
        threads: PyTorch's thread count.
    """

    function: str
    spec: dict[str, Any]
    device: str
    threads: int


@dataclass(frozen=True)
class WorkerContext:
    """What a task's function gets from its process.

    Attributes:
        store: Holds the task's input checkpoints, and receives its output files.
        dataset_path: The prepared dataset.
        claimed: The device to compute on.
        send_message: Receives each status and each result.
        start_time: When the task was launched, as `time.time()`.
    """

    store: "Store"
    dataset_path: Path
    claimed: "ClaimedDevice"
    send_message: Callable[[Message], None]
    start_time: float


def execute_task(
    task: Task,
    results_directory: Path,
    dataset_path: Path,
    log_path: Path,
    start_time: float,
    channel: Connection,
) -> None:
    """Execute `task`, with its output in `log_path` and its messages on `channel`.

    The other parameters are those of its `WorkerContext`.
    """
    # A Dask worker imports this module, and needs no PyTorch.
    from ...baselines.hardware import configure_process
    from ...baselines.plugins import format_user_error
    from ..evaluation.profiling import map_inherited_libraries
    from ..storage.store import Store
    from .gpus import claim_device

    with Path(os.devnull).open() as no_input, log_path.open("a") as log_file:
        for descriptor, file in enumerate([no_input, log_file, log_file]):
            os.dup2(file.fileno(), descriptor)
    map_inherited_libraries()
    try:
        function, store = pkgutil.resolve_name(task.function), Store(results_directory)
        with claim_device(task.device) as claimed:
            configure_process(task.threads, claimed.device)
            function(
                task.spec, WorkerContext(store, dataset_path, claimed, channel.send, start_time)
            )
    except (Exception, SystemExit) as error:
        channel.send({"error": format_user_error(error)})
        raise
