"""A covariance, which is a number for a multiple of I, a vector for a diagonal, or a matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

from widelimit import _checks
from widelimit._errors import InputError
from widelimit._runtime.memory import ledger
from widelimit._types import Array
from widelimit._wording import named

ROUNDING = 1e-6  # of its largest entry, by which a matrix may be asymmetric or indefinite
MATRICES = 8  # that checking one takes, with those that are kept
LARGEST = 1e50  # an entry, so that products of four do not overflow


def checked_values(value: Any, name: str) -> Array:
    """Return a read-only copy of finite numbers of a size that the theory can work with."""
    if _checks.any_array(value, name).dtype.kind not in "biuf":
        raise InputError(named(name) + " must hold real numbers, as a list or an array.")
    values = np.array(value, float)
    if not np.abs(values).max(initial=0) <= LARGEST:
        raise InputError(named(name) + f" must hold finite numbers within ±{LARGEST:g}.")
    return _checks.read_only(values)


def checked_covariance(value: Any, p: int, name: str, whose: str = "") -> tuple[Array, Array]:
    """Return it, and a root R of the same shape, with RRᵀ for a matrix equal to it."""
    shape = _checks.any_array(value, name).shape
    if shape not in ((), (p,), (p, p)):
        raise InputError(
            named(name) + f"{whose} has the shape {shape}, but the rows have {p} features. Give a "
            f"number, a vector of {p} variances, or a {p} × {p} matrix."
        )
    if len(shape) == 2:
        ledger().hold(8 * MATRICES * p * p, f"A {p} × {p} covariance", "Give its diagonal")
    covariance = values = checked_values(value, name)
    vectors, slack = np.ones(()), 0.0
    if covariance.ndim == 2:
        slack = ROUNDING * np.abs(covariance).max()
        if np.abs(covariance - covariance.T).max() > slack:
            raise InputError(named(name) + f"{whose} is not symmetric, so it is no covariance.")
        covariance = _checks.read_only((covariance + covariance.T) / 2)
        values, vectors = np.linalg.eigh(covariance)
    if values.min() < -slack:
        raise InputError(
            named(name) + f"{whose} is not positive semidefinite: it has the variance "
            f"{values.min():.3g} in one direction."
        )
    return covariance, _checks.read_only(np.asarray(vectors * np.sqrt(np.maximum(values, 0))))


def times(rows: Array, covariance: Array) -> Array:
    """rows @ covarianceᵀ."""
    return np.asarray(rows @ covariance.T if covariance.ndim == 2 else rows * covariance)


def size_and_dimension(covariance: Array, mean: Array) -> tuple[float, float]:
    """tr M/p and (tr M)²/tr M², for M = covariance + mean·meanᵀ."""
    p, length = len(mean), float(mean @ mean)
    whole = covariance if covariance.ndim else np.broadcast_to(covariance, p)
    trace = float(whole.trace() if whole.ndim == 2 else whole.sum())
    squares = float(np.square(whole).sum() + 2 * times(mean, covariance) @ mean) + length**2
    return (trace + length) / p, (trace + length) ** 2 / squares if squares else 0.0
