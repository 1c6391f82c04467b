"""What a strong signal does to a small copy of a mixture.

A copy keeps `snr` and lowers p, so that the rows of one class are less nearly orthogonal. That
shows at infinite width too, where it is cheap to measure. With K the kernel curve at the copy's
size and A its limit for large sizes, the copy's curve is multiplied by

    [A + (K − A)·p_copy/p]/K
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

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
Curves = dict[str, Array]


def _added(full: Any, copy: Any) -> float:
    """Return how much larger snr/p is in the copy than at the full size."""
    return float(full.data.snr * (1 / copy.data.p - 1 / full.data.p))


def needs_correcting(full: DescentTraining, copy: DescentTraining) -> bool:
    """Return whether the copy is crowded enough to need the correction, and can be given it.

    A copy that gives its mean residual extra weight cannot, since kernel curves have no such
    weight.
    """
    return _added(full, copy) > CROWDED and abs(copy.mean_weight - 1) < 0.01


class Crowding:
    """The correction for copies of one size. Without a `limit`, it only widens the error bar."""

    def __init__(
        self,
        full: DescentTraining,
        copy: DescentTraining,
        limit: Limit | None,
        seeds: np.random.SeedSequence,
    ) -> None:
        self._copy, self._limit, self._rng = copy, limit, np.random.default_rng(seeds)
        self._added, self._kept = _added(full, copy), copy.data.p / full.data.p
        self._large_sizes = limit(full, None) if limit else None
        self._tally = Tally()
        self.initial_loss: float | None = None
        if limit:
            at_start = copy._replace(clock=copy.clock._replace(steps=np.zeros(1), rate=1e-100))
            self.initial_loss = float(limit(at_start, 0).train_loss[0])

    def grow_to(self, count: int) -> None:
        """Compute kernel curves on new samples of the copy's size, until there are `count`."""
        try:
            while self._limit and self._tally.count < count:
                curve = self._limit(self._copy, int(self._rng.integers(2**63)))
                self._tally.add({name: getattr(curve, name) for name in FIELDS[:3]})
        except DivergenceError:  # a finite copy can overshoot and recover, but its kernel cannot
            self._limit = None

    def _factor(self, name: str) -> tuple[Array, Array]:
        """The factor that corrects a score, and its relative standard error."""
        floor = FLOOR * self._tally.means[name].max() + 1e-300
        small, large = self._tally.means[name] + floor, getattr(self._large_sizes, name) + floor
        factor = (large + (small - large) * self._kept) / small
        return factor, self._tally.stderr[name] / small

    def removed_from(self, means: Curves, stderr: Curves) -> tuple[Curves, Curves]:
        """Apply the correction to the mean curves and their standard errors, in place."""
        for name in FIELDS[:3] if self._limit else ():
            factor, noise = self._factor(name)
            stderr[name] = factor * np.hypot(stderr[name], noise * means[name])
            means[name] = factor * means[name]
        return means, stderr

    def allowance(self, name: str) -> Array | float:
        """What the error bar allows, as a share of the score."""
        if not self._limit:
            return UNCORRECTED_SHARE * self._added
        size = np.abs(np.log(self._factor(name)[0]))
        return np.asarray(CORRECTED_SHARE * self._added + CORRECTION_SHARE * size)
