"""From the scores of copies to those of the real width N. docs/formulas.md has the method.

At each report, run j of width w has the score, or its logarithm,

    y = μ + slope·(w^−a − N^−a) + bend(w) + shared luck(j) + own luck(w, j)

where the `Trend` gives a, and μ is wanted. "Luck" is the random variation between runs, of which
runs with the same number j share a part. The "bend" is how far the true trend in width departs from
that straight line.

The bend is unknown, so it is taken as random: zero at N, and in proportion to the trend that
the copies show. The best linear estimate of μ then leans on the widest copies as far as
their number allows, and its variance has a part from luck and a part from the bend.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from widelimit._copies.records import Run, counts_by_width
from widelimit._copies.smoothing import denoised, jagged_share, local_mean, towards_local_mean
from widelimit._types import Array

# The bend's standard deviation at the widest copy has three parts: the bend that the copies show, a
# share of the gap that a straight line leaves between that copy and N, and a share of the score.
BEND_SHARE, BEND_FLOOR = 0.4, 0.015
SEEN_BEND_SHARE = 2  # the bend that is yet to come, over that between the three widest
BEND_POWER = 0.6  # it falls with the width to this power
ROUGH_SHARE = 0.25  # of its variance, that is independent between one width and the next
USUAL_OWN_SHARE = 0.6  # of the luck's variance, until runs that share their number show it
TREND_WINDOW = 4  # reports whose numbers are within this factor have much the same trend in width
LEAST_FREEDOM = 2.5  # fewer degrees of freedom would give an error bar too wide to be of use
RATE_FLOOR = 0.005  # is added to a rate, or its distance from 1, before its logarithm is taken


class Trend(NamedTuple):
    """How a copy's gap to the real model falls with its width: as width^−power."""

    power: float

    def distances(self, widths: Array, real: int) -> Array:
        """Return what the gap at each width is in proportion to."""
        return np.asarray(widths**-self.power - float(real) ** -self.power)


# In theory the gap falls as 1/w. At the widths of copies it falls a little more slowly.
USUAL_TREND = Trend(power=0.9)


class Scale(NamedTuple):
    """How a score is mapped to one whose trend is straighter, and which range it keeps to.

    Attributes:
        origin: The score's distance from this has its logarithm taken. None for no logarithm.
    """

    origin: float | None = None
    low: float = -math.inf
    high: float = math.inf


class Estimate(NamedTuple):
    """One score at the real width, as arrays over the reports.

    Attributes:
        stderr: The standard error from the runs' luck.
        bend: The standard deviation that is allowed for a bend in the trend.
        deviation: The standard deviation of one run.
        own_share: Of a run's variance, the part that runs of the same number do not share.
    """

    value: Array
    stderr: Array
    error_bar: Array
    bend: Array
    deviation: Array
    own_share: float


def student(freedom: Array) -> Array:
    """Approximate the 97.5% quantile of Student's t, to 1.5% from 2.5 degrees of freedom on.

    SciPy's is exact, but importing it would add about 0.2 s to the first forecast.
    """
    return np.asarray(1.96 + 2.37 / freedom + 2.82 / freedom**2 + 2.56 / freedom**3)


class _Luck(NamedTuple):
    """The random variation between runs.

    `variance` is that of one run at each report, and `freedom` its degrees of freedom. `own_share`
    is the part that runs of the same number do not share, and `jagged_share` the part that is
    independent between reports.
    """

    variance: Array
    freedom: Array
    own_share: float
    jagged_share: float


