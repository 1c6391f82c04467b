"""Settings for how work runs, kept for each thread."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from widelimit import _checks
from widelimit._errors import InputError, warn
from widelimit._runtime.blas import can_limit_blas
from widelimit._runtime.container import container_cores
from widelimit._wording import named

BACKENDS = ("cpu", "gpu", "auto")


class Settings(NamedTuple):
    """The arguments of `config`, and what a call passes on to its own threads.

    Attributes:
        deadline: The `time.perf_counter()` after which runs stop.
        on_progress: Is told of each piece of arithmetic that is done, for an enclosing bar.
    """

    backend: str | None = None
    threads: int | None = None
    memory: int | None = None
    client: Any = None
    progress: bool | None = None
    tf32: bool | None = None
    deadline: float | None = None
    on_progress: Callable[[float], object] | None = None


_SETTINGS = ContextVar("widelimit", default=Settings())  # noqa: B039 (it is immutable)


def settings() -> Settings:
    return _SETTINGS.get()


@functools.cache
def _quota() -> int | None:
    return min(container_cores(), default=None)


def _visible_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_limit() -> int | None:
    """The threads that `config`, OMP_NUM_THREADS or a container allow, if any of them has a say."""
    if threads := settings().threads:
        return threads
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    limits = [limit for limit in (_quota(), outermost.isdecimal() and int(outermost)) if limit]
    return min(limits) if limits and min(limits) < _visible_cores() else None


def thread_count() -> int:
    return thread_limit() or _visible_cores()


def _parse_bytes(value: Any) -> int:
    if not isinstance(value, str):
        return int(_checks.number(value, "memory", positive=True)) or 1
    match = re.fullmatch(r"\s*(\d+\.?\d*(?:e\d)?)\s*(?:([kmgt])(i?))?b?\s*", value.lower())
    if not match or float(match[1]) == 0:
        raise InputError(
            named("memory") + f" must be a number of bytes or a size like '4GB', not {value!r}."
        )
    power = "kmgt".index(match[2]) + 1 if match[2] else 0
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power) or 1


@contextmanager
def using(new: Settings) -> Iterator[None]:
    token = _SETTINGS.set(new)
    try:
        yield
    finally:
        _SETTINGS.reset(token)


@contextmanager
def config(
    *,
    backend: str | None = None,
    threads: int | None = None,
    memory: int | float | str | None = None,
    client: Any = None,
    progress: bool | None = None,
    tf32: bool | None = None,
) -> Iterator[None]:
    """Set how work runs inside a `with` block, for the calling thread.

    Args:
        backend: "cpu", "gpu" or "auto". A call's own argument wins over this, and this over the
            environment variable WIDELIMIT_BACKEND.
        threads: CPU threads to use; by default, every core that the process may run on, within
            OMP_NUM_THREADS and a container's quota.
        memory: A budget in bytes, or like "4GB" or "4GiB"; by default 80% of what is free.
        client: A Dask client, whose workers then hold kernel tiles and run repeats.
        progress: Whether long work shows a bar; by default it does on a terminal.
        tf32: Whether real training in float32 on a GPU may multiply in TF32, which is faster and
            good to about three digits. By default it does not, and kernels never do.

    What is left out keeps its value from the enclosing block.

    >>> with wl.config(threads=1, memory="1GB"):
    ...     wl.ntk(wl.Network("linear", 1), [[1.0]])
    array([[2.]])
    """
    if client is not None and not hasattr(client, "submit"):
        raise InputError(named("client") + f" must be a distributed.Client, not {client!r}.")
    given = Settings(
        None if backend is None else _checks.choice(backend, "backend", BACKENDS),
        None if threads is None else _checks.integer(threads, "threads", 1, 1024),
        None if memory is None else _parse_bytes(memory),
        client,
        None if progress is None else _checks.flag(progress, "progress"),
        None if tf32 is None else _checks.flag(tf32, "tf32"),
    )
    if threads is not None and not can_limit_blas():
        warn(
            RuntimeWarning,
            named("threads")
            + " binds widelimit's own threads, but this NumPy's BLAS takes no limit "
            "while it runs. For Apple's Accelerate, start Python with VECLIB_MAXIMUM_THREADS set.",
            "threads",
        )
    changes = {name: value for name, value in given._asdict().items() if value is not None}
    with using(settings()._replace(**changes)):
        yield
