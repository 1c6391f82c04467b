"""ARFF, Weka's format. Every pattern here is possessive, so that reading takes linear time."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from widelimit._errors import InputError
from widelimit._runtime.memory import ledger
from widelimit._tables.choices import Choices
from widelimit._tables.files.containers import require_room
from widelimit._tables.table import Table, keep_long_numbers, table_of_frame

QUOTED = r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+\""""
BEFORE_COMMENT = re.compile(rf"(?:{QUOTED}|\\.|[^%])*+")
ATTRIBUTE = re.compile(rf"@attribute\s++({QUOTED}|[^\s{{]++)\s*+(.+)", re.I)
VALUE = re.compile(rf"""\s*+({QUOTED}|(?!['"])[^,]*+)\s*+(,|$)""")
# The same, where tabs or any whitespace may stand for the commas.
TABBED_VALUE = re.compile(rf""" *+({QUOTED}|(?!['"])[^,\t]*+) *+([,\t][,\t ]*+|$)""")
SPACED_VALUE = re.compile(rf"""({QUOTED}|(?!['"])[^,\s]*+)(\s*+,\s*+|\s++|$)""")
WEIGHT = re.compile(r"\{\s*+([-+\d.eE]++)\s*+\}")
SPARSE_VALUE = re.compile(r"\s*+(\d{1,9}+)\s++" + TABBED_VALUE.pattern)
NUMBER = re.compile(r"[-+]?(?:(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d++)?|inf|infinity|nan)", re.I | re.A)
ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|[0-3][0-7]{2}|.)")
ESCAPED_LETTERS = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
NUMERIC_TYPES = "numeric", "real", "integer"
# Dates are read as text, so that they are left out later like any other column of dates.
TEXT_TYPES = "string", "date"

Cell = str | None  # None is a missing value


class Attribute(NamedTuple):
    name: str
    numeric: bool
    nominal_values: tuple[str, ...] = ()

    @property
    def omitted(self) -> str:
        """The value that a sparse row means by leaving it out."""
        return self.nominal_values[0] if self.nominal_values else "0"


class _Fault(Exception):
    """What is wrong with the line that is being read."""


def is_arff(text: bytes) -> bool:
    return bool(re.match(rb"(?i)(\s*+%[^\n]*+)*+\s*+@relation\s", text))


def _unescaped(match: re.Match[str]) -> str:
    code = match[1]
    if len(code) == 1:
        return ESCAPED_LETTERS.get(code, code)
    return chr(int(code[1:], 16) if code[0] == "u" else int(code, 8))


def _cell(written: str) -> Cell:
    written = written.strip()
    if written[:1] in ("'", '"'):
        return ESCAPE.sub(_unescaped, written[1:-1])
    return None if written in ("?", "") else written


def _items(text: str, pattern: re.Pattern[str]) -> Iterator[re.Match[str]]:
    """Yield a match of the pattern for each of the items that commas separate."""
    start = 0
    while match := pattern.match(text, start):
        yield match
        if not match.groups()[-1]:
            return
        start = match.end()
    raise _Fault(f"cannot be split at {text[start : start + 30]!r}")


def _cells(text: str, pattern: re.Pattern[str]) -> list[Cell]:
    return [_cell(match[1]) for match in _items(text, pattern)]


def _dense_row(line: str, width: int) -> list[Cell]:
    """Split a row at commas, or else at tabs or spaces, whichever gives `width` values."""
    if line.count(",") == width - 1 and "'" not in line and '"' not in line:  # as most rows are
        return [None if cell in ("?", "") else cell for cell in map(str.strip, line.split(","))]
    faults = []
    for pattern in VALUE, TABBED_VALUE, SPACED_VALUE:
        try:
            if len(cells := _cells(line, pattern)) == width:
                return cells
            faults.append(_Fault(f"has {len(cells)} values, but there are {width} attributes"))
        except _Fault as fault:
            faults.append(fault)
    raise faults["\t" in line]


def _without_weight(line: str) -> tuple[str, str]:
    """Return a row without the weight that may end it, as in "1,a,{5}", and that weight."""
    start = line.rfind("{")
    if start > 0 and line[start - 1] in ", \t}" and (match := WEIGHT.fullmatch(line, start)):
        return line[:start].rstrip().removesuffix(",").rstrip(), match[1]
    return line, "1"


