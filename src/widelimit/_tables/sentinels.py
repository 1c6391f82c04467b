"""Numbers that may stand for a missing value, such as −999."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from widelimit._types import Array
from widelimit._wording import named

SAMPLED_ROWS = 5000  # about as many of a column's rows are examined, evenly spaced
FEWEST_OTHERS = 8  # distinct values, since among fewer a far one is no surprise
MOST_CODES = 3  # at each end of a column, as a survey has for "refused", "unknown" and "not asked"


def sentinels_of(column: Array) -> list[float]:
    """Return the repeated whole numbers that lie further from the others than they spread.

    Zero is left out, since many real amounts are either zero or large.

    >>> sentinels_of(np.array([-999, -999, -998, -998, *range(20)]))
    [-999.0, -998.0]
    """
    values, counts = np.unique(column[:: len(column) // SAMPLED_ROWS + 1], return_counts=True)
    values, counts = values[np.isfinite(values)].astype(float), counts[np.isfinite(values)]
    like_a_code = (counts > 1) & (values != 0) & (values == values.round())
    at_ends = like_a_code[:MOST_CODES], like_a_code[::-1][:MOST_CODES]
    most_below, most_above = (len(list(itertools.takewhile(bool, end))) for end in at_ends)
    found: list[float] = []
    # One code can hide another, by making the others look widely spread. So try each number of
    # codes at either end.
    for below, above in itertools.product(range(most_below + 1), range(most_above + 1)):
        stop = len(values) - above
        if stop - below < FEWEST_OTHERS or below + above <= len(found):
            continue
        # Python's floats overflow to infinity without a warning.
        low, high = float(values[below]), float(values[stop - 1])
        codes = values[:below].tolist() + values[stop:].tolist()
        if all(max(low - code, code - high) > high - low for code in codes):
            found = codes
    return found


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
