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
from widelimit._solvers.cholesky import MOST_LEFT_OUT
from widelimit._solvers.dense import dense_bytes
from widelimit._solvers.regression.distinct_rows import DistinctRows
from widelimit._solvers.regression.left_out import candidate_ridges, decomposed, fits_near_the_best
from widelimit._types import Array, DeviceArray

EVERY_RIDGE_ROWS = 600  # with more, a few factors are quicker than one eigendecomposition
FEWEST_ROWS = 100  # a lack of memory may not shrink a search below this many rows

Setting = tuple[int, float, float, str]  # a depth, weight_std, bias_std and kernel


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
    return rows.sample(count)


class _Errors(NamedTuple):
    """A candidate's errors at each of its ridges, as shares of the mean over all the rows.

    Attributes:
        halves: The leave-one-out errors of two random halves of the rows, of shape (2, ridges).
        recurring: What rows that recur add to the error by which a choice is made.
    """

    ridges: Array
    halves: Array
    recurring: Array


class Found(NamedTuple):
    """Every candidate, the one chosen, and the choice's error on rows that did not make it."""

    candidates: list[Scored]
    best: Scored
    error: float


def _errors(matrix: DeviceArray, rows: DistinctRows, backend: Backend) -> _Errors:
    """Ridges that were not tried get an infinite error."""
    roots = backend.asarray(np.sqrt(rows.weights))
    matrix, fits = roots[:, None] * matrix * roots, {}
    ridges = candidate_ridges(float(backend.host(matrix.diagonal()).sum()), rows)
    if EVERY_RIDGE_ROWS < rows.n <= MOST_LEFT_OUT:
        fits = fits_near_the_best(matrix.copy, rows, ridges, backend)
    errors, recurring = np.full((rows.n, len(ridges)), np.inf), np.zeros(len(ridges))
    for place, fit in fits.items():
        errors[:, place], recurring[place] = fit.errors, fit.recurring
    if not fits:
        left_out = decomposed(matrix, rows, backend)
        errors, recurring = left_out.errors(), left_out.recurring_errors()
    shuffled, total = errors[np.random.default_rng(0).permutation(rows.n)], rows.weights.sum()
    halves = np.array([shuffled[::2].sum(axis=0), shuffled[1::2].sum(axis=0)])
    return _Errors(ridges, halves / total, recurring / total)


def _choose(settings: Sequence[Setting], errors: Sequence[_Errors]) -> Found:
    ridges, halves, recurring = map(np.array, zip(*errors, strict=True))
    whole = halves.sum(axis=1)
    criterion = whole + recurring
    candidates = [
        Scored(*setting, float(ridges[row, column]), float(whole[row, column]))
        for row, (setting, column) in enumerate(
            zip(settings, criterion.argmin(axis=1), strict=True)
        )
    ]
    # Each half in turn chooses a candidate and a ridge, which the other half scores.
    error = sum(
        halves[:, 1 - half].flat[np.argmin(halves[:, half] + recurring / 2)] for half in (0, 1)
    )
    return Found(candidates, candidates[criterion.min(axis=1).argmin()], float(error))


def search(grid: Grid, rows: DistinctRows, backend: Backend) -> Found:
    """Score every candidate. One pass through the layers serves all depths at a pair of scales."""

    def at_scales(scales: tuple[float, float]) -> list[tuple[Setting, _Errors]]:
        net = Network(grid.activation, max(grid.depths), weight_std=scales[0], bias_std=scales[1])
        layers = lower(net, tangent="ntk" in grid.kernels)
        with accounting():
            return [
                ((depth, *scales, kernel), _errors(matrices[kernel], rows, backend))
                for depth, matrices in kernels_by_depth(layers, rows.X, grid.depths, backend)
                for kernel in grid.kernels
            ]

    pairs, found = list(itertools.product(grid.weight_stds, grid.bias_stds)), []
    workers = min(backend.workers(), backend.memory().free // _bytes(rows.n))
    with backend.running(), progress("Search", len(pairs), "scales") as advance:
        for some in map_in_threads(at_scales, pairs, workers if rows.n > FEWEST_ROWS else 1):
            found += some
            advance()
    return _choose(*zip(*found, strict=True))
