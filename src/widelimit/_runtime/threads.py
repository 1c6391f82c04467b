"""Running work on our own threads, in place of those of BLAS."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from widelimit._runtime.blas import blas_threads
from widelimit._runtime.config import settings, using

Item = TypeVar("Item")
Result = TypeVar("Result")


class CancelledError(Exception):
    """Whoever asked for this work has stopped waiting for it."""


class OutOfTime(Exception):
    """The deadline in the settings has passed."""


class _Cancellation(threading.local):
    is_cancelled: Callable[[], bool] | None = None


_CANCELLATION = _Cancellation()


def watch_for_cancellation(is_cancelled: Callable[[], bool] | None) -> None:
    """Set what `stop_if_cancelled` asks on this thread."""
    _CANCELLATION.is_cancelled = is_cancelled


def stop_if_cancelled() -> None:
    """Raise if this thread's work was cancelled, or if the deadline has passed.

    Long loops call this, since Ctrl-C reaches only the main thread.
    """
    if _CANCELLATION.is_cancelled is not None and _CANCELLATION.is_cancelled():
        raise CancelledError
    deadline = settings().deadline
    if deadline is not None and time.perf_counter() > deadline:
        raise OutOfTime


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int, threads_each: int = 1
) -> Iterator[Result]:
    """Yield the results in order, with one item on each worker at a time.

    An item may use `threads_each` threads in the compiled core, and one in BLAS.
    """
    items = list(items)
    if workers <= 1 or len(items) <= 1:
        yield from map(function, items)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    inner = settings()._replace(threads=threads_each, progress=False)
    cancelled = threading.Event()

    def run(item: Item) -> Result:
        watch_for_cancellation(cancelled.is_set)
        stop_if_cancelled()
        with using(inner), blas_threads(1):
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
