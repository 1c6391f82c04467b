"""Training as a weighted sum of ridge fits, at complex ridges along a hyperbola.

The weights bⱼ(t) are those of an inverse Laplace transform, by the trapezoid rule. Only the upper
half is listed, since the lower is its conjugate:

    residual after the time t at an eigenvalue x = 2 Re Σ bⱼ(t)·zⱼ/(x + zⱼ)
"""

from __future__ import annotations

import math

import numpy as np

from widelimit._descriptions.descent import Clock
from widelimit._types import Array

ANGLE = 0.8
STRIP = 0.7  # of angles to either side, within which the integrand is analytic and bounded


class Contour:
    """The ridges `z` that serve all the steps from `first` to `last`, to about `tolerance`."""

    def __init__(self, clock: Clock, first: float, last: float, tolerance: float) -> None:
        self._clock, digits = clock, math.log(1 / tolerance) + 1
        if clock.discrete:  # a map that takes the negative axis to the stable eigenvalues
            scale, reach = 0.5 / last, 1 / tolerance / (1 - clock.lr / clock.max_lr)
        else:
            scale, reach = 1 / last, digits / first
        spacing = 2 * math.pi * STRIP / digits
        end = math.acosh((1 + reach / scale) / math.sin(ANGLE))
        angles = 1j * np.arange(spacing / 2, end + spacing, spacing) - ANGLE
        w, widths = scale * (1 + np.sin(angles)), scale * np.cos(angles) * spacing / (2 * math.pi)
        if clock.discrete:
            self.z, self._exponents = 2 * w / (1 - w) / clock.rate, 2 * np.arctanh(w)
            self._factors = widths / w / (1 - w)
        else:
            self.z, self._exponents, self._factors = w / clock.rate, w, widths / w

    def weights(self, steps: Array) -> Array:
        """bⱼ, of shape (steps, ridges)."""
        return np.asarray(np.exp(np.multiply.outer(steps, self._exponents)) * self._factors)
