"""The edge of chaos, where depth neither merges nearby inputs nor drives them apart."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from widelimit import _checks
from widelimit._descriptions.activation import as_activation, nonlinearity
from widelimit._descriptions.network import ActivationLike
from widelimit._descriptions.nonlinearity import Nonlinearity
from widelimit._errors import InputError
from widelimit._wording import named

# The scale √q is scanned from SMALLEST_SCALE to REACH·(1 + bias_std), by factors of SCALE_STEP.
SMALLEST_SCALE, REACH = 1e-4, 1e3
SCALE_STEP = 1.1
LARGEST_BIAS = 1e100  # beyond this, the variances could overflow
ROUNDING = 1e-13  # the share of q below which a difference in variance counts as zero


def _mean_squares(activation: Nonlinearity, scale: float) -> tuple[float, float, float]:
    """E σ², E σ′², and q·E σ′² − E σ² without cancellation, at the variance q = scale²."""
    found = activation.expand(np.array([scale]), 32)
    slope, bend = found.slope_terms[0, :2].tolist()
    slope_variance = bend * bend + float(found.slope_residual[0])
    rest = float(found.mean[0] ** 2 + found.nonlinear_variance[0])
    linear = (scale * slope) ** 2
    return linear + rest, slope * slope + slope_variance, scale * scale * slope_variance - rest


def _at_zero_variance(activation: Nonlinearity) -> Iterator[tuple[float, bool]]:
    """Yield the critical w for the fixed point q = 0, if there is one, and whether it attracts."""
    slope_power = float(np.square(activation.slope(np.array([-1e-13, 1e-13]))).mean())
    if slope_power > 1e-20 and activation.value(np.zeros(1))[0] == 0:
        scale = 0.01
        attracts = _mean_squares(activation, scale)[0] <= (1 + 1e-9) * scale * scale * slope_power
        yield slope_power**-0.5, attracts


def _candidates(activation: Nonlinearity, bias_std: float) -> Iterator[tuple[float, bool]]:
    """Each w with w² E σ′² = 1 at a fixed point, and whether depth leads to that point."""
    from scipy.optimize import brentq

    def excess(scale: float) -> float:
        """The b² that would make scale² such a fixed point, less the b² that was given."""
        _, slope_power, gap = _mean_squares(activation, scale)
        return (gap / slope_power if slope_power else -1.0) - bias_std**2 - ROUNDING * scale**2

    low = max(bias_std / SCALE_STEP, SMALLEST_SCALE)
    before = excess(low)
    if not bias_std or before > 0:  # the bias is too small to tell from none
        yield from _at_zero_variance(activation)
    while low < REACH * (1 + bias_std):
        high = low * SCALE_STEP
        if ((after := excess(high)) > 0) != (before > 0):
            scale = brentq(excess, low, high, xtol=1e-300, rtol=1e-13)
            gain = 1 / _mean_squares(activation, scale)[1]
            above, below = (_mean_squares(activation, scale * (1 + h))[0] for h in (1e-3, -1e-3))
            # The fixed point attracts if the slope of q ↦ w² E σ² is at most 1 in size.
            yield math.sqrt(gain), abs(gain * (above - below)) <= (1 + 1e-9) * 4e-3 * scale**2
        low, before = high, after


def critical_weight_std(activation: ActivationLike, bias_std: float = 0.0) -> float:
    """The `weight_std` w at the edge of chaos. With b = `bias_std` and z ~ N(0, q),

        q = w² E σ(z)² + b²        w² E σ′(z)² = 1

    and the variance of a deep network must tend to that q.

    Raises:
        InputError: If there is no such w, as for ReLU with a bias, or for softplus.

    >>> round(wl.critical_weight_std("relu") ** 2, 9), round(wl.critical_weight_std("tanh", 0.3), 3)
    (2.0, 1.396)
    """
    function, bias = nonlinearity(as_activation(activation)), _checks.number(bias_std, "bias_std")
    if bias > LARGEST_BIAS:
        raise InputError(named("bias_std", bias) + f" is too large. Use at most {LARGEST_BIAS:g}.")
    function.require_derivative()
    repelling = None
    for weight_std, attracts in _candidates(function, bias):
        if attracts:
            return weight_std
        repelling = weight_std
    opening = f"{function.name!r} has no edge of chaos at " + named("bias_std", bias)
    if repelling:
        raise InputError(
            opening + f". Both conditions hold at weight_std={repelling:.6g}, but depth drives the "
            "variance away from that fixed point. Try a larger bias, or 'relu' or 'tanh'.",
            argument="activation",
        )
    unbiased = any(attracts for _, attracts in _at_zero_variance(function))
    raise InputError(
        opening
        + ": its variance has no fixed point where w² E σ′² = 1. Use "
        + (named("bias_std", 0) + ", or " if unbiased else "")
        + "an activation such as 'tanh', which has one at every bias.",
        argument="bias_std" if unbiased else "activation",
    )
