"""One random instance of the two-layer problem."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from widelimit._descriptions.activation import Activation
from widelimit._types import Array

RELU_VARIANCE = 0.5 - 0.5 / math.pi  # of ReLU(z), for a standard normal z


class Instance(NamedTuple):
    """One random draw of the data and the initial weights."""

    X: Array
    X_test: Array
    clean: Array  # the teacher's noiseless outputs on X
    clean_test: Array
    noise: Array  # on the training labels
    weights: Array  # for the widest network; a narrower one takes the first rows


def balanced_signs(count: int) -> Array:
    """A second layer of alternating ±1/√count."""
    return np.where(np.arange(count) % 2, -1, 1) / math.sqrt(count)


class Experiment(NamedTuple):
    """The checked arguments of `simulate`, which all its repeats share."""

    model: str
    activation: Activation
    n: int
    d: int
    widths: list[int]  # ascending
    ridges_or_times: list[float]  # ascending: ridges for the second layer, times for the first
    n_test: int
    teacher: str
    signal_var: float
    noise_var: float
    nonlinear_var: float
    antisymmetric: bool
    init_scale: float
    max_steps: int
    trajectories: bool
    dtype: np.dtype[Any]
    backend: str

    def bytes_needed(self) -> int:
        """The bytes that one repeat needs.

        Gram matrices are taken over the samples or over the parameters, whichever are fewer.
        """
        n, d, widest, rows = self.n, self.d, self.widths[-1], self.n + self.n_test
        if self.model == "second_layer":
            side = min(n, widest)
            solving = 6 * side * (rows if widest >= n else side) + 2 * n * self.n_test
        else:
            solving = 6 * n * min(n, d * widest)
        weights = d * (5 * widest + (d if self.teacher == "relu" else 0))
        outputs = 2 * self.n_test * len(self.widths) * len(self.ridges_or_times)
        return 8 * (rows * (3 * d + 5 * widest) + solving + weights + outputs)

    def draw(self, seed: Any) -> Instance:
        rng, n, d = np.random.default_rng(seed), self.n, self.d
        X, noise = (
            rng.standard_normal((n + self.n_test, d)),
            math.sqrt(self.noise_var) * rng.standard_normal(n),
        )
        if self.model == "mirrored":
            X[n // 2 : n] = -X[: n // 2]
            if self.antisymmetric:
                noise[n // 2 :] = -noise[: n // 2]
        if self.teacher == "linear":
            clean = -X.sum(axis=1) / math.sqrt(d)
        else:
            hidden = np.maximum(X @ rng.standard_normal((d, d)) / math.sqrt(d), 0) - 1 / math.sqrt(
                2 * math.pi
            )
            clean = hidden @ balanced_signs(d) / math.sqrt(RELU_VARIANCE)
        clean *= math.sqrt(self.signal_var)
        if self.nonlinear_var:  # third Hermite polynomials: odd, and with no linear part
            clean += (X * (X * X - 3)).sum(axis=1) * math.sqrt(self.nonlinear_var / (6 * d))
        weights = rng.standard_normal((self.widths[-1], d)) * (self.init_scale / math.sqrt(d))
        return Instance(X[:n], X[n:], clean[:n], clean[n:], noise, weights)
