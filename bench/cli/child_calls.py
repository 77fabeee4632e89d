"""Calls a command's functions in children of the fork server, which already has PyTorch."""

import pickle
import sys
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from typing import cast

from ...datasets.errors import InputError
from ..runner.forking import FORK_SERVER, describe_exit_code

_CLEANUP_TIMEOUT_SECONDS = 2


class DeferredCall:
    """A call of `function` that can pass through a process without importing its modules there."""

    def __init__(self, function: Callable[[], None]) -> None:
        self._pickled_function = pickle.dumps(function)

    def __call__(self) -> None:
        pickle.loads(self._pickled_function)()


def call_in_child[ResultT](function: Callable[[], ResultT]) -> ResultT:
    """Return `function()` from a new process, which has this one's standard streams.

    An `InputError` or `OSError` is raised here. After any other, the child prints the traceback and
    this process exits with the child's code.
    """
    with FORK_SERVER:
        child = FORK_SERVER.start_child(partial(_send_result, function))
        try:
            messages = list(child.receive_messages())
            code = child.wait()
        except KeyboardInterrupt:  # a terminal interrupts the child too
            child.wait(_CLEANUP_TIMEOUT_SECONDS)
            child.kill()
            raise
    if code is None or code < 0:
        raise ChildProcessError(f"A process of this command failed: {describe_exit_code(code)}.")
    if code or not messages:
        sys.exit(code or 1)
    if isinstance(result := messages[0], Exception):
        raise result
    return cast(ResultT, result)


def _send_result(function: Callable[[], object], channel: Connection) -> None:
    try:
        result = function()
    except InputError as error:
        result = InputError(str(error))  # a subclass's module may import PyTorch
    except OSError as error:
        result = error
    except KeyboardInterrupt:
        sys.exit(130)
    channel.send(result)
