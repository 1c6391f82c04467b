"""The `Table` that every format is read into: a data frame, and what is known of its source."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from widelimit._errors import InputError
from widelimit._tables.cells import (
    SPELT_INTEGERS,
    Column,
    TextColumn,
    as_column,
    narrowed,
    refuse_points_beside_hundreds,
    text_from_codes,
    tidy,
    to_text_column,
)
from widelimit._types import Array
from widelimit._wording import named

# The name given to a nameless first column of row numbers or row names, as pandas and R write.
ROW_NAMES = "(row names)"


def name_key(name: str) -> str:
    """Return the form in which names are compared, ignoring case, width and extra spaces."""
    return " ".join(narrowed(tidy(name)).casefold().split())


def unique_names(names: Sequence[str]) -> list[str]:
    """Return tidied, distinct column names.

    A blank name becomes the column's number, and a repeated one gets a count, as in "age (2)".
    """
    result: dict[str, None] = {}
    for number, given in enumerate(names, 1):
        name = base = " ".join(tidy(given).split()) or str(number)
        count = 1
        while name in result:
            count += 1
            name = f"{base} ({count})"
        result[name] = None
    return list(result)


@dataclass
class Table:
    """A data frame whose columns are floats or a `TextColumn`, with facts about its source.

    The frame's index holds the row numbers that an editor would show, for use in messages. Change
    the frame only by assigning to `table[name]`, or with `replace_frame`.

    Attributes:
        source: What messages call the table, usually its file's path.
        has_names: Whether the source names its columns. If not, their numbers serve as names.
        targets: The target columns, if the format marks them.
        tasks: "classification" for each column that the source declares to be categorical, and
            "regression" for each that it declares to be numeric.
        raw_cells: For each column that was parsed from text, a function that returns its cells as
            they were spelt, such as "01" for the number 1.
        problems: For each unusable column, the reason. The key "" holds a reason why values may be
            missing anywhere in the table.
        notes: The choices made in reading and encoding it, which are shown to the user.
        decimal: The decimal mark, if it is known.
        sparse: Whether a column that the table lacks counts as all zeros, as in LIBSVM files.
        ordered: Whether the order of the columns is the source's own, so that there is a last one.
        skipped_title: The number and the cells of the row just above the header, if one was skipped
            as a title.
        applicable_options: The reading options, such as "separator", that its format uses.
        saved_index: The named index of a data frame, which is no feature but may group the rows.
        positions: Which of the source's rows it has, counting from 0.
    """

    source: str
    frame: Any
    has_names: bool = True
    targets: Sequence[str] = ()
    tasks: dict[str, str] = field(default_factory=dict)
    raw_cells: dict[str, Callable[[], TextColumn]] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    decimal: str | None = None
    sparse: bool = False
    ordered: bool = True
    skipped_title: tuple[int, Sequence[str]] = (0, ())
    applicable_options: Collection[str] = ()
    saved_index: Table | None = None
    positions: Array | slice = field(default_factory=lambda: slice(None))
    _columns: dict[str, Column] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if not len(self.frame):
            raise InputError(f"{self.source} has no rows of data.")

    @property
    def names(self) -> list[str]:
        return list(self.frame.columns)

    def __getitem__(self, name: str) -> Column:
        if name not in self._columns:  # since pandas is slow to give out a column
            column = self.frame[name]
            self._columns[name] = column.to_numpy() if column.dtype == np.float64 else column.array
        return self._columns[name]

    def __setitem__(self, name: str, column: Column) -> None:
        self.frame[name] = column
        self._columns.pop(name, None)

    def replace_frame(self, frame: Any) -> None:
        self.frame = frame
        self._columns.clear()

    def is_declared_categorical(self, name: str) -> bool:
        return self.tasks.get(name) == "classification"

    def exact(self, name: str) -> Column:
        """Return a column's values, as text if floats would merge long numbers that differ."""
        column = self[name]
        if isinstance(column, np.ndarray) and name in self.raw_cells and has_long_numbers(column):
            written = self.raw_cells[name]()
            words = text_from_codes(list(map(tidy, written.categories)), written.codes)
            return pd.Series(words).where(~np.isnan(column)).array
        return column

    def count_distinct(self, name: str) -> int:
        return int(pd.Series(self.exact(name), copy=False).nunique())

    def holder_of(self, name: str) -> Table | None:
        """Return this table or its saved index, whichever has a column of this name."""
        holders = self, self.saved_index
        return next((each for each in holders if each and name in each.frame), None)

    def keep_rows(self, rows: Array) -> None:
        """Keep only the rows at these positions."""

        def kept(cells: Callable[[], TextColumn]) -> TextColumn:
            return cells()[rows].remove_unused_categories()

        self.replace_frame(self.frame.iloc[rows].copy())
        self.raw_cells = {name: functools.partial(kept, f) for name, f in self.raw_cells.items()}
        self.positions = rows if isinstance(self.positions, slice) else self.positions[rows]
        if self.saved_index:
            self.saved_index.keep_rows(rows)

    def find(self, wanted: str, option: str) -> str:
        """Return the name of the column that the user means by `wanted`, the value of `option`.

        That is a name in any letter case, or else a number from 1, or from −1 at the end.
        """
        names, given = self.names, named(option, wanted)
        matches = (
            [wanted] if wanted in names else [n for n in names if name_key(n) == name_key(wanted)]
        )
        if len(matches) > 1 or (matches and f"{matches[0]} (2)" in names):
            raise InputError(given + f" matches several columns of {self.source}. Give its number.")
        if matches:
            return matches[0]
        if wanted.removeprefix("-").isdecimal() and 0 < abs(int(wanted)) <= len(names):
            return names[int(wanted) - (int(wanted) > 0)]
        if name_key(wanted) in map(name_key, self.skipped_title[1]):
            raise InputError(
                given + f" is named in row {self.skipped_title[0]} of {self.source}, but the row "
                "under it was taken for the header. If that is a row of units, remove it."
            )
        listing = ", ".join(names if len(names) <= 20 else [*names[:10], "…", *names[-3:]])
        ending = f", or one of: {listing}." if self.has_names else ", since it has no header."
        raise InputError(
            given
            + f" is not a column of {self.source}. Give a number from 1 to {len(names)}"
            + ending
        )

    def option_for(self, option: str, *names: str) -> str:
        """Return a mention of `option` that selects these columns, such as drop='age'.

        A column is given by its number if its name cannot be typed, or is repeated, since `find`
        refuses that name.
        """
        given = [
            self.names.index(name) + 1
            if f"{name} (2)" in self.frame or not name.isprintable()
            else name
            for name in names
        ]
        return named(option, given if len(given) > 1 else given[0])

    def rename(self, names: Sequence[str]) -> None:
        new = dict(zip(self.names, names, strict=True))
        self.replace_frame(self.frame.set_axis(names, axis=1))
        self.raw_cells = {new[name]: cells for name, cells in self.raw_cells.items() if name in new}

    def locate(self, row: int, name: str) -> str:
        """Return a cell's location in words, for a message. `row` is a position in the frame."""
        return f"{self.source}, row {self.frame.index[row]}, column {self.label(name)}"

    def label(self, *names: str) -> str:
        """Return how a message shows columns: their names in quotes, or their bare numbers."""
        return ", ".join(map(repr, names) if self.has_names else names)


