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
from widelimit._tables.cells import as_column, is_number, is_text, recoded, tidy
from widelimit._tables.choices import Choices
from widelimit._tables.files.containers import require_room
from widelimit._tables.files.text import Body, Records, Row
from widelimit._tables.table import ROW_NAMES, Table, name_key, unique_names
from widelimit._types import Array
from widelimit._wording import named

SAMPLED_ROWS = 200
SPELLINGS = "NaN", "None"  # besides lower and upper case, so that pandas takes them for missing


def _is_title(row: Row, following: Sequence[Row], width: int, numbers_below: bool) -> bool:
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
    """Over aligned columns, names may hold single spaces, and have wider gaps between them."""
    row = records.on_line(records.numbers[place])
    if (
        records.separator == " "
        and row.number <= 20
        and (records.counts[: place + 1] != width).all()
    ):
        names = re.split(r"\s{2,}", records.line(row.number).strip())
        if len(names) == width and all(map(is_text, names)):
            return row._replace(cells=names)
    return row


def _first_row(records: Records, width: int) -> tuple[int, Row]:
    """The first that is no title, and its place."""
    count = len(records.numbers)
    last = map(records.on_line, records.numbers[-min(5, count // 2 or 1) :])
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
    """The first row at the table's width, and the numbers of the others, without comments."""
    numbers = records.numbers[start + 1 :]
    odd = list(map(records.on_line, numbers[records.counts[start + 1 :] != width]))
    comments = [row.number for row in odd if row.cells[0].startswith("#")]
    if skipped := [*records.numbers[:start], *comments]:
        listed = ", ".join(map(str, skipped[:10])) + (", …" if len(skipped) > 10 else "")
        notes.append(f"skipped titles or comments in rows {listed}")
    numbers = numbers[~np.isin(numbers, comments)] if comments else numbers
    odd = [row for row in odd if not row.cells[0].startswith("#")]
    # Rows may differ in the empty cells at their ends.
    widths = {width}
    if any(len(row.cells) == width - 1 for row in (first, *odd)):
        left, right = records.body(numbers, width).cells([0, width - 1])
        if not any(map(tidy, [*right.categories, *first.cells[width - 1 :]])):
            widths.add(width - 1)
        elif (
            len(first.cells) < width
            and all(map(is_text, first.filled))
            and len(left.categories) == len(left)
        ):
            first = first._replace(cells=["", *first.cells])  # R gives its row names no heading
    for row in first, *odd:
        if min(len(row.cells), width) not in widths or any(map(tidy, row.cells[width:])):
            raise InputError(
                f"{records.source}, row {row.number} has {len(row.cells)} fields, but most rows "
                f"have {width}. Correct or remove that row, quote values that hold the separator, "
                "or pass " + named("separator") + "."
            )
    return first._replace(cells=[*first.cells, ""][:width]), numbers


def _looks_like_an_axis(first: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    """Whether the first row's numbers, like years, run in order and far from those below them."""
    columns = [
        as_column(recoded([cell, *below]), ".") for cell, below in zip(first, body, strict=False)
    ]
    values = np.array([column for column in columns if isinstance(column, np.ndarray)])
    values = values[np.isfinite(values).all(axis=-1)]
    if len(values) < 3 or values.shape[1] < 10:
        return False
    top, below = values[:, 0], values[:, 1:]
    far = np.abs(top - np.median(below, axis=1)) > 3 * np.ptp(below, axis=1)
    return bool(far.mean() > 0.7 and abs(np.sign(np.diff(top)).sum()) == len(top) - 1)


def _has_header(
    records: Records, row: Row, others: Array, body: Sequence[Sequence[str]], options: Choices
) -> bool:
    """`body` has the columns of the first of the `others`."""
    first = [tidy(cell) for cell in row.cells]
    if options.header is not None:
        return options.header
    if not len(others):
        return all(map(is_text, row.filled))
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
    counting = len(numbers) > 1 and numbers == [
        str(i) for i in range(len(numbers))
    ]  # as pandas writes
    # A category that occurs only in the first row is more likely its column's name.
    worded = [place for place, cell in enumerate(first) if is_text(cell) and not numeric[place]]
    columns = records.body(others, len(first)).cells(worded) if worded else []
    kinds = [set(map(tidy, column.categories)) for column in columns]
    lone = [
        first[i] not in own
        for i, own in zip(worded, kinds, strict=True)
        if len(own) <= (len(others) + 1) / 3
    ]
    stands_out = bool(names) or (bool(lone) and all(lone))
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
        raise InputError(
            f"Row {row.number} of {records.source} "
            f"({str(first[:6])[1:-1]}{', …' if len(first) > 6 else ''}) "
            "could be a header or data. Pass "
            + named("header", True)
            + " or "
            + named("header", False)
            + "."
        )
    return False


def _plain_numbers(
    body: Body, sample: Sequence[Sequence[str]], options: Choices
) -> dict[int, Array]:
    """The columns that pandas can read alone. Fractions count only if the decimal mark is sure."""
    proofs = [
        {marks[0] for cell in set(column[:50]) if len(marks := grammar.marks_fitting(cell)) == 1}
        for column in sample
    ]
    mark = options.decimal or ("," if "," in set().union(*proofs) else ".")
    missing = grammar.missing_marks(options.na_values, grammar.MISSING_AMONG_NUMBERS)
    spellings = [
        *missing,
        *map(str.upper, missing),
        *(s for s in SPELLINGS if s.lower() in missing),
    ]
    columns = body.read(range(len(sample)), decimal=mark, na_values=spellings)
    sure = options.decimal or any(
        mark in own and column.dtype.kind == "f"
        for own, column in zip(proofs, columns, strict=False)
    )
    sure = (sure and mark == ".") or ((sure or not body.has(b",")) and not body.has(b"."))
    return {
        place: column.to_numpy(float)
        for place, column in enumerate(columns)
        if column.dtype.kind in ("iuf" if sure else "iu") and column.notna().any()
    }


def _is_index(column: Any) -> bool:
    """Whether a nameless first column is what pandas and R write: row numbers or row names."""
    distinct = len(pd.unique(column))
    if isinstance(column, np.ndarray):
        return bool((column == column.round()).all()) and distinct >= min(len(column), 21)
    return distinct == len(column)


def read_grid(
    records: Records, options: Choices, usual_decimal: str | None, notes: list[str]
) -> Table:
    """`usual_decimal` is the training file's mark, for a test file that leaves it open."""
    source, counts = records.source, records.counts
    if not len(counts):
        raise InputError(f"{source} is empty.")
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
        [*map(tidy, records.on_line(number).cells), ""][:width]
        for number in numbers[: SAMPLED_ROWS - 1]
    )
    sample: list[Sequence[str]] = list(zip(*rows, strict=True)) or [()] * width
    has_header = _has_header(records, first, numbers, sample, options)
    headings = [tidy(cell).removeprefix("# ") * has_header for cell in first.cells]
    body = records.body(numbers, width, [] if has_header else first.cells)
    numbers = numbers if has_header else np.append(first.number, numbers)
    if not len(numbers):
        raise InputError(f"{source} has no rows of data.")
    plain = _plain_numbers(body, sample, options)
    others = [place for place in range(width) if place not in plain]
    cells = dict(zip(others, body.cells(others), strict=True))
    kept = [
        i for i in range(width) if headings[i] or i in plain or any(map(tidy, cells[i].categories))
    ]
    if len(kept) < width:
        notes.append(f"skipped {width - len(kept)} empty column(s)")
    seen = [sample[i] if i in plain else list(cells[i].categories) for i in kept]
    mark = options.decimal or grammar.decimal_mark(source, seen, usual_decimal)
    if mark == ",":
        notes.append("decimal commas")
    elif mark is None and records.separator == ";":
        grammar.warn_if_thousands(source, seen)
    columns = [
        plain[i] if i in plain else as_column(cells[i], mark or ".", options.na_values)
        for i in kept
    ]
    if has_header and not headings[kept[0]] and len(kept) > 2 and _is_index(columns[0]):
        headings[kept[0]] = ROW_NAMES
    names = unique_names([headings[place] for place in kept])

    def written(place: int) -> Any:
        return cells[place] if place in cells else body.cells([place])[0]

    title = records.on_line(records.numbers[start - 1]) if start and has_header else Row(0, ())
    return Table(
        source,
        pd.DataFrame(dict(zip(names, columns, strict=True)), numbers, copy=False),
        has_header,
        written={
            name: functools.cache(functools.partial(written, i))
            for name, i in zip(names, kept, strict=True)
        },
        notes=notes,
        decimal=mark,
        titles=(title.number, title.cells),
        heeds=("separator", "decimal", "encoding", "header"),
    )
