"""A table as read from any format, and the options that settle how to read it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from widelimit._errors import InputError
from widelimit._types import Array

# Numbers with NaN where one is missing, or text with None there.
Column = Array | list[str | None]


class ReadOptions(NamedTuple):
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    sheet: str | None = None
    labels: str | None = None  # the label file that goes with IDX images
    target: Sequence[str] = ()
    na_values: Sequence[str] | None = None
    usual_decimal: str | None = None  # the training file's, for a test file that leaves it open


def name_key(name: str) -> str:
    return " ".join(name.casefold().split())


@dataclass
class Table:
    source: str
    columns: dict[str, Column]
    row_numbers: Sequence[int]  # as the user's editor shows them
    named: bool = True  # if not, the names are the columns' numbers
    sparse: bool = False  # an absent column is all zeros
    targets: Sequence[str] = ()  # where the format itself marks them
    notes: list[str] = field(default_factory=list)
    cells: dict[str, Sequence[str]] = field(default_factory=dict)  # of columns that were written
    decimal: str | None = None  # the mark, if its numbers show it

    def __post_init__(self) -> None:
        if not len(self.row_numbers):
            raise InputError(f"{self.source} has no rows of data.")

    def find(self, wanted: str, option: str) -> str:
        """The column with this name in any letter case, or else with this number."""
        names = list(self.columns)
        matches = (
            [wanted]
            if wanted in self.columns
            else [n for n in names if name_key(n) == name_key(wanted)]
        )
        if len(matches) > 1 or (matches and f"{matches[0]} (2)" in self.columns):
            raise InputError(
                f"{option} {wanted!r} matches several columns of {self.source}. Give its number."
            )
        if matches:
            return matches[0]
        if wanted.removeprefix("-").isdecimal() and 0 < abs(int(wanted)) <= len(names):
            return names[int(wanted) - (int(wanted) > 0)]
        listing = ", ".join(names if len(names) <= 20 else [*names[:10], "…", *names[-3:]])
        raise InputError(
            f"{option} {wanted!r} is not a column of {self.source}. Give a number from 1 to "
            f"{len(names)}"
            + (f", or one of: {listing}." if self.named else ", since it has no header.")
        )

    def rename(self, names: Sequence[str]) -> None:
        pairs = list(zip(self.columns, names, strict=True))
        self.columns = {new: self.columns[old] for old, new in pairs}
        self.cells = {new: self.cells[old] for old, new in pairs if old in self.cells}

    def place(self, row: int, name: str) -> str:
        return f"{self.source}, row {self.row_numbers[row]}, column {self.label(name)}"

    def label(self, name: str) -> str:
        return repr(name) if self.named else name


def unique_names(names: Sequence[str]) -> list[str]:
    """A blank name becomes the column's number, and a repeated one gets a count."""
    result: dict[str, None] = {}
    for number, given in enumerate(names, 1):
        name = base = " ".join(given.split()) or str(number)
        count = 1
        while name in result:
            count += 1
            name = f"{base} ({count})"
        result[name] = None
    return list(result)
