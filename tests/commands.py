"""Runs the command as a user would."""

import io
import multiprocessing
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from isrbench.bench.cli.main import main
from isrbench.bench.runner.fork_server import serve_forks
from isrbench.bench.runner.forking import FORK_SERVER

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
ISRBENCH = str(Path(sys.executable).with_name("isrbench"))
TIMEOUT_SECONDS = 900


class CommandProcess:
    """`isrbench` in a child of the tests' fork server, which spares it seconds of imports.

    Its interface is that of a `Popen` that leads a new session, with a pipe for `stderr`.
    """

    def __init__(self, arguments):
        self.returncode, self._directory = None, tempfile.TemporaryDirectory()
        self._stdout_path, pipe_path = (Path(self._directory.name, name) for name in "12")
        os.mkfifo(pipe_path)
        function = partial(_execute_main, arguments, self._stdout_path, pipe_path)
        self._child = FORK_SERVER.start_child(function)
        self._messages = self._child.receive_messages()
        self.pid = next(self._messages)
        self.stderr = pipe_path.open()
        self.kill = self._child.kill

    def __enter__(self):
        return self

    def __exit__(self, exception_type, *_):
        if exception_type:
            self.kill()
        self.returncode = self._child.wait()
        self.stderr.close()
        self._directory.cleanup()

    def communicate(self):
        """Wait for the end, and return `stdout` and the rest of `stderr`."""
        with self:
            stderr = self.stderr.read()
            return self._stdout_path.read_text(), stderr


def start_command(arguments):
    return CommandProcess(arguments.split() if isinstance(arguments, str) else arguments)


def run_command(arguments, expect=0):
    process = start_command(arguments)
    stdout, stderr = process.communicate()
    assert process.returncode == expect, stderr
    assert "Traceback" not in stderr
    return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


def _execute_main(arguments, stdout_path, stderr_path, channel):
    os.setsid()
    # A shell starts a background job with Ctrl-C ignored, and children inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.alarm(TIMEOUT_SECONDS)
    channel.send(os.getpid())
    for descriptor, path in enumerate([stdout_path, stderr_path], 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    sys.argv = [ISRBENCH, *arguments]
    FORK_SERVER._server = _fork_command_server()
    with FORK_SERVER, pytest.raises(SystemExit) as raised:
        main()
    if not isinstance(code := raised.value.code or 0, int):
        print(code, file=sys.stderr)
    sys.stdout.flush()
    # Finalizing the interpreter would take longer than most commands do.
    os._exit(code if isinstance(code, int) else 1)


def _fork_command_server():
    """The command's server must share its output, and as a fork it has nothing to import."""
    connection, listener = socket.socketpair()

    def run_server():
        connection.close()
        serve_forks(listener, [])

    server = multiprocessing.get_context("fork").Process(target=run_server)
    with listener:
        server.start()
    process = SimpleNamespace(wait=server.join, kill=server.kill)
    return process, connection


def read_csv(process):
    return pd.read_csv(io.StringIO(process.stdout))


def read_documented_code(page):
    """The Python blocks of a page of the manual."""
    text = (DOCS_DIRECTORY / page).read_text()
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


def save_examples(page="your-own.md"):
    """Write each example that the manual's `page` says to save, under the name that it gives."""
    text = (DOCS_DIRECTORY / page).read_text()
    write_files(
        dict(re.findall(r"Save this as `(\w+\.py)`.*?```python\n(.*?)```", text, re.DOTALL))
    )


def write_files(texts):
    """Write `texts`, a mapping from path to text, creating directories."""
    for name, text in texts.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
