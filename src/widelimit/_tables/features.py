"""Turning a table's columns into features, after checking that they are what they seem."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from widelimit._errors import InputError, RegimeWarning, warn
from widelimit._runtime.memory import ledger
from widelimit._tables.cells import (
    EXACT_INTEGERS,
    MISSING_AMONG_NUMBERS,
    SPELT_INTEGERS,
    TextColumn,
    as_text,
    cleaned_text,
    is_number,
    tidy,
)
from widelimit._tables.table import Table, name_key
from widelimit._types import Array
from widelimit._wording import named

MAX_CATEGORIES = 50  # a text column with more distinct values is refused as an id or free text
ROWS_IN_CACHE = 4096  # rows transposed at a time from columns into X, so that they stay in cache
# Matches dates, times, and numbers with a unit or a currency sign. One-hot encoding would lose
# their order.
AMOUNT = re.compile(r"\W*\d[\d\s.,:/'T-]*(\W*|\s?(k?g|[kcm]?m|lbs?|[A-Z]{3}))|[A-Z]{3} ?[\d.,]+")
# Matches any text that starts with a number, such as "1st" or "2 doors", or with a month and a
# number.
NUMBERED = re.compile(r"\W*\d.*|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\w*\W+\d.*", re.I)
MAX_NUMBERED_CATEGORIES = 8  # a column of such text with more distinct values is taken for amounts
ID_NAME = re.compile(r"(.*[ _.])?(id|index|idx|row|rownum|unnamed: 0)", re.I)

GAP = ""  # the category of a missing value, which no real category can be

# Maps each feature's name to its categories, or to None if it is numeric.
Categories = Mapping[str, Sequence[str] | None]


def is_text_column(table: Table, name: str) -> bool:
    return not isinstance(table[name], np.ndarray)


def _rows_passing(words: TextColumn, test: Callable[[str], Any]) -> Array:
    """Return for each row whether its text passes `test`. A missing value never does."""
    passed = np.array([*(bool(test(word)) for word in words.categories), False])
    return np.asarray(passed[words.codes])


def _mostly(words: TextColumn, test: Callable[[str], Any]) -> bool:
    """Return whether at least half of the values that are not missing pass `test`."""
    return bool(_rows_passing(words, test).sum() >= (words.codes >= 0).sum() / 2)


def loses_digits(table: Table, name: str, limit: float) -> bool:
    """Return whether a numeric column reaches `limit`, and its cells can be had as written."""
    return name in table.raw_cells and bool((np.abs(table[name]) >= limit).any())


def _spelling_matters(table: Table, name: str, feature: bool) -> bool:
    """Return whether a column of categories must be kept as text.

    It must if it is text already, or if reading it as numbers loses something: the zero of "01",
    the difference between "1.10" and "1.1", the last digits of a long code, or, in a `feature`, the
    category "none".
    """
    if is_text_column(table, name) or name not in table.raw_cells:
        return is_text_column(table, name)
    if loses_digits(table, name, SPELT_INTEGERS if feature else EXACT_INTEGERS):
        return True
    cells = table.raw_cells[name]()
    by_code = np.empty(len(cells.categories))
    by_code[cells.codes] = table[name]
    values = dict(zip(map(tidy, cells.categories), by_code.tolist(), strict=True))
    fractions = [value for value in values.values() if value % 1 > 0]
    return len(set(fractions)) < len(fractions) or any(
        re.fullmatch(r"0\d+", cell) or (feature and cell.lower() == "none") for cell in values
    )


def restore_text(table: Table, name: str, na_values: Sequence[str] | None) -> None:
    """Turn a column that was parsed as numbers back into the text that it was written as."""
    if name in table.raw_cells and not is_text_column(table, name):
        table.frame[name] = cleaned_text(table.raw_cells[name](), na_values)


def keep_as_written(
    tables: Sequence[Table], name: str, feature: bool, na_values: Sequence[str] | None
) -> bool:
    """Make a categorical column text in all the tables, if its spelling matters in the first.

    Returns whether it does. `feature` is false for a target column.
    """
    matters = _spelling_matters(tables[0], name, feature)
    if matters:
        for table in tables:
            restore_text(table, name, na_values)
    return matters


def _stray_text_error(table: Table, name: str, remedy: str) -> InputError:
    """Return the error for text in a numeric column, naming the cell and its likely cause."""
    words = table[name]
    strays = _rows_passing(words, lambda word: not is_number(word))
    row = int(
        (
            strays if strays.any() else _rows_passing(words, lambda word: not word.isdecimal())
        ).argmax()
    )
    if words[row].lower() in MISSING_AMONG_NUMBERS:
        return InputError(
            f"{table.locate(row, name)} has {words[row]!r} where numbers are expected. If that "
            "means missing, add it to " + named("na_values") + ", which replaces the usual marks."
        )
    others = (str(cell) for cell in table.frame.iloc[row] if not pd.isna(cell))
    if strays.sum() == 1 < len(strays) and not any(map(is_number, others)):
        start = f"{table.source}, row {table.frame.index[row]} has text such as {words[row]!r}"
        if row == 0 and table.has_names:
            return InputError(
                f"{start} above numbers, like a row of units or a second header. Remove that row."
            )
        if row == len(strays) - 1:
            return InputError(f"{start} below numbers, like a footer. Remove that row.")
    return InputError(
        f"{table.locate(row, name)} has {words[row]!r} where numbers are expected. Correct it, "
        "check " + named("decimal") + ", or " + remedy + "."
    )


def check_usable(table: Table, name: str) -> None:
    """Refuse a column that holds something other than real numbers or text, such as lists."""
    if name in table.problems:
        raise InputError(
            f"Column {table.label(name)} of {table.source} {table.problems[name]}. Give each "
            "number a column of its own, or pass " + table.option_for("drop", name) + "."
        )


def numbers(table: Table, name: str) -> Array:
    """Return a numeric column, with NaN for missing values. Text and infinities are refused."""
    if is_text_column(table, name):
        raise _stray_text_error(table, name, "remove the row")
    if (infinite := np.isinf(table[name])).any():
        raise InputError(
            f"{table.locate(int(infinite.argmax()), name)} is infinite. Correct or remove that row."
        )
    return np.asarray(table[name])


def check_really_text(table: Table, name: str, remedy: str) -> None:
    """Refuse a column that was only read as text because of a typo, a unit or a date."""
    words = table[name]
    if _mostly(words, is_number):
        raise _stray_text_error(table, name, remedy)
    count = len(words.categories)
    patterns = [AMOUNT] if count > 2 else []
    if count > MAX_NUMBERED_CATEGORIES:
        patterns.append(NUMBERED)
    if _mostly(words, lambda word: any(each.fullmatch(word) for each in patterns)):
        raise InputError(
            f"Column {table.label(name)} of {table.source} holds dates or amounts with units, such "
            f"as {words.dropna()[0]!r}. Save them as plain numbers, or " + remedy + "."
        )


def categories(table: Table, name: str, forced: bool) -> tuple[str, ...]:
    """Return a column's sorted categories.

    Unless the user has `forced` it to be categorical, a column that looks like numbers, dates, ids
    or free text is refused.
    """
    words = as_text(table[name])
    found = tuple(sorted(words.categories))
    if not forced:
        remedy = (
            "pass "
            + table.option_for("drop", name)
            + " or "
            + table.option_for("categorical", name)
        )
        check_really_text(table, name, remedy)
        if len(found) > MAX_CATEGORIES or len(found) == len(words.dropna()) > 5:
            raise InputError(
                f"Column {table.label(name)} of {table.source} has {len(found)} different texts, "
                f"such as {reprlib.repr(words.dropna()[0])}, so it looks like an id or free text. "
                "To go on, " + remedy + "."
            )
        if ID_NAME.fullmatch(name):
            _warn_of_id(table, name)
    warn_of_similar_spellings(table, name, found)
    return found


def warn_if_gaps_mean_none(table: Table, name: str, known: Sequence[str]) -> None:
    """Warn of a categorical column whose gaps may be a category, as "NA" for "no pool" is."""
    gaps = int(pd.isna(table[name]).sum())
    if gaps and known and (len(known) == 1 or 2 * gaps >= len(table.frame)):
        effect = "leaves it constant" if len(known) == 1 else "loses most of it"
        warn(
            RegimeWarning,
            f"Column {table.label(name)} is missing in {gaps} of {len(table.frame)} rows, so "
            f"filling in or dropping those {effect}. If a gap there means 'none', pass "
            + named("missing", "category")
            + ".",
            "missing",
        )


def warn_of_similar_spellings(table: Table, name: str, values: Sequence[str]) -> None:
    """Warn if two categories differ only in letter case or spacing."""
    seen: dict[str, str] = {}
    for value in values:
        if (twin := seen.setdefault(name_key(value), value)) != value:
            warn(
                RegimeWarning,
                f"Column {table.label(name)} has both {twin!r} and {value!r}, which count as "
                "different values.",
            )
            return


def _category_indices(table: Table, name: str, known: Sequence[str]) -> Array:
    """Return each row's index in the categories `known`: −1 if unseen, and NaN if missing.

    If `GAP` is among them, missing values get its index.
    """
    words = as_text(table[name])
    if unseen := sorted(set(words.categories) - set(known)):
        lost_zeros = not {word.lstrip("0") for word in known}.isdisjoint(unseen)
        note = (
            f"column {table.label(name)} has values that training lacks, encoded as zeros: "
            f"{', '.join(unseen[:5])}"
        )
        if lost_zeros:
            note += ". To keep leading zeros, read that column as text"
        table.notes.append(note)
    gap = known.index(GAP) if GAP in known else np.nan
    places = np.append(pd.Index(known, dtype=object).get_indexer(words.categories), gap)
    return np.asarray(places[words.codes])


def matrix(table: Table, features: Categories, rows: Array | slice) -> Array:
    """Return the feature matrix of these rows, with categories one-hot and NaN where missing."""
    widths = [1 if known is None else len(known) for known in features.values()]
    count, widest = len(table.frame.index[rows]), list(features)[int(np.argmax(widths))]
    remedy = "Pass " + table.option_for("drop", widest) if max(widths) > 1 else "Use fewer rows"
    ledger().require(3 * 8 * count * sum(widths), f"Encoding {count:,} rows", remedy)
    columns: list[Array] = []
    for name, known in features.items():
        check_usable(table, name)
        if known is None:
            columns.append(numbers(table, name)[None, rows])
        else:
            places = _category_indices(table, name, known)[rows]
            # Adding 0 × NaN makes all the one-hot entries of a missing value NaN.
            columns.append((places == np.arange(len(known))[:, None]) + 0 * places)
    X = np.empty((count, sum(widths)))
    for start in range(0, count, ROWS_IN_CACHE):
        part = slice(start, start + ROWS_IN_CACHE)
        X[part] = np.vstack([column[:, part] for column in columns]).T
    return X


def warn_if_id(table: Table, name: str) -> None:
    """Warn if a numeric column looks like a row number or an id."""
    values = numbers(table, name)
    if (values[:100] % 1 > 0).any():
        return
    values = values[~np.isnan(values)]
    if len(values) < 5 or (values != values.round()).any():
        return
    distinct = pd.unique(values)
    nearly_unique = len(distinct) >= 0.9 * len(values)
    counting = nearly_unique and (
        np.ptp(distinct) < 1.1 * len(values) or (np.diff(values) > 0).all()
    )
    if (
        counting
        or (nearly_unique and distinct.min() >= 10_000)
        or (ID_NAME.fullmatch(name) and len(distinct) > len(values) / 2)
    ):
        _warn_of_id(table, name)


def _warn_of_id(table: Table, name: str) -> None:
    warn(
        RegimeWarning,
        f"Column {table.label(name)} of {table.source} looks like a row number or an id, which "
        "can leak the labels. It is used as a feature; "
        + table.option_for("drop", name)
        + " leaves it out.",
        "drop",
    )
