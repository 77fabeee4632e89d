"""The operating systems that isrbench supports."""

import platform

from ..datasets.errors import InputError


def require_supported_system() -> None:
    """Raise `InputError` on Windows, which lacks the POSIX calls that locks and profiling use."""
    if platform.system() == "Windows":
        raise InputError("isrbench runs on Linux and macOS. On Windows, install it under WSL 2.")
