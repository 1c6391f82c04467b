"""A `WidthCurve`: the scores at the widths that were asked for, and the landmarks of the curve."""

from __future__ import annotations

import math
from typing import Protocol

import numpy as np

from widelimit._descriptions.layers import Layers
from widelimit._results.sizes import WidthCurve
from widelimit._solvers.sizes.widths import ByWidth
from widelimit._types import Array

ROUNDING = 1e-12  # of the targets' mean square
CLOSE = 1.05  # times the loss at infinite width
CLEAR_PEAK = 1.01  # times the least loss on either side
# Widths as multiples of the peak's. The default ones are for plots and tables. Landmarks are
# sought among the scanned ones.
NEAR_PEAK = [0.6, 0.8, 0.9, 0.97, 1.03, 1.1, 1.25, 1.6]
DEFAULT = np.r_[2 ** np.arange(-6, -0.9, 0.5), NEAR_PEAK, 2 ** np.arange(1, 6.1, 0.5)]
SCANNED = np.r_[2 ** np.arange(-10, -2, 0.5), 2 ** np.arange(-2, 3, 0.125), 2 ** np.arange(3, 21)]


def _whole(widths: Array) -> Array:
    return np.unique(np.maximum(widths.round(), 1)).astype(np.int64)


def _rounded_up(width: float) -> int:
    """Keep two digits, which is all that the scan supports."""
    unit = 10 ** max(math.floor(math.log10(width)) - 1, 0)
    return int(math.ceil(width / unit) * unit)


def _peak(widths: Array, losses: Array) -> int | None:
    """Return the width at which the loss stands highest above the valleys on both its sides."""
    valleys = np.maximum(np.minimum.accumulate(losses), np.minimum.accumulate(losses[::-1])[::-1])
    if np.isinf(losses).any():
        return int(widths[losses.argmax()])
    heights = losses - CLEAR_PEAK * valleys
    return int(widths[heights.argmax()]) if heights.max() > 0 else None


def _enough(widths: Array, losses: Array, limit: float) -> int | None:
    """Return the width from which on the loss is close to the `limit`, or below it."""
    above = np.flatnonzero(losses > CLOSE * limit)
    if not len(above):
        return int(widths[0])
    if (last := above[-1]) == len(widths) - 1:
        return None
    if math.isinf(losses[last]):
        return int(widths[last + 1])
    # Far above the peak, the excess loss falls as 1/width.
    pair = [last + 1, last]
    return _rounded_up(1 / float(np.interp(CLOSE * limit, losses[pair], 1 / widths[pair])))


class Readouts(Protocol):
    """Readouts of any width, on some data.

    Attributes:
        peak: The width at which one can just fit the training rows.
        power: The targets' mean square.
    """

    peak: float
    power: float
    method: str

    def at(self, widths: Array, with_errors: int) -> ByWidth: ...
    def idle_share(self) -> float: ...


def curve_by_width(layers: Layers, fit: Readouts, widths: Array | None, ridge: float) -> WidthCurve:
    """If the network has a width, that joins the default `widths`."""
    if widths is None:
        widths = _whole(DEFAULT * max(fit.peak, 16))
        widths = widths[widths != round(fit.peak)] if not ridge else widths
        widths = np.union1d(widths, layers.widths[-1:]) if layers.widths else widths
    scanned, count = _whole(SCANNED * fit.peak), len(widths)
    found = fit.at(np.r_[widths, math.inf, scanned], with_errors=count + 1)
    losses = found.bias + found.variance
    # Below this floor, differences between losses are only rounding.
    floor = ROUNDING * fit.power
    limit, scan = float(losses[count]), np.maximum(losses[count + 1 :], floor)
    finite_is_best = scan.min() < (1 - 1e-6) * limit
    # Each half of the test rows is scored at the width that the other half chose.
    one, other = (losses + found.contrast)[count:] / 2, (losses - found.contrast)[count:] / 2
    best_loss = float(one[other.argmin()] + other[one.argmin()])
    return WidthCurve(
        widths,
        losses[:count],
        found.bias[:count],
        found.variance[:count],
        None if found.error is None else found.error[:count],
        limit,
        None if found.error is None else float(found.error[count]),
        _peak(scanned, scan),
        _enough(scanned, scan, max(limit, floor)),
        float(scanned[scan.argmin()]) if finite_is_best else math.inf,
        best_loss if finite_is_best else limit,
        ridge,
        fit.idle_share(),
        fit.method,
        {name: bar[:count] for name, bar in (found.error_bar or {}).items()},
    )
