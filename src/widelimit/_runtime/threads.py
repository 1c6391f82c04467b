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


class _BlasLimits:
    """BLAS has one thread count for the process, so overlapping calls share the lowest."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.requests: list[int] = []
        self.limiter: Any = None

    def apply(self) -> None:
        if self.limiter is not None:
            self.limiter.restore_original_limits()
        self.limiter = _blas().limit(limits=min(self.requests)) if self.requests else None

    def forget(self) -> None:
        """In a forked child, the threads that held the lock or made requests are gone."""
        self.lock = threading.Lock()
        self.requests = []


_LIMITS = _BlasLimits()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_LIMITS.forget)


@contextmanager
def blas_threads(count: int | None) -> Iterator[None]:
    """Hold BLAS to `count` threads; None leaves it alone."""
    if count is None:
        yield
        return
    with _LIMITS.lock:
        requests = _LIMITS.requests
        requests.append(count)
        _LIMITS.apply()
    try:
        yield
    finally:
        with _LIMITS.lock:
            requests.remove(count)
            _LIMITS.apply()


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
