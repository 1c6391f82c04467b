"""A layer's expectations (see recursion.py) for activations without a closed form."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from widelimit import _core
from widelimit._descriptions.nonlinearity import Nonlinearity
from widelimit._errors import AccuracyWarning, warn
from widelimit._theory.recursion import Expectations
from widelimit._types import Array
from widelimit._wording import named

SERIES_ORDERS = (128, 2048)  # the numbers of Hermite terms to try, before conditioning instead
NEGLIGIBLE = 1e-15  # a series is long enough when order²·ρ^order is below this
CLOSEST_RESOLVED = 1e-13  # the smallest d/k at which `_by_conditioning` is accurate
PANEL_NODES = 8  # of the fixed rule for the terms of second order, which need only a few digits


def numerical_expectations(activation: Nonlinearity, k: float, d: float) -> Expectations:
    """The expectations at the covariance k and the variance k + d.

    They come from Mehler's series in ρ = k/(k + d), or by conditioning if ρ is too near 1 for that.
    """
    q = k + d
    scale = np.array([math.sqrt(q)])
    for order in SERIES_ORDERS if k else (32,):
        found = activation.expand(scale, order)
        mean, terms = float(found.mean[0]), np.square(found.slope_terms[0])
        ended = bool(found.ended[0])
        if ended or order * order * (k / q) ** order < NEGLIGIBLE:
            break
    else:
        order = 0
    slopes = found.slope_terms[0]
    mean_shift = mean * float(slopes[1]) / (2 * math.sqrt(q))
    growths = _growths(activation, mean, q)
    if not order:
        first, second = _by_conditioning(activation, mean, k, d)
        return mean, *first, mean_shift, *second, *growths
    # For terms past the last, ρʲ is negligible, so they count only towards the remainders.
    orders = np.arange(1, order + 1)
    tail = 0 if ended else float(found.nonlinear_variance[0] - q * (terms[1:] / orders[1:]).sum())
    slope_tail = (
        0 if ended or activation.jumps else float(found.slope_residual[0] - terms[2:].sum())
    )
    rho, gap = k / q, d / q
    powers = rho ** (orders - 1)
    rates = np.append(0, orders * powers)  # the derivative of ρʲ, from j = 0
    taylor = gap * gap * np.append(0, np.cumsum(rates[:-1]))  # 1 − ρʲ − jρʲ⁻¹(1 − ρ)
    return (
        mean,
        k * float(terms @ (powers / orders)),
        float(terms @ powers),
        gap * float(terms @ rates[:-1]),
        q * float(terms @ (taylor[1:] / orders)) + max(tail, 0),
        float(terms @ taylor[:-1]) + max(slope_tail, 0),
        mean_shift,
        *_shifts_by_series(slopes, powers, gap),
        *growths,
    )


def _shifts_by_series(slopes: Array, powers: Array, gap: float) -> tuple[float, ...]:
    """The expectations from the covariance's shift to the twist, from σ′'s series and each ρʲ.

    A derivative by one input's variance is half of a second derivative of σ at that input.
    """
    roots = np.sqrt(np.arange(1, len(slopes)))
    second = roots * slopes[1:]  # the series of τσ″, and so on
    third = roots[:-1] * second[1:]
    fourth = roots[:-2] * third[1:]
    return (
        float((slopes[:-2] / roots[:-1] * second[1:]) @ powers[1:-1]) / 2,
        gap * float((slopes[:-2] * third) @ powers[:-2]) / 2,
        gap * gap * float((second[:-2] * fourth) @ powers[:-3]) / 2,
        gap * gap * float((third * third) @ powers[:-2]),
    )


def _growths(activation: Nonlinearity, mean: float, q: float) -> tuple[float, float]:
    """dVar σ/dq and q·dD(q)/dq, from q·dE f/dq = E[(ξ² − 1) f]/2."""
    placement = np.array([[0, math.sqrt(q)]])

    def of_square(function: Callable[[Array], Array], centre: float) -> float:
        def square(x: Array) -> Array:
            return np.square(function(x) - centre)

        found = _core.hermite(square, activation.breakpoints, placement, 2, 1)
        return float(found[0, 2]) / math.sqrt(2)

    slope_growth = 0.0 if activation.jumps else of_square(activation.slope, 0.0)
    return of_square(activation.value, mean) / q, slope_growth


def _by_conditioning(
    activation: Nonlinearity, mean: float, k: float, d: float
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """For nearly parallel inputs, the expectations from the covariance to the slope's remainder,
    and those from the covariance's shift to the twist.

    Each input is √k·z + √d·ξ, where they share z and each has its own ξ. It expands the activation
    in ξ for a given z, and integrates over z.
    """
    if d < CLOSEST_RESOLVED * k:
        warn(
            AccuracyWarning,
            (
                f"This deep in the network, inputs to {activation.name!r} are too nearly "
                "parallel to resolve, so alpha0, alpha1, beta0 and beta1 may be inaccurate. "
                "Use fewer layers, a smaller "
                + named("bias_std")
                + " or a larger "
                + named("weight_std")
                + "."
            ),
        )
    resolved = max(d, CLOSEST_RESOLVED * k)
    shared, own = math.sqrt(k), math.sqrt(resolved)

    def given_shared(z: Array) -> Array:
        found = activation.expand(np.full_like(z, own), 2, shared * z)
        slopes = np.square(found.slope_terms).T
        values = [
            np.square(found.mean - mean),
            *slopes,
            found.nonlinear_variance,
            np.zeros_like(z) if activation.jumps else found.slope_residual,
        ]
        result: Array = np.array(values) * np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
        return result

    # The first mesh in z follows the normal density, the activation's own scale, and each kink.
    offsets = np.array([0, 1, 3, 9])
    marks = [np.array([0, 2, 4, 6, 9, 14, 25]), np.array([1, 4, 16]) / shared]
    points = [sign * mark for mark in marks for sign in (1, -1)]
    points += [
        (kink + sign * own * offsets) / shared
        for kink in activation.breakpoints
        for sign in (1, -1)
    ]
    mesh = np.unique(np.clip(np.concatenate(points), -25, 25))
    values, error = _core.integrate(given_shared, mesh.tolist(), 5, 1e-11)
    covariance, slope, bend, remainder, slope_remainder = values.tolist()
    # Rounding in the remainders, which are of order (d/k)², matters only in proportion to them.
    activation.report_error(error * min(1, resolved / k * 10), shared)
    shrink = d / resolved  # if d was raised, scale the results back by their orders in d
    nodes, weights = np.polynomial.legendre.leggauss(PANEL_NODES)
    halves = np.diff(mesh)[:, None] / 2
    z = (mesh[:-1, None] + halves * (1 + nodes)).ravel()
    weights = (halves * weights).ravel() * np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    found = activation.expand(np.full_like(z, own), 4, shared * z)
    first, second, third, fourth = (found.slope_terms * np.sqrt([1, 1, 2, 6])).T
    return (covariance, slope, bend * shrink, remainder * shrink**2, slope_remainder * shrink**2), (
        float(weights @ ((found.mean - mean) * second)) / (2 * own),
        float(weights @ (first * third)) / 2 * shrink,
        float(weights @ (second * fourth)) / 2 * shrink**2,
        float(weights @ (third * third)) * shrink**2,
    )
