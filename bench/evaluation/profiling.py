"""Time and memory of this process."""

import ctypes
import mmap
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from ...baselines.hardware import release_free_memory, synchronize_device
from ..storage.format import PeakRssSource

MEGABYTE = 2**20
_STATUS_PATH = Path("/proc/self/status")


@dataclass
class Elapsed:
    """The wall-clock and CPU time of a block."""

    seconds: float = 0.0
    cpu_seconds: float = 0.0


class PeakRss(NamedTuple):
    """A peak resident set size, and the counter that reported it."""

    megabytes: float
    source: PeakRssSource


@contextmanager
def measure_time(device: torch.device) -> Iterator[Elapsed]:
    """Yield an `Elapsed` that is filled at exit, after the work queued on `device` has ended."""
    elapsed, wall_start, cpu_start = Elapsed(), time.perf_counter(), time.process_time()
    yield elapsed
    synchronize_device(device)
    elapsed.seconds = time.perf_counter() - wall_start
    elapsed.cpu_seconds = time.process_time() - cpu_start


def map_inherited_libraries() -> None:
    """On Linux, read each page of a library that is resident in the parent of this forked process.

    A fork leaves those pages out of the child's RSS. With them, the peak is that of a process which
    imported the libraries itself, as in every other record. They are shared, and cost no memory.
    """
    with suppress(OSError), Path(f"/proc/{os.getppid()}/pagemap").open("rb", 0) as page_table:
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            if match := re.fullmatch(rb"(\w+)-(\w+) r.*\.so[.\d]*", line):
                start, end = int(match[1], 16), int(match[2], 16)
                page_table.seek(8 * start // mmap.PAGESIZE)
                entries = np.frombuffer(page_table.read(8 * (end - start) // mmap.PAGESIZE), "i8")
                memory = np.frombuffer((ctypes.c_char * (end - start)).from_address(start), "u1")
                memory[np.flatnonzero(entries < 0) * mmap.PAGESIZE]  # the sign bit means resident


def reset_memory_peaks(device: torch.device) -> None:
    """Reset the peak of `device` and, where the kernel supports it, the peak RSS."""
    release_free_memory()
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)


def measure_peak_rss() -> PeakRss:
    """Return `VmHWM` where the kernel has it, and otherwise `ru_maxrss` (macOS, gVisor).

    `ru_maxrss` cannot be reset, and on Linux it starts at the parent process's peak.
    """
    with suppress(OSError):
        if match := re.search(rb"VmHWM:\s+(\d+)", _STATUS_PATH.read_bytes()):
            return PeakRss(int(match[1]) / 1024, "VmHWM")
    import resource  # POSIX only, and the package must import to report an unsupported system

    unit_bytes = 1 if sys.platform == "darwin" else 1024
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit_bytes
    return PeakRss(peak_bytes / MEGABYTE, "getrusage")


def get_peak_rss_mb() -> float:
    """Return the size that `measure_peak_rss` reports."""
    return measure_peak_rss().megabytes


def get_gpu_peak_mb(device: torch.device) -> float | None:
    """Return PyTorch's peak allocation on `device`, or None for the CPU."""
    return torch.cuda.max_memory_allocated(device) / MEGABYTE if device.type == "cuda" else None
