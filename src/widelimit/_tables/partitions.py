"""Dividing rows at random, in proportion to their strata, which are numbered from 0."""

from __future__ import annotations

import numpy as np

from widelimit import _checks
from widelimit._types import Array


def partition(strata: Array, count: int, seed: int | None) -> tuple[Array, Array]:
    """The indices of `count` rows, and of the others."""
    rng = np.random.default_rng(_checks.seed(seed))
    order = rng.permutation(len(strata))
    if strata.any():
        strata, turn = strata[order], np.empty(len(strata))
        for index, size in enumerate(np.bincount(strata)):
            ranks = np.arange(size)
            turn[strata == index] = np.where(ranks, ranks + 0.5, 0) / size  # every class first
        order = order[np.argsort(turn, kind="stable")]
    return rng.permutation(order[:count]), rng.permutation(order[count:])


def in_folds(strata: Array, folds: int, seed: int | None) -> list[tuple[Array, Array]]:
    """Each fold's training rows and test rows. The test rows make up all the rows."""
    order = np.random.default_rng(_checks.seed(seed)).permutation(len(strata))
    order, turn = order[np.argsort(strata[order], kind="stable")], np.arange(len(strata)) % folds
    return [(order[turn != fold], order[turn == fold]) for fold in range(folds)]
