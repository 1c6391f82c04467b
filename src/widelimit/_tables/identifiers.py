"""Telling which columns identify rows, or the patients or customers that rows belong to."""

from __future__ import annotations

import enum
import re

import numpy as np
import pandas as pd

from widelimit._tables.cells import Column, sample_of, whole_numbers
from widelimit._tables.table import ROW_NAMES, Table, name_key
from widelimit._types import Array

# These patterns match a name's words, as `_words` gives them.
INDIVIDUAL = (
    "patient|subject|subj|participant|person|individual|respondent|user|customer|client|student"
    "|employee|member|passenger|player|speaker|donor|household|animal|mouse"
)
RECORD = "row|record|case|sample|serial|account|order|invoice|ticket|phone|transaction|sample code"
NUMBER = "id|no|nr|nbr|num|number|code|key|idx|index"
ROW_NUMBER_NAME = re.compile(
    r"index|idx|row ?(num|number|no|names?|index)|unnamed 0( \d+)?|level 0|(s|sl|sr) no|row"
)
INDIVIDUAL_NAME = re.compile(
    rf"id|[pu]id|mrn|ssn|u?subjid|(.* )?({INDIVIDUAL}) ?({NUMBER})|id ({INDIVIDUAL})"
)
ID_NAME = re.compile(
    rf"(.* )?(id|uuid|guid|identifier)|id .*|(.* )?({RECORD}) ?({NUMBER})"
    rf"|({INDIVIDUAL})( ?name)?|(full )?name"
)
# Text such as P0017, a hash, a UUID or an e-mail address.
CODE = re.compile(r"(?=.*\d\d)(?=.*[^\W\d])[\w#./-]+|[^@\s]+@[^@\s]+|\d+(-\d+){2,}")

FEWEST_IDS = 5  # a column with fewer distinct values is never an id
MOST_KINDS = 12  # with no more than these, a column such as shop_id holds kinds of rows
NEARLY_ALL = 0.9  # the share of ids that are distinct, and of a range that a count must fill
FEWEST_BY_FORM = 10  # distinct numbers, since fewer may count up by chance
MOST_SEARCHED = 60  # in a wider table, such as one of pixels, only the outer columns may be ids
# The most that are compared, to judge whether the rows with one value are alike.
COMPARED_VALUES, COMPARED_ROWS, COMPARED_COLUMNS = 200, 20_000, 20
SHORTEST_CODE = 1e5  # shorter numbers that do not count up are as likely to be amounts
CHANCE_CORRELATION = 3.5  # in standard errors


class Identifies(enum.Enum):
    ROWS = enum.auto()  # repeats are accidents, as where two numbered tables were joined
    GROUPS = enum.auto()  # the rows with one value belong together
    TRAIT = enum.auto()  # they do too, but it may be an amount that they share, such as an income


def _words(name: str) -> str:
    """Return a name as lower-case words: "patient id" for "PatientID" or "patient_id (2)"."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r" \(\d+\)$", "", name))
    return " ".join(re.findall(r"[^\W_]+", name_key(name)))


def is_named_like_an_id(name: str) -> bool:
    words = _words(name)
    return any(each.fullmatch(words) for each in (ROW_NUMBER_NAME, INDIVIDUAL_NAME, ID_NAME))


def is_named_for_individuals(name: str) -> bool:
    return bool(re.search(rf"\b({INDIVIDUAL})", _words(name)))


def _mean_difference(table: Table, name: str, rows: Array, others: Array) -> float:
    """Return the mean squared difference of pairs of rows in a column, or the share that differ."""
    column = table[name]
    if not isinstance(column, np.ndarray):
        return float(np.mean(column.codes[rows] != column.codes[others]))
    with np.errstate(all="ignore"):
        squares = np.square(column[rows] - column[others])
        return float(np.nansum(squares) / np.count_nonzero(~np.isnan(squares)))


def _compared_columns(table: Table, name: str) -> list[str]:
    """Return some of the other columns, with the last, which is often the target."""
    others = [each for each in table.names if each != name]
    return others[:-1][: COMPARED_COLUMNS - 1] + others[-1:]


def _first_and_last_rows(column: Column) -> tuple[Array, Array]:
    """Return the first and the last row of each of a column's lowest values that repeats."""
    present = ~pd.isna(column)
    values = column if isinstance(column, np.ndarray) else column.codes
    early = values[present.argmax() :][:COMPARED_ROWS]
    highest = np.nanmax(np.unique(early)[:COMPARED_VALUES])
    rows = np.flatnonzero(present & (values <= highest))[:COMPARED_ROWS]
    rows = rows[np.argsort(values[rows], kind="stable")]
    _, starts, counts = np.unique(values[rows], return_index=True, return_counts=True)
    return rows[starts[counts > 1]], rows[(starts + counts - 1)[counts > 1]]


