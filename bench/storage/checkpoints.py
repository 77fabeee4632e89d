"""A method's state as a safetensors file, with a checksum in its metadata."""

__lazy_modules__ = ["isrbench.baselines.method", "safetensors.torch", "torch"]

import hashlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from ...baselines.method import State
from ...datasets.errors import InputError
from ...datasets.files import write_atomically

_CHECKSUM_KEY = "sha256"
_CHUNK_BYTES = 2**20
_HEADER_LENGTH_BYTES = 8
# The checksum covers PyTorch's name of each dtype, and the file has safetensors' code for it.
_DTYPE_NAMES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
} | {
    f"{code}{bits}": f"{name}{bits}"
    for code, name in (("F", "float"), ("I", "int"), ("U", "uint"))
    for bits in (8, 16, 32, 64)
}

# A tensor's name, dtype and shape, and its bytes in chunks.
type _TensorContent = tuple[str, str, list[int], Iterable[bytes | memoryview]]


class CheckpointError(InputError):
    """A checkpoint is missing or corrupt."""


def save_state(path: Path, state: State) -> None:
    """Write `state` to `path` atomically. Its tensors may be tied, strided or on any device."""
    tensors, storage_addresses = {}, set()
    for name in sorted(state):
        tensor = state[name].detach().cpu().contiguous()
        address = tensor.untyped_storage().data_ptr()
        # safetensors refuses tensors that share memory.
        tensors[name] = tensor.clone() if address in storage_addresses else tensor
        storage_addresses.add(address)
    with write_atomically(path) as temporary_path:
        temporary_path.touch()
        mode = temporary_path.stat().st_mode
        save_file(
            tensors, temporary_path, {_CHECKSUM_KEY: _compute_checksum(_view_tensors(tensors))}
        )
        temporary_path.chmod(mode)  # safetensors ignores the umask and uses 0600


def load_state(path: Path) -> State:
    """Return the state at `path`, on the CPU. Raises `CheckpointError` if it is not intact."""
    _verify_checkpoint(path)
    return {name: mapped.clone() for name, mapped in sorted(load_file(path).items())}


def is_checkpoint_intact(path: Path) -> bool:
    """Return whether `load_state(path)` would succeed. This does not import PyTorch."""
    try:
        _verify_checkpoint(path)
    except CheckpointError:
        return False
    return True


def _verify_checkpoint(path: Path) -> None:
    try:
        with safe_open(path, "numpy") as validated, path.open("rb") as file:
            metadata, checksum = validated.metadata(), _compute_checksum(_read_tensors(file))
    except (FileNotFoundError, SafetensorError) as error:
        raise CheckpointError(f"The checkpoint {path} is missing or corrupt: {error}") from error
    # Checkpoints of isrbench 0.3 have no metadata.
    if metadata and metadata.get(_CHECKSUM_KEY) != checksum:
        raise CheckpointError(f"The checkpoint {path} is corrupt: its checksum does not match.")


def _view_tensors(tensors: State) -> Iterator[_TensorContent]:
    for name, tensor in tensors.items():
        # A contiguous tensor of one element may have any stride, which `view` refuses.
        content = tensor.as_strided([tensor.numel()], [1]).view(torch.uint8).numpy().data
        yield name, str(tensor.dtype), list(tensor.shape), [content]


def _read_tensors(file: BinaryIO) -> Iterator[_TensorContent]:
    """NumPy has no bfloat16, so the library cannot read every tensor without PyTorch."""
    header = json.loads(file.read(int.from_bytes(file.read(_HEADER_LENGTH_BYTES), "little")))
    header.pop("__metadata__", None)
    data_offset = file.tell()
    for name, entry in sorted(header.items()):
        start, end = entry["data_offsets"]
        file.seek(data_offset + start)
        chunks = (file.read(min(_CHUNK_BYTES, end - i)) for i in range(start, end, _CHUNK_BYTES))
        yield name, f"torch.{_DTYPE_NAMES.get(entry['dtype'])}", entry["shape"], chunks


def _compute_checksum(tensors: Iterable[_TensorContent]) -> str:
    digest = hashlib.sha256()
    for name, dtype, shape, chunks in tensors:
        digest.update(f"{name} {dtype} {shape}".encode())
        for chunk in chunks:
            digest.update(chunk)
    return digest.hexdigest()
