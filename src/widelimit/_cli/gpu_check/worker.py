"""A process for the work on the device, which can be replaced.

After some CUDA errors, every later call in that process fails. A driver can also crash or hang.
"""

from __future__ import annotations

import contextlib
import faulthandler
import multiprocessing
import signal
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

START_METHOD = "spawn"  # CUDA does not survive a fork
LONGEST_CALL = 180.0  # seconds
DUMPED_LINES = 12

Result = TypeVar("Result")


class WorkerLost(Exception):
    """The process crashed, or ran out of time."""


def _serve(connection: Connection, dump: Path, seconds: float) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    with dump.open("w") as file, contextlib.suppress(EOFError, ConnectionError):
        faulthandler.enable(file)
        while True:
            function, arguments = connection.recv()
            faulthandler.dump_traceback_later(seconds, file=file, exit=True)
            result = function(*arguments)
            faulthandler.cancel_dump_traceback_later()
            connection.send(result)


class Worker:
    """Its process starts with the first call, and again with the first after `close`."""

    def __init__(self) -> None:
        self._process: Any = None
        self._cleanup = contextlib.ExitStack()

    def _start(self) -> None:
        context: Any = multiprocessing.get_context(START_METHOD)
        self._dump = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory())) / "dump"
        self._dump.touch()
        ours, theirs = context.Pipe()
        self._connection = self._cleanup.enter_context(ours)
        with theirs:
            process = context.Process(target=_serve, args=(theirs, self._dump, LONGEST_CALL))
            process.start()
            self._process = process

    def call(self, function: Callable[..., Result], *arguments: object) -> Result:
        if self._process is None:
            self._start()
        try:
            self._connection.send((function, arguments))
            result: Result = self._connection.recv()
        except (EOFError, OSError):
            self._process.join(5)
            code, lines = self._process.exitcode, self._dump.read_text().splitlines()
            self.close()
            timed_out = bool(lines) and lines[0].startswith("Timeout")
            fate = f"was stopped after {LONGEST_CALL:g} s" if timed_out else f"ended with {code=}"
            raise WorkerLost("\n".join([f"The process {fate}.", *lines[:DUMPED_LINES]])) from None
        return result

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join(5)
            self._process = None
        self._cleanup.close()
