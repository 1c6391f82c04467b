"""Holding BLAS to a number of threads."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

OPENMP_LAYERS = {"openmp", "intel", "gnu"}  # as threadpoolctl names them


def _libraries() -> tuple[Any, Any]:
    """BLAS, and the OpenMP runtimes if it takes its threads from one."""
    return _loaded_libraries("scipy.linalg" in sys.modules)  # which brings a BLAS of its own


@functools.cache
def _loaded_libraries(with_scipy: bool) -> tuple[Any, Any]:
    from threadpoolctl import ThreadpoolController

    loaded = ThreadpoolController()
    blas = loaded.select(user_api="blas")
    on_openmp = any(each.get("threading_layer") in OPENMP_LAYERS for each in blas.info())
    return blas, loaded.select(user_api="openmp") if on_openmp else None


def can_limit_blas() -> bool:
    """Apple's Accelerate, for one, has no such setting."""
    return bool(_libraries()[0].info())


_OWNER = [threading.RLock()]
if hasattr(os, "register_at_fork"):  # the thread that holds the lock may not exist in a child
    os.register_at_fork(after_in_child=lambda: _OWNER.append(threading.RLock()))


@contextmanager
def blas_threads(count: int | None) -> Iterator[None]:
    """Hold BLAS to `count` threads; None leaves it alone.

    Its own count is one for the whole process, and only the thread that set it can safely restore
    it. While one thread holds a limit, the others run under that one. OpenMP has a count for each
    thread, so every thread sets that.
    """
    with ExitStack() as stack:
        if count is not None:
            (blas, openmp), owner = _libraries(), _OWNER[-1]
            if openmp:
                stack.enter_context(openmp.limit(limits=count))
            if owner.acquire(blocking=False):
                stack.callback(owner.release)
                stack.enter_context(blas.limit(limits=count))
        yield


def blas_threads_for(large: bool) -> AbstractContextManager[None]:
    """Hold BLAS to one thread unless the work is `large`.

    After any use, its threads spin and compete with the core's for longer than small work takes.
    """
    return blas_threads(None if large else 1)
