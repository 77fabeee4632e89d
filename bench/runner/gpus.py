"""Distributes a machine's GPUs among the jobs on it, whichever runner started them."""

import itertools
import os
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from filelock import BaseFileLock

from ...baselines.hardware import choose_device
from ...datasets.locks import hold_lock, is_locked, try_lock

# Held to take or inspect slots, because inspecting a free slot locks it for a moment.
_DIRECTORY_LOCK = "slots.lock"
# In each GPU's directory: a token that every job replaces when it takes a slot.
_TOKEN_FILE = "last-acquisition"


class GpuSlot:
    """The `lock` that a job holds on a slot of the GPU `gpu_index`. Use `acquire_gpu_slot`."""

    def __init__(self, gpu_index: int, lock: BaseFileLock) -> None:
        self.gpu_index, self._lock, self._path = gpu_index, lock, Path(lock.lock_file)
        self._token_path = self._path.with_name(_TOKEN_FILE)
        self._token, self._was_shared_at_reset = "", False

    def reset_sharing(self) -> None:
        """Start the period that `has_been_shared` covers."""
        with hold_lock(self._path.parents[1] / _DIRECTORY_LOCK):
            self._token = self._token_path.read_text()
            other_paths = set(self._path.parent.glob("*.lock")) - {self._path}
            self._was_shared_at_reset = any(map(is_locked, other_paths))

    def has_been_shared(self) -> bool:
        """Return whether another job held a slot of this GPU at any time since the reset."""
        return self._was_shared_at_reset or self._token_path.read_text() != self._token

    def close(self) -> None:
        """Release the slot."""
        self._lock.release()


@dataclass(frozen=True)
class ClaimedDevice:
    """The `device` of a job and, for a GPU, its `slot`. A CPU never counts as shared."""

    device: torch.device
    slot: GpuSlot | None = None

    def reset_sharing(self) -> None:
        """Start the period that `has_been_shared` covers."""
        if self.slot:
            self.slot.reset_sharing()

    def has_been_shared(self) -> bool:
        """Return whether another job used the GPU at any time since the reset."""
        return self.slot is not None and self.slot.has_been_shared()


@contextmanager
def claim_device(name: str) -> Iterator[ClaimedDevice]:
    """Yield the CPU or the least used GPU. `name` is `auto`, `cpu` or `cuda`."""
    device = choose_device(name)
    if device.type != "cuda":
        yield ClaimedDevice(device)
        return
    # Indices differ between jobs, under CUDA_VISIBLE_DEVICES or a cgroup. UUIDs do not.
    indices = range(torch.cuda.device_count())
    gpu_ids = [str(torch.cuda.get_device_properties(index).uuid) for index in indices]
    directory = Path(tempfile.gettempdir(), f"isrbench-gpus-{os.getuid()}")
    with closing(acquire_gpu_slot(gpu_ids, directory)) as slot:
        torch.cuda.set_device(slot.gpu_index)
        yield ClaimedDevice(torch.device("cuda", slot.gpu_index), slot)


def acquire_gpu_slot(gpu_ids: Sequence[str], directory: Path) -> GpuSlot:
    """Lock the lowest free slot of any of `gpu_ids`, so each GPU gets a job before any gets two.

    The lock files are in `directory`. A process that exits releases its slot.
    """
    with hold_lock(directory / _DIRECTORY_LOCK):
        for slot_index in itertools.count():
            for gpu_index, gpu_id in enumerate(gpu_ids):
                if lock := try_lock(directory / gpu_id / f"{slot_index}.lock"):
                    (directory / gpu_id / _TOKEN_FILE).write_text(uuid.uuid4().hex)
                    return GpuSlot(gpu_index, lock)
    raise AssertionError
