"""Slow, obvious versions of what the package computes, and the stored reference values."""

import json
from itertools import pairwise
from pathlib import Path

import mpmath as mp
import numpy as np
from scipy import linalg, special

import widelimit as wl


def reference(name):
    return json.loads((Path(__file__).parent / "data" / f"{name}_values.json").read_text())


def assert_near(actual, expected, tolerance):
    """Agreement to a share of the largest expected value."""
    expected = np.asarray(expected)
    assert np.shape(actual) == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def _normal_pdf(x):
    return np.exp(-x * x / 2) / np.sqrt(2 * np.pi)


FUNCTIONS = {
    "linear": (lambda x: x, np.ones_like),
    "relu": (lambda x: np.maximum(x, 0), lambda x: 1.0 * (x > 0)),
    "leaky_relu": (lambda x: np.where(x > 0, x, 0.01 * x), lambda x: np.where(x > 0, 1, 0.01)),
    "abs": (np.abs, np.sign),
    "erf": (special.erf, lambda x: 2 / np.sqrt(np.pi) * np.exp(-x * x)),
    "gelu": (lambda x: x * special.ndtr(x), lambda x: special.ndtr(x) + x * _normal_pdf(x)),
    "sin": (np.sin, np.cos),
    "cos": (np.cos, lambda x: -np.sin(x)),
    "tanh": (np.tanh, lambda x: 1 - np.tanh(x) ** 2),
    "sigmoid": (special.expit, lambda x: special.expit(x) * special.expit(-x)),
    "softplus": (lambda x: np.logaddexp(0, x), special.expit),
    "elu": (
        lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
        lambda x: np.exp(np.minimum(x, 0)),
    ),
    "silu": (
        lambda x: x * special.expit(x),
        lambda x: special.expit(x) * (1 + x * special.expit(-x)),
    ),
}


def _composite(edges, order=24):
    nodes, weights = np.polynomial.legendre.leggauss(order)
    pieces = [((a + b + (b - a) * nodes) / 2, (b - a) * weights / 2) for a, b in pairwise(edges)]
    return np.concatenate(pieces, axis=1)


_RADII, _RADIAL_WEIGHTS = _composite([0, 0.25, 0.5, 1, 2, 3.5, 6, 10])
_TURNS, _TURN_WEIGHTS = _composite([0, 0.02, 0.08, 0.25, 0.5, 0.75, 0.92, 0.98, 1])


def gaussian_pair(f, g, scale_u, scale_v, angle):
    """E f(u) g(v) in polar coordinates, split where either argument changes sign."""
    edges = np.sort(np.r_[0, np.pi, angle, angle + np.pi, 2 * np.pi])
    phi = (edges[:-1, None] + np.diff(edges)[:, None] * _TURNS).ravel()
    phi_weights = (np.diff(edges)[:, None] * _TURN_WEIGHTS).ravel()
    r = _RADII[:, None]
    values = f(scale_u * r * np.sin(phi)) * g(scale_v * r * np.sin(phi - angle))
    return (
        (_RADIAL_WEIGHTS * _RADII * np.exp(-(_RADII**2) / 2)) @ values @ phi_weights / (2 * np.pi)
    )


def slow_kernels(names, X, w=1.0, b=0.0, centered=False):
    """The recursion as it is written down, with a two-dimensional quadrature for each entry."""
    K = w * w * X @ X.T / X.shape[1] + b * b
    ntk, q = K.copy(), w * w + b * b
    for name in names:
        plain, slope = FUNCTIONS[name]
        shift = gaussian_pair(plain, np.ones_like, q**0.5, 1, 0) if centered else 0

        def value(x, plain=plain, shift=shift):
            return plain(x) - shift

        scales = np.sqrt(np.diag(K))
        F, D = np.empty((2, *K.shape))
        for i, j in zip(*np.triu_indices(len(K)), strict=True):
            rho = K[i, j] / (scales[i] * scales[j]) if scales[i] * scales[j] else 0
            angle = np.arccos(np.sign(rho) if abs(rho) > 1 - 1e-14 else rho)
            F[i, j] = F[j, i] = gaussian_pair(value, value, scales[i], scales[j], angle)
            D[i, j] = D[j, i] = gaussian_pair(slope, slope, scales[i], scales[j], angle)
        K, q = w * w * F + b * b, w * w * gaussian_pair(value, value, q**0.5, q**0.5, 0) + b * b
        ntk = K + w * w * D * ntk
    return K, ntk


def linear_dynamics(K, ntk, data, step, lr, ridge=0.0, discrete=False):
    """The mean and covariance of the outputs on the training and test rows, by matrix functions."""
    n = data.n
    shifted = ntk[:n, :n] + ridge * np.eye(n)
    if step == np.inf:
        left = 0
    elif discrete:
        left = np.linalg.matrix_power(np.eye(n) - lr * shifted, int(step))
    else:
        left = linalg.expm(-lr * step * shifted)
    learn = ntk[:, :n] @ np.linalg.solve(shifted, np.eye(n) - left)
    keep = np.eye(len(K)) - np.pad(learn, ((0, 0), (0, len(K) - n)))
    return learn @ data.y.reshape(n, -1), keep @ K @ keep.T


def mean_loss(mean, covariance, targets):
    targets = np.reshape(targets, np.shape(mean))
    return (np.square(mean - targets).sum() + targets.shape[1] * np.trace(covariance)) / (
        2 * len(targets)
    )


def random_data(rng, n=30, m=12, p=8, classes=0, outputs=2):
    X = rng.standard_normal((n + m, p))
    y = X @ rng.standard_normal((p, classes or outputs)) / np.sqrt(p)
    y = y.argmax(axis=1) if classes else y + 0.1 * rng.standard_normal(y.shape)
    return wl.Dataset(X[:n], y[:n], X[n:], y[n:])


AT_HIGH_PRECISION = {
    "erf": (mp.erf, lambda x: 2 / mp.sqrt(mp.pi) * mp.exp(-x * x)),
    "tanh": (mp.tanh, lambda x: mp.sech(x) ** 2),
    "sigmoid": (mp.sigmoid, lambda x: mp.sigmoid(x) * mp.sigmoid(-x)),
    "softplus": (lambda x: mp.log1p(mp.exp(x)), mp.sigmoid),
    "elu": (lambda x: x if x > 0 else mp.expm1(x), lambda x: mp.exp(min(x, 0))),
}
