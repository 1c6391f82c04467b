"""Kernel tiles that are built and kept on Dask workers."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from widelimit._errors import BackendError
from widelimit._kernels.tiles import Product, Tile, Tiled, TileStore
from widelimit._runtime import cluster
from widelimit._runtime.config import settings
from widelimit._runtime.memory import Ledger
from widelimit._types import Array
from widelimit._wording import named

KEPT_SHARE = 0.5  # of a worker's memory limit: Dask starts to spill to disk at 0.6


def _multiply(store: TileStore, block: Array) -> Array:
    result: Array = store.multiply(block)
    return result


@contextmanager
def on_cluster(
    client: Any, source: Tiled, tiles: Sequence[Tile], inputs: int, scratch: int, share: float
) -> Iterator[Product]:
    """Each worker thread gets some of the tiles. Dask rebuilds lost ones elsewhere.

    A worker needs `inputs` bytes, and `scratch` for each thread. It keeps tiles in `share` of the
    rest.
    """
    if source.backend.name != "cpu":
        raise BackendError(
            "Kernel tiles on Dask workers use their CPUs. Drop the client, or pass "
            + named("backend", "cpu")
            + ".",
            argument="backend",
        )
    from dask.sizeof import sizeof

    sizeof.register(TileStore)(lambda store: store.nbytes)
    slots = cluster.slots(client)

    shared = cluster.share(client, source)
    stores = []
    for place, slot in enumerate(slots):
        budget = min(KEPT_SHARE * slot.memory_limit, settings().memory or float("inf"))
        Ledger(functools.partial(int, budget)).require(
            inputs + slot.threads * scratch, "Each Dask worker", "Give the workers more memory"
        )
        memory = share * ((budget - inputs) / slot.threads - scratch)
        if own := tiles[place :: len(slots)]:
            stores.append(
                cluster.submit(client, TileStore, shared, own, memory, worker=slot.address)
            )

    def apply(block: Array) -> Array:
        products = [cluster.submit(client, _multiply, store, block) for store in stores]
        return np.asarray(sum(cluster.results(client, products)))

    try:
        yield apply
    finally:
        client.cancel([*stores, shared])
