"""Stratified random splits of rows, in which the rows of a unit stay together.

`strata` gives each row's class, and `units` its unit. Both are numbered from 0.
"""

from __future__ import annotations

import heapq

import numpy as np

from widelimit import _checks
from widelimit._types import Array


def sample_rows(strata: Array, count: int, seed: int | None) -> Array:
    """Return a shuffled, stratified sample of rows. With one seed, it is part of any larger one."""
    rng = np.random.default_rng(_checks.seed(seed))
    order = _evenly_mixed(strata, np.ones(len(strata)), rng)
    return rng.permutation(order[:count])


def _evenly_mixed(strata: Array, sizes: Array, rng: np.random.Generator) -> Array:
    """Return a random order of items with these sizes, of which every prefix is stratified."""
    order = rng.permutation(len(strata))
    if not strata.any():
        return order
    # Spread each class evenly from 0 to 1. Its first item is put at 0, so that a short prefix has
    # every class.
    strata, sizes, position = strata[order], sizes[order], np.empty(len(strata))
    for index in np.unique(strata):
        own = sizes[strata == index]
        position[strata == index] = np.r_[0, (own.cumsum() - own / 2)[1:]] / own.sum()
    return order[np.argsort(position, kind="stable")]


def _strata_of_units(strata: Array, units: Array) -> Array:
    """Return the rarest class in each unit, since that is the hardest to get onto both sides."""
    by_rarity = np.argsort(np.bincount(strata), kind="stable")
    rarest = np.full(units.max() + 1, len(by_rarity))
    np.minimum.at(rarest, units, np.argsort(by_rarity)[strata])
    return np.asarray(by_rarity[rarest])


def split_rows(strata: Array, units: Array, tests: int, seed: int | None) -> tuple[Array, Array]:
    """Return the shuffled training rows, and about `tests` test rows. It needs two units."""
    rng, sizes = np.random.default_rng(_checks.seed(seed)), np.bincount(units)
    classes = _strata_of_units(strata, units)
    order = _evenly_mixed(classes, sizes, rng)
    # A unit that would swamp the test rows goes first, and so is trained on.
    order = order[np.argsort(sizes[order] <= max(1.5 * tests, sizes.min()), kind="stable")]
    left_over = len(units) - sizes[order].cumsum()
    tested = np.zeros(len(sizes), bool)
    tested[order[np.abs(left_over[:-1] - tests).argmin() + 1 :]] = True
    # Large units can leave out a class that is owed test rows. It then gives up its last unit.
    owed = np.bincount(strata) * tests >= len(units)
    for index in np.flatnonzero(owed & (np.bincount(strata, tested[units]) == 0)):
        if len(own := order[classes[order] == index]) > 1:
            tested[own[-1]] = True
    rows = np.argsort(np.argsort(order)[units], kind="stable")
    return rng.permutation(rows[~tested[units[rows]]]), rng.permutation(rows[tested[units[rows]]])


def fold_of_rows(strata: Array, units: Array, folds: int, seed: int | None) -> Array:
    """Return the fold in which each row is tested."""
    sizes = np.bincount(units)
    order = np.random.default_rng(_checks.seed(seed)).permutation(len(sizes))
    classes = _strata_of_units(strata, units)
    order = order[np.lexsort((-sizes[order], classes[order]))]
    if sizes.max() == 1:  # the loop below would then deal the rows out in turn
        return np.asarray(np.argsort(order)[units] % folds)
    # From the largest down, each unit goes to the fold with the fewest rows of its class.
    fold_of, queue = np.empty(len(sizes), np.intp), [(0, 0, fold) for fold in range(folds)]
    for own in np.split(order, np.flatnonzero(np.diff(classes[order])) + 1):
        queue = sorted((0, total, fold) for _, total, fold in queue)
        for unit, size in zip(own.tolist(), sizes[own].tolist(), strict=True):
            of_class, total, fold_of[unit] = queue[0]
            heapq.heapreplace(queue, (of_class + size, total + size, queue[0][2]))
    return np.asarray(fold_of[units])
