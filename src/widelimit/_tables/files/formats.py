"""The formats that other libraries read: workbooks, Parquet, Feather, Stata and JSON."""

from __future__ import annotations

import io
import itertools
import json
import re
import warnings
import zipfile
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from widelimit._errors import InputError
from widelimit._runtime.extras import import_extra
from widelimit._tables.choices import Choices
from widelimit._tables.files.containers import ZIP, require_bytes, require_room
from widelimit._tables.files.grid import SAMPLED_ROWS, read_grid
from widelimit._tables.files.text import Records
from widelimit._tables.table import Table, keep_long_numbers, name_key, table_of_frame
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
BYTES_PER_BYTE = 20  # the memory that each byte of JSON, Stata or an xls workbook may take
COPIES_OF_ARROW = 4  # of its data: as read, as a frame, and as text that is spelt and tidied
COMPRESSED_FRAME_STARTS = 0x184D2204, 0xFD2FB528  # of LZ4 and Zstandard
FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d+)"[^>]*+(?<!/)>')
BYTES_PER_SHEET_CELL = 250  # in the lists, frames and text that a cell passes through


def _inspect_sheets(source: str, content: bytes) -> list[str]:
    """Check that the sheets of an xlsx file fit in memory, and return its caveats.

    A sheet takes room for the whole rectangle up to its last cell, however few cells are filled.
    """
    from openpyxl.utils import column_index_from_string

    archive, area, uncalculated = zipfile.ZipFile(io.BytesIO(content)), 0, False
    for name in archive.namelist():
        if name.startswith("xl/worksheets/"):
            sheet, letters, height = archive.read(name), {b"A"}, b"0"
            for cell in FILLED_CELL.finditer(sheet):
                letters.add(cell[1])
                height = cell[2]
            area += int(height) * max(column_index_from_string(each.decode()) for each in letters)
            uncalculated |= bool(FORMULA_WITHOUT_VALUE.search(sheet))
    require_bytes(source, BYTES_PER_SHEET_CELL * area)
    return [UNCALCULATED] if uncalculated else []


def read_workbook(
    source: str, content: bytes, options: Choices, default_decimal: str | None
) -> Table:
    """Read one sheet of an xlsx or xls workbook, by writing it as CSV and parsing that."""
    engine = "openpyxl" if content.startswith(ZIP) else "calamine"
    import_extra(engine.replace("calamine", "python_calamine"), "files", "Reading workbooks")
    if engine == "calamine":
        require_bytes(source, BYTES_PER_BYTE * len(content))
    caveats = _inspect_sheets(source, content) if engine == "openpyxl" else []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about styles and extensions, never values
        found = pd.read_excel(
            io.BytesIO(content), None, header=None, dtype=object, na_filter=False, engine=engine
        )
    sheets = {name: frame.fillna("#N/A") for name, frame in found.items() if frame.size}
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


def _numbered_table(source: str, frame: Any, options: Choices) -> Table:
    """Return the table of a data frame, with its rows numbered from 1."""
    numbered = frame.set_axis(range(1, len(frame) + 1))
    return table_of_frame(source, numbered, options.decimal, options.na_values)


def _is_text(arrow_type: Any) -> bool:
    """Return whether an Arrow type's values become Python's strings, as dates do too."""
    from pyarrow import types

    return not any(
        test(arrow_type) for test in (types.is_integer, types.is_floating, types.is_nested)
    )


def _table_of_arrow(source: str, arrow: Any, options: Choices) -> Table:
    import pyarrow

    heads = (column[:SAMPLED_ROWS].to_pylist() for column in arrow.columns if _is_text(column.type))
    require_room(source, arrow.num_rows, arrow.num_columns, heads)
    saved = (arrow.schema.pandas_metadata or {}).get("index_columns", [])
    index = [name for name in saved if isinstance(name, str)]
    # Beside a null, long integers would otherwise become floats and lose digits.
    nullable = {pyarrow.int64(): pd.Int64Dtype(), pyarrow.uint64(): pd.UInt64Dtype()}
    frame = arrow.to_pandas(ignore_metadata=True, types_mapper=nullable.get, use_threads=False)
    table = _numbered_table(source, frame.drop(columns=index), options)
    if index:
        table.saved_index = _numbered_table(source, frame[index], options)
    table.notes += [f"skipped the data frame's index {name!r}" for name in index]
    return table


