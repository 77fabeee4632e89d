"""The client of the fork server."""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from . import fork_server

# Without these, NumPy and Arrow start threads on import, and forking needs a single thread.
_SERVER_VARIABLES = {"OPENBLAS_NUM_THREADS": "1", "JE_ARROW_MALLOC_CONF": "background_thread:false"}
_EXIT_TIMEOUT_SECONDS = 1


class ChildProcess:
    """A child of the fork server. It is killed when this process exits."""

    def __init__(self, channel: Connection, control: Connection) -> None:
        self._channel, self._control = channel, control
        self._exit_code: int | None = None
        self._wait_lock = threading.Lock()

    def receive_messages(self) -> Iterator[Any]:
        """Yield what the child sends, until it exits."""
        with self._channel, suppress(EOFError, OSError):  # OSError: killed while it was sending
            while True:
                yield self._channel.recv()

    def wait(self, timeout: float | None = None) -> int | None:
        """Return the exit code, or None after `timeout` seconds or if the server was killed."""
        with self._wait_lock, suppress(EOFError, OSError):
            if self._exit_code is None and self._control.poll(timeout):
                self._exit_code = self._control.recv()
        return self._exit_code

    def kill(self) -> None:
        """Kill the child, and wait for it."""
        with suppress(OSError):  # it has exited
            self._control.send(None)
        self.wait()


class ForkServer:
    """Starts a server that imports `modules` for the first child, and stops it after the last use.

    Each use is a `with` block. Blocks may nest, and may be in several threads.
    """

    def __init__(self, modules: Sequence[str]) -> None:
        self.modules = modules
        self._server: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._use_count, self._lock = 0, threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            self._use_count += 1

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            self._use_count -= 1
            if not self._use_count:
                self._stop_server()

    def start_child(
        self, function: Callable[[Connection], None], variables: Mapping[str, str] | None = None
    ) -> ChildProcess:
        """Call the picklable `function` in a new child, with a connection for its messages.

        The child has this process's directory and environment, with `variables` added.
        """
        environment = Path.cwd(), {**os.environ, **(variables or {})}
        (channel, child_channel), (control, server_control) = Pipe(), Pipe()
        with self._lock, child_channel, server_control:
            assert self._use_count, "start_child needs a `with` block"
            descriptors = [child_channel.fileno(), server_control.fileno()]
            if not (self._server and _try_request(self._server[1], descriptors)):
                self._stop_server()  # if there is one, it was killed
                process, connection = self._server = self._start_server()
                if not _try_request(connection, descriptors):
                    reason = describe_exit_code(process.wait())
                    raise ChildProcessError(f"The fork server did not start: {reason}.")
        with suppress(OSError):  # the child has exited, and `wait` gives the cause
            channel.send(environment)
            channel.send(function)
        return ChildProcess(channel, control)

    def _start_server(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        connection, listener = socket.socketpair()
        with listener:
            listener.set_inheritable(True)
            arguments = ["-P", "-m", fork_server.__name__, str(listener.fileno()), *self.modules]
            process = subprocess.Popen(
                [sys.executable, *arguments],
                close_fds=False,  # a path such as the shell's /dev/fd/63 must open in a child
                env=os.environ | _SERVER_VARIABLES,
            )
        return process, connection

    def _stop_server(self) -> None:
        if self._server:
            (process, connection), self._server = self._server, None
            connection.close()
            with suppress(subprocess.TimeoutExpired):  # it is still importing
                process.wait(_EXIT_TIMEOUT_SECONDS)
            process.kill()
            process.wait()


def _try_request(connection: socket.socket, descriptors: list[int]) -> bool:
    """Send `descriptors` over `connection`, and return whether the server acknowledged them."""
    try:
        socket.send_fds(connection, [b"\0"], descriptors)
        return bool(connection.recv(1))
    except OSError:
        return False


# Its modules must not import pandas, which would count in every job's peak memory.
FORK_SERVER = ForkServer([f"{__package__}.execute", f"{__package__}.gpus"])


def describe_exit_code(code: int | None) -> str:
    """Return the failure that `code`, a result of `ChildProcess.wait`, stands for."""
    if code is None:
        return "the fork server was killed"
    return f"killed by signal {-code} (out of memory?)" if code < 0 else f"exit code {code}"
