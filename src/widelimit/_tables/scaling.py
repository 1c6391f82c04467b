"""Giving features and targets mean 0 and variance 1 on the training rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from widelimit._stored import Stored
from widelimit._types import Array

# New rows are held within this many standard deviations, or as far as any training row lies.
# Otherwise a feature that hardly varies in training would magnify them without limit.
FURTHEST = 20


@dataclass(frozen=True, eq=False)
class Scaling(Stored):
    """The map x → (x − shift)/span/spread, held between −limit and limit.

    The divisor is split in two so that computing the variance cannot overflow or underflow.

    Attributes:
        common: Whether all the features were given one scale.
    """

    shift: Array
    span: Array
    spread: Array
    limit: Array | float
    common: bool

    def apply(self, X: Array) -> tuple[Array, int]:
        """Return the scaled rows, and how many of their values were held at the limit."""
        with np.errstate(over="ignore"):
            X = X - self.shift
            X /= self.span
            X /= self.spread
        held = np.count_nonzero(self.limit < X) + np.count_nonzero(-self.limit > X)
        return (np.clip(X, -self.limit, self.limit, out=X) if held else X), int(held)

    def undo(self, X: Array) -> Array:
        return np.asarray(X * self.spread * self.span + self.shift)


def held_in_words(count: int) -> str:
    return (
        f"{count} value(s) lie beyond all the training rows, and over {FURTHEST} of their standard "
        "deviations from the mean, so they are held at that distance"
    )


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


def standardized_rows(X: Array, common: bool) -> tuple[Array, Scaling]:
    """Return the training rows standardised, and the map that does it.

    Its `span` is each column's range, and span × spread its standard deviation. With `common`, all
    the columns share one scale.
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
    reach = np.maximum(high - mean, mean - low) / span / spread
    return X, Scaling(mean, span, spread, np.maximum(reach, FURTHEST), common)
