"""The score of a choice, from rows that had no part in making it.

The least of many test scores is too low, since luck helped to make it the least. So each half of
the test rows chooses a curve and a step, and the other half scores them. Every row is scored once.
In cross-validation each fold does this for itself, as its test rows train the other folds.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widelimit._results.curve import Curve, halves_of
from widelimit._results.margins import Score, own_margin, with_sampling_error
from widelimit._types import Array

DIGITS = 12  # of a score, beyond which differences are rounding


class Choice(NamedTuple):
    """What each half of each fold's test rows is scored on. Both arrays have shape (folds, 2).

    Attributes:
        curve: An index into `curves`.
        place: An index into that curve's steps.
    """

    curves: Sequence[Curve]
    curve: Array
    place: Array

    def score(self, name: str, rows: float | None) -> Score:
        """Return the test loss or error rate. `rows` is as in `margins.score`."""
        value, margins, spreads = 0.0, [], []
        for half, index in np.ndenumerate(self.curve):
            curve, place = self.curves[index], int(self.place[half])
            value += float(halves_of(curve, name)[half][place])
            margins.append(own_margin(curve, name, place))
            if curve.test_spread is not None:
                spreads.append(curve.test_spread[place])
        is_rate = name == "test_error"
        value = min(max(value, 0.0), 1.0 if is_rate else np.inf)
        own = Score(value, float(np.mean(margins)), is_rate)
        return with_sampling_error(own, float(np.mean(spreads)), rows) if rows and spreads else own


def _seen_by_the_other_half(curve: Curve, name: str) -> Array:
    return halves_of(curve, name)[:, ::-1]


def _best_places(curve: Curve) -> Array:
    """Return the step of least loss on the other half. Ties, as on no rows, go to the latest."""
    losses = _seen_by_the_other_half(curve, "test_loss")
    latest_first = np.argsort(-curve.steps, kind="stable")
    shares = losses[..., latest_first] / (losses.sum(axis=(0, 1)).min() or 1)
    return np.asarray(latest_first[shares.round(DIGITS).argmin(axis=2)])


def best_choice(curves: Sequence[Curve], by: str = "test_loss") -> Choice:
    """Stop each curve at its least test loss, and choose by the score `by` there."""
    places = np.array([_best_places(curve) for curve in curves])

    def at_best(name: str) -> Array:
        seen = [_seen_by_the_other_half(curve, name) for curve in curves]
        pairs = zip(seen, places[..., None], strict=True)
        return np.array([np.take_along_axis(*pair, axis=2)[..., 0] for pair in pairs])

    first = [] if by == "test_loss" else [at_best(by).round(DIGITS)]
    best = np.lexsort([at_best("test_loss"), *first], axis=0)[:1]
    return Choice(curves, best[0], np.take_along_axis(places, best, axis=0)[0])
