"""What a fit predicts for rows that are left out of it, from one decomposition."""

from __future__ import annotations

import numpy as np

from widelimit._descriptions.distinct_rows import DistinctRows, distinct_rows
from widelimit._kernels.kernel import Kernel
from widelimit._solvers import dense
from widelimit._solvers.modes import slices
from widelimit._types import Array

RIDGES = np.geomspace(1e-8, 1e2, 41)  # the candidates, relative to the mean eigenvalue


def candidate_ridges(trace: float, rows: DistinctRows) -> Array:
    return np.asarray((trace / rows.given.copies.sum() or 1.0) * RIDGES)


class LeftOut:
    """For eigenpairs of the weighted kernel, on the host.

    With R the share of each target that a fit leaves, row i misses by [Ry]ᵢ/Rᵢᵢ when left out.
    """

    def __init__(self, rows: DistinctRows, eigenvalues: Array, vectors: Array) -> None:
        self._rows, self._eigenvalues, self._vectors = rows, eigenvalues, vectors
        self._roots = np.sqrt(rows.weights)[:, None]
        self._coordinates = vectors.T @ rows.weighted_targets
        self.ridges = candidate_ridges(float(eigenvalues.sum()), rows)

    def _diagonals(self, left: Array) -> Array:
        parts = slices(len(left), len(left))
        return np.concatenate([np.square(self._vectors[part]) @ left for part in parts])

    def errors(self) -> Array:
        """Each given row's weighted squared error without one copy of it, as (rows, ridges)."""
        given, left = self._rows.given, self.ridges / (self._eigenvalues[:, None] + self.ridges)
        share = given.weights / np.maximum(given.copies, 1) / self._rows.weights[given.places]
        kept = 1 - share[:, None] + share[:, None] * self._diagonals(left)[given.places]
        total = np.zeros_like(kept)
        for output, deviations in zip(self._coordinates.T, given.deviations.T, strict=True):
            misses = self._vectors @ (left * output[:, None]) / self._roots
            total += np.square((deviations[:, None] + misses[given.places]) / kept)
        return np.asarray(given.weights[:, None] * total)

    def best_ridge(self) -> float:
        return float(self.ridges[self.errors().sum(axis=0).argmin()])

    def outputs(self, gains: Array) -> Array:
        """On each distinct row, without any of its copies. It is exact at infinite time."""
        least = self.ridges[0] / (self._eigenvalues + self.ridges[0])
        left = np.maximum(1 - self._eigenvalues * gains, least)[:, None]
        misses = self._vectors @ (left * self._coordinates) / self._roots
        return np.asarray(self._rows.targets - misses / self._diagonals(left))


def least_errors(kernel: Kernel, targets: Array) -> Array:
    """Each row's squared error when it is left out, at the best ridge, for a kernel on the CPU."""
    modes, vectors = dense.decompose(kernel, targets)
    rows = distinct_rows(np.arange(len(targets))[:, None], targets, np.ones(len(targets)))
    errors = LeftOut(rows, modes.eigenvalues, vectors).errors()
    return np.asarray(errors[:, errors.sum(axis=0).argmin()])
