"""Kinks and derivatives of a black-box function, from piecewise Chebyshev fits."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from widelimit._errors import InputError
from widelimit._types import Array

Function = Callable[[Array], Array]

SEARCH_REACH = 64.0  # kinks are searched for where |x| is below this
TERMS = 17  # Chebyshev coefficients in each piece
TOLERANCE = 1e-14  # a piece fits once its last coefficients are this small, relative to the values
NARROWEST = 1e-12  # the half-width at which bisection stops, relative to max(1, |x|)
KINK_WIDTH = 1e-3  # a fit that needs narrower pieces than this has met a kink
MAX_PIECES = 50_000  # a function that needs more is refused as too noisy
STEEP_WIDTH = 0.05  # a bend that needs narrower pieces than this can slip between quadrature nodes
STEEP_TOLERANCE = 1e-10  # replaces TOLERANCE in the search for such bends
MAX_STEEP_POINTS = 64  # a function that needs more breakpoints for its bends gets none


class Pieces(NamedTuple):
    """A piecewise polynomial: the ends of its intervals, in order, and Chebyshev coefficients."""

    left: Array
    right: Array
    coefficients: Array


def _typical_size(function: Function) -> float:
    """Return the function's magnitude near zero, which sets the floor for absolute errors."""
    points = np.linspace(-1, 1, 33)
    return float(np.abs(function(points)).max() + 1e-3 * np.abs(function(8 * points)).max())


def _fit(function: Function, edges: Array, nodes: Array, tolerance: float = TOLERANCE) -> Pieces:
    """Bisect the intervals between `edges` until a polynomial matches the function on each.

    `nodes` are the interpolation points on [−1, 1].
    """
    to_coefficients = np.linalg.inv(chebyshev.chebvander(nodes, TERMS - 1)).T
    floor = _typical_size(function)
    left, right = edges[:-1], edges[1:]
    finished = []
    count = 0
    while len(left):
        centre, radius = (left + right) / 2, (right - left) / 2
        values = function((centre[:, None] + radius[:, None] * nodes).ravel()).reshape(-1, TERMS)
        coefficients = values @ to_coefficients
        argument_rounding = np.ptp(values, axis=1) * np.minimum(np.abs(centre) / radius, 1e9)
        noise = tolerance * (np.abs(values).max(axis=1) + floor + 0.1 * argument_rounding)
        done = np.abs(coefficients[:, -3:]).max(axis=1) <= noise
        done |= radius < NARROWEST * np.maximum(1, np.abs(centre))
        coefficients[np.abs(coefficients) < 0.05 * noise[:, None]] = 0
        finished.append((left[done], right[done], coefficients[done]))
        left, right = np.r_[left[~done], centre[~done]], np.r_[centre[~done], right[~done]]
        count += len(left)
        if count > MAX_PIECES:
            raise InputError(
                "The activation is too noisy or too rough for its kinks and derivative to be found "
                "numerically. Compute it in float64, or pass Activation(fn, derivative, "
                "kinks=...).",
                argument="activation",
            )
    left, right, coefficients = (np.concatenate(part) for part in zip(*finished, strict=True))
    order = np.argsort(left)
    return Pieces(left[order], right[order], coefficients[order])


def _simplest_near(point: float, margin: float) -> float:
    """Return the number with the fewest decimals that is within `margin` of `point`."""
    candidates = (round(point, digits) + 0.0 for digits in range(17))
    return next((short for short in candidates if abs(short - point) <= margin), point)


def find_kinks(function: Function) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the points where the function is not smooth, and those of them where it jumps."""
    # The offset keeps round numbers, where kinks usually are, off the pieces' edges.
    edges = np.linspace(-SEARCH_REACH, SEARCH_REACH, 33) + 1 / math.e
    left, right, _ = _fit(function, edges, chebyshev.chebpts2(TERMS))
    widths = right - left
    narrow = np.flatnonzero(widths < KINK_WIDTH)
    kinks, jumps = [], []
    for run in np.split(narrow, np.flatnonzero(np.diff(narrow) > 1) + 1) if len(narrow) else ():
        best = run[np.argmin(widths[run])]
        kink = _simplest_near(float(left[best] + right[best]) / 2, 2 * widths[best])
        kinks.append(kink)
        # Across a jump the rise does not shrink with the interval.
        near, far = np.diff(function(kink + np.array([-1e-9, 1e-9, -1e-7, 1e-7])))[::2]
        if abs(near) > max(0.05 * abs(far), 1e-6 * _typical_size(function)):
            jumps.append(kink)
    return tuple(kinks), tuple(jumps)


def find_steep_points(function: Function, kinks: Sequence[float]) -> tuple[float, ...]:
    """Return breakpoints for quadrature around each narrow bend between the kinks.

    Their spacing shrinks about 16-fold at a time towards the bend. A function that bends everywhere
    gets none, since adaptive quadrature cannot overlook that.
    """
    edges = np.unique(np.r_[np.arange(-64, 65, 4), np.arange(-64, 65) / 8, kinks])
    left, right, _ = _fit(function, edges, chebyshev.chebpts2(TERMS), STEEP_TOLERANCE)
    widths = right - left
    halved = ~(np.isin(left, edges) & np.isin(right, edges))
    narrow = np.flatnonzero((widths < STEEP_WIDTH) & halved)
    points: set[float] = set()
    for run in np.split(narrow, np.flatnonzero(np.diff(narrow) > 1) + 1) if len(narrow) else ():
        best = run[np.argmin(widths[run])]
        if widths[best] > 100 * NARROWEST * max(1, abs(left[best])):  # or else it is a jump
            chosen = np.r_[run[0], run[(run - best) % 4 == 0]]
            points.update(left[chosen].tolist(), [float(right[run[-1]])])
    return tuple(sorted(points)) if len(points) <= MAX_STEEP_POINTS else ()


class NumericalDerivative:
    """The derivative of a fit between the kinks, good to about 1e-11 of the function's size."""

    def __init__(self, function: Function, kinks: Sequence[float]) -> None:
        self._function = function
        self._kinks = kinks
        self._fits: dict[int, Pieces] = {}

    def _fit_within(self, power: int) -> Pieces:
        """Return the derivative's pieces for |x| ≤ 2**power, with coefficients in columns."""
        if power not in self._fits:
            radii = 2.0 ** np.arange(power + 1)
            kinks = [kink for kink in self._kinks if abs(kink) < radii[-1]]
            edges = np.unique(np.r_[-radii, radii, kinks])
            left, right, values = _fit(self._function, edges, chebyshev.chebpts1(TERMS))
            slopes = chebyshev.chebder(values.T) * (2 / (right - left))
            self._fits[power] = Pieces(left, right, slopes)
        return self._fits[power]

    def __call__(self, points: Array) -> Array:
        reach = max(SEARCH_REACH, float(np.abs(points).max(initial=0)))
        left, right, slopes = self._fit_within(math.ceil(math.log2(reach)))
        piece = np.minimum(np.searchsorted(right, points), len(right) - 1)
        twice = (2 * points - (left + right)[piece]) * (2 / (right - left))[piece]
        upper, lower = np.zeros_like(points), np.zeros_like(points)
        degree = np.flatnonzero(slopes.any(axis=1)).max(initial=0)
        for row in slopes[degree:0:-1]:  # Clenshaw's recurrence, without a gather of all terms
            upper, lower = row[piece] + twice * upper - lower, upper
        result: Array = slopes[0][piece] + twice / 2 * upper - lower
        return result
