"""How a machine or a cluster is shared among jobs."""

__lazy_modules__ = ["torch", "isrbench.baselines.hardware"]

from dataclasses import dataclass
from typing import Self

import torch

from ...baselines.hardware import choose_device
from ...datasets.errors import InputError
from ..system import require_supported_system


@dataclass(frozen=True)
class Resources:
    """How many jobs run at once, and where.

    Attributes:
        jobs: The number of processes. On a cluster, None follows the workers' thread count.
        threads: The threads of each process.
        device: `cpu` or `cuda`; on a cluster also `auto`.
        scheduler: The address of a Dask scheduler, or None to run on this machine.
    """

    jobs: int | None
    threads: int
    device: str
    scheduler: str | None = None

    @classmethod
    def from_options(
        cls,
        jobs: int | None = None,
        threads: int | None = None,
        device: str = "auto",
        scheduler: str | None = None,
    ) -> Self:
        """Fill in `jobs` and `threads`: one single-threaded job for each core, or for each GPU.

        The thread count does not depend on the size of the matrix. It changes the order of sums and
        the time per step, and a run must give the same record alone as among others.
        """
        require_supported_system()
        if any(count is not None and count < 1 for count in (jobs, threads)):
            raise InputError(f"jobs and threads must be 1 or more, not {jobs=} and {threads=}.")
        if scheduler:  # each worker resolves `auto`
            return cls(jobs, threads or 1, device, scheduler)
        chosen: torch.device = choose_device(device)
        import joblib  # slow to import, and a worker process does not need it

        cores: int = joblib.cpu_count()  # respects affinity and container quotas
        threads = threads or (max(1, cores // jobs) if jobs else 1)
        capacity = torch.cuda.device_count() if chosen.type == "cuda" else max(1, cores // threads)
        return cls(jobs or capacity, threads, chosen.type)
