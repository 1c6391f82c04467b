"""Turning a table's columns into features and labels."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from widelimit._errors import InputError, RegimeWarning, warn
from widelimit._files.cells import as_words, is_number, tidy
from widelimit._files.table import Column, Table, name_key
from widelimit._runtime.memory import ledger
from widelimit._types import Array

MAX_CATEGORIES = 50
# Dates, times and numbers with a unit or sign around them, whose order one-hot columns would lose.
AMOUNT = re.compile(r"\W*\d[\d\s.,:/'T-]*(\W*|\s?(k?g|[kcm]?m|lbs?|[A-Z]{3}))|[A-Z]{3} ?[\d.,]+")
NUMBERED = re.compile(r"\W*\d.*|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\w*\W+\d.*", re.I)
MAX_NUMBERED_CATEGORIES = 8  # such as "1st" or "2 doors"; more are taken for amounts
ID_NAME = re.compile(r"(.*[ _.])?(id|index|idx|row|rownum|unnamed: 0)", re.I)


def missing_rows(column: Column) -> Array:
    return (
        np.isnan(column)
        if isinstance(column, np.ndarray)
        else np.array([cell is None for cell in column])
    )


def as_text(column: Column) -> list[str | None]:
    if isinstance(column, list):
        return column
    return [None if value != value else f"{value:.15g}" for value in column.tolist()]


def _spelling_matters(table: Table, name: str, feature: bool) -> bool:
    """Whether numbers would lose something: the zero of 01, or that 1.10 is not 1.1."""
    column = table.columns[name]
    if isinstance(column, list):
        return True
    values = dict(zip(map(tidy, table.cells.get(name, ())), column.tolist(), strict=False))
    fractions = [value for value in values.values() if value % 1 > 0]
    return len(set(fractions)) < len(fractions) or any(
        re.fullmatch(r"0\d+", cell) or (feature and cell.lower() == "none") for cell in values
    )


def keep_as_written(
    tables: Sequence[Table], name: str, feature: bool, na_values: Sequence[str] | None
) -> None:
    """Make a column of classes or categories text in every table, if it must be in training."""
    if _spelling_matters(tables[0], name, feature):
        for table in tables:
            if name in table.cells:
                table.columns[name] = as_words(table.cells[name], na_values)


def _stray_text(table: Table, name: str, remedy: str) -> InputError:
    cells = as_text(table.columns[name])
    strays = (i for i, cell in enumerate(cells) if cell is not None and not is_number(cell))
    row = next(strays, next(i for i, cell in enumerate(cells) if cell and not cell.isdecimal()))
    return InputError(
        f"{table.place(row, name)} has {cells[row]!r} where numbers are expected. Correct it, "
        f"check --decimal, or {remedy}."
    )


def numbers(table: Table, name: str) -> Array:
    column = table.columns[name]
    if isinstance(column, list):
        raise _stray_text(table, name, "remove the row")
    if np.isinf(column).any():
        raise InputError(
            f"{table.place(int(np.isinf(column).argmax()), name)} is infinite. Correct or remove "
            "that row."
        )
    return column


def check_really_text(table: Table, name: str, remedy: str) -> None:
    """Refuse a column that was only read as text because of a typo, a unit or a date."""
    cells = [cell for cell in as_text(table.columns[name]) if cell is not None]
    if sum(map(is_number, cells)) >= len(cells) / 2:
        raise _stray_text(table, name, remedy)
    count = len(set(cells))
    patterns = [AMOUNT] * (count > 2) + [NUMBERED] * (count > MAX_NUMBERED_CATEGORIES)
    if sum(any(each.fullmatch(cell) for each in patterns) for cell in cells) >= len(cells) / 2:
        raise InputError(
            f"Column {table.label(name)} of {table.source} holds dates or amounts with units, such "
            f"as {cells[0]!r}. Save them as plain numbers, or {remedy}."
        )


def categories(table: Table, name: str, forced: bool) -> list[str]:
    cells = [cell for cell in as_text(table.columns[name]) if cell is not None]
    found = sorted(set(cells))
    if not forced:
        remedy = f"pass --drop {name!r} or --categorical {name!r}"
        check_really_text(table, name, remedy)
        if len(found) > MAX_CATEGORIES or len(found) == len(cells) > 5:
            raise InputError(
                f"Column {table.label(name)} of {table.source} has {len(found)} different texts, "
                f"such as {cells[0]!r}, so it looks like an id or free text. To go on, {remedy}."
            )
        if ID_NAME.fullmatch(name):
            _warn_of_id(table, name)
    warn_of_near_twins(table, name, found)
    return found


def warn_of_near_twins(table: Table, name: str, values: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for value in values:
        if (twin := seen.setdefault(name_key(value), value)) != value:
            warn(
                RegimeWarning,
                f"Column {table.label(name)} has both {twin!r} and {value!r}, which count as "
                "different values.",
            )
            return


def one_hot(table: Table, name: str, known: Sequence[str]) -> Array:
    """Of shape (categories, rows), with NaN for a missing value."""
    cells = as_text(table.columns[name])
    ledger().require(32 * len(cells) * len(known), f"One-hot encoding column {name!r}", "Drop it")
    places = {category: place for place, category in enumerate(known)}
    indices = np.array([places.get(cell or "", -1) for cell in cells])
    if unseen := sorted({cell for cell in cells if cell is not None and cell not in places}):
        table.notes.append(
            f"column {table.label(name)} has values that training lacks, encoded as zeros: "
            f"{', '.join(unseen[:5])}"
        )
    return np.where(missing_rows(cells), np.nan, indices == np.arange(len(known))[:, None])


def warn_if_id(table: Table, name: str, values: Array) -> None:
    values = values[~np.isnan(values)]
    if len(values) < 5 or (values != values.round()).any():
        return
    distinct = np.unique(values)
    nearly_unique = len(distinct) >= 0.9 * len(values)
    counting = nearly_unique and (
        distinct[-1] - distinct[0] < 1.1 * len(values) or (np.diff(values) > 0).all()
    )
    if (
        counting
        or (nearly_unique and distinct[0] >= 10_000)
        or (ID_NAME.fullmatch(name) and len(distinct) > len(values) / 2)
    ):
        _warn_of_id(table, name)


def _warn_of_id(table: Table, name: str) -> None:
    warn(
        RegimeWarning,
        f"Column {table.label(name)} of {table.source} looks like a row number or an id, which "
        f"can leak the labels. It is used as a feature; --drop {table.label(name)} leaves it out.",
    )
