"""A data frame, with what its source says of it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from widelimit._errors import InputError
from widelimit._tables.cells import Column, Words, as_column, spelt_out, tidy
from widelimit._wording import named

ROW_NAMES = "(row names)"


def name_key(name: str) -> str:
    return " ".join(tidy(name).casefold().split())


def unique_names(names: Sequence[str]) -> list[str]:
    """A blank name becomes the column's number, and a repeated one gets a count."""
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
    """The columns hold floats or `Words`, and the index the numbers that an editor gives the rows.

    Attributes:
        named: If not, the names are the columns' numbers.
        targets, tasks: Where the format marks its targets, or declares a column's kind.
        written: Gives a column's cells as they were spelt.
        faults: Why a column cannot be used, or under "" why values may be missing.
        titles: The number and the cells of a skipped row just above the header.
        heeds: The options for reading that apply to its format.
    """

    source: str
    frame: Any
    named: bool = True
    targets: Sequence[str] = ()
    tasks: dict[str, str] = field(default_factory=dict)
    written: dict[str, Callable[[], Words]] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    decimal: str | None = None  # the mark, if its numbers show it
    sparse: bool = False  # an absent column is all zeros
    titles: tuple[int, Sequence[str]] = (0, ())
    heeds: Collection[str] = ()

    def __post_init__(self) -> None:
        if not len(self.frame):
            raise InputError(f"{self.source} has no rows of data.")

    @property
    def names(self) -> list[str]:
        return list(self.frame.columns)

    def __getitem__(self, name: str) -> Column:
        column = self.frame[name]
        return column.to_numpy() if column.dtype == np.float64 else column.array

    def find(self, wanted: str, option: str) -> str:
        """The column with this name in any letter case, or else with this number."""
        names, given = self.names, named(option, wanted)
        if wanted == "1 (2)" and ROW_NAMES in names:  # as 35d289b called a column named 1
            wanted = "1"
        matches = (
            [wanted] if wanted in names else [n for n in names if name_key(n) == name_key(wanted)]
        )
        if len(matches) > 1 or (matches and f"{matches[0]} (2)" in names):
            raise InputError(given + f" matches several columns of {self.source}. Give its number.")
        if matches:
            return matches[0]
        if wanted.removeprefix("-").isdecimal() and 0 < abs(int(wanted)) <= len(names):
            return names[int(wanted) - (int(wanted) > 0)]
        if name_key(wanted) in map(name_key, self.titles[1]):
            raise InputError(
                given + f" is named in row {self.titles[0]} of {self.source}, but the row under it "
                "was taken for the header. If that is a row of units, remove it."
            )
        listing = ", ".join(names if len(names) <= 20 else [*names[:10], "…", *names[-3:]])
        raise InputError(
            given
            + f" is not a column of {self.source}. Give a number from 1 to {len(names)}"
            + (f", or one of: {listing}." if self.named else ", since it has no header.")
        )

    def advice(self, option: str, name: str) -> str:
        """The option, with a value that `find` takes for this column."""
        repeated = f"{name} (2)" in self.frame
        return named(option, self.names.index(name) + 1 if repeated else name)

    def rename(self, names: Sequence[str]) -> None:
        new = dict(zip(self.names, names, strict=True))
        self.frame = self.frame.set_axis(names, axis=1)
        self.written = {new[name]: cells for name, cells in self.written.items() if name in new}

    def place(self, row: int, name: str) -> str:
        return f"{self.source}, row {self.frame.index[row]}, column {self.label(name)}"

    def label(self, name: str) -> str:
        return repr(name) if self.named else name


def table_of_frame(
    source: str, frame: Any, decimal: str | None, na_values: Sequence[str] | None
) -> Table:
    """Whatever is not numbers is read as the text that it prints as."""
    columns, faults = {}, {}
    written: dict[str, Callable[[], Words]] = {}
    for name, (_, values) in zip(
        unique_names(list(map(str, frame.columns))), frame.items(), strict=True
    ):
        first = next(iter(values[values.notna()][:1]), None) if values.dtype.kind == "O" else None
        if isinstance(first, list | tuple | dict | set | np.ndarray) or values.dtype.kind == "c":
            kind = "complex numbers" if first is None else "a list or a record in each cell"
            faults[name], columns[name] = f"holds {kind}", np.zeros(len(values))
        elif values.dtype.kind in "iuf":
            columns[name] = values.to_numpy(float, na_value=np.nan)
        else:
            written[name] = functools.partial(spelt_out, values)
            columns[name] = as_column(written[name](), decimal or ".", na_values)
    found = pd.DataFrame(columns, frame.index, copy=False)
    return Table(source, found, written=written, faults=faults, heeds=["decimal"])
