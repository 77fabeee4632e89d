"""Choices that depend on the machine."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch

from ..datasets.errors import InputError

Precision = Literal["auto", "bfloat16", "float32", "float64"]

# Device types that use static shapes and no host reads. Tests add "cpu" to check those forms.
ACCELERATOR_TYPES = frozenset({"cuda"})

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_MMAP_THRESHOLD_BYTES = 160 * 2**20


def choose_device(name: str) -> torch.device:
    """Resolve `name` ("auto", "cpu" or "cuda") to an available device."""
    if name not in ("auto", "cpu", "cuda"):
        raise InputError(f"Invalid device {name!r}: expected auto, cpu or cuda.")
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("PyTorch finds no CUDA device here. Use --device cpu.")
    return torch.device(name)


def is_accelerator(device: torch.device) -> bool:
    """Whether reading a value from `device` would stall a queue of asynchronous work."""
    return device.type in ACCELERATOR_TYPES


def uses_avx512() -> bool:
    """Whether PyTorch dispatches its CPU kernels to AVX-512."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


def choose_product_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """The dtype of training's catalogue products. Emulated bfloat16 is slower than float32."""
    if precision == "auto":
        if device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = uses_avx512() and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        precision = "bfloat16" if native else "float32"
    dtype: torch.dtype = getattr(torch, precision)
    return dtype


@contextmanager
def allow_tf32(is_allowed: bool) -> Iterator[None]:
    """Within the block, let CUDA round the inputs of float32 products to TF32, or forbid it."""
    previous = torch.backends.cuda.matmul.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = is_allowed
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = previous


def configure_process(threads: int, device: torch.device) -> None:
    """Set up a process that only trains on `device`. Call it before any tensor operation."""
    torch.set_flush_denormal(True)  # first, so that torch's threads inherit it
    torch.set_num_threads(threads)
    # oneDNN caches most of a megabyte of compiled code per product shape, and packed batches
    # have many shapes. At the default capacity of 1,024, that cache dominates a long run's memory.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "256")
    if _GLIBC:
        # By default glibc unmaps large blocks on free, which costs page faults at every step.
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD_BYTES)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 4 * _MMAP_THRESHOLD_BYTES)
    if device.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:4")  # allocated for each stream
        torch.backends.cudnn.allow_tf32 = False  # a GRU would use it, in evaluation too
        torch.set_deterministic_debug_mode("warn")
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        torch.autograd.set_multithreading_enabled(False)  # a second thread doubles the workspaces


@contextmanager
def configure_temporarily(threads: int, device: torch.device) -> Iterator[None]:
    """Call `configure_process(threads, device)`, and restore PyTorch's state after the block."""
    previous_threads, allows_tf32 = torch.get_num_threads(), torch.backends.cudnn.allow_tf32
    is_deterministic = torch.are_deterministic_algorithms_enabled()
    only_warns = torch.is_deterministic_algorithms_warn_only_enabled()
    is_multithreaded = torch.autograd.is_multithreading_enabled()
    configure_process(threads, device)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(previous_threads)
        if device.type == "cuda":
            torch.backends.cudnn.allow_tf32 = allows_tf32
            torch.use_deterministic_algorithms(is_deterministic, warn_only=only_warns)
            torch.autograd.set_multithreading_enabled(is_multithreaded)


def release_free_memory() -> None:
    """Return free heap pages to the system. Call it between phases, which fragment the heap."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def synchronize_device(device: torch.device) -> None:
    """Wait for the work queued on `device`, so that a clock reading includes it."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
