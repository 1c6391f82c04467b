"""Delimited text: its encoding and its separator. The standard library's reader splits it."""

from __future__ import annotations

import codecs
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator

from widelimit._errors import InputError
from widelimit._files.cells import is_text, tidy
from widelimit._files.grid import Row, table_from_grid
from widelimit._files.table import ReadOptions, Table

SEPARATORS = ("\t", ";", "|", ",", " ")  # in order of preference; a space means any whitespace
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def decode(source: str, content: bytes, encoding: str | None, notes: list[str]) -> str:
    marked = next((name for mark, name in MARKS.items() if content.startswith(mark)), None)
    start = content[:200]
    unmarked = [
        name
        for name, zeros in (("utf-16-le", start[1::2]), ("utf-16-be", start[::2]))
        if zeros.count(0) > len(start) / 3
    ]
    for candidate in (
        [encoding] if encoding else [marked] if marked else unmarked or ["utf-8", "cp1252"]
    ):
        try:
            text = content.decode(candidate).removeprefix("\ufeff").rstrip("\x1a")
        except UnicodeError:
            continue
        except LookupError:
            raise InputError(
                f"--encoding {encoding!r} is not known. Try utf-8, utf-16 or cp1252."
            ) from None
        if re.search(r"[\x00-\x08]", text):
            break
        if candidate == "cp1252" and not encoding:
            notes.append("not UTF-8, so read as Windows-1252 (--encoding changes that)")
        return text
    raise InputError(
        f"{source} is not text{f' in {encoding}' if encoding else ''}, nor xlsx, Parquet, NumPy "
        "or IDX data. Save it in one of those formats, or pass --encoding."
    )


def _split(source: str, text: str, separator: str) -> Iterator[Row]:
    lines: Iterator[str] = io.StringIO(text, newline=None)
    if separator == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    first_line = 1
    try:
        for cells in reader:
            # A quotation mark that is never closed would swallow the rows after it.
            if reader.line_num - first_line > 1 and any(
                cell.count(separator) >= len(cells) and "\n" in cell for cell in cells
            ):
                raise csv.Error("a quotation mark is not closed")
            yield Row(first_line, cells)
            first_line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{source}, row {first_line} cannot be split: {error}. Correct it, or pass --separator."
        ) from None


def _fitness(sample: str, separator: str) -> float:
    """High when a separator gives rows of equal length that are full of numbers."""
    try:
        rows = [row.cells for row in _split("", sample, separator) if row.filled]
    except InputError:
        return 0.001 * (separator in sample)
    width, count = Counter(map(len, reversed(rows))).most_common(1)[0] if rows else (0, 0)
    if width < 2:
        return 0
    cells = [tidy(cell) for row in rows[-20:] for cell in row[:200]]
    split_apart = sum(other in cell for cell in cells for other in "\t;|" if other != separator)
    if separator == " ":  # spaces also occur inside the fields of comma-separated rows
        split_apart += sum(cell.count(",") for cell in cells if is_text(cell))
    return count / len(rows) + 1 - (sum(map(is_text, cells)) + split_apart) / len(cells)


def _rejoin_names(text: str, rows: list[Row]) -> None:
    """Over aligned columns, names may hold single spaces, and have wider gaps between them."""
    width = next((len(row.cells) for row in reversed(rows) if row.cells), 0)
    lines = list(itertools.islice(io.StringIO(text, newline=None), 20))
    for place, row in enumerate(rows):
        if row.number > len(lines) or len(row.cells) == width:
            return
        names = re.split(r"\s{2,}|\t", lines[row.number - 1].strip())
        if len(names) == width and all(map(is_text, names)):
            rows[place] = Row(row.number, names)


def read_delimited(source: str, text: str, options: ReadOptions, notes: list[str]) -> Table:
    separator = options.separator
    if hint := re.match(r'"?sep=(.)"?[ \t]*(?=[\r\n])', text):  # Excel's own note of the separator
        text, separator = text[hint.end() :], separator or hint[1]
    if separator is None:
        sample = "".join(
            itertools.islice(filter(str.strip, io.StringIO(text[: 2**24], newline=None)), 100)
        )
        separator = max(SEPARATORS, key=lambda candidate: round(_fitness(sample, candidate), 3))
    rows = list(_split(source, text, separator))
    if separator == " ":
        _rejoin_names(text, rows)
    return table_from_grid(source, rows, options, notes)
