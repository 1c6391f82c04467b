"""Turning a table's columns into features, after checking that they are what they seem."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from widelimit._errors import InputError
from widelimit._runtime.memory import ledger
from widelimit._tables.cells import (
    EXACT_INTEGERS,
    MISSING_AMONG_NUMBERS,
    SPELT_INTEGERS,
    TextColumn,
    as_text,
    cleaned_text,
    is_number,
    is_text,
    sample_of,
    tidy,
)
from widelimit._tables.table import Table, name_key
from widelimit._types import Array
from widelimit._wording import named

ROWS_IN_CACHE = 4096  # rows transposed at a time from columns into X, so that they stay in cache
MONTH = (
    r"(?:jan(?:uary?)?|feb(?:ruary?)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
DAY = (
    r"(?:\d{4}[-/.年]\d\d?[-/.月]\d\d?日?|\d\d?[-/.]\d\d?[-/.](?:\d\d){1,2}"
    r"|(?:19|20)\d\d(?:[-/]\d\d?|[- ]?[QW]\d\d?)|(?:\d\d?/|Q\d[- ])(?:19|20)\d\d"
    rf"|(?:[a-z]+,? )?(?:\d\d?(?:st|nd|rd|th|\.)?[- ]?{MONTH}|{MONTH}[- ]\d\d?(?:st|nd|rd|th)?)"
    rf"(?:,?[- ]?\d{{2,4}})?|{MONTH}[- ]\d{{4}})"
)
TIME = r"\d\d?:\d\d[\d:.]*+(?: ?[ap]m)?(?: ?(?:Z|UTC|GMT)?(?:[-+][\d:]++)?)"
DATE = re.compile(rf"{DAY}(?:,?[T ]{TIME})?|{TIME}", re.I)
FEW_LEVELS = 8  # so many values, such as 1, 2, 3 and "4+", may be categories
FEW_TYPOS = 5  # more distinct texts among whole numbers, if they are common, make them all codes

GAP = ""  # the category of a missing value, which no real category can be

# Maps each feature's name to its categories, or to None if it is numeric.
Categories = Mapping[str, Sequence[str] | None]


def is_text_column(table: Table, name: str) -> bool:
    return not isinstance(table[name], np.ndarray)


def _rows_passing(words: TextColumn, test: Callable[[str], Any]) -> Array:
    """Return for each row whether its text passes `test`. A missing value never does."""
    passed = np.array([*(bool(test(word)) for word in words.categories), False])
    return np.asarray(passed[words.codes])


def mostly(words: TextColumn, test: Callable[[str], Any]) -> bool:
    """Return whether at least half of the values that are not missing pass `test`."""
    sample = sample_of(words)
    passes = {word: bool(test(word)) for word in set(sample)}
    return 2 * sum(map(passes.__getitem__, sample)) >= len(sample) > 0


def count_values(words: TextColumn) -> int:
    """Return the number of distinct values, however each is spelt."""
    return len(set(map(name_key, words.categories)))


def is_mistyped_numbers(words: TextColumn) -> bool:
    """Return whether a text column is one of numbers, in which some cells are something else."""
    sample = sample_of(words)
    distinct = pd.Categorical(list(set(sample)))  # since one word, as "unknown", may fill most rows
    if not (
        mostly(words, is_number) or (len(distinct) > FEW_LEVELS and mostly(distinct, is_number))
    ):
        return False
    if not all(word.isdecimal() for word in sample if is_number(word)):
        return True
    strays = [word for word in sample if is_text(word)]
    if not strays or not mostly(pd.Categorical(strays), re.compile(r"\d").search):
        return True
    levels = len(words.categories) <= FEW_LEVELS and len(strays) > len(set(strays))
    codes = len(set(strays)) > max(FEW_TYPOS, len(sample) / 10)
    return not (levels or codes)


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


def restore_text(
    table: Table, name: str, na_values: Sequence[str] | None, known: Sequence[str] = ()
) -> None:
    """Turn a column back into the text that it was written as. None of `known` means missing."""
    if name in table.raw_cells and (known or not is_text_column(table, name)):
        table[name] = cleaned_text(table.raw_cells[name](), na_values, known)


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
        "add it to "
        + named("na_values")
        + " if it means missing, check "
        + named("decimal")
        + ", or "
        + remedy
        + "."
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
    check_usable(table, name)
    if is_text_column(table, name):
        raise _stray_text_error(table, name, "remove the row")
    if (infinite := np.isinf(table[name])).any():
        raise InputError(
            f"{table.locate(int(infinite.argmax()), name)} is infinite. Correct or remove that row."
        )
    return np.asarray(table[name])


def check_really_text(table: Table, name: str, remedy: str) -> None:
    """Refuse a column that was only read as text because of a typo."""
    if is_mistyped_numbers(table[name]):
        raise _stray_text_error(table, name, remedy)


def _category_indices(table: Table, name: str, known: Sequence[str]) -> Array:
    """Return each row's index in the categories `known`: −1 if unseen, and NaN if missing.

    If `GAP` is among them, missing values get its index.
    """
    words = as_text(table[name])
    if unseen := sorted(set(words.categories) - set(known)):
        table.notes.append(
            f"column {table.label(name)} has values that training lacks, encoded as zeros: "
            f"{', '.join(unseen[:5])}"
        )
    gap = known.index(GAP) if GAP in known else np.nan
    places = np.append(pd.Index(known, dtype=object).get_indexer(words.categories), gap)
    return np.asarray(places[words.codes])


def matrix(table: Table, features: Categories, rows: Array | slice) -> Array:
    """Return the feature matrix of these rows, with categories one-hot and NaN where missing.

    The numeric columns must have passed `numbers`.
    """
    widths = [1 if known is None else len(known) for known in features.values()]
    count, widest = len(table.frame.index[rows]), list(features)[int(np.argmax(widths))]
    remedy = "Pass " + table.option_for("drop", widest) if max(widths) > 1 else "Use fewer rows"
    ledger().require(3 * 8 * count * sum(widths), f"Encoding {count:,} rows", remedy)
    columns: list[Array] = []
    for name, known in features.items():
        if known is None:
            columns.append(table[name][None, rows])
        else:
            check_usable(table, name)
            places = _category_indices(table, name, known)[rows]
            # Adding 0 × NaN makes all the one-hot entries of a missing value NaN.
            columns.append((places == np.arange(len(known))[:, None]) + 0 * places)
    X = np.empty((count, sum(widths)))
    block = np.empty((sum(widths), min(count, ROWS_IN_CACHE) + 8))  # odd sizes suit the cache
    for start in range(0, count, ROWS_IN_CACHE):
        part, stacked = (
            slice(start, start + ROWS_IN_CACHE),
            block[:, : min(count - start, ROWS_IN_CACHE)],
        )
        X[part] = np.concatenate([column[:, part] for column in columns], out=stacked).T
    return X
