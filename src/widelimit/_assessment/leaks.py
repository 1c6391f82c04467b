"""Detecting leaks: test rows that repeat training rows, and features that reveal the target."""

from __future__ import annotations

import numpy as np

from widelimit._descriptions.dataset import Dataset, encoding_of
from widelimit._tables.labels import class_indices
from widelimit._tables.units import row_hashes
from widelimit._types import Array

SAMPLED_ROWS = 2000  # features are judged on a random sample of at most this many rows
MIN_ROWS = 20  # and are not judged on fewer than this
LEAK_CORRELATION = (
    0.999  # a feature whose values or ranks correlate this well with a target reveals it
)
# With the rows sorted by a feature, the class changes between some neighbours. The feature reveals
# the class if its avoidable changes are at most this share of those in a random order.
MAX_CHANGE_SHARE = 0.02
MIN_RANDOM_CHANGES = (
    8  # a random order must give this many avoidable changes, or the test is too weak
)


def repeated_test_rows(data: Dataset) -> int:
    """Return how many test rows have exactly the features of some training row."""
    assert data.X_test is not None
    return int(np.isin(row_hashes(data.X_test), row_hashes(data.X)).sum())


def _reveals_class(values: Array, classes: Array) -> bool:
    """Return whether sorting the rows by a feature almost perfectly groups the classes."""
    order, n = np.argsort(values, kind="stable"), len(values)
    changes, steps = np.diff(classes[order]) != 0, np.diff(values[order]) != 0
    shares = np.bincount(classes) / n
    by_chance = n * (1 - shares @ shares)
    # Some changes are unavoidable: those between different values if the feature has few, and
    # otherwise one fewer than there are classes.
    unavoidable = (changes & steps).sum() if steps.sum() <= n / 10 else np.count_nonzero(shares) - 1
    return bool(
        by_chance >= MIN_RANDOM_CHANGES + unavoidable
        and changes.sum() - unavoidable <= MAX_CHANGE_SHARE * by_chance
    )


def _ranks(values: Array) -> Array:
    """Return numbers that are linear in the values' ranks, with ties given their mean rank."""
    ordered = np.sort(values)
    return np.asarray(ordered.searchsorted(values) + ordered.searchsorted(values, "right"), float)


def _correlation(values: Array, target: Array) -> float:
    """Return the absolute value of Pearson's correlation, or 0 if either array is constant."""
    values, target = (each - each.mean() for each in (values, target))
    sizes = np.abs(values).max(), np.abs(target).max()
    return abs(float(np.corrcoef(values / sizes[0], target / sizes[1])[0, 1])) if min(sizes) else 0


def _inlier_rows(target: Array) -> Array:
    """Return the indices of all the rows but the 0.5% whose targets are furthest from the median.

    At least one is left out, since one extreme row, such as a total, makes any two columns
    correlate. So does a repeated one, such as −200 for a missing value, so its repeats go too,
    unless the target has hardly any other values.
    """
    distances = np.abs(target - np.median(target))
    kept = np.argsort(distances)[: -1 - len(target) // 200]
    nearer = kept[distances[kept] < distances.max()]
    return nearer if len(np.unique(target[nearer])) > 2 else kept


def _reveals_target(values: Array, target: Array, ranks: Array, inliers: Array) -> bool:
    """Return whether a feature correlates almost perfectly with a target, by value or by rank.

    `ranks` are the target's, and `inliers` the rows on which the values must correlate too.
    """
    plain = min(_correlation(values, target), _correlation(values[inliers], target[inliers]))
    return max(plain, _correlation(_ranks(values), ranks)) >= LEAK_CORRELATION


def telltale_features(data: Dataset) -> list[str]:
    """Return the names of the columns that each reveal the target on their own."""
    layout = encoding_of(data).layout
    if data.n < MIN_ROWS:
        return []
    # The columns of plain arrays are named by their indices.
    spans = layout.spans() if layout else {str(i): slice(i, i + 1) for i in range(data.p)}
    rows = np.random.default_rng(0).choice(data.n, min(data.n, SAMPLED_ROWS), replace=False)
    X, y, found = data.X[rows], data.y[rows], []
    targets = [(each, _ranks(each), _inlier_rows(each)) for each in y.reshape(len(y), -1).T]
    for name, span in spans.items():
        columns = X[:, span]
        # A one-hot feature is turned back into the index of its category.
        values = (
            columns[:, 0]
            if columns.shape[1] == 1
            else (columns == columns.max(axis=0)).astype(float) @ np.arange(columns.shape[1])
        )
        if data.classes is not None:
            reveals = _reveals_class(values, class_indices(y))
        elif columns.shape[1] > 1:
            reveals = any(
                _reveals_class(values, np.unique(each, return_inverse=True)[1])
                for each, *_ in targets
                if len(np.unique(each)) <= columns.shape[1]
            )
        else:
            reveals = any(_reveals_target(values, *target) for target in targets)
        if reveals:
            found.append(name)
    return found
