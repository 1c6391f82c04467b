"""Kernel tiles that are built and kept on Dask workers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from widelimit._errors import BackendError
from widelimit._kernels.source import Operator
from widelimit._kernels.tiles import Tile, TileStore
from widelimit._runtime import cluster
from widelimit._runtime.config import settings
from widelimit._runtime.memory import require_memory
from widelimit._types import Array

if TYPE_CHECKING:
    from widelimit._kernels.exact import ExactKernels

KEPT_SHARE = 0.5  # of a worker's memory limit: Dask starts to spill to disk at 0.6


def _multiply(store: TileStore, block: Array) -> Array:
    result: Array = store.multiply(block)
    return result


@contextmanager
def on_cluster(
    client: Any, source: ExactKernels, which: str, tiles: Sequence[Tile], columns: int
) -> Iterator[Operator]:
    """Each worker thread gets a share of the tiles. Dask rebuilds a lost share elsewhere."""
    if source.backend.name != "cpu":
        raise BackendError(
            "Kernel tiles on Dask workers use their CPUs. Drop the client, or pass backend='cpu'."
        )
    from dask.sizeof import sizeof

    sizeof.register(TileStore)(lambda store: store.nbytes)
    slots = cluster.slots(client)
    inputs = source.held_bytes() + sum(part.nbytes for part in source.parts)
    scratch = (
        source.scratch_bytes(max(max(tile.shape) for tile in tiles)) // source.backend.workers()
    )
    shared = cluster.share(client, source)
    stores = []
    for place, slot in enumerate(slots):
        budget = min(KEPT_SHARE * slot.memory_limit, settings().memory or float("inf"))
        require_memory(
            inputs + slot.threads * scratch,
            "Each Dask worker",
            "Give the workers more memory",
            int(budget),
        )
        memory = (budget - inputs) / slot.threads - scratch
        share = tiles[place :: len(slots)]
        stores.append(
            cluster.submit(
                client, TileStore, shared, which, share, columns, memory, worker=slot.address
            )
        )

    def apply(block: Array) -> Array:
        products = [cluster.submit(client, _multiply, store, block) for store in stores]
        return np.asarray(sum(cluster.results(client, products)))

    try:
        yield apply
    finally:
        client.cancel([*stores, shared])
