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


def _student(count: int) -> float:
    """Student's 97.5% point for a mean of `count` runs, within 2% from four runs on."""
    freedom = count - 1
    return 1.96 + 2.37 / freedom + 2.82 / freedom**2 + 2.56 / freedom**3


def _line(widths: Sequence[int], real: int, first: int) -> Array:
    """The weights of the widths' logarithms, for the line that fits those from `first` on."""
    weights: Array = np.zeros(len(widths))
    x = 1 / np.array(widths[first:]) - 1 / real
    centred = x - x.mean()
    weights[first:] = 1 / len(x) - x.mean() * centred / (centred @ centred)
    return weights


def extrapolate(scores: Array, widths: Sequence[int], real: int, floor: float) -> Estimate:
    """`scores` has shape (widths, runs, epochs), and runs of one number share their batches.

    `floor` is added before taking logarithms, so that scores near zero do not swing them.
    """
    count, means = scores.shape[1], scores.mean(axis=1) + floor
    logs, shares = np.log(means), (scores + floor) / means[:, None]

    def noise(weights: Array) -> Array:
        result: Array = np.einsum("we,wre->re", weights, shares).std(axis=0, ddof=1) / count**0.5
        return result

    if len(widths) == 1:  # these are real runs
        stderr = means[0] * noise(np.ones_like(logs))
        return Estimate(
            scores[0].mean(axis=0), stderr, _student(count) * stderr, 0 * stderr, 0 * stderr
        )
    steady, local = (_line(widths, real, first)[:, None] + 0 * logs for first in (0, -2))
    gap, gap_noise = ((local - steady) * logs).sum(axis=0), noise(local - steady)
    weights = steady + (local - steady) * gap**2 / (gap**2 + 4 * gap_noise**2 + 1e-300)
    beyond = weights - np.eye(len(widths))[-1][:, None]
    step = (beyond * logs).sum(axis=0).clip(-LONGEST_STEP, LONGEST_STEP)
    value, relative = means[-1] * np.exp(step), noise(weights)
    unseen = STEP_SHARE * np.abs(step) + BEND_SHARE * np.abs(gap) + ALWAYS
    margin = np.hypot(_student(count) * relative, unseen)
    return Estimate(
        np.maximum(value - floor, 0),
        value * relative,
        value * np.expm1(np.minimum(margin, LONGEST_STEP)),
        np.maximum(np.abs(gap) - _student(count) * gap_noise, 0),
        np.maximum(np.abs(step) - _student(count) * noise(beyond), 0),
    )
