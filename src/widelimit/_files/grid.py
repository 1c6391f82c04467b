"""Finding the table in a grid of cells: titles, the header, and blank rows and columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from widelimit._errors import InputError
from widelimit._files.cells import as_column, decimal_mark, is_number, is_text, tidy
from widelimit._files.table import ReadOptions, Table, name_key, unique_names

SAMPLED_ROWS = 200


class Row(NamedTuple):
    number: int
    cells: Sequence[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in map(tidy, self.cells) if cell]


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


def _without_titles(rows: list[Row], width: int, notes: list[str]) -> list[Row]:
    numbers_below = all(
        any(is_number(cell) for cell in row.filled) for row in rows[-min(5, len(rows) // 2 or 1) :]
    )
    start = 0
    while start < len(rows) - 1:
        row, following = rows[start], rows[start + 1 : start + 4]
        if row.cells[0] == "#" != following[0].cells[0] and len(row.cells) == width + 1:
            row = rows[start] = Row(row.number, row.cells[1:])  # as numpy.savetxt writes a header
        if not _is_title(row, following, width, numbers_below):
            break
        start += 1
    comments = {
        row.number
        for row in rows[start + 1 :]
        if row.cells[0].startswith("#") and len(row.cells) != width
    }
    if skipped := [row.number for row in rows[:start]] + sorted(comments):
        notes.append(
            "skipped titles or comments in rows "
            f"{', '.join(map(str, skipped[:10]))}{', …' * (len(skipped) > 10)}"
        )
    return [row for row in rows[start:] if row.number not in comments]


def _looks_like_an_axis(first: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    """Whether the first row's numbers, like years, run in order and far from those below them."""
    columns = [as_column([cell, *below], ".") for cell, below in zip(first, body, strict=False)]
    values = np.array([column for column in columns if isinstance(column, np.ndarray)])
    values = values[np.isfinite(values).all(axis=-1)]
    if len(values) < 3 or values.shape[1] < 10:
        return False
    top, below = values[:, 0], values[:, 1:]
    far = np.abs(top - np.median(below, axis=1)) > 3 * np.ptp(below, axis=1)
    return bool(far.mean() > 0.7 and abs(np.sign(np.diff(top)).sum()) == len(top) - 1)


def _has_header(source: str, rows: Sequence[Row], options: ReadOptions) -> bool:
    first = [tidy(cell) for cell in rows[0].cells]
    if options.header is not None:
        return options.header
    if len(rows) == 1:
        return all(map(is_text, rows[0].filled))
    body = list(zip(*(map(tidy, row.cells) for row in rows[1:SAMPLED_ROWS]), strict=False))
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
    lone = []
    for place in (
        place
        for place, is_numeric in enumerate(numeric)
        if not is_numeric and is_text(first[place])
    ):
        counts = Counter(tidy(row.cells[place]) for row in rows[1:] if place < len(row.cells))
        if len(counts) <= len(rows) / 3:
            lone.append(first[place] not in counts)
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
            f"Row {rows[0].number} of {source} ({str(first[:6])[1:-1]}{', …' * (len(first) > 6)}) "
            "could be a header or data. Pass --header yes or --header no."
        )
    return False


def table_from_grid(
    source: str, grid: Iterable[Row], options: ReadOptions, notes: list[str]
) -> Table:
    rows = [row for row in grid if any(map(tidy, row.cells))]
    if not rows:
        raise InputError(f"{source} is empty.")
    widths = Counter(len(row.cells) for row in reversed(rows))
    width = widths.most_common(1)[0][0]
    if width < 2:
        raise InputError(
            f"{source} has one column, but features and a target are needed. If it has more, pass "
            "--separator."
        )
    rows = _without_titles(rows, width, notes)
    # Rows may differ in the empty cells at their ends.
    rows = [
        Row(r.number, r.cells[:width])
        if len(r.cells) > width and not any(map(tidy, r.cells[width:]))
        else r
        for r in rows
    ]
    trailing = all(len(row.cells) < width or not tidy(row.cells[-1]) for row in rows)
    if trailing:
        rows = [
            Row(row.number, [*row.cells, ""]) if len(row.cells) == width - 1 else row
            for row in rows
        ]
    elif (
        len(rows[0].cells) == width - 1
        and all(map(is_text, rows[0].filled))
        and len({row.cells[0] for row in rows[1:]}) == len(rows) - 1
    ):
        rows[0] = Row(rows[0].number, ["", *rows[0].cells])  # R gives its row names no heading
    for row in rows:
        if len(row.cells) != width:
            raise InputError(
                f"{source}, row {row.number} has {len(row.cells)} fields, but most rows have "
                f"{width}. Correct or remove that row, quote values that hold the separator, or "
                "pass --separator."
            )
    named = _has_header(source, rows, options)
    headings = (
        [tidy(cell).removeprefix("# ") for cell in rows.pop(0).cells] if named else [""] * width
    )
    cells = list(zip(*(row.cells for row in rows), strict=True)) or [()] * width
    kept = [place for place in range(width) if headings[place] or any(map(tidy, cells[place]))]
    if len(kept) < width:
        notes.append(f"skipped {width - len(kept)} empty column(s)")
    mark = options.decimal or decimal_mark(source, cells, options.usual_decimal)
    if mark == ",":
        notes.append("decimal commas")
    names = unique_names([headings[place] for place in kept])
    written: dict[str, Sequence[str]] = {
        name: cells[place] for name, place in zip(names, kept, strict=True)
    }
    columns = {name: as_column(c, mark or ".", options.na_values) for name, c in written.items()}
    numbers = [row.number for row in rows]
    return Table(source, columns, numbers, named, notes=notes, cells=written, decimal=mark)
