"""Recognising a function that is piecewise linear, except perhaps for an exponential left tail.

ReLU6, hardtanh, ELU, SELU and the sign are of this kind, and their kernels have closed forms. Such
a function is written as a sum of hinges, each a row (side, edge, offset, slope, rate). With y =
side·x, a hinge is (offset + slope·y)·exp(rate·y) where y < edge, and zero elsewhere.
cpp/integrals/hinges.hpp computes with them.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from widelimit._descriptions.piecewise import Function
from widelimit._types import Array

MAX_KINKS = 8  # the closed form's cost grows as the square of their number
TOLERANCE = 2e-14  # the relative error within which the hinges must match the function
# The match is checked at these distances from each end of a piece, as fractions of its length.
DISTANCES = np.geomspace(1e-9, 1, 200)


def _fit_line(function: Function, left: float, right: float) -> Array:
    """Return the offset and the slope of the line through two inner points of an interval."""
    points = left + (right - left) * np.array([0.25, 0.75])
    values = function(points)
    slope = (values[1] - values[0]) / (points[1] - points[0])
    return np.array([values[0] - slope * points[0], slope])


def _fit_exponential_tail(function: Function, edge: float) -> tuple[float, float, float] | None:
    """Fit a + c·exp(d·x) to three points left of `edge`. Return (a, c, d), or None unless d > 0."""
    points = edge - np.array([2.25, 1.25, 0.25])
    values = function(points)
    low, high = np.diff(values)
    if not (low and 1.01 < high / low < 1e4):
        return None
    rate, excess = math.log(high / low), high * high / (high - low)
    return values[2] - excess, excess * float(np.exp(-rate * points[2])), rate


def _evaluate(hinges: Array, points: Array) -> Array:
    """Return the sum of the hinges at each point."""
    side, edge, offset, slope, rate = hinges.T[:, :, None]
    y = side * points
    result: Array = ((y < edge) * (offset + slope * y) * np.exp(rate * np.minimum(y, edge))).sum(0)
    return result


def as_hinges(function: Function, kinks: Sequence[float], reach: float) -> Array | None:
    """Return hinges that sum to the function from −reach to reach, or None if none are found.

    Each kink's hinge is non-zero only on the side of the kink that is away from zero.
    """
    if not 0 < len(kinks) <= MAX_KINKS:
        return None
    ends = [kinks[0] - 4, *kinks, kinks[-1] + 4]
    lines = [_fit_line(function, *pair) for pair in itertools.pairwise(ends)]
    rows = []
    with np.errstate(all="ignore"):
        if tail := _fit_exponential_tail(function, kinks[0]):
            lines[0] = np.array([tail[0], 0])
            rows.append([1, kinks[0], tail[1], 0, tail[2]])
        if 0 not in kinks:
            # The line through zero's piece, as a hinge that is active everywhere.
            rows.append([1, 1e300, *lines[np.searchsorted(kinks, 0)], 0])
        # A hinge adds the change of line at its kink. At zero, each side gets its whole line.
        for kink, (below, above) in zip(kinks, itertools.pairwise(lines), strict=True):
            if kink <= 0:
                rows.append([1, kink, *(below - above * bool(kink)), 0])
            if kink >= 0:
                rows.append([-1, -kink, *(above - below * bool(kink)) * [1, -1], 0])
        hinges = np.array(rows)
        ends[0], ends[-1] = min(ends[0], -reach), max(ends[-1], reach)
        shares = np.r_[DISTANCES[:-1], 1 - DISTANCES[:-1], np.linspace(0, 1, 200)[1:-1]]
        points = np.concatenate([a + (b - a) * shares for a, b in itertools.pairwise(ends)])
        allowed = TOLERANCE * np.abs(lines).max() * (1 + np.abs(points))
        fits = np.all(np.abs(_evaluate(hinges, points) - function(points)) <= allowed)
    return hinges[hinges[:, 2:4].any(axis=1)] if fits else None
