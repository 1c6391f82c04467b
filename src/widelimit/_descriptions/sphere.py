"""Rows on a sphere, with a target of given degrees."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from widelimit import _checks
from widelimit._descriptions.covariance import checked_values
from widelimit._descriptions.described import Described
from widelimit._errors import InputError
from widelimit._types import Array
from widelimit._wording import named


def gegenbauer(cosines: Array, p: int, count: int) -> Iterator[Array]:
    """Yield the first polynomials that are orthonormal in a random unit vector's coordinate."""
    before, now, link = 0 * cosines, np.ones_like(cosines), 0.0
    for k in range(1, count + 1):
        yield now
        square = 1 / p if k == 1 else k * (k + p - 3) / ((2 * k + p - 2) * (2 * k + p - 4))
        before, now = now, (cosines * now - link * before) / math.sqrt(square)
        link = math.sqrt(square)


def harmonic_count(p: int, degree: int) -> int:
    """How many independent spherical harmonics have this degree."""
    lower = math.comb(p + degree - 3, degree - 2) if degree > 1 else 0
    return math.comb(p + degree - 1, degree) - lower


@dataclass(frozen=True, init=False)
class Sphere(Described):
    """n rows of length √p, in random directions, and a target that is a polynomial plus noise.

    Args:
        powers: The target's mean square in each degree, from 0. In samples, those parts are
            Gegenbauer polynomials of the first feature.
        noise_var: The noise's variance. It is in the test targets too.

    >>> wl.Sphere(100, 20, [0, 0.5, 0.5]).sample(n_test=50, seed=0)
    Dataset(100 training rows, 50 test rows, 20 features, regression)
    """

    n: int
    p: int
    powers: tuple[float, ...]
    noise_var: float

    def __init__(self, n: int, p: int, powers: Any, noise_var: float = 0.0) -> None:
        n, p = _checks.integer(n, "n"), _checks.integer(p, "p", 2)
        values = checked_values(powers, "powers")
        if values.ndim != 1 or not values.size:
            raise InputError(
                named("powers") + " must list a mean square for each degree from 0, as [0, 0.5, "
                f"0.5] does, and not have the shape {values.shape}."
            )
        if values.min() < 0:
            raise InputError(
                named("powers") + " are mean squares, so none can be negative, but that of degree "
                f"{values.argmin()} is {values.min():g}."
            )
        noise_var = _checks.number(noise_var, "noise_var")
        vars(self).update(n=n, p=p, powers=tuple(values.tolist()), noise_var=noise_var)

    @property
    def effective_dimension(self) -> float:
        return self.p

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        X = rng.standard_normal((count, self.p))
        X /= np.linalg.norm(X, axis=1, keepdims=True)
        parts = np.array(list(gegenbauer(X[:, 0], self.p, len(self.powers))))
        X *= math.sqrt(self.p)
        noise = math.sqrt(self.noise_var) * rng.standard_normal(count)
        return X, np.sqrt(self.powers) @ parts + noise
