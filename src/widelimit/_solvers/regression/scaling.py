"""Bringing features and targets to the unit scale for which a network is initialised."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from widelimit._backends import CPU
from widelimit._checks import is_sparse
from widelimit._descriptions.network import USUAL_BIAS_STD, Network, lower
from widelimit._errors import InputError
from widelimit._kernels.exact import exact_kernel
from widelimit._runtime.memory import accounting
from widelimit._solvers.modes import EPSILON, slices
from widelimit._solvers.regression.distinct_rows import DistinctRows
from widelimit._solvers.regression.left_out import least_errors
from widelimit._types import Array, Rows

# A column counts as standardised if its variance is in this range, and its mean is within ±1.
UNIT_VARIANCE = (0.25, 4)
ROWS_TRIED = 200  # the most rows on which two scalings are compared
MIN_STANDARD_ERRORS = 2  # by which the less usual scaling must beat the usual one


def mean_and_deviation(targets: Array, weights: Array | None = None) -> tuple[Array, Array]:
    """Each output's mean and standard deviation. That is 0 if it varies only by rounding."""
    mean = np.average(targets, axis=0, weights=weights)
    mean += np.average(targets - mean, axis=0, weights=weights)  # the first sum's rounding error
    centred = targets - mean
    span = np.abs(centred).max(axis=0)  # dividing by it keeps the squares in range
    varies = span > 4 * np.spacing(np.abs(mean))
    squares = np.square(centred / np.where(varies, span, 1))
    return mean, varies * span * np.sqrt(np.average(squares, axis=0, weights=weights))


class FeatureScaling(NamedTuple):
    """The map from a row x to (x − offsets)·factors."""

    offsets: Array
    factors: Array

    def apply(self, X: Rows) -> Rows:
        """Scale X in place if it is dense, and return the result."""
        if not is_sparse(X):
            X -= self.offsets
            X *= self.factors
            return X
        sparse = type(X)
        X = X - sparse(np.ones((X.shape[0], 1))) @ sparse(self.offsets[None])
        X.data *= self.factors[X.indices]
        return X


class _Columns(NamedTuple):
    """Weighted statistics of the features, without those for which sparse rows have no entry.

    Attributes:
        places: Which of the p features these are.
        filled: The share of the rows in which each is not 0.
    """

    p: int
    places: Array | slice
    means: Array
    variances: Array
    filled: Array

    def average(self, values: Array) -> float:
        """The mean over all p features, where the others count as 0."""
        return float(values.sum()) / self.p

    def for_all(self, values: Array) -> Array:
        result = np.zeros(self.p)
        result[self.places] = values
        return result


def _columns(X: Rows, weights: Array) -> _Columns:
    shares, (n, p) = weights / weights.sum(), X.shape
    places: Array | slice
    if is_sparse(X):
        places, column = np.unique(X.indices, return_inverse=True)
        by_entry = np.repeat(shares, np.diff(X.indptr))
        means, filled = np.bincount(column, by_entry * X.data), np.bincount(column, by_entry)
        of_zeros = (np.bincount(column) < n) * np.maximum(1 - filled, 0) * np.square(means)
        variances = of_zeros + np.bincount(column, by_entry * np.square(X.data - means[column]))
    else:
        places, means = slice(None), shares @ X
        filled, variances = np.zeros((2, p))
        for part in slices(n, p):
            filled += shares[part] @ (X[part] != 0)
            variances += shares[part] @ np.square(X[part] - means)
    if not np.isfinite(variances).all():
        raise InputError("The features are so large that their squares overflow.", argument="X")
    variances[variances <= np.square(n * EPSILON * means)] = 0  # the mean's own rounding error
    return _Columns(p, places, means, variances, filled)


def _are_standardised(squared_means: Array | float, variances: Array | float) -> bool:
    low, high = UNIT_VARIANCE
    return bool(np.all(squared_means <= 1) and np.all((low <= variances) & (variances <= high)))


def _candidates(columns: _Columns) -> tuple[FeatureScaling, FeatureScaling]:
    """A scaling with a factor for each column, and one with the same factor for all.

    Both give a mean square of 1, and ignore constant columns. A column that is mostly zero keeps
    its zeros, and is measured by its other entries. So sparse rows stay sparse, and a rare
    indicator does not become huge.
    """
    mostly_zero = columns.filled < 0.5 - 1e-9  # exactly half must not depend on rounding
    offsets = np.where(mostly_zero, 0, columns.means)
    squares = columns.variances + np.square(columns.means - offsets)
    varies = squares > 0
    own = np.zeros(len(squares))
    own[varies] = np.sqrt(np.where(mostly_zero, columns.filled, 1)[varies] / squares[varies])
    all_offsets = columns.for_all(offsets)

    def to_unit_scale(factors: Array) -> FeatureScaling:
        mean_square = columns.average(squares * np.square(factors))
        return FeatureScaling(all_offsets, columns.for_all(factors / math.sqrt(mean_square or 1)))

    return to_unit_scale(own), to_unit_scale(varies)


def _left_out_errors(scaling: FeatureScaling | None, rows: DistinctRows) -> Array:
    layers = lower(Network("relu", 3, bias_std=USUAL_BIAS_STD))
    X = scaling.apply(rows.X.copy()) if scaling else rows.X
    with accounting(), CPU.running():
        return least_errors(exact_kernel(layers, "ntk", X, CPU), rows.targets)


def feature_scaling(rows: DistinctRows) -> FeatureScaling | None:
    """The scaling that suits these rows, or None if they are best left as they are.

    Columns in different units each need their own factor, but the sizes of pixels or principal
    components mean something. Only the targets can tell which these are. So features that have
    unit scale as a whole are left alone, and others get a factor each, unless the alternative
    clearly predicts better on a sample of the rows.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        columns = _columns(rows.X, rows.weights)
    squared_means, variances = np.square(columns.means), columns.variances
    is_scaled = _are_standardised(columns.average(squared_means), columns.average(variances))
    if is_scaled and _are_standardised(squared_means, variances[variances > 0]):
        return None
    each, common = _candidates(columns)
    usual, other = (None, each) if is_scaled else (each, common)
    sample = rows.sample(ROWS_TRIED)
    gains = _left_out_errors(usual, sample) - _left_out_errors(other, sample)
    is_clear = gains.mean() > MIN_STANDARD_ERRORS * gains.std() / math.sqrt(sample.n)
    return other if is_clear else usual
