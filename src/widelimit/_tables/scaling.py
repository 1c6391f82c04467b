"""Giving features and targets mean 0 and variance 1 on the training rows."""

from __future__ import annotations

import numpy as np

from widelimit._errors import RegimeWarning, warn
from widelimit._types import Array
from widelimit._wording import named

# Standardised training rows have a mean square of 1. Test rows above this may draw a warning.
MAX_TEST_MEAN_SQUARE = 4


def _extremes(X: Array) -> tuple[Array, Array]:
    """Return the minimum and the maximum of each column.

    NumPy reduces long rows far faster than short ones, so rows are first joined end to end.
    """
    joined = max(1, min(len(X), 1024 // X.shape[1]))
    whole, rest = np.split(X, [len(X) // joined * joined])
    whole = whole.reshape(-1, joined * X.shape[1])
    few = np.vstack(
        [whole.min(axis=0).reshape(joined, -1), whole.max(axis=0).reshape(joined, -1), rest]
    )
    return few.min(axis=0), few.max(axis=0)


def _is_constant(low: Array, high: Array) -> Array:
    """Return whether values with these extremes differ only by rounding."""
    return np.asarray(high - low <= 4 * np.spacing(np.abs(low)))


def mean_and_scale(y: Array) -> tuple[Array, Array]:
    """Return each column's mean and standard deviation, with 1 for that of a constant one."""
    low, high = y.min(axis=0), y.max(axis=0)
    constant = _is_constant(low, high)
    span = np.where(constant, 1.0, high - low)  # dividing by it keeps the squares in range
    mean = np.where(constant, low, y.mean(axis=0))
    return mean, np.where(constant, 1.0, span * ((y - mean) / span).std(axis=0))


def _warn_if_blown_up(X_test: Array, scales: Array) -> None:
    """Warn if standardising has magnified the test rows, and one common scale would not have.

    `scales` holds the divisor of each feature, or 0 for a constant one.
    """
    with np.errstate(all="ignore"):
        mean_squares = np.einsum("ij,ij->j", X_test, X_test) / len(X_test)
        weights = np.square(scales / scales.max())
        common_scale_helps = weights @ mean_squares < MAX_TEST_MEAN_SQUARE / 2 * weights.sum()
    if common_scale_helps and mean_squares[scales > 0].mean() > MAX_TEST_MEAN_SQUARE:
        worst, largest = mean_squares.argmax() + 1, mean_squares.max()
        warn(
            RegimeWarning,
            f"Feature {worst} (counting from 1) is nearly constant in training, so "
            f"standardising magnifies its test rows to a mean square of {largest:.3g}. If the "
            "features share a unit, as pixels do, give them one scale with "
            + named("common", True)
            + ".",
            "common",
        )


def standardized_rows(
    X: Array, X_test: Array | None, common: bool
) -> tuple[Array, Array | None, tuple[Array, Array, Array]]:
    """Return X and X_test as (x − mean)/span/spread, and the triple (mean, span, spread).

    `span` is each column's range in training, and span × spread its standard deviation. With
    `common`, all the columns share one scale.
    """
    low, high = _extremes(X)
    constant = _is_constant(low, high)
    common = common and not constant.all()
    mean = np.where(constant, low, np.einsum("ij->j", X) / len(X))
    span = np.where(constant, 1.0, high - low)  # dividing by it keeps the squares in range
    if common:
        span[:] = span[~constant].max()
    X = X - mean
    X /= span
    variances = np.einsum("ij,ij->j", X, X) / len(X)
    if common:
        variances[:], constant[:] = variances.mean(), False
    spread = np.where(constant, 1.0, np.sqrt(variances))
    X /= spread
    if X_test is not None:
        X_test = X_test - mean
        X_test /= span
        X_test /= spread
        _warn_if_blown_up(X_test, span * spread * ~constant)
    return X, X_test, (mean, span, spread)
