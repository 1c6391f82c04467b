"""Stratified random splits of rows. `strata` gives each row's class, numbered from 0."""

from __future__ import annotations

import numpy as np

from widelimit import _checks
from widelimit._types import Array


def partition(strata: Array, count: int, seed: int | None) -> tuple[Array, Array]:
    """Return the shuffled indices of a stratified sample of `count` rows, and of the other rows."""
    rng = np.random.default_rng(_checks.seed(seed))
    order = rng.permutation(len(strata))
    if strata.any():
        # Spread each class's rows evenly from 0 to 1, so that every prefix of the sorted order is
        # stratified. Each class's first row is put at 0, so that small samples have every class.
        strata, position = strata[order], np.empty(len(strata))
        for index, size in enumerate(np.bincount(strata)):
            ranks = np.arange(size)
            position[strata == index] = np.where(ranks, ranks + 0.5, 0) / size
        order = order[np.argsort(position, kind="stable")]
    return rng.permutation(order[:count]), rng.permutation(order[count:])


def in_folds(strata: Array, folds: int, seed: int | None) -> list[tuple[Array, Array]]:
    """Return the indices of each fold's training and test rows. Every row is tested once."""
    order = np.random.default_rng(_checks.seed(seed)).permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    fold_of = np.arange(len(strata)) % folds
    return [(order[fold_of != fold], order[fold_of == fold]) for fold in range(folds)]