def _luck(table: Array) -> _Luck:
    """Estimate the variation between runs from their scores.

    `table` has shape (widths, numbers, reports), with NaN for the runs that were not made.
    """
    made = ~np.isnan(table[:, :, 0])
    deviations = table - np.nanmean(table, axis=1, keepdims=True)
    freedoms = made.sum(axis=1) - 1
    raw = np.nansum(np.square(deviations), axis=(0, 1)) / freedoms.sum()
    # The floor is for reports whose variance is only rounding, which the local mean loses.
    units = np.sqrt(np.maximum(local_mean(raw, 1.5), 1e-12 * raw.max())) + 1e-300
    repeated = made & (freedoms > 0)[:, None]
    jagged = jagged_share(deviations[repeated] / units)
    squares, pairs = 0.0, 0
    for narrower, wider in itertools.pairwise(table):
        gaps = (wider - narrower)[~np.isnan(wider + narrower)[:, 0]] / units
        if len(gaps) > 1:
            squares += float(np.square(gaps - gaps.mean(axis=0)).mean(axis=1).sum()) / 2
            pairs += len(gaps) - 1
    reports = table.shape[2]
    # The measured share counts for one run of each pair, and more where reports are independent.
    # USUAL_OWN_SHARE counts for one.
    evidence = pairs * (1 + jagged * (reports - 1)) ** 0.5
    own = (USUAL_OWN_SHARE + evidence * squares / max(pairs, 1)) / (1 + evidence)
    own = min(max(own, 0.02), 1.0)
    # The local mean of the variance spans about 0.8·t reports at report t, and has half the weight.
    # They add degrees of freedom as far as their luck is independent.
    neighbours = 1 + jagged * (np.minimum(np.arange(1, reports + 1) * 0.8, reports) - 0.8) / 2
    freedom = (freedoms.max() + own * (freedoms.sum() - freedoms.max())) * neighbours
    return _Luck((raw + np.square(units)) / 2, freedom, own, jagged)


def _width_means(table: Array, own_share: float) -> tuple[Array, Array]:
    """Each width's mean, corrected for the luck that its runs share with those of other widths.

    That is generalised least squares. Also returns the means' covariance, over one run's variance.
    """
    made = ~np.isnan(table[:, :, 0])
    information, weighted = np.zeros((len(table), len(table))), np.zeros_like(table[:, 0])
    for pattern in np.unique(made, axis=1).T:
        numbers = (pattern[:, None] == made).all(axis=0)
        inverse = np.linalg.inv(own_share * np.eye(pattern.sum()) + 1 - own_share)
        information[np.ix_(pattern, pattern)] += numbers.sum() * inverse
        weighted[pattern] += inverse @ table[pattern][:, numbers].sum(axis=1)
    covariance = np.linalg.inv(information)
    return covariance @ weighted, covariance


def _bend_covariance(widths: Array, real: int) -> Array:
    """Return the bend's covariance between widths, scaled to variance 1 at the widest copy."""
    size = widths**-BEND_POWER - float(real) ** -BEND_POWER
    size /= size[size > 0].min()
    rough = np.square(np.minimum.outer(size, size))
    return np.asarray((1 - ROUGH_SHARE) * np.outer(size, size) + ROUGH_SHARE * rough)


def _weights(covariances: Array, distances: Array) -> Array:
    """Return the weights of the widths' means in the estimate at the real width, by report.

    They are those of generalised least squares for the intercept of a line in `distances`.
    """
    design = np.array([np.ones_like(distances), distances / distances.max()]).T
    sizes = np.trace(covariances, axis1=1, axis2=2)[:, None, None] + 1e-300
    solved = np.linalg.solve(covariances / sizes + 1e-12 * np.eye(len(design)), design[None])
    return np.asarray(np.linalg.solve(design.T @ solved, solved.swapaxes(1, 2))[:, 0])


def _bend_variance(means: Array, noise: Array, distances: Array, unit: Array) -> Array:
    """Return the variance to allow at the widest copy for a trend that is not straight.

    `distances` holds the trend's for each width, and `noise` the covariances of the `means`.
    """
    widest = int(np.count_nonzero(distances > 0)) - 1
    other = max(widest - 2, 0) if widest else 1
    slope = (means[other] - means[widest]) / (distances[other] - distances[widest])
    variance = local_mean(np.square(BEND_SHARE * slope * distances[widest]), TREND_WINDOW)
    if len(distances) > 2:
        # How far the widest lies from the line through the next two, where noise cannot explain it.
        near, middle, far = distances[:-4:-1]
        contrast = np.array([middle - near, near - far, far - middle]) / (far - middle)
        seen = local_mean(contrast @ means[-3:], 2)
        by_chance = local_mean(contrast @ noise[:, -3:, -3:] @ contrast, 2)
        variance += SEEN_BEND_SHARE**2 * np.maximum(np.square(seen) - 2 * by_chance, 0)
    return np.asarray(variance + np.square(BEND_FLOOR * unit))


def _variance_of(weights: Array, covariances: Array) -> Array:
    return np.asarray(np.einsum("ta,tab,tb->t", weights, covariances, weights))


