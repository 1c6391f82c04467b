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

USUAL_COPIES = 5  # up to this many identical copies of each row are no sign that rows recur


class GivenRows(NamedTuple):
    """The rows before they were merged.

    Attributes:
        places: The index of each row among the distinct rows.
        weights: Each row's sample weight.
        deviations: Each row's targets less their weighted mean over its repeats.
    """

    places: Array
    weights: Array
    deviations: Array


class DistinctRows(NamedTuple):
    """The distinct rows that have a weight above zero.

    Each has the total weight of its repeats, and their weighted mean targets, of shape (n, k).

    Attributes:
        centred: Whether the targets' mean was subtracted, as an intercept.
        recurrence: The odds that a row to be predicted is one of these.
    """

    X: Rows
    targets: Array
    weights: Array
    given: GivenRows
    centred: bool = False
    recurrence: float = 0.0

    @property
    def n(self) -> int:
        return len(self.weights)

    @property
    def weighted_targets(self) -> Array:
        result: Array = np.sqrt(self.weights)[:, None] * self.targets
        return result

    @property
    def scatter(self) -> Array:
        """The weighted squared deviations of each row's repeats from their mean, summed."""
        given = self.given
        squares = given.weights * np.square(given.deviations).sum(axis=1)
        return np.bincount(given.places, squares, self.n)

    def sample(self, most: int) -> DistinctRows:
        """All the rows, or a random `most` of them, each with all its repeats."""
        if self.n <= most:
            return self
        return self.take(np.sort(np.random.default_rng(0).choice(self.n, most, replace=False)))

    def take(self, chosen: Array) -> DistinctRows:
        """These rows, in this order, each with all its repeats."""
        new_places = np.full(self.n, -1)
        new_places[chosen] = np.arange(len(chosen))
        given = self.given._replace(places=new_places[self.given.places])
        given = GivenRows(*(each[given.places >= 0] for each in given))
        return self._replace(
            X=self.X[chosen],
            targets=self.targets[chosen],
            weights=self.weights[chosen],
            given=given,
        )

    def with_recurrence(self) -> DistinctRows:
        """The same rows, with odds that grow as their repeats come to outnumber them.

        A few rows that each come many times are the cells of a table of categories. New rows will
        fall in the same cells, so a fit must not smooth those away for the sake of unseen ones.
        """
        places, weights, deviations = self.given
        counted = weights > 0
        if counted.sum() == self.n:
            return self
        # A repeat with other targets is a fresh observation. One with the same may be a copy.
        fresh = len(np.unique(np.c_[places, deviations][counted], axis=0)) - self.n
        repeats = max(fresh, int(counted.sum()) - USUAL_COPIES * self.n)
        return self._replace(recurrence=repeats / self.n**2)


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


def without_copies(X: Array, targets: Array) -> Array | None:
    """The numbers of the rows that are no copies of earlier ones, or None if there are no copies.

    Repeats of a row that all have the same targets are copies, unless most repeated rows have
    differing targets. Then they are fresh measurements that happen to agree.
    """
    firsts = first_occurrences(X)
    is_repeat = firsts != np.arange(len(X))
    differing = np.unique(firsts[(targets != targets[firsts]).any(axis=1)])
    if 2 * len(differing) >= len(np.unique(firsts[is_repeat])):
        return None
    return np.flatnonzero(~is_repeat | np.isin(firsts, differing))


def distinct_rows(X: Rows, targets: Array, weights: Array) -> DistinctRows:
    firsts = first_occurrences(X)
    kept = np.unique(firsts[weights > 0])
    places = np.searchsorted(kept, firsts) * (weights > 0)
    totals, means = np.bincount(places, weights), np.zeros((len(kept), targets.shape[1]))
    np.add.at(means, places, (weights / totals[places])[:, None] * targets)
    given = GivenRows(places, weights, targets - means[places])
    return DistinctRows(X if len(kept) == len(targets) else X[kept], means, totals, given)
