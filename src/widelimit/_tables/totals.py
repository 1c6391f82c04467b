"""Rows that sum up the others, as a spreadsheet's last row often does."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from widelimit._errors import InputError
from widelimit._tables.cells import as_column
from widelimit._tables.choices import Choices
from widelimit._tables.features import is_text_column
from widelimit._tables.table import Table
from widelimit._types import Array
from widelimit._wording import named

TOTAL_LABEL = re.compile(
    r"((grand|sub)[ -]?)?(totals?|totale|totaal|sum|summe|gesamt|average|mean|合計|合计|итого):?",
    re.I,
)
TOLERANCE = 1e-3  # relative, since a total may be that of values with more digits than are shown
FEWEST_TERMS = 5  # among fewer numbers, one is the sum of the others by chance
COLUMNS_PER_SUM = 20  # a wide table needs a sum in one column of so many, for the same reason


def _is_labelled(table: Table, row: int, texts: Sequence[str]) -> bool:
    """Return whether a row has a word such as "Total" in a column where no other row has it."""
    for column in (table[name] for name in texts):
        code = column.codes[row]
        if code >= 0 and TOTAL_LABEL.fullmatch(column[row]) and (column.codes == code).sum() == 1:
            return True
    return False


def _sums(columns: dict[str, Array], row: int, targets: Sequence[str]) -> list[str]:
    """Return the columns in which a row is the sum of the others, unless chance explains that."""
    outstanding, fractional = [], []
    for name, values in columns.items():
        own = float(values[row])
        with np.errstate(all="ignore"):
            total = float(values.sum())
            total = float(np.nansum(values)) if np.isnan(total) else total
        if not abs(total - 2 * own) < TOLERANCE * abs(own):
            continue
        others = np.abs(np.nan_to_num(np.delete(values, row)))
        if np.count_nonzero(others) < FEWEST_TERMS:
            continue
        if abs(own) / 2 > others.max():
            outstanding.append(name)
        elif own % 1:  # terms of both signs may leave a sum that is no larger than they are
            fractional.append(name)
    found = outstanding + fractional
    convincing = (
        not set(targets).isdisjoint(outstanding)
        or len(outstanding) >= len(columns) / COLUMNS_PER_SUM
        or len(found) >= max(2, len(columns) / 2)
    )
    return found if convincing else []


def _find_totals(table: Table, targets: Sequence[str]) -> tuple[slice, str]:
    """Return the rows that are samples, and in words why those at one end are not, or else ""."""
    columns = {name: table[name] for name in table.names}
    numeric = {name: each for name, each in columns.items() if isinstance(each, np.ndarray)}
    texts, count = [name for name in columns if name not in numeric], len(table.frame)
    if count <= FEWEST_TERMS:
        return slice(None), ""
    stop = count
    while stop > FEWEST_TERMS and _is_labelled(table, stop - 1, texts):
        stop -= 1
    if stop < count:
        return slice(stop), "by its label"
    for row, samples in (count - 1, slice(-1)), (0, slice(1, None)):
        if sums := _sums(numeric, row, targets):
            listed = table.label(*sums[:10])
            return samples, f"since it is the sum of the others in column(s) {listed}"
    return slice(None), ""


def leave_out_totals(table: Table, targets: Sequence[str], choices: Choices, train: bool) -> None:
    """Leave out a row of totals, and raise unless the user has said that it is one.

    It is left out even then, so that the columns can be checked without it.
    """
    if choices.total_row is False:
        return
    samples, reason = _find_totals(table, targets)
    if not reason and not (choices.total_row and train and len(table.frame) > 1):
        return
    samples = samples if reason else slice(-1)
    rows = ", ".join(map(str, table.frame.index.delete(samples)))
    table.keep_rows(samples)
    for name in table.names:  # a label may have been the only text among numbers
        if is_text_column(table, name) and name in table.raw_cells:
            mark = table.decimal or choices.decimal or "."
            table[name] = as_column(table.raw_cells[name](), mark, choices.na_values)
    if not choices.total_row:
        raise InputError(
            f"Row {rows} of {table.source} looks like a total, {reason}. Pass "
            + named("total_row", True)
            + " to leave it out, or "
            + named("total_row", False)
            + " if it is a sample.",
            argument="total_row",
        )
    table.notes.append(f"left out the total in row {rows}")
