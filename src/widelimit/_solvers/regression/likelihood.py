"""A Gaussian process's marginal likelihood, and the scale and the noise that maximise it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from widelimit._types import Array

POINTS_PER_DECADE = 4  # how finely the ridge is scanned for the highest maximum
# A fitted scale stops falling when the noise is this many times the prior's largest eigenvalue.
MOST_RIDGE = 100
LEAST_SCALE = 1e-30  # for targets of unit size; only a constant output reaches it


class Prior(NamedTuple):
    """k outputs on n rows, each with the covariance s·(K + ridge·I), so that its noise is s·ridge.

    The scale s follows from the ridge, so only the ridge is searched for. The methods take a ridge
    for each output, and its `squares` yᵀ(K + ridge·I)⁻¹y.

    Attributes:
        noise: Each output's variance as it was given, or None if they are to be chosen.
        fits_scale: Whether s is the likeliest one, and not 1.
    """

    n: int
    noise: Array | None
    fits_scale: bool

    @property
    def given_ridges(self) -> Array | None:
        """The ridges, if the noise settles them."""
        is_open = self.noise is None or (self.fits_scale and self.noise.any())
        return None if is_open else self.noise

    def of_output(self, output: int) -> Prior:
        return self if self.noise is None else self._replace(noise=self.noise[[output]])

    def scales(self, ridges: Array | float, squares: Array) -> Array:
        if not self.fits_scale:
            return np.ones_like(squares)
        likeliest = np.maximum(squares / self.n, LEAST_SCALE)
        if self.noise is None:
            return np.asarray(likeliest)
        return np.asarray(np.divide(self.noise, ridges, out=likeliest, where=self.noise > 0))

    def log_likelihoods(
        self, ridges: Array | float, squares: Array, log_determinants: Array | float
    ) -> Array:
        """`log_determinants` are those of K + ridge·I."""
        scales = self.scales(ridges, squares)
        of_scales = self.n * np.log(2 * math.pi * scales)
        return np.asarray(-(squares / scales + log_determinants + of_scales) / 2)


class Likelihood(NamedTuple):
    """The log marginal likelihood at any ridge, from the kernel's modes.

    Attributes:
        labels: Each output's squared length along each mode, of shape (modes, k).
        counts: How many eigenvalues each mode stands for: 1, or the probes' estimate.
    """

    eigenvalues: Array
    labels: Array
    counts: Array
    prior: Prior

    def squares(self, ridges: Array) -> Array:
        return np.asarray((self.labels / (self.eigenvalues[:, None] + ridges)).sum(axis=0))

    def scales(self, ridges: Array) -> Array:
        """Each output's s, at a ridge for each."""
        return self.prior.scales(ridges, self.squares(ridges))

    def _values(self, ridges: Array, squares: Array) -> Array:
        log_determinants = np.log(self.eigenvalues + ridges[..., None]) @ self.counts
        return self.prior.log_likelihoods(ridges, squares, log_determinants)

    def total(self, ridges: Array) -> float:
        """The sum over the outputs, at a ridge for each."""
        return float(self._values(ridges, self.squares(ridges)).sum())

    def _slope(self, log_ridge: float) -> float:
        """Twice the derivative in the ridge's logarithm, for a single output."""
        ridge = math.exp(log_ridge)
        inverses = 1 / (self.eigenvalues + ridge)
        terms, shares = self.labels[:, 0] * inverses, ridge * inverses
        scale = self.prior.scales(ridge, terms.sum(keepdims=True)).item()
        slope = terms @ shares / scale - self.counts @ shares
        if (
            self.prior.fits_scale and self.prior.noise is not None
        ):  # the scale falls as the ridge rises
            slope += self.counts.sum() - terms.sum() / scale
        return float(slope)

    def _peak(self, output: int, low: float, high: float, otherwise: float) -> float:
        """The maximum for one output between two logarithms of the ridge, if there is one."""
        from scipy.optimize import brentq

        slope = self._replace(
            labels=self.labels[:, [output]], prior=self.prior.of_output(output)
        )._slope
        rises_and_falls = slope(low) > 0 >= slope(high)
        return math.exp(brentq(slope, low, high, xtol=1e-10) if rises_and_falls else otherwise)

    def best_ridges(self, least: float) -> Array:
        """Each output's likeliest ridge, of at least `least`, unless its noise settles it."""
        if (given := self.prior.given_ridges) is not None:
            return given
        if self.prior.fits_scale:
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
        noise = self.prior.noise
        return np.array(best) if noise is None else np.where(noise > 0, best, 0)
