"""Delimited text: detecting its separator, and locating its rows for pandas."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from widelimit._errors import InputError
from widelimit._runtime.config import settings, thread_count
from widelimit._runtime.threads import map_in_threads
from widelimit._tables.cells import is_text, tidy, to_text_column
from widelimit._types import Array
from widelimit._wording import named

SEPARATORS = ("\t", ";", "|", ",", " ")  # in order of preference; a space means any whitespace
PANDAS_VERSION = tuple(map(int, pd.__version__.split(".")[:2]))
# Makes `read_csv` round floats correctly, which is its default from pandas 3.1.
EXACT_FLOATS = {"float_precision": "round_trip"} if PANDAS_VERSION < (3, 1) else {}
BYTES_AT_ONCE = 2**20  # bytes that a thread searches at a time for line feeds or separators
CELLS_AT_ONCE = 400_000  # cells that a thread gives pandas to parse at a time
FEWEST_LINES = 500  # but the text is never cut into pieces of fewer rows than this


class Row(NamedTuple):
    """A row that starts on line `number`, from 1. With quotes it may span several `lines`."""

    number: int
    cells: Sequence[str]
    lines: int = 1

    @property
    def filled(self) -> list[str]:
        """The cells that are not blank, tidied."""
        return [cell for cell in map(tidy, self.cells) if cell]


def _split(source: str, lines: Iterable[str], separator: str, number: int = 1) -> Iterator[Row]:
    """Split lines into rows of cells. `number` is the line number of the first."""
    reader, done = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    try:
        for cells in reader:
            # A quotation mark that is never closed would swallow the rows after it.
            if reader.line_num - done > 2 and any(
                cell.count(separator) >= len(cells) and "\n" in cell for cell in cells
            ):
                raise csv.Error("a quotation mark is not closed")
            yield Row(number + done, cells, reader.line_num - done)
            done = reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{source}, row {number + done} cannot be split: {error}. Correct it, or pass "
            + named("separator")
            + "."
        ) from None


def _spaced(line: str) -> str:
    """Prepare a line for splitting at whitespace: strip it, and turn tabs into two spaces."""
    return line.strip().replace("\t", "  ") + "\n"


def _separator_score(sample: list[str], separator: str) -> float:
    """Score a separator on sample lines. It is high if they split into equal rows of numbers."""
    try:
        lines = map(_spaced, sample) if separator == " " else sample
        rows = [row.cells for row in _split("", lines, separator) if row.filled]
    except InputError:
        # It then beats only the separators that split nothing, so that its error is reported.
        return 0.001 * any(separator in line for line in sample)
    width, count = Counter(map(len, reversed(rows))).most_common(1)[0] if rows else (0, 0)
    if width < 2:
        return 0
    cells = [tidy(cell) for row in rows[-20:] for cell in row[:200]]
    split_apart = sum(other in cell for cell in cells for other in "\t;|" if other != separator)
    if separator == " ":  # spaces also occur inside the fields of comma-separated rows
        split_apart += sum(cell.count(",") for cell in cells if is_text(cell))
    return count / len(rows) + 1 - (sum(map(is_text, cells)) + split_apart) / len(cells)


def _line_starts(text: bytes) -> Array:
    """Return the byte offset at which each line starts, followed by the length of the text."""
    codes = np.frombuffer(text, np.uint8)

    def after_feeds(first: int) -> Array:
        return np.flatnonzero(codes[first : first + BYTES_AT_ONCE] == 10) + (first + 1)

    found = map_in_threads(after_feeds, range(0, len(codes), BYTES_AT_ONCE), thread_count())
    return np.concatenate([[0], *found])


def _cells_at_once() -> int:
    """Return how many cells a thread should parse at a time.

    A tight memory budget lowers it, since threads keep their parsers' memory afterwards.
    """
    return min(CELLS_AT_ONCE, (settings().memory or 2**40) // (800 * thread_count()) + 1)


class Records:
    """An index of the non-blank rows of delimited text.

    NumPy counts the fields of most lines. Only those that may be quoted or blank are split in
    Python, which is slow.

    Attributes:
        line_numbers: The line on which each row starts, from 1.
        field_counts: The number of fields in each row.
    """

    def __init__(self, source: str, text: bytes, separator: str | None) -> None:
        if hint := re.match(rb'"?sep=(.)"?[ \t]*(?=\n)', text):  # Excel's note of the separator
            text, separator = text[hint.end() :], separator or hint[1].decode()
        if separator is None:
            sample = list(
                itertools.islice(filter(str.strip, map(bytes.decode, io.BytesIO(text))), 100)
            )
            separator = max(
                SEPARATORS, key=lambda candidate: round(_separator_score(sample, candidate), 3)
            )
        if separator == " ":
            text = "".join(_spaced(line.decode()) for line in io.BytesIO(text)).encode()
        self.source, self.separator, self._text = source, separator, text
        self._starts = _line_starts(text)
        counts, needs_splitting = self._count_fields()
        # How many lines the row that starts on each line spans, or 0 if it continues a row.
        self._lengths = np.ones(len(counts), np.int32)
        for line in np.flatnonzero(needs_splitting).tolist():
            if self._lengths[line]:
                row = self.row_on_line(line + 1)
                counts[line : line + row.lines] = self._lengths[line : line + row.lines] = 0
                counts[line], self._lengths[line] = (
                    len(row.cells) * any(map(tidy, row.cells)),
                    row.lines,
                )
        self.line_numbers, self.field_counts = np.flatnonzero(counts) + 1, counts[counts > 0]

    def _count_fields(self) -> tuple[Array, Array]:
        """Return each line's number of fields, and a mask of lines whose count may be wrong.

        Those are the lines that may be blank or have quotes, and all lines if the separator takes
        several bytes.
        """
        text, starts, mark = (
            np.frombuffer(self._text, np.uint8),
            self._starts,
            self.separator.encode(),
        )
        firsts = text[starts[:-1]]
        needs_splitting = (firsts <= 32) | (firsts > 126) | (firsts == mark[0]) | (len(mark) > 1)
        if b'"' in self._text:
            needs_splitting[np.searchsorted(starts, np.flatnonzero(text == 34), "right") - 1] = True
        lines = len(firsts) * BYTES_AT_ONCE // len(text) + 1

        def count(first: int) -> Array:
            edges = starts[first : first + lines + 1]
            marks = text[edges[0] : edges[-1]] == mark[0]
            if mark == b" ":
                marks[1:] &= ~marks[:-1]
            before: Array = np.searchsorted(np.flatnonzero(marks), edges - edges[0])
            return np.diff(before) + 1

        counts = list(map_in_threads(count, range(0, len(firsts), lines), thread_count()))
        return np.concatenate(counts).astype(np.int32) * (firsts != 10), needs_splitting & (
            firsts != 10
        )

    def line(self, number: int) -> str:
        return self._text[self._starts[number - 1] : self._starts[number]].decode()

    def row_on_line(self, number: int) -> Row:
        """Split and return the row that starts on this line."""
        lines = map(self.line, range(number, len(self._starts)))
        return next(_split(self.source, lines, self.separator, int(number)))

    def body(self, numbers: Array, width: int, first: Sequence[str] = ()) -> Body:
        """Prepare the rows that start on these lines for parsing by pandas.

        If the cells `first` are given, they are put before those rows as one more.
        """
        starts, stops = (
            self._starts[numbers - 1],
            self._starts[numbers - 1 + self._lengths[numbers - 1]],
        )
        top = io.StringIO()
        writer = csv.writer(
            top, delimiter=self.separator, quoting=csv.QUOTE_ALL, lineterminator="\n"
        )
        writer.writerow(range(width))
        header = top.getvalue().encode()
        if first:
            writer.writerow(first)
        count = min(len(numbers) * width // _cells_at_once() + 1, len(numbers) // FEWEST_LINES) or 1
        headings = [top.getvalue().encode(), *[header] * (count - 1)]
        pieces = map(Piece, headings, np.array_split(starts, count), np.array_split(stops, count))
        return Body(memoryview(self._text), list(pieces), self.separator)


class Piece(NamedTuple):
    """The rows that one thread parses: a generated header, and their byte ranges in the text."""

    heading: bytes
    starts: Array
    stops: Array

    def cut_from(self, text: memoryview) -> bytes:
        """Return the header and the rows as one text, copying adjacent rows together."""
        heading, starts, stops = self
        breaks = np.flatnonzero(starts[1:] != stops[:-1])
        runs = map(slice, [*starts[:1], *starts[breaks + 1]], [*stops[breaks], *stops[-1:]])
        return b"".join([heading, *(text[run] for run in runs)])


class Body(NamedTuple):
    """A table's data rows, divided into pieces that threads parse separately."""

    text: memoryview
    pieces: Sequence[Piece]
    separator: str

    def has(self, mark: bytes) -> bool:
        return any(mark in piece.cut_from(self.text) for piece in self.pieces)

    def read(self, places: Sequence[int], **options: Any) -> list[Any]:
        """Parse the columns at these positions with `read_csv`, and return a series for each."""

        def parse(piece: Piece) -> pd.DataFrame:
            content = piece.cut_from(self.text)
            frame = pd.read_csv(
                io.BytesIO(content),
                sep=self.separator,
                usecols=list(places),
                index_col=False,
                skipinitialspace=b" " in content,  # slower, so only where it is needed
                skip_blank_lines=False,
                keep_default_na=False,
                **options,
                **(
                    EXACT_FLOATS | {"low_memory": False}
                    if self.separator.isascii()
                    else {"engine": "python"}
                ),
            )
            # Joined to another piece's numbers, True and False would turn into numbers too.
            return frame.astype(dict.fromkeys(frame.select_dtypes(bool), object))

        frames = list(map_in_threads(parse, self.pieces, thread_count()))
        return [column for _, column in pd.concat(frames, ignore_index=True).items()]

    def cells(self, places: Sequence[int]) -> list[Any]:
        """Return the columns at these positions as text, without parsing their cells."""
        return (
            [to_text_column(each) for each in self.read(places, dtype=object, na_filter=False)]
            if places
            else []
        )
