"""What makes a test score look better than it is: repeated rows, and features that tell all."""

from __future__ import annotations

import numpy as np

from widelimit._descriptions.dataset import Dataset, encoding_of
from widelimit._tables.labels import class_indices
from widelimit._types import Array

SAMPLED_ROWS, FEWEST_ROWS = 2000, 20
CORRELATION = 0.999  # of the values, or of their ranks
STRAY_SHARE = 0.02  # of the changes of class that chance would give along a feature
FEWEST_CHANGES = 8  # that chance must give, for their absence to mean anything
VALUES_AT_ONCE = 2**16


def _fingerprints(X: Array) -> Array:
    """64 bits for each row. The shifts keep two changes of sign from cancelling."""
    keys = np.random.default_rng(0).integers(2**63, size=X.shape[1], dtype=np.uint64) * 2 + 1
    size, found = VALUES_AT_ONCE // X.shape[1] + 1, []
    for start in range(0, len(X), size):
        bits = (X[start : start + size] + 0.0).view(np.uint64)
        bits ^= bits >> np.uint64(32)
        bits *= np.uint64(0x9E3779B97F4A7C15)
        bits ^= bits >> np.uint64(29)
        found.append(bits @ keys)
    return np.concatenate(found)


def repeated_test_rows(data: Dataset) -> int:
    """How many have the very features of a training row."""
    import pandas as pd

    if data.X_test is None:
        return 0
    return int(pd.Series(_fingerprints(data.X_test)).isin(_fingerprints(data.X)).sum())


def _tells_class(values: Array, classes: Array) -> bool:
    """In the feature's order, the class changes only as often as it must."""
    order, n = np.argsort(values, kind="stable"), len(values)
    changes, steps = np.diff(classes[order]) != 0, np.diff(values[order]) != 0
    shares = np.bincount(classes) / n
    by_chance = n * (1 - shares @ shares)
    excused = (changes & steps).sum() if steps.sum() <= n / 10 else np.count_nonzero(shares) - 1
    return bool(
        by_chance >= FEWEST_CHANGES + excused and changes.sum() - excused <= STRAY_SHARE * by_chance
    )


def _ranks(values: Array) -> Array:
    ordered = np.sort(values)
    return np.asarray(ordered.searchsorted(values) + ordered.searchsorted(values, "right"), float)


def _correlation(values: Array, target: Array) -> float:
    values, target = (each - each.mean() for each in (values, target))
    sizes = np.abs(values).max(), np.abs(target).max()
    return abs(float(np.corrcoef(values / sizes[0], target / sizes[1])[0, 1])) if min(sizes) else 0


def _usual_rows(target: Array) -> Array:
    """One extreme row, such as a total, would make any two columns correlate."""
    return np.argsort(np.abs(target - np.median(target)))[: -1 - len(target) // 200]


def _tells_amount(values: Array, target: Array, ranks: Array, usual: Array) -> bool:
    plain = min(_correlation(values, target), _correlation(values[usual], target[usual]))
    return max(plain, _correlation(_ranks(values), ranks)) >= CORRELATION


def telltale_features(data: Dataset) -> list[str]:
    """The table's columns that each give the target away alone."""
    layout = encoding_of(data).layout
    if layout is None or data.n < FEWEST_ROWS:
        return []
    rows = np.random.default_rng(0).choice(data.n, min(data.n, SAMPLED_ROWS), replace=False)
    X, y, found = data.X[rows], data.y[rows], []
    targets = [(each, _ranks(each), _usual_rows(each)) for each in y.reshape(len(y), -1).T]
    for name, span in layout.spans().items():
        own = X[:, span]
        values = (
            own[:, 0]
            if own.shape[1] == 1
            else (own == own.max(axis=0)).astype(float) @ np.arange(own.shape[1])
        )
        if data.classes is not None:
            tells = _tells_class(values, class_indices(y))
        elif own.shape[1] > 1:
            tells = any(
                _tells_class(values, np.unique(each, return_inverse=True)[1])
                for each, *_ in targets
                if len(np.unique(each)) <= own.shape[1]
            )
        else:
            tells = any(_tells_amount(values, *target) for target in targets)
        found += [name] * tells
    return found
