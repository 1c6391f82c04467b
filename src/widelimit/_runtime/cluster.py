"""Running functions on the workers of a Dask client, without ever waiting on a stalled one."""

from __future__ import annotations

import pickle
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from widelimit._errors import BackendError
from widelimit._runtime.blas import blas_threads
from widelimit._runtime.config import Settings, using
from widelimit._runtime.threads import stop_if_cancelled, watch_for_cancellation
from widelimit._types import Array

WORKER_WAIT = 30  # seconds without a usable worker, before giving up
SILENCE = 20  # seconds without a heartbeat, after which a worker counts as lost
SPARE_SETBACKS = 3  # beyond one for each worker, before giving up
POLL = 0.5
NO_LIMIT = 2**62
KEEP_DYING = "Dask workers keep dying or pausing. Give them more memory."


class Worker(NamedTuple):
    address: str
    threads: int
    memory_limit: int


class Setback(Exception):
    """A worker that the work depends on has died, paused or fallen silent."""


class Workers:
    """What the scheduler knows of a client's workers. They are never asked, as one may hang."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self.stalled: set[str] = set()  # still in the cluster, but paused or silent
        self.setbacks = self._most = 0
        self._heard: dict[str, tuple[float, float]] = {}  # its last heartbeat, and when we saw that

    def usable(self) -> dict[str, Worker]:
        if self.client.status != "running":
            raise BackendError(
                f"The Dask client is {self.client.status}. Pass a connected one.", argument="client"
            )
        reports, now = self.client.scheduler_info(n_workers=-1)["workers"], time.monotonic()
        for address, report in reports.items():
            if self._heard.get(address, [None])[0] != report["last_seen"]:
                self._heard[address] = report["last_seen"], now
        found = {
            address: Worker(address, report["nthreads"], report["memory_limit"] or NO_LIMIT)
            for address, report in sorted(reports.items())
            if report["status"] == "running" and now - self._heard[address][1] < SILENCE
        }
        self.stalled = reports.keys() - found.keys()
        self._most = max(self._most, len(reports))
        return found

    def awaited(self) -> list[Worker]:
        """The usable workers, after waiting a while for the first."""
        deadline = time.monotonic() + WORKER_WAIT
        while not (found := self.usable()):
            if time.monotonic() > deadline:
                raise BackendError(
                    "Every Dask worker is paused or silent. Give them more memory, or restart them."
                    if self.stalled
                    else "The Dask cluster has no workers. Start some, or drop the client.",
                    argument="client",
                )
            time.sleep(POLL)
        return list(found.values())

    def result(self, future: Any, doubt: Callable[[], bool]) -> Any:
        """Wait for a future's result. While it is late, raise `Setback` if `doubt()` is true."""
        from distributed import KilledWorker

        patience = POLL
        while True:
            stop_if_cancelled()
            try:
                return future.result(timeout=patience)
            except KilledWorker as error:
                raise BackendError(KEEP_DYING, argument="client") from error
            except TimeoutError:
                if future.status == "error":
                    future.result()
                if doubt():
                    self.setbacks += 1
                    if self.setbacks > self._most + SPARE_SETBACKS:
                        raise BackendError(KEEP_DYING, argument="client") from None
                    raise Setback from None
                if future.done():  # a large result takes time to fetch
                    patience *= 2


class Sealed:
    """Keeps Dask from looking inside an argument for tasks, and from misaligning its arrays.

    Dask lays arrays end to end in its messages, and the core refuses those at odd addresses.
    """

    def __init__(self, value: Any) -> None:
        self.value = value

    def __sizeof__(self) -> int:
        """Workers weigh their data by this."""
        return int(getattr(self.value, "nbytes", 0))

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        buffers: list[pickle.PickleBuffer] = []
        header = cloudpickle.dumps(self.value, 5, buffers.append)
        return _arrived, (header, [np.frombuffer(each.raw(), np.uint8) for each in buffers])


def _arrived(header: bytes, buffers: Sequence[Array]) -> Sealed:
    aligned = [each.copy() if each.ctypes.data % 8 else each for each in buffers]
    return Sealed(pickle.loads(header, buffers=aligned))


def _run(function: Callable[..., Any], *arguments: Any) -> Any:
    from distributed import get_worker

    # Dask cannot stop a task that has started. It only marks it, so the task looks for that mark.
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    watch_for_cancellation(lambda: task.state == "cancelled")
    try:
        # A worker runs a task on each of its threads, so each task keeps to one.
        with using(Settings(backend="cpu", threads=1, progress=False)), blas_threads(1):
            return function(*(a.value if isinstance(a, Sealed) else a for a in arguments))
    finally:
        watch_for_cancellation(None)


def submit(client: Any, function: Callable[..., Any], *arguments: Any, **placement: Any) -> Any:
    from distributed import Future

    sealed = [a if isinstance(a, Future) else Sealed(a) for a in arguments]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        key = f"widelimit{function.__name__}-{uuid.uuid4().hex}"
        return client.submit(_run, function, *sealed, key=key, **placement)


def share(client: Any, value: Any, **placement: Any) -> Any:
    """A future for `value`. Unlike scattered data, it can survive the loss of its worker."""
    return submit(client, Sealed, value, **placement)


def _call(job: Callable[[Any], Any], item: Any) -> Any:
    return job(item)


def map_on_cluster(client: Any, job: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """Yield job(item) in order. Dask moves a dead worker's tasks, and we move a stalled one's."""
    workers, done = Workers(client), 0
    chosen: list[str] | None = None  # any worker will do, while none has stalled

    def in_doubt() -> bool:
        usable = workers.usable().keys()
        return not usable >= set(chosen) if chosen else bool(workers.stalled or not usable)

    while done < len(items):
        usable = [worker.address for worker in workers.awaited()]
        chosen = usable if workers.stalled else None
        shared = share(client, job, workers=chosen)
        futures = [submit(client, _call, shared, item, workers=chosen) for item in items[done:]]
        try:
            while futures:
                yield workers.result(futures[0], in_doubt)
                del futures[0]
                done += 1
                workers.setbacks = 0
        except Setback:
            continue
        finally:
            client.cancel(futures)
