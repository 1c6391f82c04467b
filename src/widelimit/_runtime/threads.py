"""Sharing the cores between our own threads and those of BLAS."""

from __future__ import annotations

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from widelimit._runtime.config import settings, using

Item = TypeVar("Item")
Result = TypeVar("Result")


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


_BLAS_OWNER = [threading.RLock()]
if hasattr(os, "register_at_fork"):  # the thread that holds the lock may not exist in a child
    os.register_at_fork(after_in_child=lambda: _BLAS_OWNER.append(threading.RLock()))


@contextmanager
def blas_threads(count: int | None) -> Iterator[None]:
    """Hold BLAS to `count` threads; None leaves it alone.

    BLAS has one count for the whole process, and only the thread that set it can safely restore
    it. While one thread holds a limit, the others run under that one.
    """
    owner = _BLAS_OWNER[-1]
    if count is None or not owner.acquire(blocking=False):
        yield
        return
    try:
        with _blas().limit(limits=count):
            yield
    finally:
        owner.release()


class _Cancellation(threading.local):
    event: threading.Event | None = None


_CANCELLATION = _Cancellation()


def stop_if_cancelled() -> None:
    """Ctrl-C reaches only the main thread, so long loops in its workers call this."""
    if _CANCELLATION.event is not None and _CANCELLATION.event.is_set():
        raise KeyboardInterrupt


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[Result]:
    """Yield the results in order, with one single-threaded item on each worker at a time."""
    items = list(items)
    if workers <= 1 or len(items) <= 1:
        yield from map(function, items)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    inner = settings()._replace(threads=1, progress=False)
    cancelled = threading.Event()

    def run(item: Item) -> Result:
        _CANCELLATION.event = cancelled
        stop_if_cancelled()
        with using(inner):
            return function(item)

    with blas_threads(1), ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[Result]] = deque()
        try:
            for item in items:
                pending.append(pool.submit(run, item))
                if len(pending) > 2 * workers:  # so that finished results cannot pile up
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            cancelled.set()
