"""Missing values: refusing them, or choosing the rows that are left."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from widelimit._errors import InputError
from widelimit._tables.cells import tidy
from widelimit._tables.table import Table
from widelimit._types import Array
from widelimit._wording import named


def mean_none(table: Table, name: str, known: Sequence[str]) -> bool:
    """Return whether a categorical column's gaps are a category, as "NA" for "no pool" is.

    Filling them in or dropping them would leave the column constant, or lose most of the rows.
    """
    return len(known) == 1 or 2 * int(pd.isna(table[name]).sum()) >= len(table.frame)


def _word_among_text(table: Table, name: str, gaps: Array) -> str:
    """Return a word that was read as missing in a text column, such as "NA", or else ""."""
    if isinstance(table[name], np.ndarray) or name not in table.raw_cells:
        return ""
    written = map(tidy, table.raw_cells[name]()[gaps].unique())
    return next(filter(str.isalpha, written), "")


def _advice(table: Table, gaps: dict[str, Array], targets: Sequence[str]) -> str:
    """Return the options that settle these columns' gaps, with the likeliest first."""
    if_missing = (
        named("missing", "drop")
        + " to leave those rows out, or "
        + named("missing", "mean")
        + " to fill them in."
    )
    if_real = named("na_values") + " with only the marks that do mean missing."
    if gaps.keys().isdisjoint(targets):  # a missing target is never a class
        if_real = named("missing", "category") + ", or pass " + if_real
    for name, own in gaps.items():
        if word := _word_among_text(table, name, own):
            real = f"If {word!r} is a real value of column {table.label(name)}, pass " + if_real
            return real + " Otherwise pass " + if_missing
    return "Pass " + if_missing + " If it is a real value, pass " + if_real


def complete_rows(
    table: Table, used: Sequence[str], targets: Sequence[str], missing: str | None, training: bool
) -> Array | slice:
    """Return the rows to keep, as indices or a slice.

    Missing values are refused unless `missing` says what to do. "drop" leaves out every row that
    has one, and the others leave out only the rows whose target is missing.
    """
    wanted = {*used, *targets}
    names = [name for name in table.names if name in wanted and pd.isna(table[name]).any()]
    if not names:
        return slice(None)
    gaps = np.array([pd.isna(table[name]) for name in names])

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
        raise InputError(
            f"{first} ({gaps.any(axis=0).sum()} row(s) have gaps, in column(s) "
            f"{table.label(*names)}). "
            + _advice(table, dict(zip(names, gaps, strict=True)), targets),
            argument="missing",
        )
    if dropped.any():
        what = "value" if missing == "drop" else "target"
        table.notes.append(f"dropped {dropped.sum()} row(s) with a missing {what}")
    if filled := gaps[:, ~dropped].sum():
        table.notes.append(f"filled {filled} missing value(s) with training means")
    return np.flatnonzero(~dropped)
