"""The random variation between runs, which is called their luck.

A `table` of scores has shape (widths, numbers, reports), with NaN for the runs that were not made.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from widelimit._copies.smoothing import jagged_share, local_mean, roughness
from widelimit._types import Array

USUAL_OWN_SHARE = 0.6  # of the luck's variance, until runs that share their number show it
USUAL_JAGGED_SHARE = 0.3  # of the same, until a repeat shows it
LEAST_OWN_SHARE = 0.03  # of the variance that is new at each report, where no repeat shows it
# Repeats that give fewer degrees of freedom than this are topped up with a guess from the curves.
LEAST_FREEDOM = 3
# The guess at a run's deviation adds to its curve's roughness a share of the score, a share of its
# recent change, and a share of its gap to the next width. A lone run has no such gap.
LEAST_LUCK, CHANGE_SHARE, GAP_SHARE, LONE_LUCK = 0.003, 0.04, 0.08, 0.03


class Luck(NamedTuple):
    """The random variation between runs.

    `variance` is that of one run at each report, and `freedom` its degrees of freedom. `own_share`
    is the part that runs of the same number do not share, and `jagged_share` the part that is
    independent between reports.
    """

    variance: Array
    freedom: Array
    own_share: float
    jagged_share: float


def _jagged_variance(table: Array) -> Array:
    """Judge how much of a run's variance is new at each report, with one run at each width.

    A curve's own turns count too. The gaps between widths lack those, but also the shared luck.
    """
    curves = np.nanmean(table[-3:], axis=1)
    if len(curves) == 1:
        return roughness(curves)
    return np.minimum(roughness(curves), roughness(np.diff(curves, axis=0)) / 2 / LEAST_OWN_SHARE)


def _lasting_variance(table: Array, unit: Array) -> Array:
    """Guess the rest of a run's variance. `unit` is the size of the score itself."""
    means = np.nanmean(table, axis=1)
    gaps, reports = np.diff(means[-3:], axis=0), np.arange(table.shape[2])
    change = np.minimum(np.abs(means[-1] - means[-1, reports // 2]), unit)
    variance = np.square(CHANGE_SHARE * change)
    variance += np.square(GAP_SHARE * gaps[-1] if len(gaps) else LONE_LUCK * unit)
    if len(gaps) > 1:  # a trend that turns back is more likely luck
        variance += np.maximum(-gaps[0] * gaps[1], 0)
    return np.asarray(local_mean(variance, 2) + np.square(LEAST_LUCK * unit))


def _own_share(table: Array, units: Array, jagged: float) -> float:
    """Measure the share of the variance that runs of one number do not have in common."""
    squares, pairs = 0.0, 0
    for narrower, wider in itertools.pairwise(table):
        gaps = (wider - narrower)[~np.isnan(wider + narrower)[:, 0]] / units
        if len(gaps) > 1:
            squares += float(np.square(gaps - gaps.mean(axis=0)).mean(axis=1).sum()) / 2
            pairs += len(gaps) - 1
    # The measured share counts for one run of each pair, and more where reports are independent.
    # USUAL_OWN_SHARE counts for one.
    evidence = pairs * (1 + jagged * (table.shape[2] - 1)) ** 0.5
    own = (USUAL_OWN_SHARE + evidence * squares / max(pairs, 1)) / (1 + evidence)
    return float(min(max(own, 0.02), 1.0))


def luck_of(table: Array, unit: Array) -> Luck:
    """Estimate the variation between runs from their scores, whose size is `unit`."""
    made = ~np.isnan(table[:, :, 0])
    freedoms = made.sum(axis=1) - 1
    if not freedoms.any():
        freedom = np.full_like(unit, LEAST_FREEDOM * min(len(table), 3))
        variance = local_mean(_jagged_variance(table), 2) + _lasting_variance(table, unit)
        return Luck(variance, freedom, USUAL_OWN_SHARE, USUAL_JAGGED_SHARE)
    deviations = table - np.nanmean(table, axis=1, keepdims=True)
    raw = np.nansum(np.square(deviations), axis=(0, 1)) / freedoms.sum()
    # The floor is for reports whose variance is only rounding, which the local mean loses.
    units = np.sqrt(np.maximum(local_mean(raw, 1.5), 1e-12 * raw.max())) + 1e-300
    jagged = jagged_share(deviations[made & (freedoms > 0)[:, None]] / units)
    own = _own_share(table, units, jagged)
    # The local mean of the variance spans about 0.8·t reports at report t, and has half the weight.
    # They add degrees of freedom as far as their luck is independent.
    reports = table.shape[2]
    neighbours = 1 + jagged * (np.minimum(np.arange(1, reports + 1) * 0.8, reports) - 0.8) / 2
    freedom = (freedoms.max() + own * (freedoms.sum() - freedoms.max())) * neighbours
    variance = (raw + np.square(units)) / 2
    if (guessed := 1 - freedoms.sum() / LEAST_FREEDOM) > 0:
        variance = np.maximum(
            variance, (1 - guessed) * variance + guessed * _lasting_variance(table, unit)
        )
        freedom = freedom + guessed * LEAST_FREEDOM * min(len(table), 3)
    return Luck(variance, np.maximum(freedom, LEAST_FREEDOM), own, jagged)


def width_means(table: Array, own_share: float) -> tuple[Array, Array]:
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
