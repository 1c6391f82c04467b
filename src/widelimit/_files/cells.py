"""Numbers and missing values, as people write them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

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


def decimal_mark(source: str, cells: Iterable[str]) -> str:
    """The one mark under which all of a file's numbers make sense."""
    proof: dict[str, str] = {}
    doubt = None
    for cell in cells:
        fitting = [mark for mark, pattern in NUMBER.items() if pattern.fullmatch(cell)]
        if len(fitting) == 1:
            proof.setdefault(fitting[0], cell)
        elif fitting and "," in cell:
            doubt = doubt or cell
    if len(proof) == 2:
        raise InputError(
            f"{source} mixes decimal points, as in {proof['.']!r}, with decimal commas, as in "
            f"{proof[',']!r}. Correct the file, or say which is meant with --decimal."
        )
    if doubt and not proof:
        raise InputError(
            f"In {source}, the comma in {doubt!r} could mark decimals or thousands. Pass "
            "--decimal , for decimals, or --decimal . for thousands."
        )
    return next(iter(proof), ".")


def as_column(cells: Sequence[str], mark: str) -> Column:
    """Numbers if every cell is one or is missing; otherwise text."""
    values: dict[str, float] = {}
    plain = str.maketrans({mark: ".", **dict.fromkeys(" '’" + {".": ",", ",": "."}[mark])})
    for cell in set(cells):
        text = tidy(cell)
        if NUMBER[mark].fullmatch(text):
            values[cell] = float(text.translate(plain))
        elif text.lower() in MISSING_AMONG_NUMBERS:
            values[cell] = np.nan
        else:
            return [None if text.lower() in MISSING else text for text in map(tidy, cells)]
    return np.fromiter(map(values.__getitem__, cells), float, len(cells))
