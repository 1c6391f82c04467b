"""Parsing the cells that pandas leaves as text: numbers and missing values as people write them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from widelimit._errors import InputError
from widelimit._types import Array
from widelimit._wording import named

# A pandas Categorical of strings, so that each distinct spelling is examined only once.
TextColumn: TypeAlias = Any
# A `TextColumn` or an array of floats. Both have NaN where a value is missing.
Column: TypeAlias = Any
# What Excel, LibreOffice and Google Sheets show in place of a value, in several languages.
SPREADSHEET_ERRORS = (
    *("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"),
    *("#error!", "#field!", "#blocked!", "#connect!", "#busy!", "#unknown!", "#getting_data"),
    *("#nv", "#wert!", "#bezug!", "#zahl!", "#valeur!", "#nom?", "#nombre!", "#n/d", "#valor!"),
    *("#¡div/0!", "#¡valor!", "#¡ref!", "#¡num!", "#¿nombre?", "#valore!", "#rif!", "#nome?"),
    *(f"err:{number}" for number in range(501, 540)),
    *("#" * width for width in range(4, 30)),  # a number that is too wide for its column
)
# The spellings, in lower case, that mean a missing value in any column.
MISSING = frozenset({"", "?", "na", "n/a", "nan", "null", "<na>", *SPREADSHEET_ERRORS})
# A numeric column has a few more, which in a text column could be real categories.
MISSING_AMONG_NUMBERS = MISSING | {"none", "-", "–", "—", "."}
# From these sizes on, whole numbers lose digits: as floats, and as `as_text` spells those.
EXACT_INTEGERS, SPELT_INTEGERS = 2**53, 10**15
SAMPLED_CELLS = 1000  # about as many of a column's cells show what kind of text it holds


def _number_pattern(mark: str, thousands: str) -> re.Pattern[str]:
    """Return a pattern for numbers with this decimal mark and this thousands separator."""
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands} '’]\d{{3}})+)"
    return re.compile(
        rf"[-+]?(?:(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?|inf(?:inity)?)", re.I
    )


NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}  # by decimal mark
# By decimal mark, a translation of such a number into what `float` reads.
TO_PLAIN = {
    mark: str.maketrans({mark: ".", **dict.fromkeys(" '’" + thousands)})
    for mark, thousands in ((".", ","), (",", "."))
}
POINTED_THOUSANDS = re.compile(r"[-+]?(?:0|[1-9]\d{0,2}(?:\.\d{3})?)")
OTHER_WIDTHS = re.compile("[\u3000\uff00-\uffef]+")  # full-width Latin, and half-width kana
# Unicode's minus and special spaces become ASCII's, and its invisible characters are removed.
_TIDY = str.maketrans(
    {"\u2212": "-", "\xa0": " ", "\u202f": " ", "\u2009": " ", "\u200b": "", "\ufeff": ""}
)


def tidy(cell: str) -> str:
    """Return a cell without surrounding spaces, and with its Unicode normalised."""
    return (
        cell.strip()
        if cell.isascii()
        else unicodedata.normalize("NFC", cell.translate(_TIDY)).strip()
    )


def narrowed(cell: str) -> str:
    """Return a cell with its full-width and half-width characters in their usual form."""
    if cell.isascii():
        return cell
    return OTHER_WIDTHS.sub(lambda found: unicodedata.normalize("NFKC", found[0]), cell)


def is_number(cell: str) -> bool:
    """Return whether a tidied cell is a number under either decimal mark."""
    return any(pattern.fullmatch(cell) for pattern in NUMBER.values())


def is_text(cell: str) -> bool:
    """Return whether a tidied cell is neither a number nor a mark for a missing value."""
    return cell.lower() not in MISSING_AMONG_NUMBERS and not is_number(cell)


def possible_decimal_marks(cell: str) -> list[str]:
    """Return the decimal marks under which a cell is a number: both for "1,234", one for "1,5"."""
    return [mark for mark, pattern in NUMBER.items() if pattern.fullmatch(cell)]


def _ambiguous_mark(source: str, cell: str) -> InputError:
    return InputError(
        f"In {source}, the mark in {cell!r} could stand for decimals or thousands. Pass "
        + named("decimal", ".")
        + " if the file's decimals have a point, or "
        + named("decimal", ",")
        + " if they have a comma.",
        argument="decimal",
    )


def decimal_mark(source: str, columns: Sequence[Sequence[str]], default: str | None) -> str | None:
    """Return the one decimal mark under which all of a file's numbers make sense.

    If no number settles it, the result is `default`. Raises `InputError` if the file mixes both
    marks, or if there is no default and a number's value depends on the mark.
    """
    has_comma = any("," in "".join(column) for column in columns)
    evidence: dict[str, str] = {}  # for each mark, a cell that is a number under that mark alone
    ambiguous = None
    for column in columns:
        distinct = list(dict.fromkeys(map(tidy, column)))
        marked = [cell for cell in distinct if "," in cell or "." in cell]
        if not marked or 2 * sum(map(is_text, distinct)) >= len(distinct):
            continue
        # "1.234" is taken for a decimal unless its column also has plain integers. A column with
        # three fixed decimals has none, but one with thousands separators may.
        some_whole = any(cell.lstrip("-").isdecimal() for cell in distinct)
        for cell in marked:
            fitting = possible_decimal_marks(cell)
            if len(fitting) == 1:
                evidence.setdefault(fitting[0], cell)
            elif fitting and ("," in cell or some_whole):
                ambiguous = ambiguous or cell
        if evidence and not has_comma:
            break
    if len(evidence) == 2:
        raise InputError(
            f"{source} mixes decimal points, as in {evidence['.']!r}, with decimal commas, as in "
            f"{evidence[',']!r}. Correct the file, or say which is meant with "
            + named("decimal")
            + "."
        )
    if ambiguous and not (evidence or default):
        raise _ambiguous_mark(source, ambiguous)
    return next(iter(evidence), default)


def refuse_possible_thousands(source: str, columns: Sequence[Sequence[str]]) -> None:
    """Refuse a point that could be a thousands separator, where no number has settled the mark.

    This is for money, and for files separated by semicolons, which often have decimal commas.
    """
    for cell in (tidy(cell) for column in columns for cell in column if "." in cell):
        if len(possible_decimal_marks(cell)) == 2:
            raise _ambiguous_mark(source, cell)


def fit_points_as_thousands(cells: Iterable[str], na_values: Sequence[str] | None) -> bool:
    """Return whether each cell is like 4.810, is a whole number below 1000, or is missing."""
    missing = missing_marks(na_values, MISSING_AMONG_NUMBERS)
    return all(POINTED_THOUSANDS.fullmatch(c) or c.lower() in missing for c in map(tidy, cells))


def refuse_points_beside_hundreds(
    source: str, name: str, cells: Collection[str], na_values: Sequence[str] | None
) -> None:
    """Refuse a column such as 4.810, 201, 3.755, whatever mark the other columns have.

    Decimals are written either all to three places, as 201.000, or without final zeros, as 4.81.
    """
    if not fit_points_as_thousands(cells, na_values):
        return
    missing = missing_marks(na_values, MISSING_AMONG_NUMBERS)
    numbers = [cell for cell in map(tidy, cells) if cell.lower() not in missing]
    pointed = next((cell for cell in numbers if "." in cell), None)
    whole = next((cell for cell in numbers if "." not in cell), None)
    if pointed and whole:
        raise InputError(
            f"Column {name!r} of {source} has {pointed!r} beside {whole!r}, so its points could "
            "stand for decimals or thousands. For decimals, pass "
            + named("decimal", ".")
            + ". For thousands, remove them from that column, or pass "
            + named("decimal", ",")
            + " if no other column has decimal points.",
            argument="decimal",
        )


def sample_of(words: TextColumn) -> list[str]:
    """Return evenly spaced cells of a text column, from among those that are not missing."""
    codes = words.codes[words.codes >= 0]
    step = len(codes) // SAMPLED_CELLS | 1  # odd, so that alternating values are both seen
    return list(words.categories[codes[::step]])


def whole_numbers(column: Array) -> Array | None:
    """Return a column's finite values, if there are some and all are whole."""
    for part in column[:100], column:  # most columns of fractions show that at once
        finite = np.isfinite(part)
        values = part if finite.all() else part[finite]
        if (values != values.round()).any():
            return None
    return values if len(values) else None


