"""Gaussian rows: several classes, or a linear regression."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from widelimit import _checks
from widelimit._descriptions.covariance import (
    checked_covariance,
    checked_values,
    size_and_dimension,
    times,
)
from widelimit._descriptions.described import Described
from widelimit._errors import InputError
from widelimit._runtime.memory import accounting
from widelimit._tables import labels
from widelimit._types import Array
from widelimit._wording import named

SUM_TOLERANCE = 1e-6


def _checked_priors(priors: Any, count: int) -> Array:
    values = checked_values(np.full(count, 1 / count) if priors is None else priors, "priors")
    if values.shape != (count,):
        raise InputError(
            named("priors") + f" must have a share for each of the {count} rows of means, and not "
            f"the shape {values.shape}."
        )
    if values.min() <= 0 or abs(values.sum() - 1) > SUM_TOLERANCE:
        raise InputError(
            named("priors") + f" must be above 0 and sum to 1, but the least is {values.min():g} "
            f"and their sum is {values.sum():.7g}."
        )
    return _checks.read_only(values / values.sum())


def _each_covariance(covariances: Any, count: int, p: int) -> list[Any]:
    is_listed = isinstance(covariances, list | tuple)  # its entries may then differ in shape
    entries = covariances if is_listed else _checks.any_array(covariances, "covariances")
    if not is_listed and not entries.ndim:
        return [entries] * count
    if len(entries) != count:
        raise InputError(
            named("covariances") + f" must be one number, or have an entry for each of the {count} "
            f"rows of means, and not {len(entries)}. To share one, give [covariance] * {count}. "
            "The means have a row for each class, and a column for each feature."
        )
    if count == p and all(np.shape(each) == (p,) for each in entries):
        square = _checks.real_array(entries, "covariances")
        if np.allclose(square, square.T, rtol=SUM_TOLERANCE, atol=0):
            raise InputError(
                named("covariances") + " could be one matrix for all the classes, or a diagonal "
                f"for each. Give [matrix] * {count}, or [np.diag(row) for row in diagonals]."
            )
    return list(entries)


@dataclass(frozen=True, init=False, eq=False, repr=False)
class GaussianClasses(Described):
    """n rows, of which those of class a are drawn from N(means[a], covariances[a]).

    The classes are 0, 1, and so on, and their targets are those that `Dataset` gives them.

    Args:
        means: A row of p numbers for each class.
        covariances: An entry for each class, or one number for all. An entry is a number, a vector
            for a diagonal, or a matrix.
        priors: The classes' shares of the rows, which are equal by default.

    >>> wl.GaussianClasses(90, 2 * np.eye(3, 50), [1, 1, 1.5]).sample(n_test=30, seed=0)
    Dataset(90 training rows, 30 test rows, 50 features, 3 classes)
    """

    n: int
    p: int
    means: Array
    covariances: tuple[Array, ...]
    priors: Array
    _roots: tuple[Array, ...]
    _mean_squares: tuple[float, ...]
    _dimension: float

    def __init__(self, n: int, means: Any, covariances: Any = 1.0, priors: Any = None) -> None:
        if np.ndim(n):
            raise InputError(named("n") + " comes first, and is the number of rows, not an array.")
        n, means = _checks.integer(n, "n"), checked_values(means, "means")
        if means.ndim != 2 or len(means) < 2 or not means.size:
            raise InputError(
                named("means") + " must have a row of features for each of two classes or more, "
                f"and not the shape {means.shape}."
            )
        (count, p), priors = means.shape, _checked_priors(priors, len(means))
        with accounting():
            checked = [
                checked_covariance(each, p, "covariances", f" for class {place}")
                for place, each in enumerate(_each_covariance(covariances, count, p))
            ]
        own, roots = zip(*checked, strict=True)
        vars(self).update(n=n, p=p, means=means, covariances=own, priors=priors, _roots=roots)
        sizes, dimensions = zip(*map(size_and_dimension, own, means), strict=True)
        vars(self).update(_mean_squares=sizes, _dimension=min(dimensions))

    def __repr__(self) -> str:
        return f"GaussianClasses(n={self.n}, p={self.p}, {len(self.means)} classes)"

    @property
    def classes(self) -> Array:
        return np.arange(len(self.means))

    @property
    def smallest_share(self) -> float:
        return float(self.priors.min())

    @property
    def between_share(self) -> float:
        between = self.priors @ np.square(self.means - self.priors @ self.means).mean(axis=1)
        return float(between / (self.priors @ self.mean_squares + 1e-300))

    @property
    def mean_squares(self) -> tuple[float, ...]:
        return self._mean_squares

    @property
    def effective_dimension(self) -> float:
        return self._dimension

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        # Evenly spaced quantiles give each class its share, to within one row.
        quantiles = (np.arange(count) + rng.random()) / count
        kinds = rng.permutation(np.searchsorted(self.priors.cumsum()[:-1], quantiles))
        X = np.empty((count, self.p))
        for kind, (mean, root) in enumerate(zip(self.means, self._roots, strict=True)):
            own = kinds == kind
            X[own] = times(rng.standard_normal((own.sum(), self.p)), root) + mean
        return X, labels.encode(self.classes, self.classes, "y")[kinds]


@dataclass(frozen=True, init=False, eq=False, repr=False)
class GaussianRegression(Described):
    """n rows x ~ N(0, covariance), with the targets y = teacher·x + noise.

    Args:
        covariance: A number, a vector for a diagonal, or a matrix.
        teacher: p numbers.
        noise_var: The noise's variance. It is in the test targets too.

    >>> wl.GaussianRegression(200, np.linspace(0.5, 1.5, 100), np.full(100, 0.1), noise_var=0.2)
    GaussianRegression(n=200, p=100, noise_var=0.2)
    """

    n: int
    p: int
    covariance: Array
    teacher: Array
    noise_var: float
    _root: Array
    _mean_squares: tuple[float, ...]
    _dimension: float

    def __init__(self, n: int, covariance: Any, teacher: Any, noise_var: float = 0.0) -> None:
        n, teacher = _checks.integer(n, "n"), checked_values(teacher, "teacher")
        if teacher.ndim != 1 or not teacher.size:
            raise InputError(
                named("teacher") + " must be a vector, with a number for each feature, and not of "
                f"the shape {teacher.shape}."
            )
        p, noise_var = len(teacher), _checks.number(noise_var, "noise_var")
        with accounting():
            covariance, root = checked_covariance(covariance, p, "covariance")
        vars(self).update(n=n, p=p, covariance=covariance, teacher=teacher, noise_var=noise_var)
        size, dimension = size_and_dimension(covariance, np.zeros(p))
        vars(self).update(_root=root, _mean_squares=(size,), _dimension=dimension)

    def __repr__(self) -> str:
        return f"GaussianRegression(n={self.n}, p={self.p}, noise_var={self.noise_var:g})"

    @property
    def mean_squares(self) -> tuple[float, ...]:
        return self._mean_squares

    @property
    def effective_dimension(self) -> float:
        return self._dimension

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        X = times(rng.standard_normal((count, self.p)), self._root)
        return X, X @ self.teacher + math.sqrt(self.noise_var) * rng.standard_normal(count)
