"""Training rows with their repeats merged into weights."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from widelimit import _checks
from widelimit._errors import InputError
from widelimit._types import Array, Rows
from widelimit._wording import named


class GivenRows(NamedTuple):
    """The rows before they were merged.

    Attributes:
        places: The index of each row among the distinct rows.
        weights: Each row's sample weight.
        copies: How many identical rows each stands for. Leave-one-out removes only one of them.
        deviations: Each row's targets less their weighted mean over its repeats.
    """

    places: Array
    weights: Array
    copies: Array
    deviations: Array


class DistinctRows(NamedTuple):
    """The distinct rows that have a weight above zero.

    Each has the total weight of its repeats, and their weighted mean targets, of shape (n, k).
    """

    X: Rows
    targets: Array
    weights: Array
    given: GivenRows

    @property
    def n(self) -> int:
        return len(self.weights)

    @property
    def weighted_targets(self) -> Array:
        result: Array = np.sqrt(self.weights)[:, None] * self.targets
        return result

    def as_one_each(self, chosen: Array | slice = slice(None)) -> DistinctRows:
        """The `chosen` rows with no record of their repeats, so that each is left out whole."""
        targets, weights = self.targets[chosen], self.weights[chosen]
        given = GivenRows(np.arange(len(weights)), weights, np.ones(len(weights)), 0 * targets)
        return DistinctRows(self.X[chosen], targets, weights, given)


def _contents(X: Rows) -> Iterator[bytes]:
    """Each row's bytes, for hashing."""
    if not _checks.is_sparse(X):
        return ((row + 0.0).tobytes() for row in X)  # adding 0 turns −0 into 0
    spans = map(slice, X.indptr[:-1], X.indptr[1:])
    return (X.indices[span].tobytes() + X.data[span].tobytes() for span in spans)


def first_occurrences(X: Rows) -> Array:
    """For each row, the number of the first that equals it."""
    seen: dict[bytes, int] = {}
    keys = (hashlib.blake2b(content, digest_size=16).digest() for content in _contents(X))
    return np.array([seen.setdefault(key, place) for place, key in enumerate(keys)])


def checked_weights(value: Any, count: int) -> Array:
    weights = _checks.real_array(1.0 if value is None else value, "sample_weight")
    if weights.shape not in ((), (count,)):
        raise InputError(
            named("sample_weight") + f" must have shape ({count},), one for each row, not "
            f"{weights.shape}."
        )
    if _checks.finite(weights, "sample_weight").min() < 0 or not weights.any():
        raise InputError(
            named("sample_weight") + " must not be negative, nor be zero for all rows."
        )
    return np.broadcast_to(weights, count)


def _copies(weights: Array) -> Array:
    """How many identical rows each weight stands for.

    If all the weights are whole numbers, they count repeats, after division by their greatest
    common divisor. Otherwise each row with any weight is a single one.
    """
    if (weights % 1).any() or weights.max() > 2**53:
        return (weights > 0).astype(float)
    result: Array = weights / np.gcd.reduce(weights.astype(np.int64))
    return result


def distinct_rows(X: Rows, targets: Array, weights: Array) -> DistinctRows:
    firsts = first_occurrences(X)
    kept = np.unique(firsts[weights > 0])
    places = np.searchsorted(kept, firsts) * (weights > 0)
    totals, means = np.bincount(places, weights), np.zeros((len(kept), targets.shape[1]))
    np.add.at(means, places, (weights / totals[places])[:, None] * targets)
    given = GivenRows(places, weights, _copies(weights), targets - means[places])
    return DistinctRows(X if len(kept) == len(targets) else X[kept], means, totals, given)
