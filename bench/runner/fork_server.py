"""A process that imports PyTorch once, and forks a child for each job.

The children start at once and share the server's memory. `multiprocessing`'s fork server does not
fit: its children run the caller's main script again, and a Dask worker may not start one.
"""

import gc
import importlib
import os
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait

_POLL_SECONDS = 0.02


def serve_forks(listener: socket.socket, modules: Sequence[str]) -> None:
    """Import `modules`, then fork for each request on `listener`. Returns only in a child.

    A request is two connections. The child gets the first. The second receives the child's exit
    code, and the child is killed as soon as that one has input or closes, as when its client dies.
    """
    interrupt_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    for module in modules:
        importlib.import_module(module)
    gc.freeze()  # a collection in a child would write to every object, and so copy its page
    children: dict[Connection, int] = {}
    while True:
        ready = wait([listener, *children], _POLL_SECONDS if children else None)
        _reap_children(children, [each for each in children if each in ready])
        if listener not in ready:
            continue
        try:
            channel, control = _receive_request(listener)
        except (EOFError, OSError):
            _reap_children(children, list(children))
            os._exit(0)
        if (pid := os.fork()) == 0:
            listener.close()
            for inherited in (control, *children):
                inherited.close()
            signal.signal(signal.SIGINT, interrupt_handler)
            return _run_child(channel)
        channel.close()
        children[control] = pid


def _receive_request(listener: socket.socket) -> list[Connection]:
    message, descriptors, _, _ = socket.recv_fds(listener, 1, 2)
    if not message:
        raise EOFError("the client closed its connection")
    listener.sendall(message)  # the acknowledgement
    return [Connection(each) for each in descriptors]


def _reap_children(children: dict[Connection, int], to_kill: Sequence[Connection]) -> None:
    for control, pid in list(children.items()):
        if control in to_kill:
            os.kill(pid, signal.SIGKILL)
        has_exited, status = os.waitpid(pid, 0 if control in to_kill else os.WNOHANG)
        if has_exited:
            del children[control]
            with control, suppress(OSError):  # the client has exited
                control.send(os.waitstatus_to_exitcode(status))


def _run_child(channel: Connection) -> None:
    os.set_inheritable(channel.fileno(), False)
    try:
        directory, variables = channel.recv()
        os.chdir(directory)
        os.environ.clear()
        os.environ.update(variables)
        function = channel.recv()
    except (EOFError, KeyboardInterrupt):  # the client was stopped
        sys.exit(1)
    function(channel)


if __name__ == "__main__":
    serve_forks(socket.socket(fileno=int(sys.argv[1])), sys.argv[2:])
