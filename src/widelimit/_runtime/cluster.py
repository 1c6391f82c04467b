"""Running functions on the workers of a Dask client."""

from __future__ import annotations

import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from widelimit._errors import BackendError
from widelimit._runtime.config import Settings, using
from widelimit._runtime.threads import blas_threads

WORKER_WAIT = 30  # seconds without any worker, before giving up
NO_LIMIT = 2**62


class Slot(NamedTuple):
    """One thread of a worker."""

    address: str
    threads: int
    memory_limit: int


def slots(client: Any) -> list[Slot]:
    """All the workers' threads, after waiting a while for the first."""
    deadline = time.monotonic() + WORKER_WAIT
    while True:
        if client.status != "running":
            raise BackendError(
                f"The Dask client is {client.status}. Pass a connected one.", argument="client"
            )
        if workers := client.nthreads():
            break
        if time.monotonic() > deadline:
            raise BackendError(
                "The Dask cluster has no workers. Start some, or drop the client.",
                argument="client",
            )
        time.sleep(0.2)
    limits = client.run(_memory_limit, on_error="ignore")
    return [
        Slot(address, threads, limits.get(address) or NO_LIMIT)
        for address, threads in sorted(workers.items())
        for _ in range(threads)
    ]


def _memory_limit(dask_worker: Any) -> int:
    from widelimit._runtime.memory import available_bytes

    return int(dask_worker.memory_manager.memory_limit or available_bytes())


class _Sealed:
    """Keeps Dask from looking inside an argument for tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _run(function: Callable[..., Any], *arguments: Any) -> Any:
    # A worker runs a task on each of its threads, so each task keeps to one.
    with using(Settings(backend="cpu", threads=1, progress=False)), blas_threads(1):
        return function(*(a.value if isinstance(a, _Sealed) else a for a in arguments))


def submit(
    client: Any, function: Callable[..., Any], *arguments: Any, worker: str | None = None
) -> Any:
    from distributed import Future

    sealed = [a if isinstance(a, Future) else _Sealed(a) for a in arguments]
    placement = {"workers": [worker], "allow_other_workers": True} if worker else {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        key = f"widelimit{function.__name__}-{uuid.uuid4().hex}"
        return client.submit(_run, function, *sealed, key=key, **placement)


def _identity(value: Any) -> Any:
    return value


def share(client: Any, value: Any) -> Any:
    """A future for `value`. Unlike scattered data, it survives the loss of its worker."""
    return submit(client, _identity, value)


def results(client: Any, futures: Sequence[Any]) -> Iterator[Any]:
    """Yield the results in order. Fail, and do not wait for ever, if every worker is gone."""
    from distributed import KilledWorker

    try:
        for future in futures:
            while True:
                try:
                    yield future.result(timeout=5)
                    break
                except TimeoutError:
                    if future.done() and future.status == "error":
                        raise
                    if not client.nthreads():
                        slots(client)
    except KilledWorker as error:
        raise BackendError(
            f"Dask workers keep dying ({error}). Give them more memory.", argument="client"
        ) from error
    finally:
        client.cancel([future for future in futures if not future.done()])
