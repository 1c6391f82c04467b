"""What is achieved without a network: a constant guess, and a linear model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widelimit._descriptions.dataset import Dataset
from widelimit._runtime.memory import ledger
from widelimit._tables.labels import class_indices
from widelimit._types import Array

MOST_ROWS, MOST_SIDE = 20_000, 3000  # that a linear model is fitted on; the side of its Gram matrix
RIDGES = np.geomspace(1e-9, 1e3, 49)  # times the number of rows
MOST_ITERATIONS = 200


class Baseline(NamedTuple):
    """`score` is the test error rate for classes, and otherwise the test loss Σ‖f − y‖²/2m."""

    name: str
    score: float
    spread: float  # the standard deviation between test rows, over `score`


def _ridge(X: Array, y: Array) -> tuple[Array, Array]:
    """Weights and an offset, at the ridge with the least generalised cross-validation error."""
    (n, p), mean = X.shape, y.mean(axis=0)
    values, vectors = np.linalg.eigh(X.T @ X if p <= n else X @ X.T)
    kept = values > 1e-12 * values[-1]
    values, vectors = values[kept, None], vectors[:, kept]
    turn = vectors if p <= n else X.T @ (vectors / np.sqrt(values.T))
    along = turn.T @ (X.T @ (y - mean))
    fitted, explained = values / (values + n * RIDGES), np.square(along).sum(axis=1) / values[:, 0]
    left = max(np.square(y - mean).sum() - explained.sum(), 0) + explained @ np.square(1 - fitted)
    best = (left / np.square(np.maximum(n - 1 - fitted.sum(axis=0), 1))).argmin()
    return turn @ (along / (values + n * RIDGES[best])), mean


def _logistic(X: Array, labels: Array, classes: int) -> tuple[Array, Array]:
    """The least of the summed cross-entropy and ½‖weights‖²."""
    from scipy.optimize import minimize

    truth = labels == np.arange(classes)[:, None]

    def objective(flat: Array) -> tuple[float, Array]:
        weights, offsets = np.split(flat.reshape(classes, -1), [-1], axis=1)
        logits = weights @ X.T + offsets
        logits -= logits.max(axis=0)
        chances = np.exp(logits)
        total = chances.sum(axis=0)
        misses = chances / total - truth
        value = np.log(total).sum() - np.vdot(logits, truth) + np.square(weights).sum() / 2
        return value / len(X), np.c_[misses @ X + weights, misses.sum(axis=1)].ravel() / len(X)

    start, options = (
        np.zeros(classes * (X.shape[1] + 1)),
        {"maxiter": MOST_ITERATIONS, "gtol": 1e-4},
    )
    found = minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x
    return found.reshape(classes, -1)[:, :-1].T, found.reshape(classes, -1)[:, -1]


def _by_row(data: Dataset) -> tuple[Array, Array]:
    """Each test row's score under the constant and under the linear model."""
    assert data.X_test is not None
    assert data.y_test is not None
    room = int(ledger().free / 8 / (4 * data.p + 6 * data.y[0].size + 12))
    count = max(1, min(data.n, room, MOST_ROWS if data.p <= MOST_SIDE else MOST_SIDE))
    rows = np.random.default_rng(0).choice(data.n, count, replace=False)
    X = data.X[rows]
    shift, scale = X.mean(axis=0), X.std(axis=0)
    scale[scale <= 1e-14 * np.abs(shift)] = np.inf
    X -= shift
    X /= scale
    if data.classes is None:
        y, truth = data.y.reshape(data.n, -1), data.y_test.reshape(len(data.y_test), -1)
        weights, offset = _ridge(X, y[rows])
    else:
        y, truth = class_indices(data.y), class_indices(data.y_test)
        weights, offset = _logistic(X, y[rows], len(data.classes))
    outputs = data.X_test @ (weights / scale[:, None]) + (offset - shift / scale @ weights)
    if data.classes is not None:
        return truth != np.bincount(y).argmax(), truth != outputs.argmax(axis=1)
    return np.square(truth - y.mean(axis=0)).sum(axis=1) / 2, np.square(truth - outputs).sum(
        axis=1
    ) / 2


def baselines(folds: Sequence[Dataset]) -> list[Baseline]:
    """The constant and the linear model, over the test rows of all the folds."""
    found = []
    names = (
        ("the mean", "a linear model")
        if folds[0].classes is None
        else ("the commonest class", "a linear model")
    )
    for name, scores in zip(
        names, map(np.concatenate, zip(*map(_by_row, folds), strict=True)), strict=True
    ):
        mean = float(scores.mean())
        found.append(Baseline(name, mean, float((scores / (mean or 1)).std())))
    return found
