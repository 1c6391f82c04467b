"""Rows that sum up the others, as a spreadsheet's last row and its subtotals do."""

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
# A subtotal's label has one of these, as in "North Total" or "Zwischensumme".
SUBTOTAL_STEMS = "total", "totaal", "sum", "gesamt", "ergebnis", "result", "計", "计", "итог"
SUBTOTAL_LABEL = re.compile(
    rf"(\b|sub|zwischen|[合小総总])({'|'.join(SUBTOTAL_STEMS)})(s|e|me|о)?\b", re.I
)
MOST_SUBTOTALS = 0.8  # the share of the rows with such labels that must be sums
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


def _sum_up_blocks(values: Array, rows: Array) -> bool:
    """Return whether these rows hold the sums of the blocks between them, above or below each."""
    with np.errstate(all="ignore"):
        running = np.r_[0, np.nancumsum(values)]
        starts, stops = np.r_[0, rows + 1], np.r_[rows, len(values)]
        sums, sizes, own = running[stops] - running[starts], stops - starts, values[rows]
        for side in slice(-1), slice(1, None):
            is_sum = np.abs(sums[side] - own) < TOLERANCE * np.abs(own)
            # A total of subtotals follows one of them, so its block is empty.
            enough = is_sum.sum() >= MOST_SUBTOTALS * np.count_nonzero(sizes[side])
            if enough and (sizes[side][is_sum] - 1).sum() >= FEWEST_TERMS - 1:
                return True
    return False


def _find_subtotals(table: Table) -> tuple[list[int], str]:
    """Return the positions of the rows that are labelled as sums of blocks, and are, and why."""
    texts = [name for name in table.names if is_text_column(table, name)]
    for name in texts:
        words = table[name].categories.tolist()
        together = "\n".join(words).lower()  # in which a search is far quicker than in each
        if not any(stem in together for stem in SUBTOTAL_STEMS):
            continue
        labels = [code for code, word in enumerate(words) if SUBTOTAL_LABEL.search(word)]
        rows = np.flatnonzero(np.isin(table[name].codes, labels))
        for other in table.names if len(rows) else ():
            if other not in texts and _sum_up_blocks(table[other], rows):
                return rows.tolist(), f"by its label and its sum in column {table.label(other)}"
    return [], ""


def _find_totals(table: Table, targets: Sequence[str]) -> tuple[list[int], str]:
    """Return the positions of the totals at one end of a table, and in words why they are."""
    columns = {name: table[name] for name in table.names}
    numeric = {name: each for name, each in columns.items() if isinstance(each, np.ndarray)}
    texts, count = [name for name in columns if name not in numeric], len(table.frame)
    if count <= FEWEST_TERMS:
        return [], ""
    stop = count
    while stop > FEWEST_TERMS and _is_labelled(table, stop - 1, texts):
        stop -= 1
    if stop < count:
        return list(range(stop, count)), "by its label"
    for row in count - 1, 0:
        if sums := _sums(numeric, row, targets):
            listed = table.label(*sums[:10])
            return [row], f"since it is the sum of the others in column(s) {listed}"
    return [], ""


def _leave_out(table: Table, rows: Sequence[int], choices: Choices) -> list[str]:
    """Remove the rows at these positions, and return the numbers that they had in the source."""
    if not rows:
        return []
    numbers = list(map(str, table.frame.index[rows]))
    table.keep_rows(np.delete(np.arange(len(table.frame)), rows))
    for name in table.names:  # a label may have been the only text among numbers
        if is_text_column(table, name) and name in table.raw_cells:
            mark = table.decimal or choices.decimal or "."
            table[name] = as_column(table.raw_cells[name](), mark, choices.na_values)
    return numbers


def leave_out_totals(table: Table, targets: Sequence[str], choices: Choices, train: bool) -> None:
    """Leave out the rows of totals and subtotals, and raise unless the user has said that they are.

    They are left out even then, so that the columns can be checked without them.
    """
    if choices.total_row is False:
        return
    subtotals, reason = _find_subtotals(table)
    numbers = _leave_out(table, subtotals, choices)
    totals, last_reason = _find_totals(table, targets)
    if not (numbers or totals) and choices.total_row and train and len(table.frame) > 1:
        totals = [len(table.frame) - 1]
    numbers += _leave_out(table, totals, choices)
    if not numbers:
        return
    rows = ", ".join(
        numbers if len(numbers) <= 10 else [*numbers[:10], f"… ({len(numbers)} in all)"]
    )
    if not choices.total_row:
        raise InputError(
            f"Row {rows} of {table.source} looks like a total, {reason or last_reason}. Pass "
            + named("total_row", True)
            + " to leave out every such row, or "
            + named("total_row", False)
            + " if it is a sample.",
            argument="total_row",
        )
    table.notes.append(f"left out the total in row {rows}")
