"""Continuing a learning curve beyond the rows at hand.

With t = log(rows/n), and s the curve's present slope on logarithmic axes,

    loss = loss(n)·exp(−st)        error rate = error rate(n)·exp(−(1.2 + s)·st)

The constants were chosen on MNIST, diamonds, and Fashion-MNIST's shirts against its T-shirts.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from widelimit._types import Array

OCTAVES = 3  # of the measured curve, from which its slope is taken
STEEPEST = 0.5  # a steeper fall seldom lasts, so the slope saturates at this
ERROR_POWER = 1.2  # the error rate falls as the loss to this power, plus the slope
# What the error bar allows for the slope: a constant, and shares of the slope itself, of the gap
# between its two estimates, and of the part that saturation removed.
SLOPE_DOUBT, OF_SLOPE, OF_DISAGREEMENT, OF_SATURATION = 0.06, 0.13, 1.0, 0.6
LUCK = 1.1  # of the rows, as a share of the loss, over √(training rows) and over √(test rows)
SLOPE_LUCK = 0.55  # over √(training rows)
ERROR_POWER_DOUBT = 0.3


class Extrapolation(NamedTuple):
    """A row for the loss, and for classes one for the error rate, with a column for each size."""

    values: Array
    error_bars: Array


def _slopes(sizes: Array, losses: Array) -> tuple[float, float]:
    """Return two estimates of how steeply the loss falls at the last size.

    One is from a parabola through all the points, and one from a line through the last octave.
    """
    x, y = np.log(sizes / sizes[-1]), np.log(losses + 1e-12 * losses.max() + 1e-300)
    last = x >= -1.05 * math.log(2)
    return -float(np.polyfit(x, y, 2)[1]), -float(np.polyfit(x[last], y[last], 1)[0])


def extrapolate(sizes: Array, scores: Array, beyond: Array, test_rows: int) -> Extrapolation:
    """Forecast the scores at the sizes `beyond`, from their means at the ascending `sizes`.

    `scores` has a row for the loss, and for classes one for the error rate.
    """
    curved, straight = _slopes(sizes, scores[0])
    seen = max((curved + straight) / 2, 0)
    slope = STEEPEST * math.tanh(seen / STEEPEST)
    doubt = math.hypot(
        SLOPE_DOUBT + OF_SLOPE * slope,
        SLOPE_LUCK / math.sqrt(sizes[-1]),
        OF_DISAGREEMENT * (curved - straight),
        OF_SATURATION * (seen - slope),
    )
    distance = np.log(beyond / sizes[-1])
    # A few more rows change the fit little, and so bring little luck of their own.
    new_share = 1 - sizes[-1] / beyond
    luck = LUCK * np.sqrt(new_share * (1 / sizes[-1] + 1 / test_rows))
    # However wild the slope, the loss stays between 0 and its present value, apart from luck.
    furthest = np.maximum(1, np.expm1(slope * distance))
    share = np.hypot(np.minimum(doubt * distance, furthest), luck)
    loss = scores[0, -1] * np.exp(-slope * distance)
    if len(scores) == 1:
        return Extrapolation(loss[None], (loss * share)[None])
    power = ERROR_POWER + slope
    error = scores[1, -1] * np.exp(-power * slope * distance)
    trend = error * np.hypot(power * share, ERROR_POWER_DOUBT * slope * distance)
    # Few test rows are wrong, so their count has a noise of its own.
    counting = np.sqrt(new_share * (error + 4 / test_rows) / test_rows)
    error_bar = np.minimum(np.hypot(trend, counting), 1)
    return Extrapolation(np.array([loss, error]), np.array([loss * share, error_bar]))
