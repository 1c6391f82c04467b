"""Units: the sets of rows that must stay on one side of a split.

Rows belong to one unit if they have the same features, or the same group.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from widelimit._types import Array

VALUES_AT_ONCE = 2**16  # entries of X that are hashed at a time
# A table of a few coarse features, such as a ticket's class and a sex, repeats its rows by nature,
# and new rows will repeat them too. It has at most this many different rows, each as often as this
# on average, and they are at least this share of the combinations of its features' values.
MOST_CELLS, ROWS_PER_CELL, FILLED_SHARE = 50, 5, 0.5


def row_hashes(X: Array) -> Array:
    """Return a 64-bit hash of each row.

    Each value's bits are mixed before they are summed, or else two changes of sign would cancel.
    """
    keys = np.random.default_rng(0).integers(2**63, size=X.shape[1], dtype=np.uint64) * 2 + 1
    size, found = VALUES_AT_ONCE // X.shape[1] + 1, []
    for start in range(0, len(X), size):
        rows = np.add(X[start : start + size], 0.0, dtype=np.float64)  # which turns −0 into 0
        bits = rows.view(np.uint64)
        bits ^= bits >> np.uint64(32)
        bits *= np.uint64(0x9E3779B97F4A7C15)
        bits ^= bits >> np.uint64(29)
        found.append(bits @ keys)
    return np.concatenate(found)


def _numbered(keys: Array) -> tuple[Array, Array]:
    """Number the keys in the order of their first rows. Return the numbers, and those rows."""
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[places], np.sort(firsts)


def _is_coarse(X: Array, distinct: Array, features: Sequence[slice]) -> bool:
    """Return whether rows repeat only because the features can take few values together."""
    if len(distinct) > min(MOST_CELLS, len(X) / ROWS_PER_CELL):
        return False
    cells = X[distinct]
    features = features or [slice(column, column + 1) for column in range(X.shape[1])]
    combinations = math.prod(len(np.unique(cells[:, each], axis=0)) for each in features)
    return len(distinct) / combinations >= FILLED_SHARE


def units_of(X: Array, groups: Array | None, features: Sequence[slice] = ()) -> Array:
    """Return each row's unit. `features` are their columns, where some have more than one."""
    copies, distinct = _numbered(row_hashes(X))
    if len(distinct) == len(X) or _is_coarse(X, distinct, features):
        return np.arange(len(X)) if groups is None else _numbered(groups)[0]
    if groups is None:
        return copies
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    groups = _numbered(groups)[0] + len(distinct)
    links = coo_array((np.ones(len(X)), (copies, groups)), shape=[groups.max() + 1] * 2)
    return _numbered(connected_components(links, directed=False)[1][copies])[0]


def independent_rows(sizes: Array) -> float:
    """Return how many separate rows would tell as much as units of these sizes (Kish's formula).

    It takes the rows of a unit to be alike, which errs on the safe side.
    """
    return float(sizes.sum() ** 2 / np.square(sizes).sum())
