"""Finding the table in a grid of cells: titles, the header, and blank rows and columns."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from widelimit._errors import InputError
from widelimit._tables import cells as grammar
from widelimit._tables.amounts import has_unit, split_amount
from widelimit._tables.cells import as_column, is_number, is_text, text_from_codes, tidy
from widelimit._tables.choices import Choices
from widelimit._tables.files.containers import require_room
from widelimit._tables.files.text import Body, Records, Row
from widelimit._tables.table import ROW_NAMES, Table, name_key, unique_names
from widelimit._types import Array
from widelimit._wording import named

SAMPLED_ROWS = 200  # rows at the top that are examined to detect the header and the decimal mark
# pandas matches missing values by exact case, so it is given these besides lower and upper case.
MIXED_CASE_MISSING = "NaN", "None"


def _is_title(row: Row, following: Sequence[Row], width: int, numbers_below: bool) -> bool:
    """Return whether a row is a title or a comment above the table, and not its header or data.

    `following` holds the next few rows, `width` is the table's usual number of fields, and
    `numbers_below` says whether the file's last rows all contain numbers.
    """
    filled = row.filled
    alone = len(filled) == 1 and bool(tidy(row.cells[0]))
    names_below = [len(later.filled) for later in following if all(map(is_text, later.filled))]
    if not is_text(filled[0]):
        return alone and numbers_below and bool(names_below)
    if len(row.cells) not in (width, width - 1) or alone:
        return sum(map(is_number, filled)) <= len(filled) / 2
    # A title may have the table's width, by padding or by chance, and then the names follow it.
    if numbers_below:
        return any(count >= len(filled) for count in names_below)
    return len(filled) <= 2 and not tidy(row.cells[-1]) and width > 4 and bool(names_below)


def _early_row(records: Records, place: int, width: int) -> Row:
    """Return the non-blank row with index `place`, allowing for spaces within column names.

    In a table that is aligned with spaces, a header such as "sepal length  class" splits into too
    many fields. It is then split only at gaps of two or more spaces.
    """
    row = records.row_on_line(records.line_numbers[place])
    if (
        records.separator == " "
        and row.number <= 20
        and (records.field_counts[: place + 1] != width).all()
    ):
        names = re.split(r"\s{2,}", records.line(row.number).strip())
        if len(names) == width and all(map(is_text, names)):
            return row._replace(cells=names)
    return row


def _first_row(records: Records, width: int) -> tuple[int, Row]:
    """Return the first row that is not a title, after its index among the non-blank rows."""
    count = len(records.line_numbers)
    last = map(records.row_on_line, records.line_numbers[-min(5, count // 2 or 1) :])
    numbers_below = all(any(map(is_number, row.filled)) for row in last)
    for start in range(count):
        row, *following = (
            _early_row(records, i, width) for i in range(start, min(start + 4, count))
        )
        if (
            following
            and row.cells[0] == "#" != following[0].cells[0]
            and len(row.cells) == width + 1
        ):
            row = row._replace(cells=row.cells[1:])  # as numpy.savetxt writes a header
        if not (following and _is_title(row, following, width, numbers_below)):
            break
    return start, row


def _data_rows(
    records: Records, start: int, first: Row, width: int, notes: list[str]
) -> tuple[Row, Array]:
    """Return the first row, fitted to the table's width, and the line numbers of the later rows.

    `first` has the index `start`. Comment rows are left out, and other rows of the wrong width are
    refused.
    """
    numbers = records.line_numbers[start + 1 :]
    irregular = list(map(records.row_on_line, numbers[records.field_counts[start + 1 :] != width]))
    comments = [row.number for row in irregular if row.cells[0].startswith("#")]
    if skipped := [*records.line_numbers[:start], *comments]:
        listed = ", ".join(map(str, skipped[:10]))
        if len(skipped) > 10:
            listed += ", …"
        notes.append(f"skipped titles or comments in rows {listed}")
    numbers = numbers[~np.isin(numbers, comments)] if comments else numbers
    irregular = [row for row in irregular if not row.cells[0].startswith("#")]
    # Rows may differ in the empty cells at their ends.
    widths = {width}
    if any(len(row.cells) == width - 1 for row in (first, *irregular)):
        left, right = records.body(numbers, width).cells([0, width - 1])
        if not any(map(tidy, [*right.categories, *first.cells[width - 1 :]])):
            widths.add(width - 1)
        elif (
            len(first.cells) < width
            and all(map(is_text, first.filled))
            and len(left.categories) == len(left)
        ):
            first = first._replace(cells=["", *first.cells])  # R gives its row names no heading
    for row in first, *irregular:
        if min(len(row.cells), width) not in widths or any(map(tidy, row.cells[width:])):
            raise InputError(
                f"{records.source}, row {row.number} has {len(row.cells)} fields, but most rows "
                f"have {width}. Correct or remove that row, quote values that hold the separator, "
                "or pass " + named("separator") + "."
            )
    return first._replace(cells=[*first.cells, ""][:width]), numbers


def _looks_like_an_axis(first: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    """Return whether the first row's numbers look like headings, such as years or wavelengths.

    They do if they run in order, and most lie far from the values below them.
    """
    columns = [
        as_column(text_from_codes([cell, *below]), ".")
        for cell, below in zip(first, body, strict=False)
    ]
    values = np.array([column for column in columns if isinstance(column, np.ndarray)])
    values = values[np.isfinite(values).all(axis=-1)]
    if len(values) < 3 or values.shape[1] < 10:
        return False
    top, below = values[:, 0], values[:, 1:]
    far = np.abs(top - np.median(below, axis=1)) > 3 * np.ptp(below, axis=1)
    return bool(far.mean() > 0.7 and abs(np.sign(np.diff(top)).sum()) == len(top) - 1)


def _bare(cell: str) -> str:
    """Return a cell without its unit, if it is an amount."""
    amount = split_amount(cell)
    return amount.number if amount else cell


def _has_header(
    records: Records, row: Row, others: Array, body: Sequence[Sequence[str]], options: Choices
) -> bool:
    """Return whether `row` is a header, or raise if it could as well be data.

    `others` holds the line numbers of the rows below it, and `body` a sample of those rows, as a
    sequence of cells for each column.
    """
    first = [tidy(cell) for cell in row.cells]
    if options.header is not None:
        return options.header
    if not len(others):
        return all(map(is_text, row.filled))
    # Amounts such as "$5" count as numbers, in the columns that are full of them.
    priced = [2 * sum(map(has_unit, column[:5])) > len(column[:5]) for column in body]
    first = [_bare(cell) if own else cell for cell, own in zip(first, priced, strict=False)]
    body = [
        list(map(_bare, cells)) if own else cells for cells, own in zip(body, priced, strict=True)
    ]
    numeric = [sum(map(is_number, column)) > sum(map(is_text, column)) for column in body]
    above_numbers = [
        cell for cell, is_numeric in zip(first, numeric, strict=False) if is_numeric and cell
    ]
    names = sum(map(is_text, above_numbers))
    if names > len(above_numbers) / 2 or any(
        name_key(t) in map(name_key, filter(is_text, first)) for t in options.target
    ):
        return True
    numbers = [cell for cell in above_numbers if is_number(cell)]
    # pandas writes the header 0, 1, 2, … for columns without names.
    counting = len(numbers) > 1 and numbers == [str(i) for i in range(len(numbers))]
    # A category that occurs only in the first row is more likely its column's name.
    text_places = [
        place for place, cell in enumerate(first) if is_text(cell) and not numeric[place]
    ]
    columns = records.body(others, len(first)).cells(text_places) if text_places else []
    values_below = [set(map(tidy, column.categories)) for column in columns]
    only_in_first_row = [
        first[i] not in own
        for i, own in zip(text_places, values_below, strict=True)
        if len(own) <= (len(others) + 1) / 3
    ]
    stands_out = bool(names) or (bool(only_in_first_row) and all(only_in_first_row))
    integers_below = all(
        cell.isdecimal()
        for column, is_numeric in zip(body, numeric, strict=True)
        if is_numeric
        for cell in column
    )
    if (counting and (stands_out or not integers_below or len(numbers) > 4)) or (
        stands_out and not above_numbers
    ):
        return True
    if stands_out or counting or _looks_like_an_axis(first, body):
        shown = ", ".join(map(repr, first[:6]))
        if len(first) > 6:
            shown += ", …"
        raise InputError(
            f"Row {row.number} of {records.source} ({shown}) could be a header or data. Pass "
            + named("header", True)
            + " or "
            + named("header", False)
            + "."
        )
    return False


def _plain_numbers(
    body: Body, sample: Sequence[Sequence[str]], options: Choices
) -> dict[int, Array]:
    """Return the columns that pandas' fast parser reads as numbers, keyed by their position.

    A column with fractions is included only if the decimal mark is certain. The caller parses the
    remaining columns as text.
    """
    # For each column, the decimal marks that some cell shows unambiguously.
    proven_marks = [
        {
            marks[0]
            for cell in set(column[:50])
            if len(marks := grammar.possible_decimal_marks(cell)) == 1
        }
        for column in sample
    ]
    mark = options.decimal or ("," if "," in set().union(*proven_marks) else ".")
    missing = grammar.missing_marks(options.na_values, grammar.MISSING_AMONG_NUMBERS)
    spellings = [
        *missing,
        *map(str.upper, missing),
        *(s for s in MIXED_CASE_MISSING if s.lower() in missing),
    ]
    # A column that starts with text would be parsed in vain.
    places = [
        place
        for place, column in enumerate(sample)
        if not any(is_text(cell) and cell.lower() not in missing for cell in column[:1])
    ]
    if not places:
        return {}
    columns = dict(zip(places, body.read(places, decimal=mark, na_values=spellings), strict=True))
    sure = options.decimal or any(
        mark in proven_marks[place] and column.dtype.kind == "f"
        for place, column in columns.items()
    )
    # Unless the mark is known to be a point, any point in the text might separate thousands.
    # Without points, the mark must be known or there must be no commas either.
    sure = (sure and mark == ".") or ((sure or not body.has(b",")) and not body.has(b"."))
    return {
        place: column.to_numpy(float)
        for place, column in columns.items()
        if column.dtype.kind in ("iuf" if sure else "iu") and column.notna().any()
    }


def _is_index(column: Any) -> bool:
    """Return whether a nameless first column holds row numbers or names, as pandas and R write."""
    distinct = len(pd.unique(column))
    if isinstance(column, np.ndarray):
        return bool((column == column.round()).all()) and distinct >= min(len(column), 21)
    return distinct == len(column)


def _may_mix_points_and_hundreds(column: Any, sample: Sequence[str], options: Choices) -> bool:
    """Return whether a column could be like 4.810, 201, without the cost of reading its text."""
    if not isinstance(column, np.ndarray):
        return False
    if not grammar.fit_points_as_thousands(sample, options.na_values):
        return False
    whole = column == column.round()
    has_points = "." in "".join(sample) or not (whole | np.isnan(column)).all()
    # Of numbers with three decimals, one in a thousand is whole.
    return has_points and (any(map(str.isdecimal, sample)) or bool(whole.mean() > 0.005))


def read_grid(
    records: Records, options: Choices, default_decimal: str | None, notes: list[str]
) -> Table:
    """Build a table from rows of delimited text, detecting its titles, header and decimal mark.

    `default_decimal` is the mark to assume if the numbers do not settle it, such as the training
    file's for a test file.
    """
    source, counts = records.source, records.field_counts
    if not len(counts):
        raise InputError(f"{source} is empty.")
    # The width is the commonest number of fields. In a tie, the later row decides.
    votes = np.bincount(counts)
    width = int(counts[(votes == votes.max())[counts]][-1])
    if width < 2:
        raise InputError(
            f"{source} has one column, but features and a target are needed. If it has more, pass "
            + named("separator")
            + "."
        )
    require_room(source, len(counts), width)
    start, first = _first_row(records, width)
    first, numbers = _data_rows(records, start, first, width, notes)
    rows = (
        [*map(tidy, records.row_on_line(number).cells), ""][:width]
        for number in numbers[: SAMPLED_ROWS - 1]
    )
    sample: list[Sequence[str]] = list(zip(*rows, strict=True)) or [()] * width
    has_header = _has_header(records, first, numbers, sample, options)
    headings = [tidy(cell).removeprefix("# ") if has_header else "" for cell in first.cells]
    body = records.body(numbers, width, [] if has_header else first.cells)
    numbers = numbers if has_header else np.append(first.number, numbers)
    if not len(numbers):
        raise InputError(f"{source} has no rows of data.")
    plain = _plain_numbers(body, sample, options)
    others = [place for place in range(width) if place not in plain]
    require_room(source, len(counts), width, [sample[place] for place in others])
    cells = dict(zip(others, body.cells(others), strict=True))
    kept = [
        i for i in range(width) if headings[i] or i in plain or any(map(tidy, cells[i].categories))
    ]
    if len(kept) < width:
        notes.append(f"skipped {width - len(kept)} empty column(s)")
    seen = [sample[i] if i in plain else list(cells[i].categories) for i in kept]
    mark = options.decimal or grammar.decimal_mark(source, seen, default_decimal)
    if mark == ",":
        notes.append("decimal commas")
    elif mark is None and records.separator == ";":
        grammar.refuse_possible_thousands(source, seen)
    columns = [
        plain[i] if i in plain else as_column(cells[i], mark or ".", options.na_values)
        for i in kept
    ]
    has_spare_column = len(kept) > (1 if options.labels else 2)
    if has_header and not headings[kept[0]] and has_spare_column and _is_index(columns[0]):
        headings[kept[0]] = ROW_NAMES
    names = unique_names([headings[place] for place in kept])

    def raw_cells(place: int) -> Any:
        return cells[place] if place in cells else body.cells([place])[0]

    if mark == "." and not (options.decimal or default_decimal):
        for name, i, column in zip(names, kept, columns, strict=True):
            if _may_mix_points_and_hundreds(column, sample[i], options):
                written = raw_cells(i).categories
                grammar.refuse_points_beside_hundreds(source, name, written, options.na_values)
    title = (
        records.row_on_line(records.line_numbers[start - 1]) if start and has_header else Row(0, ())
    )
    return Table(
        source,
        pd.DataFrame(dict(zip(names, columns, strict=True)), numbers, copy=False),
        has_header,
        raw_cells={
            name: functools.cache(functools.partial(raw_cells, i))
            for name, i in zip(names, kept, strict=True)
        },
        notes=notes,
        decimal=mark,
        skipped_title=(title.number, title.cells),
        applicable_options=("separator", "decimal", "encoding", "header"),
    )
