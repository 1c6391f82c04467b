"""Settings for how work runs, kept for each thread."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from widelimit import _checks
from widelimit._errors import InputError
from widelimit._wording import named

BACKENDS = ("cpu", "gpu", "auto")


class Settings(NamedTuple):
    backend: str | None = None
    threads: int | None = None
    memory: int | None = None
    client: Any = None
    progress: bool | None = None


_SETTINGS = ContextVar("widelimit", default=Settings())  # noqa: B039 (it is immutable)


def settings() -> Settings:
    return _SETTINGS.get()


def thread_count() -> int:
    if threads := settings().threads:
        return threads
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return usable or 1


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
) -> Iterator[None]:
    """Set how work runs inside a `with` block, for the calling thread.

    Args:
        backend: "cpu", "gpu" or "auto". A call's own argument wins over this, and this over the
            environment variable WIDELIMIT_BACKEND.
        threads: CPU threads to use; by default, every core the process may run on.
        memory: A budget in bytes, or like "4GB" or "4GiB"; by default 80% of what is free.
        client: A Dask client, whose workers then hold kernel tiles and run repeats.
        progress: Whether long work shows a bar; by default it does on a terminal.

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
    )
    changes = {name: value for name, value in given._asdict().items() if value is not None}
    with using(settings()._replace(**changes)):
        yield
