"""What is achieved without a network: a constant guess, a linear model, and trees."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widelimit._assessment.trees import tree_scores_by_row
from widelimit._descriptions.dataset import Dataset
from widelimit._runtime.memory import ledger
from widelimit._tables.labels import class_indices
from widelimit._types import Array

MAX_ROWS = 20_000  # the linear model is fitted on a random sample of at most this many rows
MAX_GRAM_SIZE = (
    3000  # with more features than this, it also limits the rows, and so the Gram matrix
)
RIDGES = np.geomspace(1e-9, 1e3, 49)  # the penalties to try, per training row
MAX_ITERATIONS = 200  # of L-BFGS, for logistic regression


class Baseline(NamedTuple):
    """A simple model's result on the test rows.

    Attributes:
        name: What messages call it.
        score: The error rate for classification, and the loss Σ‖f − y‖²/2m for regression.
        spread: The standard deviation of the score between test rows, divided by `score`.
    """

    name: str
    score: float
    spread: float


def _fit_ridge(X: Array, y: Array) -> tuple[Array, Array]:
    """Fit ridge regression on centred features, and return its weights and its intercept.

    The penalty is the one in RIDGES with the least generalised cross-validation error.
    """
    (n, p), mean = X.shape, y.mean(axis=0)
    values, vectors = np.linalg.eigh(X.T @ X if p <= n else X @ X.T)
    kept = values > 1e-12 * values[-1]
    values, vectors = values[kept, None], vectors[:, kept]
    directions = vectors if p <= n else X.T @ (vectors / np.sqrt(values.T))
    projections = directions.T @ (X.T @ (y - mean))
    fitted, explained = (
        values / (values + n * RIDGES),
        np.square(projections).sum(axis=1) / values[:, 0],
    )
    residual_squares = max(np.square(y - mean).sum() - explained.sum(), 0) + explained @ np.square(
        1 - fitted
    )
    best = (residual_squares / np.square(np.maximum(n - 1 - fitted.sum(axis=0), 1))).argmin()
    return directions @ (projections / (values + n * RIDGES[best])), mean


def _fit_logistic(X: Array, labels: Array, classes: int) -> tuple[Array, Array]:
    """Fit multinomial logistic regression, and return its weights and its intercepts.

    It minimises the summed cross-entropy plus ½‖weights‖².
    """
    from scipy.optimize import minimize

    truth = labels == np.arange(classes)[:, None]

    def objective(flat: Array) -> tuple[float, Array]:
        weights, offsets = np.split(flat.reshape(classes, -1), [-1], axis=1)
        logits = weights @ X.T + offsets
        logits -= logits.max(axis=0)
        exponentials = np.exp(logits)
        total = exponentials.sum(axis=0)
        residuals = exponentials / total - truth
        value = np.log(total).sum() - np.vdot(logits, truth) + np.square(weights).sum() / 2
        return value / len(X), np.c_[residuals @ X + weights, residuals.sum(axis=1)].ravel() / len(
            X
        )

    start = np.zeros(classes * (X.shape[1] + 1))
    options = {"maxiter": MAX_ITERATIONS, "gtol": 1e-4}
    found = minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x
    return found.reshape(classes, -1)[:, :-1].T, found.reshape(classes, -1)[:, -1]


def _scores_by_row(data: Dataset) -> tuple[Array, Array]:
    """Return each test row's error or loss under the constant guess, and under the linear model."""
    assert data.X_test is not None
    assert data.y_test is not None
    rows_in_budget = int(ledger().free / 8 / (4 * data.p + 6 * data.y[0].size + 12))
    count = max(
        1, min(data.n, rows_in_budget, MAX_ROWS if data.p <= MAX_GRAM_SIZE else MAX_GRAM_SIZE)
    )
    rows = np.random.default_rng(0).choice(data.n, count, replace=False)
    X = data.X[rows]
    shift, scale = X.mean(axis=0), X.std(axis=0)
    scale[scale <= 1e-14 * np.abs(shift)] = np.inf  # which turns a constant feature into zeros
    X -= shift
    X /= scale
    if data.classes is None:
        y, truth = data.y.reshape(data.n, -1), data.y_test.reshape(len(data.y_test), -1)
        weights, offset = _fit_ridge(X, y[rows])
    else:
        y, truth = class_indices(data.y), class_indices(data.y_test)
        weights, offset = _fit_logistic(X, y[rows], len(data.classes))
    outputs = data.X_test @ (weights / scale[:, None]) + (offset - shift / scale @ weights)
    if data.classes is not None:
        return truth != np.bincount(y).argmax(), truth != outputs.argmax(axis=1)
    constant_losses = np.square(truth - y.mean(axis=0)).sum(axis=1) / 2
    return constant_losses, np.square(truth - outputs).sum(axis=1) / 2


def baselines(folds: Sequence[Dataset], trees: bool = False) -> list[Baseline]:
    """Return each simple model's result, over the test rows of all the folds."""
    constant = "the mean" if folds[0].classes is None else "the commonest class"
    by_fold = zip(*map(_scores_by_row, folds), strict=True)
    by_name = dict(zip((constant, "a linear model"), map(np.concatenate, by_fold), strict=True))
    if trees:
        by_name["gradient-boosted trees"] = np.concatenate(list(map(tree_scores_by_row, folds)))
    found = []
    for name, scores in by_name.items():
        mean = float(scores.mean())
        found.append(Baseline(name, mean, float((scores / (mean or 1)).std())))
    return found
