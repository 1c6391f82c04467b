"""Missing values: refusing them, or choosing the rows that are left."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from widelimit._errors import InputError
from widelimit._tables.table import Table
from widelimit._types import Array
from widelimit._wording import named


def mean_none(table: Table, name: str, known: Sequence[str]) -> bool:
    """Return whether a categorical column's gaps are a category, as "NA" for "no pool" is.

    Filling them in or dropping them would leave the column constant, or lose most of the rows.
    """
    return len(known) == 1 or 2 * int(pd.isna(table[name]).sum()) >= len(table.frame)


def complete_rows(
    table: Table, used: Sequence[str], targets: Sequence[str], missing: str | None, training: bool
) -> Array | slice:
    """Return the rows to keep, as indices or a slice.

    Missing values are refused unless `missing` says what to do. "drop" leaves out every row that
    has one, and the others leave out only the rows whose target is missing.
    """
    wanted = {*used, *targets}
    names = [name for name in table.names if name in wanted]
    gaps = np.array([pd.isna(table[name]) for name in names])
    if not gaps.any():
        return slice(None)

    def chosen(mask: Array | np.bool_) -> list[str]:
        return [names[place] for place in np.flatnonzero(mask)]

    row = int(gaps.any(axis=0).argmax())
    first = f"{table.locate(row, names[gaps[:, row].argmax()])} is missing"
    if "" in table.problems:
        raise InputError(f"{first}: {table.problems['']}.")
    dropped = (gaps if missing == "drop" else gaps[[name in targets for name in names]]).any(axis=0)
    # The columns that have no value in any row that is kept, or in any row at all if none is.
    empty = chosen(gaps.all(axis=1) if dropped.all() else gaps[:, ~dropped].all(axis=1))
    if (training and empty) or dropped.all():
        worst = empty or [names[gaps.sum(axis=1).argmax()]]
        fault = "There are no values in" if empty else "Every row has a gap, most often in"
        raise InputError(
            f"{fault} column(s) {table.label(*worst)} of {table.source}. Pass "
            + table.option_for("drop", *worst)
            + "."
        )
    if missing is None:
        columns = table.label(*chosen(gaps.any(axis=1)))
        raise InputError(
            f"{first} ({gaps.any(axis=0).sum()} row(s) have gaps, in column(s) {columns}). Pass "
            + named("missing", "drop")
            + " to leave those rows out, or "
            + named("missing", "mean")
            + " to fill them in. If it is a real value, pass "
            + named("missing", "category")
            + ", or pass "
            + named("na_values")
            + " with the marks that do mean missing.",
            argument="missing",
        )
    if dropped.any():
        what = "value" if missing == "drop" else "target"
        table.notes.append(f"dropped {dropped.sum()} row(s) with a missing {what}")
    if filled := gaps[:, ~dropped].sum():
        table.notes.append(f"filled {filled} missing value(s) with training means")
    return np.flatnonzero(~dropped)
