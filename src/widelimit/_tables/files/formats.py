"""Tables with named columns in other formats than delimited text: workbooks, Parquet and ARFF."""

from __future__ import annotations

import io
import re
import warnings
import zipfile

import pandas as pd

from widelimit._errors import InputError
from widelimit._runtime.extras import import_extra
from widelimit._runtime.memory import ledger
from widelimit._tables.choices import Choices
from widelimit._tables.files.containers import ZIP, require_room
from widelimit._tables.files.grid import read_grid
from widelimit._tables.files.text import Records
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
# Matches a line with a % comment outside quotes. Group 1 is the text before the comment.
ARFF_COMMENT = re.compile(r"""(?m)^((?:'(?:\\.|[^'\n])*'|"(?:\\.|[^"\n])*"|[^%\n])*+)%.*""")
ARFF_NAME = r"""(?im)^( *@attribute +(?:'[^']*'|"[^"]*"|\S+) +)"""
ARFF_ROW = re.compile(r" *\S")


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


def is_arff(text: bytes) -> bool:
    return bool(re.match(rb"(?i)(\s*%[^\n]*+)*+\s*@relation\s", text))


def read_arff(source: str, content: bytes, options: Choices) -> Table:
    arff, text = import_extra("arff", "files", "Reading ARFF files"), content.decode()
    ledger().require(40 * len(content), f"Reading {source}", "Save part of it, or save it as CSV")
    # The library cannot parse comments after values, ranges of numbers or dates. The first two are
    # removed. Dates are declared as strings, so that they are refused later like any other column
    # of dates.
    text = ARFF_COMMENT.sub(r"\1", text.replace("\t", " "))
    text = re.sub(ARFF_NAME + r"(integer|real|numeric) *[\[(].*", r"\1real", text)
    text = re.sub(ARFF_NAME + r"date\b.*", r"\1string", text)
    if nested := re.search(r"(?im)^@attribute\s+(.*?)\s+relational", text):
        raise InputError(
            f"{source} has a table in each cell of {nested[1]}. Save it with a row for each sample."
        )
    found = arff.loads(text)
    lines = [place for place, line in enumerate(text.split("\n"), 1) if ARFF_ROW.match(line)]
    names, kinds = zip(*found["attributes"], strict=True)
    frame = pd.DataFrame(found["data"], lines[len(lines) - len(found["data"]) :], names)
    nominal = {name: kind for name, kind in found["attributes"] if isinstance(kind, list)}
    # As in shopping baskets, an attribute that can have only one value is present or absent.
    flags = [name for name in nominal if len(nominal[name]) == 1 and frame[name].hasnans]
    frame[flags] = frame[flags].notna().astype(float)
    if options.na_values is not None and "?" not in options.na_values:
        frame = frame.fillna(dict.fromkeys(nominal.keys() - flags, "?"))
    table = table_of_frame(source, frame, None, options.na_values or ())
    for name, declared, kind in zip(table.names, names, kinds, strict=True):
        if kind != "STRING" and declared not in flags:
            table.tasks[name] = "classification" if declared in nominal else "regression"
    if flags:
        table.notes.append(f"{len(flags)} attribute(s) with one value read as 1, or as 0 for '?'")
    table.applicable_options = ["encoding"]
    return table