def read_parquet(source: str, content: bytes, options: Choices) -> Table:
    parquet = import_extra("pyarrow.parquet", "files", "Reading Parquet files")
    metadata = parquet.read_metadata(io.BytesIO(content))
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [group.column(place) for group in groups for place in range(group.num_columns)]
    rows = metadata.num_rows or 1
    require_room(source, rows, sum(chunk.num_values for chunk in chunks) // rows)
    texts = [chunk for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"]
    require_bytes(source, COPIES_OF_ARROW * sum(each.total_uncompressed_size for each in texts))
    # A text that the file stores once is kept once, however many rows have it.
    shared = {each.path_in_schema for each in texts if each.has_dictionary_page}
    file = parquet.ParquetFile(io.BytesIO(content), read_dictionary=list(shared))
    return _table_of_arrow(source, file.read(use_threads=False), options)


def _unpacked_size(content: bytes) -> int:
    """Return the size of a Feather file's data, which Arrow tells only after unpacking them.

    Each compressed buffer is aligned to 8 bytes, and has its full length just before its frame.
    """
    words = np.frombuffer(content, "<i8", len(content) // 8)
    starts = words.view("<u4")[2::2]
    lengths = words[:-1][np.isin(starts, COMPRESSED_FRAME_STARTS)]
    # Other data may spell a frame's start by chance, but hardly with a possible length before it.
    return max(len(content), int(lengths[(lengths > 0) & (lengths < 2**40)].sum()))


def read_feather(source: str, content: bytes, options: Choices) -> Table:
    feather = import_extra("pyarrow.feather", "files", "Reading Feather files")
    require_bytes(source, COPIES_OF_ARROW * _unpacked_size(content))
    arrow = feather.read_table(io.BytesIO(content), use_threads=False)
    return _table_of_arrow(source, arrow, options)


def read_stata(source: str, content: bytes, options: Choices) -> Table:
    """A column is read as its value labels if all its values have one, and otherwise as numbers."""
    require_bytes(source, BYTES_PER_BYTE * len(content))
    with pd.read_stata(io.BytesIO(content), iterator=True) as reader:
        # pandas refuses a label that several values share, so each of those gets its value too.
        for labels in reader.value_labels().values():
            uses = Counter(labels.values())
            labels |= {key: f"{text} ({key})" for key, text in labels.items() if uses[text] > 1}
        frame = reader.read()
    require_room(source, *frame.shape)
    labelled = frame.select_dtypes("category").items()
    partly = [name for name, own in labelled if own.cat.categories.inferred_type != "string"]
    if partly:
        frame[partly] = pd.read_stata(io.BytesIO(content), convert_categoricals=False)[partly]
    return _numbered_table(source, frame, options)


def _json_cells(source: str, content: bytes) -> Any:
    """Return a frame of the values in JSON records or rows, as Python's own objects."""
    if JSON_LINES.match(content):
        content = b"[" + b",".join(line for line in content.split(b"\n") if line.strip()) + b"]"
    elif content.lstrip().startswith(b"{"):
        raise InputError(
            f"{source} is one JSON object, whose keys could be columns or rows. Save a list with a "
            "record for each row, as to_json(orient='records') does."
        )
    fault = f"{source} is JSON, but not a list of records or of rows"
    try:
        rows = json.loads(content, strict=False)
    except ValueError as error:
        raise InputError(f"{fault} ({error}). Correct it.") from error
    kinds = set(map(type, rows))
    if kinds not in ({dict}, {list}):
        raise InputError(f"{fault}. Correct it.")
    # Records with different keys make a table far larger than the file.
    keys = list(dict.fromkeys(itertools.chain.from_iterable(rows))) if dict in kinds else None
    require_room(source, len(rows), len(keys or max(rows, key=len)))
    return pd.DataFrame(rows, columns=keys, dtype=object)


def read_json(source: str, content: bytes, options: Choices) -> Table:
    """Read a list of records or of rows, or one of them on each line."""
    require_bytes(source, BYTES_PER_BYTE * len(content))
    cells = _json_cells(source, content)
    kinds = {key: pd.api.types.infer_dtype(column) for key, column in cells.items()}
    numeric = [key for key in kinds if kinds[key] in ("integer", "floating", "mixed-integer-float")]
    table = _numbered_table(source, cells.astype(dict.fromkeys(numeric, float)), options)
    if isinstance(cells.columns, pd.RangeIndex):
        table.rename([str(place + 1) for place in cells.columns])
        table.has_names = False
    for name, key in zip(table.names, kinds, strict=True):
        if kinds[key] in ("integer", "mixed-integer-float"):
            keep_long_numbers(table, name, cells[key])
    # Columns are in the order in which their keys first appear, so a gap can move one to the end.
    key = json.dumps(table.names[-1], ensure_ascii=False).encode()
    absent = pd.isna(table[table.names[-1]][0]) and key not in content.partition(b"}")[0]
    table.ordered = not (table.has_names and absent)
    table.applicable_options = "decimal", "encoding"
    return table
