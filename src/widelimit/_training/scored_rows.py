"""Estimating the loss over all the training rows from a sample of them.

Scoring every row after every epoch would add up to half to a copy's time. But under heavy tails a
few rows hold most of the loss, and a plain sample misses them. So the rows that lie furthest out
are always scored, and a random sample stands for the rest.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widelimit._descriptions.dataset import Dataset
from widelimit._types import Array

EXTREME_ROWS, SAMPLED_ROWS = 512, 1536
SCORED_ROWS = EXTREME_ROWS + SAMPLED_ROWS


class ScoredRows(NamedTuple):
    """The indices of the rows that are always scored, and of those that are sampled from."""

    extreme: Array
    others: Array

    def draw(self, rng: np.random.Generator) -> Array:
        sample = rng.choice(self.others, SAMPLED_ROWS, replace=False)
        return np.concatenate([self.extreme, np.sort(sample)])

    @property
    def weights(self) -> Array:
        """The share of all the rows that each drawn row stands for."""
        counts = [1, len(self.others) / SAMPLED_ROWS]
        total = len(self.extreme) + len(self.others)
        return np.asarray(np.repeat(counts, [EXTREME_ROWS, SAMPLED_ROWS]) / total)


def _relative_squares(rows: Array) -> Array:
    squares = np.einsum("ij,ij->i", rows, rows).astype(float)
    return np.asarray(squares / (squares.mean() or 1))


def rows_to_score(data: Dataset) -> ScoredRows | None:
    """Split the rows into the extreme ones and the rest, or return None to score them all."""
    if data.n <= SCORED_ROWS:
        return None
    targets = data.y.reshape(data.n, -1)
    with np.errstate(over="ignore", invalid="ignore"):  # training then names the overflow
        sizes = _relative_squares(data.X) + _relative_squares(targets - targets.mean(axis=0))
    order = np.argpartition(sizes, -EXTREME_ROWS)
    return ScoredRows(np.sort(order[-EXTREME_ROWS:]), np.sort(order[:-EXTREME_ROWS]))
