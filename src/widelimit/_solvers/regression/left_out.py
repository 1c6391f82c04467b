"""What a fit predicts for rows that are left out of it, from one decomposition."""

from __future__ import annotations

import copy
import math

import numpy as np

from widelimit._errors import RegimeWarning, warn
from widelimit._kernels.kernel import Kernel
from widelimit._solvers import dense
from widelimit._solvers.modes import slices
from widelimit._solvers.regression.distinct_rows import DistinctRows, distinct_rows
from widelimit._types import Array
from widelimit._wording import named

RIDGES = np.geomspace(1e-8, 1e2, 41)  # the candidates, relative to the mean eigenvalue
NOTICEABLE = 0.05  # the relative rise in the squared error that is worth a warning


def candidate_ridges(trace: float, rows: DistinctRows) -> Array:
    """The ridges to try, scaled by the mean eigenvalue of a weighted kernel with this trace."""
    return np.asarray((trace / rows.given.copies.sum() or 1.0) * RIDGES)


class LeftOut:
    """Leave-one-out errors and outputs, from the weighted kernel's eigenpairs on the host.

    With R the matrix that maps the targets to the fit's residuals, row i has the residual [Ry]ᵢ/Rᵢᵢ
    when it is left out.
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
        """Each given row's weighted squared error when one copy of it is left out.

        The shape is (rows, ridges).
        """
        given, unfitted = self._rows.given, self.ridges / (self._eigenvalues[:, None] + self.ridges)
        share = given.weights / np.maximum(given.copies, 1) / self._rows.weights[given.places]
        # One minus the leverage of that copy, which has `share` of its distinct row's weight.
        denominators = 1 - share[:, None] + share[:, None] * self._diagonals(unfitted)[given.places]
        total = np.zeros_like(denominators)
        for output, deviations in zip(self._coordinates.T, given.deviations.T, strict=True):
            residuals = self._vectors @ (unfitted * output[:, None]) / self._roots
            total += np.square((deviations[:, None] + residuals[given.places]) / denominators)
        return np.asarray(given.weights[:, None] * total)

    def best_ridge(self) -> float:
        best = int(self.errors().sum(axis=0).argmin())
        if self._rows.given.copies.max() > 1:
            self._warn_if_repeats_mislead(best)
        return float(self.ridges[best])

    def _warn_if_repeats_mislead(self, chosen: int) -> None:
        """Warn if leaving out all of a row's copies together would choose a much better ridge.

        When only one copy is left out, the others stay in the fit, which rewards memorising the
        row.
        """
        whole = copy.copy(self)
        whole._rows = self._rows.as_one_each()
        errors = whole.errors()
        best = errors.sum(axis=0).argmin()
        excess = errors[:, chosen] - errors[:, best]
        noticeable = excess.mean() > NOTICEABLE * errors[:, best].mean()
        if noticeable and excess.mean() > 2 * excess.std() / math.sqrt(len(excess)):
            warn(
                RegimeWarning,
                "Whole numbers in " + named("sample_weight") + " count as repeated rows, so the "
                f"ridge chosen is {self.ridges[chosen]:.2g}. For rows that training lacks, use "
                + named("ridge", float(f"{self.ridges[best]:.2g}"))
                + f", whose error is {excess.mean() / errors[:, chosen].mean():.0%} lower, or a CV "
                "estimator.",
                "sample_weight",
            )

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
