"""From the scores of copies to those of the real width N. docs/formulas.md has the method.

At each report, run j of width w has the score, or its logarithm,

    y = μ + slope·(w^−a − N^−a) + bend(w) + shared luck(j) + own luck(w, j)

where μ is wanted. The `Trend` is a prior for the power a, which the copies then sharpen, and the
estimate is averaged over a. "Luck" is the random variation between runs, of which
runs with the same number j share a part. The "bend" is how far the true trend in width departs from
that straight line.

The bend is unknown, so it is taken as random: zero at N, and in proportion to the trend that
the copies show. The best linear estimate of μ then leans on the widest copies as far as
their number allows, and its variance has a part from luck and a part from the bend.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from widelimit._copies.luck import luck_of, width_means
from widelimit._copies.records import Run, counts_by_width
from widelimit._copies.smoothing import denoised, local_mean, towards_local_mean
from widelimit._types import Array

# The bend's standard deviation at the widest copy has three parts: the bend that the copies show, a
# share of the gap that the trend leaves between that copy and N, and a share of the score.
BEND_SHARE, BEND_FLOOR = 0.3, 0.012
SEEN_BEND_SHARE = 2  # the bend yet to come, over that between the three widest, if N is far
BEND_POWER = 0.6  # it falls with the width to this power
ROUGH_SHARE = 0.25  # of its variance, that is independent between one width and the next
MISFIT = 0.04  # of its own gap, by which a width may miss the trend with no bearing on the power
TREND_WINDOW = 4  # reports whose numbers are within this factor have much the same trend in width
MOST_EVIDENCE = 3  # independent reports, that those in a window may count for in judging the power
POWER_STEPS = np.linspace(-2.5, 2.5, 11)  # the powers that are tried, in the prior's deviations
RATE_FLOOR = 0.005  # is added to a rate, or its distance from 1, before its logarithm is taken


class Trend(NamedTuple):
    """A copy's gap to the real model falls as width^−a.

    Attributes:
        power, deviation: Those of a normal prior for a.
        spikes: Where runs scatter, training is near the edge of stability, and a wider model may
            spike. The bend gains this many times the runs' relative variance for each doubling
            from the widest copy to the real width.
        least_bend: The share of the score that is allowed for the bend in any case.
    """

    power: float
    deviation: float
    spikes: float = 0.0
    least_bend: float = 0.0

    def distances(self, widths: Array, real: int) -> Array:
        """Return what the gap is in proportion to, by power tried and by width."""
        powers = self.power + self.deviation * POWER_STEPS[:, None]
        return np.asarray(widths**-powers - float(real) ** -powers)


# In theory the gap falls as 1/w, and plain networks come near that. Long runs are limited by their
# capacity, and fall more slowly.
PLAIN_TREND, ANY_TREND = Trend(0.9, 0.2), Trend(0.65, 0.2, spikes=7, least_bend=0.0175)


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


def _bend_covariance(widths: Array, real: int) -> Array:
    """Return the bend's covariance between widths, scaled to variance 1 at the widest copy."""
    size = widths**-BEND_POWER - float(real) ** -BEND_POWER
    size /= size[size > 0].min()
    rough = np.square(np.minimum.outer(size, size))
    return np.asarray((1 - ROUGH_SHARE) * np.outer(size, size) + ROUGH_SHARE * rough)


def _weights(covariances: Array, distances: Array) -> Array:
    """Return the weights of the widths' means in the estimate at the real width.

    They are those of generalised least squares for the intercept of a line in `distances`, by power
    and by report.
    """
    sizes = np.trace(covariances, axis1=1, axis2=2)[:, None, None] + 1e-300
    inverse = np.linalg.inv(covariances / sizes + 1e-12 * np.eye(distances.shape[1]))
    relative = distances / distances.max(axis=1, keepdims=True)
    design = np.stack([np.ones_like(relative), relative], axis=1)[:, None]
    solved = design @ inverse
    return np.asarray(np.linalg.solve(solved @ design.swapaxes(2, 3), solved)[:, :, 0])


def _variance_of(weights: Array, covariances: Array) -> Array:
    return np.asarray(np.einsum("...ta,tab,...tb->...t", weights, covariances, weights))


def _contrasts(distances: Array) -> Array:
    """Return, by power, the weights that give the widest's gap to the line through the next two."""
    far, middle, near = distances[:, -3:].T
    return np.asarray((np.array([middle - near, near - far, far - middle]) / (far - middle)).T)


def _chances(means: Array, covariances: Array, distances: Array, jagged_share: float) -> Array:
    """Return each power's probability at each report, given the three widest widths' means.

    Neighbouring reports have nearly the same power, so they pool their evidence.
    """
    logs = -np.square(POWER_STEPS)[:, None] / 2 + np.zeros(means.shape[1])
    if len(means) > 2:
        contrasts = _contrasts(distances)
        variances = np.einsum("pa,tab,pb->pt", contrasts, covariances[:, -3:, -3:], contrasts)
        misses = np.square(contrasts @ means[-3:]) / (variances + 1e-300)
        # Student's tails, so that a report that fits no power does not decide for its neighbours.
        evidence = local_mean(-3 * np.log1p(misses / 5), TREND_WINDOW)
        logs += evidence * min(1 + jagged_share * (means.shape[1] - 1), MOST_EVIDENCE)
    chances = np.exp(logs - logs.max(axis=0))
    return np.asarray(chances / chances.sum(axis=0))


