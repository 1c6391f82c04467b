"""Numbers that may be codes for a missing value, such as −999."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence

import numpy as np

from widelimit._errors import InputError
from widelimit._tables.table import Table
from widelimit._types import Array
from widelimit._wording import named

SAMPLED_ROWS = 5000  # about as many of a column's rows are examined, besides its extremes
MOST_CODES = 3  # at each end of a column, as a survey has for "refused", "unknown" and "not asked"
# Any negative whole number may be a code, but another only if it has a usual form.
USUAL_CODE = re.compile(
    r"9+[6-9]|8{2,}|7{2,}|32767|65535|2147483647|4294967295"
    r"|-?(9+\.9+|9{2,}\.9+[6-8]|8{3,}\.8+|7{3,}\.7+)|-9{3,}\.\d\d?"
)
UNMISTAKABLE = re.compile(r"-?9{3,}(\.9+)?")  # which is suspect even in a single row
# How far a code lies from the other values, in units of their range:
FAR = 1
FAR_ABOVE_A_FEATURE = 2  # since a cap, such as 99999 for any larger income, is a usable number
FAR_FROM_FEW, FEW_OTHERS = 10, 8  # since among a few distinct values a far one is less surprising
# Where the others are never negative, a code of −9 or less stands out by its sign. It then need
# only lie this share of their interquartile range below them.
FAR_BELOW_POSITIVES, HIGHEST_BY_SIGN = 0.5, -9


def _spelt(value: float) -> str:
    """Return a number as it was typed, even if it has since been stored in single precision."""
    return f"{value:.7g}" if value % 1 else f"{value:.0f}"


def _has_form_of_code(value: float) -> bool:
    return (value < 0 and value % 1 == 0) or bool(USUAL_CODE.fullmatch(_spelt(value)))


def _stands_out_by_sign(code: float, others: Array) -> bool:
    """Return whether a number lies well below sorted, distinct values that are never negative."""
    if code > HIGHEST_BY_SIGN or others[0] < 0 or len(others) < FEW_OTHERS:
        return False
    spread = float(others[3 * len(others) // 4] - others[len(others) // 4])
    return float(others[0]) - code > FAR_BELOW_POSITIVES * spread


def _leading_codes(values: Array, counts: Array) -> int:
    """Return how many of the first values could be codes, by their form and their repeats."""
    suspect = (
        _has_form_of_code(value) and (count > 1 or UNMISTAKABLE.fullmatch(_spelt(value)))
        for value, count in zip(values[:MOST_CODES].tolist(), counts, strict=False)
    )
    return len(list(itertools.takewhile(bool, suspect)))


def sentinels_of(column: Array, target: bool = True) -> list[float]:
    """Return the numbers that look like codes, and lie far from a column's other values.

    >>> sentinels_of(np.array([-999, -999, -998, -998, *range(20)]))
    [-999.0, -998.0]
    """
    least, greatest = float(np.fmin.reduce(column)), float(np.fmax.reduce(column))
    if not (_has_form_of_code(least) or _has_form_of_code(greatest)):
        return []
    examined = (column == least) | (column == greatest)
    examined[:: len(column) // SAMPLED_ROWS + 1] = True
    values, counts = np.unique(column[examined & np.isfinite(column)], return_counts=True)
    values = values.astype(float)
    most_below = _leading_codes(values, counts)
    most_above = _leading_codes(values[::-1], counts[::-1])
    found: list[float] = []
    # One code can hide another, by making the others look widely spread. So try each number of
    # codes at either end.
    for below, above in itertools.product(range(most_below + 1), range(most_above + 1)):
        stop = len(values) - above
        if stop - below < 2 or below + above <= len(found):
            continue
        # Python's floats overflow to infinity without a warning.
        low, high = float(values[below]), float(values[stop - 1])
        reach = (high - low) * (FAR if stop - below >= FEW_OTHERS else FAR_FROM_FEW)
        reach_above = reach if target else max(reach, FAR_ABOVE_A_FEATURE * (high - low))
        codes = values[:below].tolist() + values[stop:].tolist()
        if all(
            low - code > reach
            or code - high > reach_above
            or _stands_out_by_sign(code, values[below:stop])
            for code in codes
        ):
            found = codes
    return found


def refuse_sentinels(table: Table, codes: Mapping[str, Sequence[float]]) -> None:
    """Refuse the columns for which `codes` lists any suspect numbers."""
    names = [name for name, own in codes.items() if own]
    if not names:
        return
    values = [
        repr(value).removesuffix(".0")
        for value in sorted({v for own in codes.values() for v in own})
    ]
    raise InputError(
        f"In column(s) {table.label(*names)} of {table.source}, the value(s) "
        f"{', '.join(values)} lie far from all the others, like a code for a missing value. If so, "
        "pass "
        + named("na_values", values if len(values) > 1 else values[0])
        + " with "
        + named("missing", "drop")
        + " or "
        + named("missing", "mean")
        + ". If they are real, pass "
        + table.option_for("keep", *names)
        + ".",
        argument="na_values",
    )
