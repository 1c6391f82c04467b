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


def rate_margin(rate: float, rows: int) -> float:
    """Return the half-width of a 95% interval for an error rate that was measured on `rows` rows.

    It is the Agresti–Coull interval, which does not vanish when no row is wrong.
    """
    padded = (rate * rows + 2) / (rows + 4)
    return Z_95 * math.sqrt(padded * (1 - padded) / (rows + 4))


def loss_margin(loss: float, spread: float, rows: int) -> float:
    """Return the half-width of a 95% interval for a mean loss over `rows` rows.

    `spread` is the standard deviation between rows, divided by `loss`. The last factor widens the
    normal quantile to about Student's t. One row says nothing of the spread, so its margin is the
    whole loss.
    """
    return loss * (Z_95 * spread / math.sqrt(rows - 1) * (1 + 1.25 / (rows - 1)) if rows > 1 else 1)


def score(curve: Curve, field: str, place: int, rows: int | None) -> Score:
    """Return the curve's `field` at index `place`, with its margin.

    The margin is the curve's own uncertainty. For a test score, it is combined with the sampling
    error of a test set of `rows` rows, unless that is None.
    """
    value, is_rate = float(getattr(curve, field)[place]), "error" in field
    zeros = np.zeros(place + 1)
    margin = curve.error_bar.get(field, Z_95 * curve.stderr.get(field, zeros))[place]
    if rows is not None and curve.test_spread is not None and not field.startswith("train"):
        spread = float(curve.test_spread[place])
        margin = math.hypot(
            margin, rate_margin(value, rows) if is_rate else loss_margin(value, spread, rows)
        )
    return Score(value, float(margin), is_rate)