def text_from_codes(words: Sequence[str | None], codes: Any = slice(None)) -> TextColumn:
    """Return `words[codes]` as a text column. Equal words are merged, and None means missing."""
    places, distinct = pd.factorize(np.array(words, object))
    return pd.Categorical.from_codes(places[codes], pd.Index(distinct, dtype=object))


def to_text_column(values: Any, spell: Any = str, gap: str | None = "") -> TextColumn:
    """Return any values as a text column. `spell` formats each, and `gap` replaces missing ones."""
    codes, distinct = pd.factorize(values)
    return text_from_codes([*map(spell, distinct), *([gap] if (codes < 0).any() else [])], codes)


def missing_marks(na_values: Sequence[str] | None, default: frozenset[str]) -> frozenset[str]:
    """Return the lower-case spellings of a missing value: `na_values`, or else `default`."""
    return default if na_values is None else frozenset({"", *map(str.lower, na_values)})


def cleaned_text(
    cells: TextColumn, na_values: Sequence[str] | None, known: Sequence[str] = ()
) -> TextColumn:
    """Return the cells as tidied text, with NaN for missing values. None of `known` is one."""
    missing = missing_marks(na_values, MISSING) - {word.lower() for word in known if word}
    words = [None if text.lower() in missing else text for text in map(tidy, cells.categories)]
    return text_from_codes(words, cells.codes).remove_unused_categories()


def as_column(cells: TextColumn, mark: str, na_values: Sequence[str] | None = None) -> Column:
    """Parse cells as floats if every one is a number or is missing, and otherwise as text."""
    values, missing = [], missing_marks(na_values, MISSING_AMONG_NUMBERS)
    for text in map(tidy, cells.categories):
        if text.lower() in missing:
            values.append(np.nan)
        elif NUMBER[mark].fullmatch(text):
            values.append(float(text.translate(TO_PLAIN[mark])))
        else:
            return cleaned_text(cells, na_values)
    return np.array(values)[cells.codes]


def as_text(column: Column) -> TextColumn:
    """Return a column as text, formatting its values if they are numbers."""
    return (
        to_text_column(column, "{:.15g}".format, None) if isinstance(column, np.ndarray) else column
    )
