"""Continuing a learning curve beyond the rows at hand.

With t = log(rows/n), a power law of the curve's present slope s lowers log(loss) by st. That is
mixed with the theory's fall, at the weight that it earns on these rows. For the mixed fall f,

    loss = loss(n)·exp(−f)        error rate = error rate(n)·exp(−(1.2 + f/t)·f)

The constants were chosen on the `DEVELOPMENT` cases of bench/size_data.py.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from widelimit._solvers.sizes.outlook import DISTANCES, Outlook
from widelimit._types import Array

OCTAVES = 3  # of the measured curve, from which its slope is taken
STEEPEST = 0.5  # a steeper fall seldom lasts, so the slope saturates at this
ERROR_POWER = 1.2  # the error rate falls as the loss to this power, plus the slope
# What the error bar allows for the slope: a constant, and shares of the slope itself, of the gap
# between its two estimates, and of the part that saturation removed.
SLOPE_DOUBT, OF_SLOPE, OF_DISAGREEMENT, OF_SATURATION = 0.06, 0.13, 0.8, 0.6
LUCK = 1.5  # of the rows, as a share of the loss, over √(training rows) and over √(test rows)
SLOPE_LUCK = 0.55  # over √(training rows)
ERROR_POWER_DOUBT = 0.5
THEORY_DOUBT = 0.08  # what the error bar allows for the theory's slope, beyond its own deviation
OF_CAUTION = 0.7  # the weight that the theory keeps on uneven rows, where it expects a smaller fall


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


def _power_law(sizes: Array, losses: Array, distance: Array) -> tuple[Array, Array]:
    """Return the fall in log(loss) if the present trend goes on, and its error bar."""
    curved, straight = _slopes(sizes, losses)
    seen = max((curved + straight) / 2, 0)
    slope = STEEPEST * math.tanh(seen / STEEPEST)
    doubt = math.hypot(
        SLOPE_DOUBT + OF_SLOPE * slope,
        SLOPE_LUCK / math.sqrt(sizes[-1]),
        OF_DISAGREEMENT * (curved - straight),
        OF_SATURATION * (seen - slope),
    )
    # However wild the slope, the loss stays between 0 and its present value, apart from luck.
    furthest = np.maximum(1, np.expm1(slope * distance))
    return slope * distance, np.minimum(doubt * distance, furthest)


def _mixed(trend: tuple[Array, Array], theory: Outlook, distance: Array) -> tuple[Array, Array]:
    """Return the mixed fall, and an error bar that grows where the two forecasts disagree."""
    plain, plain_bar = trend
    fall = np.interp(distance, DISTANCES, theory.falls)
    deviation = np.interp(distance, DISTANCES, theory.deviations)
    # Uneven rows pass for modes that will soon be learnt, so there the theory promises too much.
    # If it still promises less than the trend does, it has seen noise that no rows will remove.
    caution = OF_CAUTION * np.clip((plain - fall) / plain_bar, 0, 1)
    trust = theory.evenness + (1 - theory.evenness) * caution
    weight = trust * theory.seen
    squares = (
        (1 - weight) * plain_bar**2
        + weight * ((2 * deviation) ** 2 + (THEORY_DOUBT * distance) ** 2)
        + weight * (1 - weight) * (fall - plain) ** 2
    )
    # From half the rows or fewer, it forecasts no better than the trend, and bears only on the bar.
    return plain + trust * max(2 * theory.seen - 1, 0) * (fall - plain), np.sqrt(squares)


def extrapolate(
    sizes: Array, scores: Array, theory: Outlook, beyond: Array, test_rows: int
) -> Extrapolation:
    """Forecast the scores at the sizes `beyond`, from their means at the ascending `sizes`.

    `scores` has a row for the loss, and for classes one for the error rate.
    """
    distance = np.log(beyond / sizes[-1])
    fall, doubt = _mixed(_power_law(sizes, scores[0], distance), theory, distance)
    # A few more rows change the fit little, and so bring little luck of their own.
    new_share = 1 - sizes[-1] / beyond
    share = np.hypot(doubt, LUCK * np.sqrt(new_share * (1 / sizes[-1] + 1 / test_rows)))
    loss = scores[0, -1] * np.exp(-fall)
    if len(scores) == 1:
        return Extrapolation(loss[None], (loss * share)[None])
    power = ERROR_POWER + np.clip(fall / distance, 0, STEEPEST)
    error = np.minimum(scores[1, -1] * np.exp(-power * fall), 1)
    trend = error * np.hypot(power * share, ERROR_POWER_DOUBT * fall)
    # Few test rows are wrong, so their count has a noise of its own.
    counting = np.sqrt(new_share * (error + 4 / test_rows) / test_rows)
    error_bar = np.minimum(np.hypot(trend, counting), 1)
    return Extrapolation(np.array([loss, error]), np.array([loss * share, error_bar]))
