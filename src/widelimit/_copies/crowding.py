"""What a strong signal does to a small copy of a mixture.

A copy keeps `snr` and lowers p, so that the rows of one class are less nearly orthogonal. That
shows at infinite width too, where it is cheap to measure. With K the kernel curve at the copy's
size and A its limit for large sizes, the copy's curve is multiplied by

    [A + (K − A)·p_copy/p]/K
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from widelimit._copies.records import Scores
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._errors import DivergenceError
from widelimit._results.curve import FIELDS, Curve
from widelimit._runtime.repeats import Tally
from widelimit._training.descent_runs import DescentTraining
from widelimit._types import Array

CROWDED = 0.02  # a copy needs correcting if it raises snr/p by more than this
# The error bar allows a share of the score. The first two factors multiply the rise in snr/p,
# without a correction and with one. The third multiplies the logarithm of the correction.
# Without a correction, the worst error measured at snr 32 is 3.9 times the rise.
UNCORRECTED_SHARE, CORRECTED_SHARE, CORRECTION_SHARE = 4, 0.5, 0.5
FLOOR = 1e-3  # of a curve's largest value, below which ratios are noise
# The infinite-width curve of a training: on samples from a seed, or with None, at large sizes.
Limit = Callable[[DescentTraining, int | None], Curve]


def _added(full: DescentTraining, copy: DescentTraining) -> float:
    """Return how much larger snr/p is in the copy than at the full size."""
    assert isinstance(full.data, GaussianMixture)
    return float(full.data.snr * (1 / copy.data.p - 1 / full.data.p))


def needs_correcting(full: DescentTraining, copy: DescentTraining) -> bool:
    """Return whether the copy is crowded enough to need the correction, and can be given it.

    A copy that gives its mean residual extra weight cannot, since kernel curves have no such
    weight.
    """
    return _added(full, copy) > CROWDED and abs(copy.mean_weight - 1) < 0.01


class Correction(NamedTuple):
    """Of one score: a factor, its relative standard error, and the share that the bar allows."""

    factor: Array | float
    noise: Array | float
    allowance: Array | float


class Crowding:
    """The correction for copies of one size. Without a `limit`, it only widens the error bar."""

    def __init__(self, full: DescentTraining, copy: DescentTraining, limit: Limit | None) -> None:
        self._copy, self._limit = copy, limit
        self._added, self._kept = _added(full, copy), copy.data.p / full.data.p
        self._large_sizes = limit(full, None) if limit else None
        self.initial_loss: float | None = None
        if limit:
            at_start = copy._replace(clock=copy.clock._replace(steps=np.zeros(1), rate=1e-100))
            self.initial_loss = float(limit(at_start, 0).train_loss[0])

    def kernel_curves(self, seeds: Sequence[int]) -> list[Scores]:
        """Return a kernel curve at the copy's size for each seed, or no scores if there is none."""
        if self._limit:
            # A finite copy can overshoot and recover, but its kernel cannot.
            with suppress(DivergenceError):
                curves = [self._limit(self._copy, seed) for seed in seeds]
                return [{name: getattr(each, name) for name in FIELDS[:3]} for each in curves]
        return [{} for _ in seeds]

    def corrections(self, kernel_curves: Sequence[Scores]) -> dict[str, Correction]:
        """Return each score's correction, given the kernel curves of all the copies' runs."""
        if not all(kernel_curves):
            return dict.fromkeys(FIELDS[:3], Correction(1, 0, UNCORRECTED_SHARE * self._added))
        tally, found = Tally(), {}
        for each in kernel_curves:
            tally.add(each)
        for name, mean in tally.means.items():
            floor = FLOOR * mean.max() + 1e-300
            small, large = mean + floor, getattr(self._large_sizes, name) + floor
            factor = (large + (small - large) * self._kept) / small
            allowance = CORRECTED_SHARE * self._added + CORRECTION_SHARE * np.abs(np.log(factor))
            found[name] = Correction(factor, tally.stderr[name] / small, allowance)
        return found
