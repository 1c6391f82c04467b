"""Independent runs, on threads or on a Dask cluster."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from widelimit._runtime import cluster
from widelimit._runtime.config import settings
from widelimit._runtime.progress import progress
from widelimit._runtime.threads import map_in_threads

MAX_REPEATS = 1_000_000
Result = TypeVar("Result")


def side_by_side(workers: int) -> int:
    """How many repeats can run at once: `workers` here, or a cluster's threads."""
    client = settings().client
    if client is None:
        return workers
    return sum(worker.threads for worker in cluster.Workers(client).awaited())


def run_repeats(
    job: Callable[[Any], Result], seeds: Sequence[Any], workers: int, threads_each: int = 1
) -> Iterator[Result]:
    """Yield job(seed) for each seed, in order, with up to `workers` at once on this machine."""
    client = settings().client
    if client is None and len(seeds) == 1:
        yield job(seeds[0])  # and the job may show its own progress
        return
    if client is None:
        results = map_in_threads(job, seeds, workers if len(seeds) >= workers else 1, threads_each)
    else:
        results = cluster.map_on_cluster(client, job, seeds)
    with progress("Repeats", len(seeds), "runs") as advance:
        for result in results:
            yield result
            advance()


class Tally:
    """The running mean of arrays by name, and its standard error (Welford's method)."""

    def __init__(self) -> None:
        self.count = 0
        self.means: dict[str, Any] = {}
        self._squares: dict[str, Any] = {}

    def add(self, arrays: dict[str, Any]) -> None:
        self.count += 1
        for name, values in arrays.items():
            change = values - self.means.get(name, 0.0)
            self.means[name] = self.means.get(name, 0.0) + change / self.count
            self._squares[name] = self._squares.get(name, 0.0) + change * (
                values - self.means[name]
            )

    def add_rows(self, arrays: dict[str, Any]) -> None:
        """Add several runs, which lie along each array's first axis."""
        for row in zip(*arrays.values(), strict=True):
            self.add(dict(zip(arrays, row, strict=True)))

    @property
    def stderr(self) -> dict[str, Any]:
        pairs = self.count * (self.count - 1)
        return {
            name: np.sqrt(np.abs(squares) / pairs)
            for name, squares in self._squares.items()
            if pairs
        }
