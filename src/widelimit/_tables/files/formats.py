"""The formats that pandas or Arrow reads: workbooks, Parquet, Feather, Stata and JSON."""

from __future__ import annotations

import io
import json
import re
import warnings
import zipfile
from collections.abc import Callable
from typing import Any

import pandas as pd

from widelimit._errors import InputError
from widelimit._runtime.extras import import_extra
from widelimit._runtime.memory import ledger
from widelimit._tables.choices import Choices
from widelimit._tables.files.containers import ZIP, require_room
from widelimit._tables.files.grid import read_grid
from widelimit._tables.files.text import PANDAS_VERSION, Records
from widelimit._tables.table import Table, name_key, table_of_frame
from widelimit._wording import named

# Matches a cell in a worksheet's XML that has a formula but no stored result.
FORMULA_WITHOUT_VALUE = re.compile(
    rb'<c (?![^>]*"str")[^>]*><f[^>]*(/>|>[^<]*</f>)(<v ?/>|<v></v>)?</c>'
)
UNCALCULATED = (
    "the workbook has formulas that were never calculated. Open and save it in a spreadsheet "
    "program"
)
# JSON starts with a record or a list of them, or has a whole list of values on its first line.
JSON_START = re.compile(
    rb"""\s*+(\[\s*+)?\{\s*+["']|\s*+\[\s*+\[[-\d"\s]|\s*+\[[-\d"][^\]\n,]*+,[^\]\n]*+\]\n"""
)
JSON_LINES = re.compile(rb"\s*+[{\[][^\n]*[}\]][ \t]*+\n\s*+[{\[]")
# Stata's files start with a tag, or before version 13 with a version, a byte order and a 1.
STATA_START = re.compile(rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01")
FEATHER_START = b"ARROW1\0", b"FEA1\0"
BYTES_PER_BYTE = 20  # the memory that pandas may take for each byte of JSON, Feather or Stata


def _has_uncalculated(content: bytes) -> bool:
    archive = zipfile.ZipFile(io.BytesIO(content))
    sheets = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
    return any(FORMULA_WITHOUT_VALUE.search(archive.read(name)) for name in sheets)


def read_workbook(
    source: str, content: bytes, options: Choices, default_decimal: str | None
) -> Table:
    """Read one sheet of an xlsx or xls workbook, by writing it as CSV and parsing that."""
    engine = "openpyxl" if content.startswith(ZIP) else "calamine"
    import_extra(engine.replace("calamine", "python_calamine"), "files", "Reading workbooks")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about styles and extensions, never values
        found = pd.read_excel(
            io.BytesIO(content), None, header=None, dtype=object, na_filter=False, engine=engine
        )
    sheets = {name: frame.fillna("#N/A") for name, frame in found.items() if frame.size}
    caveats = [UNCALCULATED] if engine == "openpyxl" and _has_uncalculated(content) else []
    if options.sheet:
        names = [name for name in sheets if name_key(name) == name_key(options.sheet)]
    else:
        # Prefer the sheets that look like a table: two or more rows with two or more cells each.
        names = [n for n in sheets if ((sheets[n] != "").sum(axis=1) > 1).sum() > 1] or list(sheets)
    if not sheets:
        raise InputError(": ".join([f"{source} is empty", *caveats]) + ".")
    if len(names) != 1:
        choose = (
            "Choose one with "
            + named("sheet")
            + ", or "
            + named("test_sheet")
            + " for a test file."
        )
        raise InputError(f"{source} has the sheets {list(sheets)}. " + choose)
    cells = sheets[names[0]].map(lambda cell: " ".join(str(cell).splitlines()))
    records = Records(
        source, cells.to_csv(header=False, index=False, lineterminator="\n").encode(), ","
    )
    notes = ([f"sheet {names[0]!r}"] if len(sheets) > 1 else []) + caveats
    table = read_grid(records, options, default_decimal or ".", notes)
    table.applicable_options = "decimal", "header", "sheet"
    table.problems = {"": UNCALCULATED} if caveats else {}
    return table


def read_parquet(source: str, content: bytes, options: Choices) -> Table:
    file = import_extra("pyarrow.parquet", "files", "Reading Parquet files").ParquetFile(
        io.BytesIO(content)
    )
    require_room(source, file.metadata.num_rows, file.metadata.num_columns)
    arrow = file.read(use_threads=False)
    index = [
        n
        for n in (arrow.schema.pandas_metadata or {}).get("index_columns", [])
        if isinstance(n, str)
    ]
    frame = arrow.drop_columns(index).to_pandas(ignore_metadata=True)
    table = table_of_frame(
        source, frame.set_axis(frame.index + 1), options.decimal, options.na_values
    )
    table.notes += [f"skipped the data frame's index {name!r}" for name in index]
    return table


def _read_by_pandas(
    source: str, content: bytes, options: Choices, read: Callable[[io.BytesIO], Any]
) -> Table:
    """Return the table that `read` makes of the content, with its rows numbered from 1."""
    ledger().require(BYTES_PER_BYTE * len(content), f"Reading {source}", "Save part of it")
    frame = read(io.BytesIO(content))
    require_room(source, *frame.shape)
    numbered = frame.set_axis(range(1, len(frame) + 1))
    table = table_of_frame(source, numbered, options.decimal, options.na_values)
    if isinstance(frame.columns, pd.RangeIndex):
        table.rename([str(place + 1) for place in frame.columns])
        table.has_names = False
    if not isinstance(frame.index, pd.RangeIndex) and frame.index.name:
        table.notes.append(f"skipped the data frame's index {frame.index.name!r}")
    return table


def read_feather(source: str, content: bytes, options: Choices) -> Table:
    import_extra("pyarrow", "files", "Reading Feather files")
    return _read_by_pandas(source, content, options, pd.read_feather)


def read_stata(source: str, content: bytes, options: Choices) -> Table:
    """A column is read as its value labels if all its values have one, and otherwise as numbers."""

    def read(file: io.BytesIO) -> Any:
        frame = pd.read_stata(file)
        labelled = frame.select_dtypes("category").items()
        partly = [name for name, own in labelled if own.cat.categories.inferred_type != "string"]
        if partly:
            frame[partly] = pd.read_stata(io.BytesIO(content), convert_categoricals=False)[partly]
        return frame

    return _read_by_pandas(source, content, options, read)


def read_json(source: str, content: bytes, options: Choices) -> Table:
    """Read a list of records or of rows, or one of them on each line."""
    lines = bool(JSON_LINES.match(content))
    if not lines and content.lstrip().startswith(b"{"):
        raise InputError(
            f"{source} is one JSON object, whose keys could be columns or rows. Save a list with a "
            "record for each row, as to_json(orient='records') does."
        )
    exactly = {"dtype": False, "precise_float": True}
    if PANDAS_VERSION < (3, 1):  # which takes a column for dates by its name
        exactly["convert_dates"] = False
    try:
        table = _read_by_pandas(
            source, content, options, lambda file: pd.read_json(file, lines=lines, **exactly)
        )
    except InputError:
        raise
    except ValueError as error:
        raise InputError(
            f"{source} is JSON, but not a list of records or of rows ({error}). Correct it."
        ) from error
    # Columns are in the order in which their keys first appear, so a gap can move one to the end.
    key = json.dumps(table.names[-1], ensure_ascii=False).encode()
    absent = pd.isna(table[table.names[-1]][0]) and key not in content.partition(b"}")[0]
    table.ordered = not (table.has_names and absent)
    table.applicable_options = "decimal", "encoding"
    return table
