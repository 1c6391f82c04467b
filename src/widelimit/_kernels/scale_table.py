"""An activation's Hermite coefficients at the scales of many rows.

They are analytic in the logarithm of the scale, so a few dozen quadratures and an interpolant
serve any number of rows.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from widelimit._descriptions.nonlinearity import Nonlinearity
from widelimit._runtime.threads import stop_if_cancelled
from widelimit._types import Array

NODES = chebyshev.chebpts1(24)
WIDEST_PIECE = 1.2  # the widest range of log(scale) that one interpolant starts with
TOLERANCE = 1e-12  # bounds an interpolant's last two coefficients, relative to τ·√E σ′²

# The columns of a table, at the scale τ: E σ, the standard deviation of σ, τ·√E σ′², and then the
# Hermite coefficients from order 1.
MEAN, DEVIATION, SLOPE_NORM, TERMS = range(4)


class _Piece(NamedTuple):
    """The table over one range of scales, as exact values or as a Chebyshev interpolant."""

    scales: Array  # those that it serves, ascending
    values: Array  # at those scales, or else Chebyshev coefficients
    interpolated: bool

    def at(self, scales: Array) -> Array:
        if not self.interpolated:
            return self.values[np.searchsorted(self.scales, scales)]
        places = (
            2 * np.log(scales / self.scales[0]) / math.log(self.scales[-1] / self.scales[0]) - 1
        )
        result: Array = chebyshev.chebvander(places, len(NODES) - 1) @ self.values
        return result


class ScaleTable:
    """An activation's moments and first `order` Hermite coefficients, at the given scales."""

    def __init__(self, activation: Nonlinearity, scales: Array, order: int) -> None:
        self._activation = activation
        self._order = order
        distinct = np.unique(scales[scales > 0])
        self._pieces: list[_Piece] = []
        if len(distinct):
            self._cover(distinct, math.ceil(math.log(distinct[-1] / distinct[0]) / WIDEST_PIECE))

    def _direct(self, scales: Array) -> Array:
        """The table's rows at these scales, by quadrature."""
        stop_if_cancelled()
        found = self._activation.expand(scales, self._order)
        terms = scales[:, None] * found.slope_terms / np.sqrt(np.arange(1, self._order + 1))
        deviation = np.sqrt(np.square(terms[:, 0]) + found.nonlinear_variance)
        slope_power = np.square(found.slope_terms[:, :2]).sum(axis=1) + found.slope_residual
        # With a jump only the CK is taken, and any finite number serves.
        norm = deviation if self._activation.jumps else scales * np.sqrt(slope_power)
        return np.column_stack([found.mean, deviation, norm, terms])

    def _cover(self, scales: Array, parts: int) -> None:
        """Add pieces for these ascending scales, split into `parts` equal ranges of log(scale).

        A range is halved until its interpolant is accurate, or it has so few scales that they are
        computed directly.
        """
        if len(scales) <= len(NODES):
            if len(scales):
                self._pieces.append(_Piece(scales, self._direct(scales), interpolated=False))
            return
        span = scales[-1] / scales[0]
        if parts > 1:
            cuts = np.searchsorted(scales, scales[0] * span ** (np.arange(1, parts) / parts))
            for part in np.split(scales, cuts.clip(1, len(scales) - 1)):
                self._cover(part, 1)
            return
        values = self._direct(scales[0] * span ** ((NODES + 1) / 2))
        fit = np.linalg.solve(chebyshev.chebvander(NODES, len(NODES) - 1), values)
        allowed = TOLERANCE * values[:, SLOPE_NORM].min() + 4e-16 * np.abs(values[:, MEAN]).max()
        if np.abs(fit[-2:]).max() <= allowed:
            self._pieces.append(_Piece(scales, fit, interpolated=True))
        else:
            self._cover(scales, 2)

    def at(self, scales: Array) -> Array:
        """A row of the columns above for each scale, which must be among the table's own."""
        result = np.zeros((len(scales), TERMS + self._order))
        result[scales == 0, MEAN] = self._activation.value(np.zeros(1))
        for piece in self._pieces:
            inside = (scales >= piece.scales[0]) & (scales <= piece.scales[-1])
            result[inside] = piece.at(scales[inside])
        return result
