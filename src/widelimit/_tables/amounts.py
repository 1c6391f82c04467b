"""Numbers that are written with a unit: money, percentages and measures."""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from widelimit._errors import InputError
from widelimit._tables import cells
from widelimit._tables.table import Table
from widelimit._wording import named

CURRENCY = (
    r"[A-Z]{0,2}[$€£¥₹₩₽₺₪₫฿₱¢]|kr\.?|zł|Kč|Rs\.?|円|元"
    r"|USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|NZD|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|RUB|KRW|ZAR"
)
WORD = r"°?[^\W\d_]++(?:/[^\W\d_]++)?\.?"
# Accounts put a negative amount in brackets, and write zero as a dash beside the currency.
AMOUNT = re.compile(
    rf"(?P<sign>[-+(]?) ?(?P<before>{CURRENCY})? *+(?P<inner_sign>[-+(]?)"
    rf"(?P<number>[.,]?\d(?:[\d.,'’]| (?=\d))*+|-)\)? *+(?P<after>{CURRENCY}|%|{WORD})?\)?"
)
MONEY_OR_PERCENT = re.compile(rf"(?:{CURRENCY})[kKmMbB]?|%")
MEASURE = re.compile(r"[km]?g|[kcm]?m|lbs?|oz|°[CF]")
WITH_DECIMAL_POINT = "$", "US$", "£", "¥", "₹"  # so that "$1,234" is not in doubt
FEW_VALUES = 8  # so many texts with another unit, such as "2 doors", are categories


class Amount(NamedTuple):
    number: str
    unit: str


def split_amount(cell: str) -> Amount | None:
    """Return a tidied cell's signed number and its unit, or None if it is no amount.

    >>> split_amount("($1,200.50)")
    Amount(number='-1,200.50', unit='$')
    """
    match = AMOUNT.fullmatch(cells.narrowed(cell))
    if not match or match[0].count("(") != match[0].count(")"):
        return Amount(cell, "") if cells.is_number(cell) else None
    unit = (match["before"] or "") + (match["after"] or "")
    if match["number"] == "-":
        return Amount("0", unit) if re.fullmatch(CURRENCY, unit) else None
    sign = "-" if (match["sign"] + match["inner_sign"]).strip("+") else ""
    singular = unit.removesuffix("s") if len(unit) > 2 else unit
    return Amount(sign + match["number"], singular) if cells.is_number(match["number"]) else None


def has_unit(cell: str) -> bool:
    amount = split_amount(cell)
    return bool(amount and amount.unit)


def unit_of(table: Table, name: str, numbers_wanted: bool) -> str | None:
    """Return the unit of a text column that holds amounts, or None if it holds something else.

    The unit is "" for numbers that only need rewriting, such as "(12)" for −12.
    """
    words = table[name]
    sample = [w for w in cells.sample_of(words) if w.lower() not in cells.MISSING_AMONG_NUMBERS]
    amounts = [amount for amount in map(split_amount, sample) if amount]
    if 2 * len(amounts) <= len(sample):
        return None
    units = Counter(amount.unit for amount in amounts if amount.unit)
    unit, count = units.most_common(1)[0] if units else ("", 0)
    distinct = len(words.categories)
    many = numbers_wanted or distinct > min(FEW_VALUES, len(words) / 2)
    if MONEY_OR_PERCENT.fullmatch(unit) or (MEASURE.fullmatch(unit) and (many or distinct > 2)):
        return unit
    if many and count >= 0.9 * len(sample):
        return unit
    if not many or units:
        return None
    filled = (w for w in words.categories if w.lower() not in cells.MISSING_AMONG_NUMBERS)
    rewritten = all(map(split_amount, filled)) and any(map(cells.is_text, words.categories))
    return "" if rewritten else None


def decimal_mark_of(table: Table, name: str, unit: str) -> str:
    """Return the decimal mark of a column of amounts, or raise if a value depends on a guess."""
    numbers = [[each.number for each in map(split_amount, table[name].categories) if each]]
    source = f"column {table.label(name)} of {table.source}"
    default = table.decimal or ("." if unit in WITH_DECIMAL_POINT else None)
    mark = cells.decimal_mark(source, numbers, default)
    if mark is None and re.fullmatch(CURRENCY, unit):  # money seldom has three decimals
        cells.refuse_possible_thousands(source, numbers)
    return mark or "."


def _value(word: str, unit: str, mark: str) -> float | None:
    """Return the number that a cell stands for, or None if it is no amount in this unit."""
    amount = split_amount(word)
    if not amount or not cells.NUMBER[mark].fullmatch(amount.number):
        return None
    value = float(amount.number.translate(cells.TO_PLAIN[mark]))
    # Among percentages, a bare 0.5 could be 0.5% or 50%.
    bare = not amount.unit and not (unit == "%" and 0 < abs(value) < 1)
    return value if amount.unit == unit or bare else None


def read_amounts(
    table: Table, name: str, unit: str, mark: str, na_values: tuple[str, ...] | None
) -> None:
    """Turn a column of amounts in this unit into the numbers as written, so 5% is 5."""
    words = table[name]
    if isinstance(words, np.ndarray):
        sizes = np.abs(np.nan_to_num(words))
        if unit == "%" and 0 < sizes.max() < 1:
            row = int(sizes.argmax())
            raise InputError(
                f"{table.locate(row, name)} has {words[row]:.15g}, which could be a fraction, "
                "where training has percentages. Write them with the % sign."
            )
        return
    missing = cells.missing_marks(na_values, cells.MISSING_AMONG_NUMBERS)
    values = [np.nan if w.lower() in missing else _value(w, unit, mark) for w in words.categories]
    if (strays := np.array([*(value is None for value in values), False])[words.codes]).any():
        row = int(strays.argmax())
        raise InputError(
            f"{table.locate(row, name)} has {words[row]!r} where amounts in {unit!r} are expected. "
            "Give them all one unit, check "
            + named("decimal")
            + ", or pass "
            + table.option_for("drop", name)
            + "."
        )
    table[name] = np.array([*values, np.nan])[words.codes]
    table.raw_cells.pop(name, None)