def _gaps(means: Array, distances: Array) -> Array:
    """Return roughly the size of each width's gap to the real one, by report and by width."""
    widest = int(np.count_nonzero(distances > 0)) - 1
    other = max(widest - 2, 0) if widest else 1
    slope = (means[other] - means[widest]) / (distances[other] - distances[widest])
    return np.outer(np.sqrt(np.abs(local_mean(np.square(slope), TREND_WINDOW))), distances)


def _seen_bend(means: Array, noise: Array, contrasts: Array) -> Array:
    """Return the square of the three widest's departure from the trend, less what noise explains.

    `contrasts` has a row for each report.
    """
    seen = local_mean(np.einsum("tw,wt->t", contrasts, means[-3:]), 2)
    by_chance = local_mean(_variance_of(contrasts, noise[:, -3:, -3:]), 2)
    return np.asarray(np.maximum(np.square(seen) - 2 * by_chance, 0))


def _fitted_weights(
    means: Array,
    noise: Array,
    jagged_share: float,
    widths: Array,
    real: int,
    trend: Trend,
    least_bend: Array,
) -> tuple[Array, Array]:
    """Return the means' weights in the estimate, and the variance from the bend and the power.

    `noise` holds the covariances of the `means`, and `least_bend` is a variance, both by report.
    """
    distances = trend.distances(widths, real)
    gaps = _gaps(means, distances[len(distances) // 2])
    misfit = np.square(MISFIT * gaps)[:, :, None] * np.eye(len(widths))
    chances = _chances(means, noise + misfit, distances, jagged_share)
    size = least_bend + np.square(BEND_SHARE * gaps[:, widths < real][:, -1])
    if len(widths) > 2:
        to_come = SEEN_BEND_SHARE * (1 - widths[widths < real][-1] / real)
        size += to_come**2 * _seen_bend(means, noise, chances.T @ _contrasts(distances))
    bend = size[:, None, None] * _bend_covariance(widths, real)
    by_power = _weights(noise + bend, distances)
    weights = np.einsum("pt,ptw->tw", chances, by_power)
    from_power = (chances * np.square(np.einsum("ptw,wt->pt", by_power - weights, means))).sum(0)
    return weights, _variance_of(weights, bend) + from_power


def _at_real_width(
    table: Array, widths: Array, real: int, trend: Trend, unit: Array, allowance: float
) -> Estimate:
    """Do the work of `extrapolate` on scores that their `Scale` has already transformed.

    `unit` turns a share of the score into an amount on that scale. It is 1 for logarithms.
    """
    luck = luck_of(table, unit)
    means, covariance = width_means(table, luck.own_share)
    noise = luck.variance[:, None, None] * covariance
    value, variance, bend_variance = means[0], noise[:, 0, 0], np.zeros_like(unit)
    if len(widths) > 1:
        least_bend = np.square(unit) * (BEND_FLOOR**2 + allowance**2 / 4)
        weights, bend_variance = _fitted_weights(
            means, noise, luck.jagged_share, widths, real, trend, least_bend
        )
        variance = _variance_of(weights, noise)
        # A spike at the real width leaves no trace in the copies' trend, so it moves no weights.
        scatter = np.maximum(luck.variance, local_mean(luck.variance, 2)) / (unit + 1e-300)
        bend_variance += np.square(trend.spikes * math.log2(real / widths[-1]) * scatter)
        if widths[-1] < real:
            bend_variance = np.maximum(bend_variance, np.square(trend.least_bend * unit))
        # One width, usually the narrowest, has the most runs. The step from it rests on few, but it
        # changes more slowly over training than the score does.
        anchor = int(np.diagonal(covariance).round(9).argmin())
        step_weights = weights - np.eye(len(widths))[anchor]
        step = np.einsum("tw,wt->t", step_weights, means)
        step_noise = luck.jagged_share * _variance_of(step_weights, noise)
        value = means[anchor] + towards_local_mean(step, step_noise, TREND_WINDOW)
    if table[:, :, 0].size > 1:  # a lone run is given as it was reported
        value, jagged_left = denoised(value, luck.jagged_share * variance)
        variance = (1 - luck.jagged_share) * variance + jagged_left
    bar = np.sqrt(np.square(student(luck.freedom)) * variance + 4 * bend_variance)
    stderr, bend_deviation, deviation = np.sqrt([variance, bend_variance, luck.variance])
    return Estimate(value, stderr, bar, bend_deviation, deviation, luck.own_share)


def extrapolate(
    scores: Mapping[Run, Array], real_width: int, scale: Scale, trend: Trend, allowance: float = 0.0
) -> Estimate:
    """One score at the real width, from runs of that width or of at least two others.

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
    if math.isfinite(scale.high - scale.low):  # it is losses that spike, and not rates
        trend = trend._replace(spikes=0)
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
        # A bar in the logarithm reaches further above the value than below it.
        found = found._replace(error_bar=found.error_bar * (1 + found.error_bar.clip(max=1) / 2))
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
