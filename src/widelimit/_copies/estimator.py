"""From the curves of narrow copies to that of the real width. docs/formulas.md has the method.

The logarithm of a score is nearly linear in 1/width. Two lines are drawn: a steady one, fitted to
all the widths, and a noisier one through the two widest, which a bend in the trend misleads less.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widelimit._types import Array

LONGEST_STEP = 3  # in the logarithm, past the widest copies
# What the error bar allows for a trend that does not stay straight: shares of the step past the
# widest copies and of the gap between the two lines, and a share of the score itself.
STEP_SHARE, BEND_SHARE, ALWAYS = 0.5, 1.0, 0.02


class Estimate(NamedTuple):
    """Arrays over the epochs.

    `bend` is the gap between the two lines, and `step` the way from the widest copies to the value.
    Both are in the logarithm, less what noise could explain.
    """

    value: Array
    stderr: Array
    error_bar: Array
    bend: Array
    step: Array
    whole_step: Array  # with its sign and its noise


def _student(count: Array) -> Array:
    """Student's 97.5% point for a mean of `count` runs, within 2% from four runs on."""
    freedom = count - 1
    result: Array = 1.96 + 2.37 / freedom + 2.82 / freedom**2 + 2.56 / freedom**3
    return result


def _line(widths: Sequence[int], real: int, first: int) -> Array:
    """The weights of the widths' logarithms, for the line that fits those from `first` on."""
    weights: Array = np.zeros(len(widths))
    x = 1 / np.array(widths[first:]) - 1 / real
    centred = x - x.mean()
    weights[first:] = 1 / len(x) - x.mean() * centred / (centred @ centred)
    return weights


def smoothed(values: Array, factor: float) -> Array:
    """Along the last axis, the mean over the epochs within a factor of each. NaN stays NaN."""
    epochs, known = np.arange(values.shape[-1]), ~np.isnan(values)
    first = np.ceil(epochs / factor).astype(int)
    stop = np.minimum(epochs * factor, epochs[-1]).astype(int) + 1
    sums = np.insert(np.cumsum([np.nan_to_num(values), known], axis=-1), 0, 0, axis=-1)
    total, count = sums[..., stop] - sums[..., first]
    return np.where(known, total / np.maximum(count, 1), np.nan)


def _mean(runs: Array) -> tuple[Array, Array]:
    """Their mean at each epoch, and its standard error."""
    count = np.count_nonzero(~np.isnan(runs), axis=0)
    return np.nanmean(runs, axis=0), np.nanstd(runs, axis=0, ddof=1) / np.sqrt(count)


def extrapolate(scores: Array, widths: Sequence[int], real: int, floor: float) -> Estimate:
    """`scores` has shape (widths, runs, epochs), and runs of one number share their batches.

    It is NaN after the end of a short run. `floor` is added before taking logarithms, so that
    scores near zero do not swing them.
    """
    means = np.nanmean(scores, axis=1) + floor
    reach = _student(np.count_nonzero(~np.isnan(scores[0]), axis=0))
    if len(widths) == 1:  # these are real runs
        value, stderr = _mean(scores[0])
        return Estimate(value, stderr, reach * stderr, *np.zeros((3, len(value))))
    # Each run's share in the logarithm of the mean, to first order. They average to exactly that.
    logs = np.log(means)[:, None] + (scores + floor) / means[:, None] - 1
    steady, local = (np.tensordot(_line(widths, real, first), logs, 1) for first in (0, -2))
    gaps = smoothed(local - steady, 2)  # a bend changes slowly, and noise does not
    gap, gap_noise = _mean(gaps)
    forecasts = steady + gaps * gap**2 / (gap**2 + 2 * gap_noise**2 + 1e-300)
    (step, step_noise), relative = _mean(forecasts - logs[-1]), _mean(forecasts)[1]
    value = means[-1] * np.exp(step.clip(-LONGEST_STEP, LONGEST_STEP))
    unseen = STEP_SHARE * np.abs(step) + BEND_SHARE * np.abs(gap) + ALWAYS
    return Estimate(
        np.maximum(value - floor, 0),
        value * relative,
        value * np.expm1(np.minimum(np.hypot(reach * relative, unseen), LONGEST_STEP)),
        np.maximum(np.abs(gap) - reach * gap_noise, 0),
        np.maximum(np.abs(step) - reach * step_noise, 0),
        step,
    )
