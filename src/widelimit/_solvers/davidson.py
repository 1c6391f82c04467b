"""Davidson's method: a Krylov space that goes on by preconditioned residuals, and not by powers.

Training to the time t acts much like a solve with Θ + 1/t. So the residuals at the worst times,
each under a rough inverse of that matrix, are the directions that the space lacks. The answers
still come from the kernel's exact projection, so a poor preconditioner can only cost time.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from widelimit._descriptions.descent import Clock
from widelimit._solvers.krylov import Krylov, RitzPairs, Subspace
from widelimit._solvers.neighbours import Neighbours
from widelimit._solvers.spectral import ritz_modes
from widelimit._types import Array

BLOCK = 10
MOST_DIMENSIONS = 700
BINS_PER_DECADE = 2  # of the times, of each of which a block takes only the worst residual
LEAST_SHIFT = 10  # in units of `Modes.cutoff`
NEW_SHARE = 1e-6  # of a direction's length, that must lie outside the space for it to be added


class Davidson(Subspace):
    """It starts from a Krylov space on the CPU, and keeps that basis as its first vectors.

    Only the first `columns` of the start block count.
    """

    def __init__(self, krylov: Krylov, neighbours: Neighbours, columns: int) -> None:
        self.kernel, self.backend, self.dimension = krylov.kernel, krylov.backend, krylov.dimension
        self._neighbours, self._iterations = neighbours, krylov.iterations
        pairs, known = krylov.ritz_pairs(), slice(self.dimension)
        # Q, AQ − QT and T, with vectors as rows. Memory is touched only as they grow.
        self._basis, self._outside = np.empty((2, MOST_DIMENSIONS, len(self.kernel)))
        self._projected = np.zeros((MOST_DIMENSIONS, MOST_DIMENSIONS))
        self._basis[known] = np.hstack(list(krylov.vectors_from(0))).T
        self._outside[known] = pairs.vectors @ pairs.ritz_residuals.T @ krylov.next_block
        self._projected[known, known] = pairs.vectors * pairs.values @ pairs.vectors.T
        self._start = pairs.vectors @ pairs.coordinates[:, :columns]
        self.is_stuck = False
        self._aim: tuple[Clock, Array] | None = None

    @property
    def block_size(self) -> int:
        return BLOCK

    @property
    def iterations(self) -> int:
        return self._iterations

    def aim_at(self, clock: Clock, steps: Array) -> None:
        self._aim = clock, steps[steps > 0]

    def _pairs(self) -> RitzPairs:
        """The Ritz pairs, without their residuals."""
        values, vectors = np.linalg.eigh(self._projected[: self.dimension, : self.dimension])
        coordinates = vectors[: len(self._start)].T @ self._start
        return RitzPairs(values, vectors, coordinates, np.empty((0, len(values))))

    def ritz_pairs(self) -> RitzPairs:
        pairs = self._pairs()
        outside = np.linalg.qr(self._outside[: self.dimension].T, mode="r")
        return pairs._replace(ritz_residuals=outside @ pairs.vectors)

    def _directions(self) -> Array:
        assert self._aim
        (clock, steps), pairs = self._aim, self._pairs()
        modes, k = ritz_modes(self, pairs), self._start.shape[1]
        weights = modes.filter(clock, steps)[1][:, :, None] * pairs.coordinates[:, None]
        residuals = (pairs.vectors @ weights.reshape(self.dimension, -1)).T @ self._outside[
            : self.dimension
        ]
        shifts = np.maximum(1 / (clock.rate * steps) + clock.penalty, LEAST_SHIFT * modes.cutoff)
        # Bins go by time, since with a ridge many times have one shift.
        times = np.minimum(clock.rate * steps, 1 / modes.cutoff)
        bins = np.round(BINS_PER_DECADE * np.log10(times)).repeat(k) * k + np.tile(
            range(k), len(steps)
        )
        worst_first = np.argsort(-np.linalg.norm(residuals, axis=1))
        chosen = worst_first[np.sort(np.unique(bins[worst_first], return_index=True)[1])[:BLOCK]]
        decades = 10 ** np.round(np.log10(shifts))
        return np.array([self._neighbours.solve(residuals[j], decades[j // k]) for j in chosen])

    def _orthonormal(self, block: Array) -> Array:
        basis = self._basis[: self.dimension]
        block /= np.linalg.norm(block, axis=1, keepdims=True) + 1e-300
        for _ in range(2):
            block -= block @ basis.T @ basis
            squares, rotation = np.linalg.eigh(block @ block.T)
            new = squares > NEW_SHARE**2
            block = (rotation[:, new] / np.sqrt(squares[new])).T @ block
        return block

    def extend(self) -> None:
        block, old = self._orthonormal(self._directions()), slice(self.dimension)
        self._iterations += 1
        if not len(block):  # the residuals are nothing but rounding
            self.is_stuck = True
            return
        new = slice(self.dimension, self.dimension + len(block))
        self._basis[new], self.dimension = block, new.stop
        product, basis = self.kernel.matmul(block.T).T, self._basis[: self.dimension]
        band = product @ basis.T
        self._projected[new, : self.dimension], self._projected[: self.dimension, new] = (
            band,
            band.T,
        )
        self._outside[new] = product - band @ basis
        self._outside[old] -= band[:, old].T @ block

    def vectors_from(self, first: int) -> Iterator[Array]:
        yield self._basis[first : self.dimension].T

    def combine(self, weights: Array) -> Array:
        return np.asarray(self._basis[: len(weights)].T @ weights)
