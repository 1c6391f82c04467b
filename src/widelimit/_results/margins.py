"""Scores in words, with their uncertainty and no more digits than that supports."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from widelimit._results.curve import Curve

Z_95 = 1.96  # the half-width of a 95% confidence interval, in standard errors


class Score(NamedTuple):
    """A loss or an error rate, with the half-width of its 95% interval. It prints as "a ± b"."""

    value: float
    margin: float
    is_rate: bool

    def __str__(self) -> str:
        unit, sign = (100, "%") if self.is_rate else (1, "")
        value, margin = unit * self.value, unit * self.margin
        if not margin > (5e-3 if self.is_rate else 1e-5 * value):
            return f"{value:.2f}%" if self.is_rate else f"{value:.4g}"
        # The power of ten of the last digit shown. A margin that starts with 1 keeps two digits.
        last = math.floor(math.log10(margin / 2))
        last = min(last, 0) if self.is_rate else last
        value, margin = round(value, -last), round(margin, -last)
        if not -7 < last < 6:
            digits = max(math.floor(math.log10(value or margin)) - last, 0)
            return f"{value:.{digits}e} ± {margin:.2g}"
        places = max(-last, 0)
        return f"{value:.{places}f}{sign} ± {margin:.{places}f}{sign}"


def rate_margin(rate: float, rows: float) -> float:
    """Return the half-width of a 95% interval for an error rate that was measured on `rows` rows.

    It is the Agresti–Coull interval, which does not vanish when no row is wrong.
    """
    padded = (rate * rows + 2) / (rows + 4)
    return Z_95 * math.sqrt(padded * (1 - padded) / (rows + 4))


def loss_margin(loss: float, spread: float, rows: float) -> float:
    """Return the half-width of a 95% interval for a mean loss over `rows` rows.

    `spread` is the standard deviation between rows, divided by `loss`. The last factor widens the
    normal quantile to about Student's t. One row says nothing of the spread, so its margin is the
    whole loss.
    """
    return loss * (
        Z_95 * spread / math.sqrt(rows - 1) * (1 + 1.25 / (rows - 1)) if rows >= 2 else 1
    )


def own_margin(curve: Curve, field: str, place: int) -> float:
    """Return the curve's own uncertainty about `field` at index `place`."""
    zeros = np.zeros(place + 1)
    return float(curve.error_bar.get(field, Z_95 * curve.stderr.get(field, zeros))[place])


def with_sampling_error(own: Score, spread: float, rows: float) -> Score:
    """Widen a test score's margin by the luck of which `rows` rows were tested."""
    luck = rate_margin(own.value, rows) if own.is_rate else loss_margin(own.value, spread, rows)
    return own._replace(margin=math.hypot(own.margin, luck))


def score(curve: Curve, field: str, place: int, rows: float | None) -> Score:
    """Return the curve's `field` at index `place`, with its margin.

    The margin is the curve's own uncertainty. For a test score, it is combined with the sampling
    error of a test set of `rows` independent rows, unless that is None.
    """
    value = float(getattr(curve, field)[place])
    own = Score(value, own_margin(curve, field, place), "error" in field)
    if rows is None or curve.test_spread is None or field.startswith("train"):
        return own
    return with_sampling_error(own, float(curve.test_spread[place]), rows)
