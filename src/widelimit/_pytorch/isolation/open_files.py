"""Keeping a run's lines out of the logs that were opened before it."""

from __future__ import annotations

import fcntl
import functools
import gc
import io
import logging
import os
import stat
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

from widelimit._errors import InputError
from widelimit._pytorch.isolation.overlay import CURRENT, Overlay
from widelimit._pytorch.isolation.patches import StandIn, replaced
from widelimit._pytorch.isolation.redirects import Function

# From the outermost layer of a file object, which is the order in which they are flushed.
LAYERS = io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO
STANDARD_STREAMS = 0, 1, 2


def _open_for_writing() -> frozenset[tuple[int, int]]:
    """Return the descriptor and inode of each named file that the process has open for writing."""
    found = set()
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):  # such as the one that listed them
            status = os.fstat(descriptor)
            writes = fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR)
            is_named = stat.S_ISREG(status.st_mode) and status.st_nlink
            if writes and is_named and descriptor not in STANDARD_STREAMS:
                found.add((descriptor, status.st_ino))
    return frozenset(found)


def _search_for_files(descriptors: set[int]) -> list[weakref.ref[IO[Any]]]:
    files = []
    for each in [each for each in gc.get_objects() if type(each) in LAYERS]:
        with suppress(OSError, ValueError):  # it is closed, or in memory
            if each.fileno() in descriptors:
                files.append(each)
    return [weakref.ref(each) for each in sorted(files, key=lambda x: LAYERS.index(type(x)))]


class _OpenFiles:
    """The objects of the open files. The search is slow, so its result serves while it is true."""

    def __init__(self) -> None:
        self._opened: frozenset[tuple[int, int]] = frozenset()
        self._found: list[weakref.ref[IO[Any]]] = []

    def _alive(self) -> list[IO[Any]]:
        return [file for each in self._found if (file := each()) and not file.closed]

    def of(self, opened: frozenset[tuple[int, int]]) -> list[IO[Any]]:
        if opened != self._opened or len(self._alive()) < len(self._found):
            self._opened = opened
            self._found = _search_for_files({each for each, _ in opened}) if opened else []
        return self._alive()


_OPEN_FILES = _OpenFiles()


def _flush(file: IO[Any]) -> None:
    with suppress(OSError, ValueError):  # another thread has closed it
        file.flush()


def _mute(file: IO[Any], undo: ExitStack) -> None:
    write = file.write

    def refuse(*_: object) -> None:
        raise InputError(
            f"The program would change {file.name}, which was opened before the forecast, so it "
            "was stopped first. Open it in train.",
            argument="train",
        )

    def write_unless_in_run(data: Any) -> int:
        if CURRENT.overlay is None:
            count = write(data)
            if isinstance(file, io.TextIOWrapper):  # so that it does not wait with a run's text
                file.flush()
            return count
        if file.readable() and "a" not in file.mode:  # the run would miss what it wrote
            refuse()
        return len(data)

    _flush(file)
    undo.enter_context(replaced(file, "write", write_unless_in_run))
    undo.enter_context(replaced(file, "truncate", StandIn(file.truncate, refuse)))
    undo.enter_context(replaced(file, "close", StandIn(file.close, lambda *_: None)))


def _mute_logging(undo: ExitStack) -> None:
    """Skip the file handlers from before the run, which might rotate, and drop the run's own."""
    own: list[logging.FileHandler] = []
    root_handlers = list(logging.root.handlers)

    def create(_: Overlay, function: Function, handler: Any, /, *given: Any, **named: Any) -> None:
        function(handler, *given, **named)
        own.append(handler)

    def if_own(_: Overlay, function: Function, handler: Any, /, *given: Any) -> Any:
        return function(handler, *given) if handler in own else None

    def restore() -> None:
        for handler in own:
            for logger in logging.root, *list(logging.root.manager.loggerDict.values()):
                if isinstance(logger, logging.Logger):
                    logger.removeHandler(handler)
            handler.close()
        for earlier in root_handlers:
            logging.root.addHandler(earlier)

    undo.callback(restore)
    for name, redirect in {"__init__": create, "handle": if_own, "close": if_own}.items():
        stand_in = StandIn(getattr(logging.FileHandler, name), redirect, is_method=True)
        undo.enter_context(replaced(logging.FileHandler, name, stand_in))


def _write(descriptors: set[int], _: Overlay, write: Function, descriptor: int, data: bytes) -> Any:
    return len(data) if descriptor in descriptors else write(descriptor, data)


@contextmanager
def muting_open_files() -> Iterator[Function]:
    """Discard what threads with an overlay write to the files that are open now.

    Yields a function that the run must call last, since a `csv.writer` leaves text in a buffer.
    """
    opened = _open_for_writing()
    files = _OPEN_FILES.of(opened)
    with ExitStack() as undo:
        for file in files:
            _mute(file, undo)
        _mute_logging(undo)
        write = functools.partial(_write, {descriptor for descriptor, _ in opened})
        undo.enter_context(replaced(os, "write", StandIn(os.write, write)))
        yield lambda: list(map(_flush, files))


def close_with_its_files(overlay: Overlay) -> None:
    """Delete a run's files, and close any that it left open, so that no later lines vanish."""
    before = _open_for_writing()
    overlay.close()
    if deleted := {descriptor for descriptor, _ in before - _open_for_writing()}:
        for file in filter(None, (each() for each in _search_for_files(deleted))):
            with suppress(OSError, ValueError):
                file.close()
