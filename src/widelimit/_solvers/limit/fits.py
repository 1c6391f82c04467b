"""The end of training on described data, at any ridge, number of rows and width."""

from __future__ import annotations

import numpy as np

from widelimit._solvers.limit.curve import end_of_training
from widelimit._solvers.limit.features import Features
from widelimit._solvers.limit.pairs import Moments, Pairs
from widelimit._solvers.limit.resolvent import Resolvent
from widelimit._solvers.limit.scores import error_rate, mean_test_loss
from widelimit._solvers.sizes.widths import ByWidth
from widelimit._types import Array

GRID = 13  # ridges in each round of the search for the best
ROUNDS = 3
AS_GOOD = 1 + 1e-6  # times the least loss


def end_scores(features: Features, n: float, width: float, ridge: float) -> Array:
    """The test loss, the part of it that does not come from the draw of the units, and the error.

    Training starts from zero. A regression's error rate is 0.
    """

    def scores(found: Moments) -> dict[str, Array]:
        loss = mean_test_loss(features, found)
        error = error_rate(features, found, False) if features.has_classes else 0 * loss
        return {"loss": loss, "bias": np.maximum(loss - found.of_units, 0), "error": error}

    resolvent = Resolvent(features, n, width)
    with resolvent.threads():
        return np.concatenate(list(end_of_training(resolvent, ridge, scores).values()))


def best_ridge(features: Features, n: float, width: float) -> float:
    """The ridge with the least test loss. Of several that are as good, it is the largest."""
    resolvent = Resolvent(features, n, width)
    high, low = resolvent.far, resolvent.least_ridge
    with resolvent.threads():
        for _ in range(ROUNDS):
            ridges = np.geomspace(high, low, GRID)
            found = Pairs(resolvent, resolvent.at(ridges.astype(complex))).summed(np.eye(GRID) / 2)
            losses = mean_test_loss(features, found)
            best = int(np.argmax(losses <= AS_GOOD * losses.min()))
            high, low = ridges[max(best - 1, 0)], ridges[min(best + 1, GRID - 1)]
    return float(ridges[best])


class LimitReadouts:
    """The `Readouts` of described data, by the formula."""

    def __init__(self, features: Features, n: int, ridge: float) -> None:
        self._features, self._n, self._ridge = features, n, ridge
        resolvent, self.method = Resolvent(features, n), "asymptotic"
        omegas = resolvent.at(np.array([resolvent.least_ridge], complex)).omegas[0].real
        self.peak = float(max(round(resolvent.rows @ (1 - omegas)), 1))
        self.power = features.power

    def idle_share(self) -> float:
        return 0.0

    def at(self, widths: Array, with_errors: int) -> ByWidth:
        found = [end_scores(self._features, self._n, each, self._ridge) for each in widths]
        losses, bias, errors = np.array(found).T
        variance = np.subtract(losses, bias, out=0 * errors, where=np.isfinite(bias))
        has_classes = self._features.has_classes
        return ByWidth(bias, 0 * errors, variance, errors[:with_errors] if has_classes else None)