def has_long_numbers(column: Array) -> bool:
    """Return whether some numbers are so long that they would lose digits as categories."""
    return bool((np.abs(column) >= SPELT_INTEGERS).any())


def keep_long_numbers(table: Table, name: str, written: Any) -> None:
    """Keep the cells of a numeric column as they were `written`, if its floats lose digits."""
    if has_long_numbers(table[name]):
        table.raw_cells[name] = functools.partial(to_text_column, written)


def table_of_frame(
    source: str, frame: Any, decimal: str | None, na_values: Sequence[str] | None
) -> Table:
    """Convert a data frame to a `Table`. A column that is not numeric is parsed as text."""
    columns, problems = {}, {}
    raw_cells: dict[str, Callable[[], TextColumn]] = {}
    for name, (_, values) in zip(
        unique_names(list(map(str, frame.columns))), frame.items(), strict=True
    ):
        first = next(iter(values[values.notna()][:1]), None) if values.dtype.kind == "O" else None
        if isinstance(first, list | tuple | dict | set | np.ndarray) or values.dtype.kind == "c":
            kind = "complex numbers" if first is None else "a list or a record in each cell"
            problems[name], columns[name] = f"holds {kind}", np.zeros(len(values))
        elif values.dtype.kind in "iuf":
            columns[name] = values.to_numpy(float, na_value=np.nan)
            if values.dtype.kind != "f" and has_long_numbers(columns[name]):
                raw_cells[name] = functools.partial(to_text_column, values)
        else:
            raw_cells[name] = functools.partial(to_text_column, values)
            columns[name] = as_column(raw_cells[name](), decimal or ".", na_values)
            if not decimal and isinstance(columns[name], np.ndarray):
                written = raw_cells[name]().categories
                refuse_points_beside_hundreds(source, name, written, na_values)
    found = pd.DataFrame(columns, frame.index, copy=False)
    table = Table(
        source, found, raw_cells=raw_cells, problems=problems, applicable_options=["decimal"]
    )
    if levels := [level for level, name in enumerate(frame.index.names) if name is not None]:
        index = pd.DataFrame(
            {str(frame.index.names[i]): frame.index.get_level_values(i) for i in levels}
        )
        table.saved_index = table_of_frame(source, index, decimal, na_values)
    return table