def share_of_columns_alike(table: Table, name: str) -> float:
    """Return the share of the other columns in which the rows with one value of this are alike.

    They must be far more alike than rows with neighbouring values, and those must be about as
    unlike as any two rows. That holds for patients' numbers, but not for an amount such as age.
    Rows that are mere copies show nothing, since they agree in any column.
    """
    first, last = _first_and_last_rows(table[name])
    if len(first) < FEWEST_BY_FORM:
        return 0.0
    alike, copies = [], True
    for other in _compared_columns(table, name):
        same, neighbours, distant = (
            _mean_difference(table, other, first, np.roll(last, shift))
            for shift in (0, 1, len(last) // 2)
        )
        if distant > 0:
            alike.append(same < neighbours / 4 and neighbours > distant / 2)
            copies = copies and same == 0
    return 0.0 if copies else float(np.mean(alike))


def _are_round(values: Array) -> bool:
    """Return whether most whole numbers end in 0, as amounts often do and codes do not."""
    return bool(np.mean(values % 10 == 0) > 0.5)


def _are_arbitrary(table: Table, name: str, values: Array) -> bool:
    """Return whether whole numbers are long and not round, and their order tells nothing."""
    if np.median(values) < SHORTEST_CODE or values.min() <= 0 or _are_round(values):
        return False
    one_each = table.frame[:COMPARED_ROWS].drop_duplicates(name)
    others = one_each[_compared_columns(table, name)]
    ranks = others.apply(lambda own: own if own.dtype == float else own.cat.codes).rank()
    with np.errstate(all="ignore"):  # a constant column has no correlation
        correlations = ranks.corrwith(one_each[name].rank()).abs()
    return not (correlations * np.sqrt(len(ranks)) > CHANCE_CORRELATION).any()


def _are_long_codes(table: Table, name: str, values: Array) -> bool:
    """Return whether whole numbers that are nearly all distinct are too long to be amounts."""
    if values.min() <= 0 or _are_round(values):
        return False
    if values.min() >= 1e9 and len(f"{values.min():.0f}") == len(f"{values.max():.0f}"):
        return True
    if table.has_names or name != table.names[0] or np.median(values) < SHORTEST_CODE:
        return False
    # Without a header, an id comes first, and is far longer than any other number.
    others = table.frame.iloc[:100, 1:].select_dtypes(float).to_numpy()
    return not (np.abs(others) > np.median(values) / 10).any()


def _by_form_of_numbers(table: Table, name: str, values: Array) -> Identifies | None:
    """Judge whole numbers without their column's name."""
    distinct = len(pd.unique(values))
    fills_range = distinct >= NEARLY_ALL * (np.ptp(values) + 1)
    if len(values) == distinct >= FEWEST_IDS and (np.diff(values) == 1).all():
        return Identifies.ROWS
    if distinct < FEWEST_BY_FORM:
        return None
    if distinct >= NEARLY_ALL * len(values):
        # Rows may have been shuffled, or some of them removed.
        if fills_range or (distinct > 2 * FEWEST_BY_FORM and np.mean(np.diff(values) == 1) > 0.6):
            return Identifies.ROWS
        return Identifies.GROUPS if _are_long_codes(table, name, values) else None
    if distinct <= MOST_KINDS or share_of_columns_alike(table, name) < 0.5:
        return None
    is_code = fills_range or _are_arbitrary(table, name, values)
    return Identifies.GROUPS if is_code else Identifies.TRAIT


def _by_name(name: str, distinct: int, count: int, coded: bool) -> Identifies | None:
    """Judge a column by its name. `coded` says that it holds numbers or codes, and not words."""
    words = _words(name)
    many = distinct > MOST_KINDS or distinct >= max(FEWEST_IDS, NEARLY_ALL * count)
    if ROW_NUMBER_NAME.fullmatch(words):
        # With few values, "index" may be a rating, and "row" a place in a theatre.
        return (
            Identifies.ROWS
            if words not in ("index", "row") or (many and 10 * distinct > count)
            else None
        )
    if INDIVIDUAL_NAME.fullmatch(words) or (coded and re.fullmatch(INDIVIDUAL, words)):
        return Identifies.GROUPS if distinct >= FEWEST_IDS else None
    return Identifies.GROUPS if many and ID_NAME.fullmatch(words) else None


def identifies(table: Table, name: str) -> Identifies | None:
    """Return what a column identifies, or None if it is no id."""
    if name == ROW_NAMES:
        return Identifies.ROWS
    column, by_name = table[name], table.has_names and is_named_like_an_id(name)
    by_form = not table.is_declared_categorical(name)
    if not isinstance(column, np.ndarray):
        distinct, sample = len(column.categories), sample_of(column)
        coded = sum(bool(CODE.fullmatch(word)) for word in sample) > NEARLY_ALL * len(sample)
        if by_name and (found := _by_name(name, distinct, int((column.codes >= 0).sum()), coded)):
            return found
        suspect = by_form and coded and distinct > MOST_KINDS
        return Identifies.GROUPS if suspect and share_of_columns_alike(table, name) >= 0.5 else None
    place, width = table.frame.columns.get_loc(name), table.frame.shape[1]
    by_form = by_form and (width <= MOST_SEARCHED or not 2 <= place < width - 2)
    if not (by_name or by_form) or (values := whole_numbers(column)) is None:
        return None
    if by_name and (found := _by_name(name, table.count_distinct(name), len(values), True)):
        return found
    with np.errstate(over="ignore"):
        return _by_form_of_numbers(table, name, values) if by_form else None
