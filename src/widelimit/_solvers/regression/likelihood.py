"""A Gaussian process's marginal likelihood, as a function of the noise."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from widelimit._types import Array

POINTS_PER_DECADE = 4
RESOLVED = 1e3  # times the level of rounding, that the smallest variance must be to keep its digits


class Likelihood(NamedTuple):
    """−½ Σ labels/(λ + s) − (k/2) Σ counts·log 2π(λ + s), for the noise variance s.

    Attributes:
        labels: The targets' squared length along each mode.
        counts: How many eigenvalues each mode stands for: 1, or the probes' estimate.
        twins: Rows that repeat another with its targets, if all repeats do. Each adds −(k/2) log s,
            which has no bound, so the best noise is found without them.
    """

    eigenvalues: Array
    labels: Array
    counts: Array
    outputs: int
    twins: int = 0

    def at(self, noise: float) -> float:
        variances = self.eigenvalues + noise
        volume = self.outputs * self.counts @ np.log(2 * math.pi * variances)
        return -float(self.labels @ (1 / variances) + volume) / 2

    def _slope(self, log_noise: float) -> float:
        noise = math.exp(log_noise)
        inverses = 1 / (self.eigenvalues + noise)
        shares = noise * inverses
        return float(
            (self.labels * inverses) @ shares - self.outputs * (self.counts @ shares - self.twins)
        )

    def best_noise(self, least: float) -> float:
        """The highest of the maxima from `least` up. None lies above the labels' squared length."""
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
            [least, *peaks], key=lambda s: self.at(s) + self.outputs * self.twins * math.log(s) / 2
        )
