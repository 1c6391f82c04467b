"""A Gaussian process's marginal likelihood, and the scale and the noise that maximise it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from widelimit._types import Array

POINTS_PER_DECADE = 4  # how finely the ridge is scanned for the highest maximum
# The least eigenvalue of K + ridge·I must be this many times `Modes.cutoff` to be accurate.
LEAST_VARIANCE_IN_CUTOFFS = 1e3
# A fitted scale stops falling when the noise is this many times the prior's largest eigenvalue.
MOST_RIDGE = 100
LEAST_SCALE = 1e-30  # for targets of unit size; only a constant output reaches it


class Likelihood(NamedTuple):
    """The log marginal likelihood of k outputs, each with the covariance s·(K + ridge·I).

    So the noise is s·ridge, and an output's likelihood is

        −½ Σ labels/s(λ + ridge) − ½ Σ counts·log 2πs(λ + ridge)

    The scale s follows from the ridge, so only the ridge is searched for.

    Attributes:
        labels: Each output's squared length along each mode, of shape (modes, k).
        counts: How many eigenvalues each mode stands for: 1, or the probes' estimate.
        noise: Each output's variance as it was given, or None if they are to be chosen.
        fits_scale: Whether s is the likeliest one, and not 1.
    """

    eigenvalues: Array
    labels: Array
    counts: Array
    noise: Array | None
    fits_scale: bool

    def _scales(self, ridges: Array | float, squares: Array) -> Array:
        """s, given the `squares` Σ labels/(λ + ridge)."""
        if not self.fits_scale:
            return np.ones_like(squares)
        likeliest = np.maximum(squares / self.counts.sum(), LEAST_SCALE)
        if self.noise is None:
            return np.asarray(likeliest)
        return np.asarray(np.divide(self.noise, ridges, out=likeliest, where=self.noise > 0))

    def _squares(self, ridges: Array) -> Array:
        return np.asarray((self.labels / (self.eigenvalues[:, None] + ridges)).sum(axis=0))

    def scales(self, ridges: Array) -> Array:
        """Each output's s, at a ridge for each."""
        return self._scales(ridges, self._squares(ridges))

    def _values(self, ridges: Array, squares: Array) -> Array:
        scales = self._scales(ridges, squares)
        log_determinants = np.log(self.eigenvalues + ridges[..., None]) @ self.counts
        log_determinants = log_determinants + self.counts.sum() * np.log(2 * math.pi * scales)
        return np.asarray(-(squares / scales + log_determinants) / 2)

    def total(self, ridges: Array) -> float:
        """The sum over the outputs, at a ridge for each."""
        return float(self._values(ridges, self._squares(ridges)).sum())

    def _slope(self, log_ridge: float) -> float:
        """Twice the derivative in the ridge's logarithm, for a single output."""
        ridge = math.exp(log_ridge)
        inverses = 1 / (self.eigenvalues + ridge)
        terms, shares = self.labels[:, 0] * inverses, ridge * inverses
        scale = self._scales(ridge, terms.sum(keepdims=True)).item()
        slope = terms @ shares / scale - self.counts @ shares
        if self.fits_scale and self.noise is not None:  # the scale falls as the ridge rises
            slope += self.counts.sum() - terms.sum() / scale
        return float(slope)

    def _peak(self, output: int, low: float, high: float, otherwise: float) -> float:
        """The maximum for one output between two logarithms of the ridge, if there is one."""
        from scipy.optimize import brentq

        noise = None if self.noise is None else self.noise[[output]]
        slope = self._replace(labels=self.labels[:, [output]], noise=noise)._slope
        rises_and_falls = slope(low) > 0 >= slope(high)
        return math.exp(brentq(slope, low, high, xtol=1e-10) if rises_and_falls else otherwise)

    def best_ridges(self, least: float) -> Array:
        """Each output's likeliest ridge, of at least `least`, unless its noise settles it."""
        if self.noise is not None and not (self.fits_scale and self.noise.any()):
            return self.noise
        if self.fits_scale:
            most = MOST_RIDGE * float(self.eigenvalues[-1])
        else:  # no maximum can lie above the labels' squared length
            most = 2 * float(self.labels.sum(axis=0).max())
        most = max(most, 10 * least)
        count = math.ceil(POINTS_PER_DECADE * (math.log10(most) - math.log10(least))) + 1
        grid = np.linspace(math.log(least), math.log(most), count)
        ridges = np.exp(grid)[:, None]
        values = self._values(ridges, 1 / (self.eigenvalues + ridges) @ self.labels)
        best = [
            self._peak(
                output, grid[max(place - 1, 0)], grid[min(place + 1, count - 1)], grid[place]
            )
            for output, place in enumerate(values.argmax(axis=0))
        ]
        return np.array(best) if self.noise is None else np.where(self.noise > 0, best, 0)