def _at_real_width(
    table: Array, widths: Array, real: int, trend: Trend, unit: Array, allowance: float
) -> Estimate:
    """Do the work of `extrapolate` on scores that their `Scale` has already transformed.

    `unit` turns a share of the score into an amount on that scale. It is 1 for logarithms.
    """
    luck = _luck(table)
    means, covariance = _width_means(table, luck.own_share)
    noise = luck.variance[:, None, None] * covariance
    value, variance, bend_variance = means[0], noise[:, 0, 0], np.zeros_like(unit)
    if len(widths) > 1:
        distances = trend.distances(widths, real)
        size = _bend_variance(means, noise, distances, unit) + np.square(allowance * unit / 2)
        bend = size[:, None, None] * _bend_covariance(widths, real)
        weights = _weights(noise + bend, distances)
        variance, bend_variance = _variance_of(weights, noise), _variance_of(weights, bend)
        # One width, usually the narrowest, has the most runs. The step from it rests on few, but it
        # changes more slowly over training than the score does.
        anchor = int(np.diagonal(covariance).argmin())
        step_weights = weights - np.eye(len(widths))[anchor]
        step = np.einsum("tw,wt->t", step_weights, means)
        step_noise = luck.jagged_share * _variance_of(step_weights, noise)
        value = means[anchor] + towards_local_mean(step, step_noise, TREND_WINDOW)
    value, jagged_left = denoised(value, luck.jagged_share * variance)
    variance = (1 - luck.jagged_share) * variance + jagged_left
    reach = student(np.maximum(luck.freedom, LEAST_FREEDOM))
    bar = np.sqrt(np.square(reach) * variance + 4 * bend_variance)
    stderr, bend_deviation, deviation = np.sqrt([variance, bend_variance, luck.variance])
    return Estimate(value, stderr, bar, bend_deviation, deviation, luck.own_share)


def extrapolate(
    scores: Mapping[Run, Array], real_width: int, scale: Scale, trend: Trend, allowance: float = 0.0
) -> Estimate:
    """One score at the real width. Some width must have two runs, to show their scatter.

    Args:
        scores: Each run's score at every report.
        allowance: A share of the score that the error bar adds, for a fault of the widest copies.
    """
    widths = list(counts_by_width(scores))
    numbers = sorted({run.number for run in scores})
    table = np.full((len(widths), len(numbers), len(next(iter(scores.values())))), np.nan)
    column = {number: place for place, number in enumerate(numbers)}
    for run, values in scores.items():
        table[widths.index(run.width), column[run.number]] = values
    sizes = np.array(widths, float)
    if scale.origin is None:
        unit = np.abs(np.nanmean(table[-1], axis=0))
        unit = np.maximum(unit, unit.mean())
        found = _at_real_width(table, sizes, real_width, trend, unit, allowance)
    else:
        table = np.abs(table - scale.origin)
        means = np.nanmean(table, axis=1, keepdims=True)
        # Each run's share in the logarithm of its width's mean, to first order.
        logs = np.log(means) + table / means - 1
        found = _at_real_width(logs, sizes, real_width, trend, np.ones(table.shape[2]), allowance)
        distance = np.exp(found.value)
        value = scale.origin + (distance if scale.origin <= scale.low else -distance)
        found = Estimate._make([value, *(distance * each for each in found[1:-1]), found.own_share])
    return found._replace(
        value=found.value.clip(scale.low, scale.high),
        error_bar=np.minimum(found.error_bar, scale.high - scale.low),
    )


def usual_scale(lowest: float, highest: float, bounds: tuple[float, float] | None) -> Scale:
    """Choose the `Scale` for a score that was seen between `lowest` and `highest`.

    It is logarithmic in the distance from a finite bound, or from zero for a score that has no
    bounds and is never negative. Otherwise it is linear.
    """
    if bounds is None:
        return Scale(-1e-9 * highest - 1e-300, 0.0) if lowest >= 0 else Scale()
    low, high = bounds
    if math.isinf(low) and math.isinf(high):
        return Scale()
    margin = (
        RATE_FLOOR * (high - low)
        if math.isfinite(high - low)
        else 1e-9 * (highest - lowest) + 1e-300
    )
    return Scale(low - margin if math.isfinite(low) else high + margin, low, high)
