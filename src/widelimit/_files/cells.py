"""Numbers and missing values, as people write them."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from widelimit._errors import InputError
from widelimit._files.table import Column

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
    return cell.strip() if cell.isascii() else cell.translate(_TIDY).strip()


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in NUMBER.values())


def is_text(cell: str) -> bool:
    return cell.lower() not in MISSING_AMONG_NUMBERS and not is_number(cell)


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
            fitting = [mark for mark, pattern in NUMBER.items() if pattern.fullmatch(cell)]
            if len(fitting) == 1:
                proof.setdefault(fitting[0], cell)
            elif fitting and ("," in cell or some_whole):
                doubt = doubt or cell
        if proof and not has_comma:
            break
    if len(proof) == 2:
        raise InputError(
            f"{source} mixes decimal points, as in {proof['.']!r}, with decimal commas, as in "
            f"{proof[',']!r}. Correct the file, or say which is meant with --decimal."
        )
    if doubt and not (proof or usual):
        raise InputError(
            f"In {source}, the mark in {doubt!r} could stand for decimals or thousands. Pass "
            "--decimal . if the file's decimals have a point, or --decimal , if they have a comma."
        )
    return next(iter(proof), usual)


def as_words(cells: Sequence[str], na_values: Sequence[str] | None) -> list[str | None]:
    missing = MISSING if na_values is None else {"", *map(str.lower, na_values)}
    return [None if text.lower() in missing else text for text in map(tidy, cells)]


def as_column(cells: Sequence[str], mark: str, na_values: Sequence[str] | None = None) -> Column:
    """Numbers if every cell is one or is missing; otherwise text."""
    values: dict[str, float] = {}
    missing = MISSING_AMONG_NUMBERS if na_values is None else {"", *map(str.lower, na_values)}
    plain = str.maketrans({mark: ".", **dict.fromkeys(" '’" + {".": ",", ",": "."}[mark])})
    for cell in set(cells):
        text = tidy(cell)
        if text.lower() in missing:
            values[cell] = np.nan
        elif NUMBER[mark].fullmatch(text):
            values[cell] = float(text.translate(plain))
        else:
            return as_words(cells, na_values)
    return np.fromiter(map(values.__getitem__, cells), float, len(cells))
