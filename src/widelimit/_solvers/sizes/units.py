"""A sample of the last hidden layer's random units, and what their unequal activity does to a fit.

The plain formula takes every unit's outputs for a normal draw with the CK's covariance. Real units
differ: behind a deep ReLU network, some are off on nearly every row. So each has an activity s, of
mean 1, and h units act as the kernel times a share a, where

    a = E s/(1 + sδ)        aδ = (1/h) Σ d/(d + e)        e = λ/a

With every s equal to 1, that is the plain formula for the effective ridge e.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from widelimit._backends import Backend
from widelimit._descriptions.activation import Activation, nonlinearity
from widelimit._descriptions.dataset import Dataset, altered
from widelimit._descriptions.layers import Layer, Layers, Scale
from widelimit._kernels.exact import exact_kernel
from widelimit._runtime.memory import accounting, ledger
from widelimit._solvers.cholesky import factor_of
from widelimit._theory.coefficients import centres
from widelimit._types import Array

UNITS = 256  # in the sample
JITTER = 1e-12  # of its trace, is added to a covariance so that it has a Cholesky factor


class Effective(NamedTuple):
    """What a finite width amounts to.

    Attributes:
        ridge, share: e and a.
        inequality: E[s²/(1 + sδ)²]/a², by which unequal units raise the variance.
    """

    ridge: float
    share: float
    inequality: float


def _preactivations(
    layers: Layers, X: Array, count: int, rng: np.random.Generator, backend: Backend
) -> Array:
    last = layers.dense[-2]
    if layers.depth == 1:
        weight, bias = map(math.sqrt, last.variances)
        drawn = X @ rng.standard_normal((X.shape[1], count)) * (weight / math.sqrt(X.shape[1]))
        return np.asarray(drawn + bias * rng.standard_normal(count))
    # Their covariance is the CK of the network that ends in that layer.
    earlier = Layers((*layers.dense[:-2], last._replace(activation=None, centered=False)), None)
    with accounting():
        kernel, factor = exact_kernel(earlier, "ck", X, backend), None
        jitter = JITTER * float(kernel.diagonal().sum()) + 1e-300
        while factor is None:
            factor, jitter = factor_of(kernel.dense(), jitter, backend), 100 * jitter
        return backend.host(factor.lower @ backend.asarray(rng.standard_normal((len(X), count))))


def sample_units(
    layers: Layers, X: Array, count: int, rng: np.random.Generator, backend: Backend
) -> Array:
    """Return the outputs of random units of the last hidden layer, of shape (rows, units)."""
    drawn = _preactivations(layers, X, count, rng, backend)
    outputs = layers.activations[-1].value(drawn.ravel()).reshape(drawn.shape)
    return np.asarray(outputs - centres(layers)[-1])


def with_real_units(
    layers: Layers, data: Dataset, rng: np.random.Generator, backend: Backend
) -> tuple[Layers, Dataset]:
    """Pass the rows through random units of the last hidden layer, as many as its width.

    The layers that are returned are the readout alone, so their CK is that of these very units.
    """
    assert layers.widths
    X = data.X if data.X_test is None else np.r_[data.X, data.X_test]
    width, linear = layers.widths[-1], nonlinearity(Activation("linear"))
    work, remedy = f"A sample of {width:,} units", "Leave out the width, to make it infinite"
    ledger().hold(8 * width * (3 * len(X) + data.p), work, remedy)
    units = sample_units(layers, X, width, rng, backend)
    unchanged = Layer(Scale(1.0, 1.0), Scale(1.0, 0.0), linear)
    readout = Layers((unchanged, layers.dense[-1]), None, layers.label, readout_only=True)
    tested = None if data.X_test is None else units[data.n :]
    return readout, altered(data, X=units[: data.n], X_test=tested)


def _root(function: Callable[[float], float], low: float, high: float) -> float:
    """Return where a function of a positive number is zero, between these two."""
    from scipy.optimize import brentq

    ends = math.log(low), math.log(high)
    return math.exp(brentq(lambda log: function(math.exp(log)), *ends, xtol=1e-12))


def effective(eigenvalues: Array, ridge: float, width: float, activities: Array) -> Effective:
    """Solve the equations above, for the positive `eigenvalues`, and `activities` of mean 1."""
    rank = len(eigenvalues)
    if math.isinf(width) or not rank:
        return Effective(ridge, 1.0, 1.0)

    def used(value: float) -> float:
        """The share of the units that the fit uses up, aδ."""
        return float((eigenvalues / (eigenvalues + value)).sum()) / width

    def shares(load: float) -> Array:
        return np.asarray(activities / (1 + activities * load))

    if not ridge and width <= rank:
        low, high = eigenvalues.min() * (rank / width - 1) / 2, 2 * eigenvalues.sum() / width
        value = 0.0 if width == rank else _root(lambda value: used(value) - 1, low, high)
        return Effective(value, 0.0, 1.0)
    if ridge:
        high = 2 * (ridge + float(activities.max() * eigenvalues.sum()) / width)
        value = _root(lambda e: shares(used(e) * e / ridge).mean() * e / ridge - 1, ridge / 2, high)
        load = used(value) * value / ridge
    else:
        value, plain = 0.0, rank / (width - rank)  # δ where all the activities are equal
        high = 2 * plain / float(activities.min())
        load = _root(lambda load: load * shares(load).mean() - rank / width, plain / 2, high)
    own = shares(load)
    return Effective(value, float(own.mean()), float(np.square(own / own.mean()).mean()))
