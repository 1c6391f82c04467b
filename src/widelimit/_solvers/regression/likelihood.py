"""A Gaussian process's marginal likelihood, as a function of the noise."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from widelimit._types import Array

POINTS_PER_DECADE = 4  # how finely the noise is scanned for maxima
# The least eigenvalue of K + noise·I must be this many times `Modes.cutoff` to be accurate.
LEAST_VARIANCE_IN_CUTOFFS = 1e3


class Likelihood(NamedTuple):
    """The log marginal likelihood, as a function of the noise variance s.

    With k outputs, it is −½ Σ labels/(λ + s) − (k/2) Σ counts·log 2π(λ + s).

    Attributes:
        labels: The targets' squared length along each mode.
        counts: How many eigenvalues each mode stands for: 1, or the probes' estimate.
        duplicates: The number of repeated rows if they all repeat their targets too, and otherwise
            0. Each adds −(k/2) log s, which is unbounded, so the best noise is found without them.
    """

    eigenvalues: Array
    labels: Array
    counts: Array
    outputs: int
    duplicates: int = 0

    def at(self, noise: float) -> float:
        variances = self.eigenvalues + noise
        log_determinant = self.outputs * self.counts @ np.log(2 * math.pi * variances)
        return -float(self.labels @ (1 / variances) + log_determinant) / 2

    def _slope(self, log_noise: float) -> float:
        """Twice the derivative in log s, without the duplicates' term."""
        noise = math.exp(log_noise)
        inverses = 1 / (self.eigenvalues + noise)
        shares = noise * inverses
        return float(
            (self.labels * inverses) @ shares
            - self.outputs * (self.counts @ shares - self.duplicates)
        )

    def best_noise(self, least: float) -> float:
        """The noise, of at least `least`, with the highest likelihood.

        It scans for every local maximum. None can lie above the labels' squared length.
        """
        from scipy.optimize import brentq

        most = max(10 * least, 2 * float(self.labels.sum()) / self.outputs)
        count = math.ceil(POINTS_PER_DECADE * math.log10(most / least)) + 1
        grid = np.linspace(math.log(least), math.log(most), count)
        rising = np.array([self._slope(point) > 0 for point in grid])
        peaks = [
            math.exp(brentq(self._slope, grid[place], grid[place + 1], xtol=1e-12))
            for place in np.flatnonzero(rising[:-1] & ~rising[1:])
        ]
        return max(
            [least, *peaks],
            key=lambda s: self.at(s) + self.outputs * self.duplicates * math.log(s) / 2,
        )
