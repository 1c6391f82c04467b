"""Numbers that may stand for a missing value, such as −999."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from widelimit._types import Array
from widelimit._wording import named

SAMPLED_ROWS = 5000  # about as many of a column's rows are examined, evenly spaced
FEWEST_OTHERS = 8  # distinct values, since among fewer a far one is no surprise


def sentinel_of(column: Array) -> float | None:
    """Return a repeated whole number that lies further from the others than they spread.

    Zero is left out, since many real amounts are either zero or large.
    """
    values, counts = np.unique(column[:: len(column) // SAMPLED_ROWS + 1], return_counts=True)
    values, counts = values[np.isfinite(values)], counts[np.isfinite(values)]
    if len(values) <= FEWEST_OTHERS:
        return None
    for end, others in (0, values[1:]), (-1, values[:-1]):
        value, low, high = float(values[end]), float(others[0]), float(others[-1])
        far = max(low - value, value - high) > high - low
        if far and counts[end] > 1 and value and value.is_integer():
            return value
    return None


def sentinel_cautions(sentinels: Sequence[tuple[float, str]]) -> list[str]:
    """Return a sentence for each suspect number, from pairs of a number and a column's label."""
    found = []
    for value in dict.fromkeys(value for value, _ in sentinels):
        columns = [label for own, label in sentinels if own == value]
        listed = ", ".join(columns[:5]) + (", …" if len(columns) > 5 else "")
        found.append(
            f"The value {value:.15g} repeats far from all the others in column(s) {listed}. If it "
            "means missing, pass "
            + named("na_values", f"{value:.15g}")
            + " and "
            + named("missing", "drop")
            + " or "
            + named("missing", "mean")
            + "."
        )
    return found
