"""What a program's error bars add to the estimator's, at reports where copies mislead the most.

The estimator pools its evidence over neighbouring reports, and its trend in width was measured on
plain networks. A program may have one report that is far harder than the others.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from widelimit._copies.records import Run, counts_by_width
from widelimit._copies.smoothing import local_mean
from widelimit._types import Array

# Where copies lack capacity, their gap to the real model closes more slowly than the estimator
# assumes. The bar allows this many times the change over the last doubling of their width.
SLOW_TREND = 1.5
# Where runs scatter, training is near the edge of stability, and a wider model may spike. The bar
# allows this many times the runs' relative variance: 1% if they scatter by 2%, and 25% if by 10%.
SPIKES = 25


def allowance(losses: Mapping[Run, Array], real_width: int) -> Array:
    """Return the share of a positive loss that its error bar must add, at each report."""
    widths = list(counts_by_width(losses))
    tables = [np.array([own for run, own in losses.items() if run.width == w]) for w in widths]
    means = [table.mean(axis=0) for table in tables]
    squares = sum(np.square(t / m - 1).sum(axis=0) for t, m in zip(tables, means, strict=True))
    variance = local_mean(np.asarray(squares) / (len(losses) - len(widths)), 2)
    change = np.abs(np.log(means[-2] / means[-1])) / math.log2(widths[-1] / widths[-2])
    still_to_go = 1 - widths[-1] / real_width
    return np.asarray(still_to_go * np.hypot(SLOW_TREND * change, SPIKES * variance))
