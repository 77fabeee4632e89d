"""Locks between processes, which the kernel releases when their holder exits."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from .errors import InputError

_UNSUPPORTED_ERRORS = {errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP}


def try_lock(path: Path) -> BaseFileLock | None:
    """Acquire the lock file at `path`, or return None if it is held. The caller releases it."""
    try:
        return _acquire_lock(path, blocking=False)
    except Timeout:
        return None


def is_locked(path: Path) -> bool:
    """Return whether the lock file at `path` is held. If it is not, this holds it for a moment."""
    if lock := try_lock(path):
        lock.release()
    return lock is None


@contextmanager
def hold_lock(path: Path, busy_message: str | None = None) -> Iterator[None]:
    """Hold the lock file at `path`. If it is held, raise `busy_message` or, without one, wait."""
    lock = try_lock(path) if busy_message else _acquire_lock(path, blocking=True)
    if lock is None:
        raise InputError(busy_message)
    try:
        yield
    finally:
        lock.release()


def _acquire_lock(path: Path, *, blocking: bool) -> BaseFileLock:
    # A soft lock is a marker file, which outlives a holder that is killed on another host.
    lock = FileLock(path, blocking=blocking, fallback_to_soft=False)
    try:
        lock.acquire()
    except OSError as error:
        if error.errno not in _UNSUPPORTED_ERRORS:
            raise
        raise InputError(
            f"The file system of {path.parent} does not support flock "
            f"({errno.errorcode[error.errno]}). Mount it with flock enabled, or use a directory "
            "on a local disk and copy it afterwards."
        ) from error
    return lock
