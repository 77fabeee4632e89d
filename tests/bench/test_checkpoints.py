"""Checkpoints and locks."""

import errno
import fcntl
import os
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from isrbench.bench.storage import checkpoints
from isrbench.bench.storage.checkpoints import (
    CheckpointError,
    is_checkpoint_intact,
    load_state,
    save_state,
)
from isrbench.bench.storage.format import read_record
from isrbench.bench.storage.store import Store
from isrbench.datasets.errors import InputError
from isrbench.datasets.locks import hold_lock, try_lock

RELEASED_DIRECTORY = Path(__file__).parents[1] / "released"
PATH = Path("state.safetensors")


def test_tied_strided_and_empty_tensors_round_trip():
    weights = torch.nn.Parameter(torch.arange(12.0).view(3, 4))
    state = {
        "weights": weights,
        "tied": weights,
        "row": weights[1],
        "transposed": weights.T,
        "one element of a column": weights[:1, 2],
        "expanded": torch.ones(1).expand(3),
        "scalar": torch.tensor(7),
        "empty": torch.zeros(0, 4),
        "mask": torch.tensor([True, False]),
        "bfloat16": torch.ones(3, dtype=torch.bfloat16),
    }
    for expected in (state, {}):
        save_state(PATH, expected)
        torch.testing.assert_close(load_state(PATH), expected, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", safetensors.torch._TYPES.values(), ids=str)
def test_the_checksum_of_each_dtype_verifies_across_chunks(dtype, monkeypatch):
    monkeypatch.setattr(checkpoints, "_CHUNK_BYTES", 5)
    content = torch.arange(48, dtype=torch.uint8) % 2
    save_state(PATH, {"values": content.view(dtype)})
    assert torch.equal(load_state(PATH)["values"].view(torch.uint8), content)


def test_no_changed_byte_or_truncation_loads_a_different_state():
    state = {"weights": torch.arange(6.0).view(2, 3), "step": torch.tensor(5)}
    save_state(PATH, state)
    content, rng = PATH.read_bytes(), np.random.default_rng(0)
    for index in range(len(content)):
        PATH.write_bytes(content[:index])
        assert not is_checkpoint_intact(PATH)
        changed = bytearray(content)
        changed[index] ^= 1 << int(rng.integers(8))
        PATH.write_bytes(changed)
        if is_checkpoint_intact(PATH):  # only the name of the metadata's key can change unnoticed
            torch.testing.assert_close(load_state(PATH), state, rtol=0, atol=0)
    with pytest.raises(CheckpointError, match=PATH.name):
        load_state(PATH)


def test_a_released_checkpoint_without_a_checksum_resumes():
    released_path = RELEASED_DIRECTORY / "checkpoint-version-1.safetensors"
    record_path = RELEASED_DIRECTORY / "record-version-2.jsonl"
    record, store = read_record(record_path), Store(Path("results"))
    for source, target in [
        (record_path, "results/demo/popularity-0-086b54b97ccf5059.jsonl"),
        (released_path, "results/.work/086b54b97ccf5059/1-20270108T124046539430.safetensors"),
    ]:
        Path(target).parent.mkdir(parents=True)
        shutil.copy(source, target)
    assert store.find_resumable_stage(record.header) == record.stages[1]
    state = store.load_checkpoint(record.header, record.stages[1])
    torch.testing.assert_close(state, safetensors.torch.load_file(released_path), rtol=0, atol=0)


@pytest.mark.parametrize(("umask", "mode"), [(0o002, 0o664), (0o077, 0o600)])
def test_the_umask_sets_the_mode_of_checkpoints_and_locks(umask, mode):
    previous_umask = os.umask(umask)
    try:
        with hold_lock(Path("a.lock")):
            save_state(PATH, {"weights": torch.ones(2)})
            assert [stat.S_IMODE(p.stat().st_mode) for p in (PATH, Path("a.lock"))] == [mode] * 2
    finally:
        os.umask(previous_umask)


def test_a_lock_excludes_other_holders_until_it_is_released():
    path = Path("a.lock")
    with hold_lock(path):
        assert try_lock(path) is None
        with pytest.raises(InputError, match="busy"), hold_lock(path, "busy"):
            pass
    assert try_lock(path).is_locked


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP])
def test_a_file_system_without_flock_is_named(code, monkeypatch):
    def fail_flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", fail_flock)
    expected = rf"shared .* flock \({errno.errorcode[code]}\)"
    with pytest.raises(InputError, match=expected):
        try_lock(Path("shared/a.lock"))
    with pytest.raises(InputError, match=expected), hold_lock(Path("shared/a.lock")):
        pass
