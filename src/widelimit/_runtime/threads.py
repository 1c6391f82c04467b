"""Running work on our own threads, in place of those of BLAS."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from widelimit._runtime.blas import blas_threads
from widelimit._runtime.config import settings, using

Item = TypeVar("Item")
Result = TypeVar("Result")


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
