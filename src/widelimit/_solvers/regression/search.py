"""Choosing a network's depth, scales and kernel by leave-one-out error."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from widelimit._backends import Backend
from widelimit._descriptions.network import Network, lower
from widelimit._kernels.depths import MATRICES, kernels_by_depth
from widelimit._runtime.memory import accounting
from widelimit._runtime.progress import progress
from widelimit._runtime.threads import map_in_threads
from widelimit._solvers.dense import dense_bytes
from widelimit._solvers.regression.distinct_rows import DistinctRows
from widelimit._solvers.regression.left_out import LeftOut
from widelimit._types import DeviceArray

FEWEST_ROWS = 100  # a lack of memory may not shrink a search below this many rows


class Grid(NamedTuple):
    """The candidates to search: every combination of these values, with one activation."""

    activation: Any
    depths: Sequence[int]
    weight_stds: Sequence[float]
    bias_stds: Sequence[float]
    kernels: Sequence[str]


class Scored(NamedTuple):
    """A candidate, with its best ridge on the rows searched, and its mean squared error there."""

    depth: int
    weight_std: float
    bias_std: float
    kernel: str
    ridge: float
    error: float


def _bytes(n: int) -> int:
    """The bytes for searching one pair of scales on n rows."""
    return dense_bytes(n) + 8 * MATRICES * n * n


def rows_to_search(rows: DistinctRows, most: int, backend: Backend) -> DistinctRows:
    """All the rows, or a random sample of at most `most` that fits in memory."""
    memory, count = backend.memory(), min(rows.n, most)
    memory.require(_bytes(min(count, FEWEST_ROWS)), "The search", "Use fewer rows")
    count = bisect.bisect_right(range(count + 1), memory.free, key=_bytes) - 1
    if count == rows.n:
        return rows
    return rows.as_one_each(np.sort(np.random.default_rng(0).choice(rows.n, count, replace=False)))


def _score(matrix: DeviceArray, rows: DistinctRows, backend: Backend) -> tuple[float, float]:
    """The best ridge for this kernel matrix, and its mean squared leave-one-out error."""
    roots = backend.asarray(np.sqrt(rows.weights))
    values, vectors = backend.fetch(*backend.eigh(roots[:, None] * matrix * roots))
    left_out = LeftOut(rows, np.maximum(values, 0), vectors)
    errors = left_out.errors().sum(axis=0) / rows.weights.sum()
    return float(left_out.ridges[errors.argmin()]), float(errors.min())


def search(grid: Grid, rows: DistinctRows, backend: Backend) -> list[Scored]:
    """Score every candidate. One pass through the layers serves all depths at a pair of scales."""

    def at_scales(scales: tuple[float, float]) -> list[Scored]:
        net = Network(grid.activation, max(grid.depths), weight_std=scales[0], bias_std=scales[1])
        layers = lower(net, tangent="ntk" in grid.kernels)
        with accounting():
            return [
                Scored(depth, *scales, kernel, *_score(matrices[kernel], rows, backend))
                for depth, matrices in kernels_by_depth(layers, rows.X, grid.depths, backend)
                for kernel in grid.kernels
            ]

    pairs, found = list(itertools.product(grid.weight_stds, grid.bias_stds)), []
    workers = min(backend.workers(), backend.memory().free // _bytes(rows.n))
    with backend.running(), progress("Search", len(pairs), "scales") as advance:
        for some in map_in_threads(at_scales, pairs, workers if rows.n > FEWEST_ROWS else 1):
            found += some
            advance()
    return found
