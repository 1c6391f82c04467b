"""Kernel tiles that are built and kept on Dask workers."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from widelimit._errors import BackendError
from widelimit._kernels.tiles import Tile, Tiled, TileStore, fitting_side
from widelimit._runtime import cluster
from widelimit._runtime.cluster import Worker
from widelimit._runtime.config import settings
from widelimit._runtime.memory import Ledger, available_bytes
from widelimit._types import Array
from widelimit._wording import named

# Shares of a worker's memory limit. Dask spills to disk once its data passes 0.6 of that or the
# process 0.7, and pauses the worker at 0.8.
KEPT_SHARE = 0.5
PROCESS_SHARE = 0.6


def _build(
    source: Tiled, tiles: Sequence[Tile], memory: float, worker: Worker, scratch: int
) -> cluster.Sealed:
    """Build a store on a worker. It may keep less than `memory`, if the process is already full."""
    import psutil

    used = psutil.Process().memory_info().rss
    room = min(PROCESS_SHARE * worker.memory_limit - used, KEPT_SHARE * available_bytes())
    return cluster.Sealed(TileStore(source, tiles, min(memory, room / worker.threads - scratch)))


def _multiply(store: TileStore, block: Array) -> Array:
    result: Array = store.multiply(block)
    return result


def _budget(worker: Worker) -> int:
    """The bytes that a worker may use for the rows, its scratch space and its tiles."""
    return int(min(KEPT_SHARE * worker.memory_limit, settings().memory or math.inf))


class _Part(NamedTuple):
    """The tiles that one thread of a worker multiplies by, and the future of their store."""

    address: str
    tiles: Sequence[Tile]
    store: Any
    adopted: bool  # whether they come from a lost worker, and are recomputed for each product


class ClusterStore:
    """A kernel's tiles, each tied to the worker that builds it.

    A worker keeps tiles in `share` of what the rows and its scratch space leave of its budget. It
    recomputes those that it takes over from a lost worker, until a new worker comes to keep them.
    """

    def __init__(self, client: Any, source: Tiled, share: float) -> None:
        if source.backend.name != "cpu":
            raise BackendError(
                "Kernel tiles on Dask workers use their CPUs. Drop the client, or pass "
                + named("backend", "cpu")
                + ".",
                argument="backend",
            )
        self._client, self._source, self._share = client, source, share
        self._workers = cluster.Workers(client)
        workers = self._workers.awaited()
        side = min(
            math.ceil(source.shape[1] / 4),
            *(fitting_side(source, _budget(w) - source.input_bytes, w.threads) for w in workers),
        )
        self._scratch = source.scratch_bytes(side)
        self._parts: list[_Part] = []
        self._known: set[str] = set()
        self._distribute(source.tiles(side), workers)

    def _room(self, worker: Worker) -> float:
        """The bytes of tiles that each of this worker's threads may keep."""
        needed = self._source.input_bytes + worker.threads * self._scratch
        Ledger(functools.partial(_budget, worker)).require(
            needed, "Each Dask worker", "Give the workers more memory"
        )
        return self._share * (_budget(worker) - needed) / worker.threads

    def _distribute(self, tiles: Sequence[Tile], workers: Sequence[Worker]) -> None:
        """Share the tiles among the threads of any new workers, or else of all the workers.

        Only new workers keep them, since the others' memory is already in use.
        """
        newcomers = [worker for worker in workers if worker.address not in self._known]
        slots = [worker for worker in newcomers or workers for _ in range(worker.threads)]
        self._known.update(worker.address for worker in newcomers)
        shared = cluster.share(self._client, self._source, workers=[slots[0].address])
        for place, worker in enumerate(slots[: len(tiles)]):
            own, memory = tiles[place :: len(slots)], self._room(worker) if newcomers else 0
            arguments = shared, own, memory, worker, self._scratch
            store = cluster.submit(self._client, _build, *arguments, workers=[worker.address])
            self._parts.append(_Part(worker.address, own, store, not newcomers))

    def _redistribute(self, parts: Sequence[_Part]) -> None:
        """Cancel these parts, and distribute their tiles among the workers that are usable now."""
        self._parts = [part for part in self._parts if part not in parts]
        self._client.cancel([part.store for part in parts])  # which may let a paused worker go on
        self._distribute([tile for part in parts for tile in part.tiles], self._workers.awaited())

    def _lost(self) -> list[_Part]:
        """The parts that must be built again, because a worker is no longer usable."""
        usable = self._workers.usable()
        lost = [part for part in self._parts if part.address not in usable]
        # An unfinished part counts too, since it may be waiting for rows on the lost worker.
        return lost and [part for part in self._parts if part in lost or not part.store.done()]

    def multiply(self, block: Array) -> Array:
        adopted_parts = [part for part in self._parts if part.adopted]
        if adopted_parts and self._workers.usable().keys() - self._known:
            self._redistribute(adopted_parts)
        while True:
            products = [
                cluster.submit(self._client, _multiply, part.store, block, workers=[part.address])
                for part in self._parts
            ]
            try:
                results = (self._workers.result(p, lambda: bool(self._lost())) for p in products)
                return np.asarray(sum(results))
            except cluster.Setback:
                if lost := self._lost():
                    self._redistribute(lost)
            finally:
                self._client.cancel([product for product in products if not product.done()])

    def close(self) -> None:
        self._client.cancel([part.store for part in self._parts])
