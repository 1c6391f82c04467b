"""What a fit predicts for rows that are left out of it, from one decomposition."""

from __future__ import annotations

import numpy as np

from widelimit._kernels.kernel import Kernel
from widelimit._solvers import dense
from widelimit._solvers.modes import EPSILON, slices
from widelimit._solvers.regression.distinct_rows import DistinctRows, distinct_rows
from widelimit._types import Array

RIDGES = np.geomspace(1e-8, 1e2, 41)  # the candidates, relative to the mean eigenvalue


def candidate_ridges(trace: float, rows: DistinctRows) -> Array:
    """The ridges to try, scaled by the mean eigenvalue of a weighted kernel with this trace."""
    return np.asarray((trace / rows.n or 1.0) * RIDGES)


def misfits(eigenvalues: Array, coordinates: Array, ridges: Array) -> Array:
    """The weighted squared error on the rows that are fitted, at each ridge."""
    unfitted = ridges / (eigenvalues[:, None] + ridges)
    return np.asarray(np.square(coordinates).sum(axis=1) @ np.square(unfitted))


class LeftOut:
    """Leave-one-out errors and outputs, from the weighted kernel's eigenpairs on the host.

    With R the matrix that maps the targets to the fit's residuals, row i has the residual [Ry]ᵢ/Rᵢᵢ
    when it is left out. Its repeats go with it, or else the best fit would memorise them.
    """

    def __init__(self, rows: DistinctRows, eigenvalues: Array, vectors: Array) -> None:
        self._rows, self._eigenvalues, self._vectors = rows, eigenvalues, vectors
        self._roots = np.sqrt(rows.weights)[:, None]
        self._coordinates = vectors.T @ rows.weighted_targets
        self.ridges = candidate_ridges(float(eigenvalues.sum()), rows)

    def _diagonals(self, unfitted: Array) -> Array:
        """The diagonal of R, for each column of its eigenvalues in `unfitted`."""
        parts = slices(len(unfitted), len(unfitted))
        return np.concatenate([np.square(self._vectors[part]) @ unfitted for part in parts])

    def errors(self) -> Array:
        """The weighted squared error of each row and its repeats, of shape (rows, ridges)."""
        rows, unfitted = self._rows, self.ridges / (self._eigenvalues[:, None] + self.ridges)

        def residuals(coordinates: Array) -> Array:
            return np.asarray(self._vectors @ (unfitted * coordinates[:, None]))

        # Leaving a row out also moves the intercept, by a share of that row's target.
        per_target = np.zeros((rows.n, 1))
        if rows.centred and rows.n > 1:
            others = np.maximum(rows.weights.sum() - rows.weights, EPSILON * rows.weights)
            of_constant = residuals(self._roots[:, 0] @ self._vectors)
            per_target = (rows.weights / others)[:, None] * of_constant
        total = sum(
            np.square(residuals(coordinates) + per_target * targets[:, None])
            for coordinates, targets in zip(self._coordinates.T, rows.targets.T, strict=True)
        )
        return np.asarray(total / np.square(self._diagonals(unfitted)) + rows.scatter[:, None])

    def recurring_errors(self) -> Array:
        """What new rows that equal these would add to the summed `errors`, at each ridge."""
        return self._rows.recurrence * misfits(self._eigenvalues, self._coordinates, self.ridges)

    def best_ridge(self) -> float:
        return float(self.ridges[np.argmin(self.errors().sum(axis=0) + self.recurring_errors())])

    def outputs(self, gains: Array) -> Array:
        """The output on each distinct row when all its copies are left out.

        It is exact at infinite time, and an approximation before that.
        """
        least = self.ridges[0] / (self._eigenvalues + self.ridges[0])
        unfitted = np.maximum(1 - self._eigenvalues * gains, least)[:, None]
        residuals = self._vectors @ (unfitted * self._coordinates) / self._roots
        return np.asarray(self._rows.targets - residuals / self._diagonals(unfitted))


def least_errors(kernel: Kernel, targets: Array) -> Array:
    """Each row's squared error when it is left out, at the best ridge, for a kernel on the CPU."""
    modes, vectors = dense.decompose(kernel, targets)
    rows = distinct_rows(np.arange(len(targets))[:, None], targets, np.ones(len(targets)))
    errors = LeftOut(rows, modes.eigenvalues, vectors).errors()
    return np.asarray(errors[:, errors.sum(axis=0).argmin()])
