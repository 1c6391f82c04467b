"""Gradient-boosted trees, the usual rival of a network on a table. scikit-learn fits them."""

from __future__ import annotations

import importlib.util
import warnings
from collections.abc import Sequence

import numpy as np

from widelimit._descriptions.dataset import Dataset
from widelimit._runtime.memory import ledger
from widelimit._tables.labels import class_indices
from widelimit._types import Array

MAX_ROWS = 50_000  # they are fitted on a random sample of at most this many rows
# A tree costs about features × (rows + SPLIT_SEARCH), and each output needs trees of its own. The
# limit is about five seconds.
SPLIT_SEARCH, MAX_WORK = 8000, 1e7


def reason_against_trees(folds: Sequence[Dataset]) -> str | None:
    """Return why the trees cannot be a baseline here, or None if they can."""
    data = folds[0]
    rows = min(data.n, MAX_ROWS)
    if importlib.util.find_spec("sklearn") is None:
        return "scikit-learn is not installed"
    if data.y[0].size * data.p * (rows + SPLIT_SEARCH) > MAX_WORK:
        return "they are slow with so many features and outputs"
    tested = 0 if data.X_test is None else len(data.X_test)
    if 8 * (rows * 3 * data.p + (rows + tested) * 6 * data.y[0].size) + 1e8 > ledger().free:
        return "they would not fit in the memory budget"
    return None


def tree_scores_by_row(data: Dataset) -> Array:
    """Return each test row's error, or its loss ‖f − y‖²/2, under scikit-learn's default trees."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
    from threadpoolctl import threadpool_limits

    assert data.y_test is not None
    rows = np.sort(np.random.default_rng(0).choice(data.n, min(data.n, MAX_ROWS), replace=False))
    # Early stopping holds out rows of every class, and so refuses a class with a single row.
    options = {"early_stopping": False, "random_state": 0}
    # A pool of OpenMP's threads would hang any child that this process forks later.
    with threadpool_limits(1, "openmp"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")  # the task is settled
        if data.classes is not None:
            model = HistGradientBoostingClassifier(**options)
            model.fit(data.X[rows], class_indices(data.y[rows]))
            return np.asarray(model.predict(data.X_test) != class_indices(data.y_test))
        outputs = [
            HistGradientBoostingRegressor(**options).fit(data.X[rows], own).predict(data.X_test)
            for own in data.y[rows].reshape(len(rows), -1).T
        ]
    gaps = np.transpose(outputs) - data.y_test.reshape(len(data.y_test), -1)
    return np.asarray(np.square(gaps).sum(axis=1) / 2)
