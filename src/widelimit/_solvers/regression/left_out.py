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
NOTICEABLE = 0.05  # a rise in the squared error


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
        best = int(self.errors().sum(axis=0).argmin())
        if self._rows.given.copies.max() > 1:
            self._warn_if_repeats_mislead(best)
        return float(self.ridges[best])

    def _warn_if_repeats_mislead(self, chosen: int) -> None:
        """A row's other copies stay in the fit, which rewards learning it by heart."""
        whole = copy.copy(self)
        whole._rows = self._rows.as_one_each()
        errors = whole.errors()
        best = errors.sum(axis=0).argmin()
        losses = errors[:, chosen] - errors[:, best]
        noticeable = losses.mean() > NOTICEABLE * errors[:, best].mean()
        if noticeable and losses.mean() > 2 * losses.std() / math.sqrt(len(losses)):
            warn(
                RegimeWarning,
                "Whole numbers in " + named("sample_weight") + " count as repeated rows, so the "
                f"ridge chosen is {self.ridges[chosen]:.2g}. For rows that training lacks, use "
                + named("ridge", float(f"{self.ridges[best]:.2g}"))
                + f", whose error is {losses.mean() / errors[:, chosen].mean():.0%} lower, or a CV "
                "estimator.",
                "sample_weight",
            )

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
