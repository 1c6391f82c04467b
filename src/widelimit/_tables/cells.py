"""Cells that pandas leaves as text: numbers and missing values as people write them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from widelimit._errors import InputError, RegimeWarning, warn
from widelimit._wording import named

Words: TypeAlias = Any  # a pandas Categorical of text, so that each spelling is looked at once
Column: TypeAlias = Any  # those, or an array of floats. Both have NaN where a value is missing

MISSING = frozenset({"", "?", "na", "n/a", "nan", "null", "#n/a", "<na>"})
MISSING_AMONG_NUMBERS = MISSING | {"none", "-", "–", "—", "."}  # elsewhere these may be categories


def _pattern(mark: str, groups: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{groups} '’]\d{{3}})+)"
    return re.compile(
        rf"[-+]?(?:(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?|inf(?:inity)?)", re.I
    )


NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}  # by decimal mark
_TIDY = str.maketrans(
    {"\u2212": "-", "\xa0": " ", "\u202f": " ", "\u2009": " ", "\u200b": "", "\ufeff": ""}
)


def tidy(cell: str) -> str:
    return (
        cell.strip()
        if cell.isascii()
        else unicodedata.normalize("NFC", cell.translate(_TIDY)).strip()
    )


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in NUMBER.values())


def is_text(cell: str) -> bool:
    return cell.lower() not in MISSING_AMONG_NUMBERS and not is_number(cell)


def marks_fitting(cell: str) -> list[str]:
    return [mark for mark, pattern in NUMBER.items() if pattern.fullmatch(cell)]


def decimal_mark(source: str, columns: Sequence[Sequence[str]], usual: str | None) -> str | None:
    """The one mark under which all of a file's numbers make sense, or None if it cannot matter."""
    has_comma = any("," in "".join(column) for column in columns)
    proof: dict[str, str] = {}
    doubt = None
    for column in columns:
        distinct = list(dict.fromkeys(map(tidy, column)))
        marked = [cell for cell in distinct if "," in cell or "." in cell]
        if not marked or 2 * sum(map(is_text, distinct)) >= len(distinct):
            continue
        # A column of three fixed decimals has no whole numbers, and one of thousands may.
        some_whole = any(cell.lstrip("-").isdecimal() for cell in distinct)
        for cell in marked:
            fitting = marks_fitting(cell)
            if len(fitting) == 1:
                proof.setdefault(fitting[0], cell)
            elif fitting and ("," in cell or some_whole):
                doubt = doubt or cell
        if proof and not has_comma:
            break
    if len(proof) == 2:
        raise InputError(
            f"{source} mixes decimal points, as in {proof['.']!r}, with decimal commas, as in "
            f"{proof[',']!r}. Correct the file, or say which is meant with "
            + named("decimal")
            + "."
        )
    if doubt and not (proof or usual):
        raise InputError(
            f"In {source}, the mark in {doubt!r} could stand for decimals or thousands. Pass "
            + named("decimal", ".")
            + " if the file's decimals have a point, or "
            + named("decimal", ",")
            + " if they have a comma."
        )
    return next(iter(proof), usual)


def warn_if_thousands(source: str, columns: Sequence[Sequence[str]]) -> None:
    """For semicolons, which go with decimal commas, where no number has settled the mark."""
    for cell in (tidy(cell) for column in columns for cell in column if "." in cell):
        if len(marks_fitting(cell)) == 2:
            warn(
                RegimeWarning,
                f"In {source}, the point in {cell!r} is taken for a decimal mark. Pass "
                + named("decimal", ",")
                + " if it groups thousands, or "
                + named("decimal", ".")
                + " if that is right.",
                "decimal",
            )
            return


def recoded(words: Sequence[str | None], codes: Any = slice(None)) -> Words:
    """words[codes]"""
    places, distinct = pd.factorize(np.array(words, object))
    return pd.Categorical.from_codes(places[codes], pd.Index(distinct, dtype=object))


def spelt_out(values: Any, spell: Any = str, gap: str | None = "") -> Words:
    codes, distinct = pd.factorize(values)
    return recoded([*map(spell, distinct), *([gap] if (codes < 0).any() else [])], codes)


def missing_marks(na_values: Sequence[str] | None, usual: frozenset[str]) -> frozenset[str]:
    return usual if na_values is None else frozenset({"", *map(str.lower, na_values)})


def as_words(cells: Words, na_values: Sequence[str] | None) -> Words:
    missing = missing_marks(na_values, MISSING)
    words = [None if text.lower() in missing else text for text in map(tidy, cells.categories)]
    return recoded(words, cells.codes).remove_unused_categories()


def as_column(cells: Words, mark: str, na_values: Sequence[str] | None = None) -> Column:
    """Numbers if every cell is one or is missing; otherwise text."""
    values, missing = [], missing_marks(na_values, MISSING_AMONG_NUMBERS)
    plain = str.maketrans({mark: ".", **dict.fromkeys(" '’" + {".": ",", ",": "."}[mark])})
    for text in map(tidy, cells.categories):
        if text.lower() in missing:
            values.append(np.nan)
        elif NUMBER[mark].fullmatch(text):
            values.append(float(text.translate(plain)))
        else:
            return as_words(cells, na_values)
    return np.array(values)[cells.codes]


def as_text(column: Column) -> Words:
    return spelt_out(column, "{:.15g}".format, None) if isinstance(column, np.ndarray) else column
