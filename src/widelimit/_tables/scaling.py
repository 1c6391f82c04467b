"""Giving features mean 0 and variance 1 on the training rows."""

from __future__ import annotations

import numpy as np

from widelimit._errors import RegimeWarning, warn
from widelimit._types import Array
from widelimit._wording import named

BLOWN_UP = 4  # the test rows' mean square, in units of the training rows'


def _extremes(X: Array) -> tuple[Array, Array]:
    """Of each column. NumPy reduces long rows far faster than short ones, so many are joined."""
    joined = max(1, min(len(X), 1024 // X.shape[1]))
    whole, rest = np.split(X, [len(X) // joined * joined])
    whole = whole.reshape(-1, joined * X.shape[1])
    few = np.vstack(
        [whole.min(axis=0).reshape(joined, -1), whole.max(axis=0).reshape(joined, -1), rest]
    )
    return few.min(axis=0), few.max(axis=0)


def _warn_if_blown_up(X_test: Array, scales: Array) -> None:
    """Where one scale for all the features would have kept the test rows like the training rows."""
    with np.errstate(all="ignore"):
        powers = np.einsum("ij,ij->j", X_test, X_test) / len(X_test)
        weights = np.square(scales / scales.max())
        helped = weights @ powers < BLOWN_UP / 2 * weights.sum()
    if helped and powers[scales > 0].mean() > BLOWN_UP:
        warn(
            RegimeWarning,
            f"Feature {powers.argmax() + 1} (counting from 1) is nearly constant in training, so "
            f"standardising magnifies its test rows to a mean square of {powers.max():.3g}. If the "
            "features share a unit, as pixels do, give them one scale with "
            + named("common", True)
            + ".",
            "common",
        )


def standardized_rows(
    X: Array, X_test: Array | None, common: bool
) -> tuple[Array, Array | None, tuple[Array, Array, Array]]:
    """Both as (x − mean)/span/spread, and those three. `common` gives all the columns one scale."""
    low, high = _extremes(X)
    constant = high - low <= 4 * np.spacing(np.abs(low))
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