def _attribute(line: str) -> Attribute:
    if not (match := ATTRIBUTE.fullmatch(line)):
        raise _Fault("is not like '@attribute name type', and comes before any '@data'")
    name, kind = _cell(match[1]) or match[1], match[2].lower()
    if kind.startswith("{") and kind.endswith("}"):
        values = (
            "?" if each is None else each for each in _cells(match[2][1:-1].strip(), TABBED_VALUE)
        )
        return Attribute(name, False, tuple(values))
    if kind.startswith("relational"):
        raise _Fault(f"puts a table in each cell of {name}, but a row must be one sample")
    if not kind.startswith(NUMERIC_TYPES + TEXT_TYPES):  # a range or a date's format may follow
        raise _Fault(f"has the unknown type {match[2][:30]!r}")
    return Attribute(name, kind.startswith(NUMERIC_TYPES))


def _row(line: str, defaults: list[Cell]) -> list[Cell]:
    """Return a row's cells. A sparse one, in braces, starts from `defaults`."""
    if not (line.startswith("{") and line.endswith("}")):
        return _dense_row(line, len(defaults))
    cells, inside = defaults.copy(), line[1:-1].strip()
    for match in _items(inside, SPARSE_VALUE) if inside else ():
        if int(match[1]) >= len(cells):
            raise _Fault(f"has the index {match[1]}, but there are {len(cells)} attributes")
        cells[int(match[1])] = _cell(match[2])
    return cells


def _parse(source: str, text: str, notes: list[str]) -> tuple[list[Attribute], pd.DataFrame]:
    """Return the attributes, and the cells as text, with their line numbers for an index."""
    stripped = (BEFORE_COMMENT.findall(line)[0].strip() for line in text.split("\n"))
    lines = [(number, line) for number, line in enumerate(stripped, 1) if line][1:]
    attributes: list[Attribute] = []
    rows: dict[int, list[Cell]] = {}
    defaults: list[Cell] = []
    weights = set()
    for number, line in lines:
        try:
            if defaults:
                values, weight = _without_weight(line)
                rows[number] = _row(values, defaults)
                weights.add(weight)
            elif attributes and line.lower() == "@data":
                require_room(source, len(lines) - len(attributes), len(attributes))
                defaults = [each.omitted for each in attributes]
            else:
                attributes.append(_attribute(line))
        except _Fault as fault:
            raise InputError(f"{source}, row {number} {fault}. Correct that row.") from None
    if not rows:
        raise InputError(f"{source} has no rows of data.")
    if len(weights) > 1:
        notes.append("its rows' weights are not used, so every row counts once")
    return attributes, pd.DataFrame(list(rows.values()), list(rows), dtype=object)


def _column(source: str, attribute: Attribute, cells: pd.Series) -> pd.Series:
    """Return a column as its attribute declares it, or raise at the first cell that is not so."""
    declared = set(attribute.nominal_values)
    for cell in cells.dropna().unique():
        if not NUMBER.fullmatch(cell) if attribute.numeric else declared and cell not in declared:
            expected = "a number" if attribute.numeric else "among its declared values"
            raise InputError(
                f"{source}, row {(cells == cell).idxmax()}, column {attribute.name!r} has "
                f"{cell[:30]!r}, which is not {expected}. Correct it."
            )
    return cells.astype(float) if attribute.numeric else cells


def read_arff(source: str, content: bytes, options: Choices) -> Table:
    ledger().require(40 * len(content), f"Reading {source}", "Save part of it, or save it as CSV")
    notes: list[str] = []
    attributes, cells = _parse(source, content.decode(), notes)
    gap_is_value = options.na_values is not None and "?" not in options.na_values
    columns, flags = [], set()
    for place, attribute in enumerate(attributes):
        column = _column(source, attribute, cells[place])
        # As in shopping baskets, an attribute that can have only one value is present or absent.
        if len(attribute.nominal_values) == 1 and column.hasnans:
            column = column.notna().astype(float)
            flags.add(place)
        elif attribute.nominal_values and gap_is_value:
            column = column.where(column.notna(), "?")
        columns.append(column)
    frame = pd.concat(columns, axis=1).set_axis([each.name for each in attributes], axis=1)
    table = table_of_frame(source, frame, None, options.na_values or ())
    for place, (name, attribute) in enumerate(zip(table.names, attributes, strict=True)):
        if attribute.numeric or (attribute.nominal_values and place not in flags):
            table.tasks[name] = "regression" if attribute.numeric else "classification"
        if attribute.numeric:
            keep_long_numbers(table, name, cells[place])
    table.notes += notes
    if flags:
        table.notes.append(f"{len(flags)} attribute(s) with one value read as 1, or as 0 for '?'")
    table.applicable_options = ["encoding"]
    return table
