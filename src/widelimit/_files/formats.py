"""Telling a file's format, and reading it into a table with that format's own library."""

from __future__ import annotations

import io
import math
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from widelimit._errors import InputError, WidelimitError
from widelimit._files import containers, text
from widelimit._files.cells import as_column
from widelimit._files.grid import Row, table_from_grid
from widelimit._files.table import Column, ReadOptions, Table, name_key, unique_names
from widelimit._runtime.extras import import_extra
from widelimit._runtime.memory import ledger
from widelimit._types import Array

IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
LIBSVM_ROW = re.compile(
    r"^[ \t]*[-+\d.e]+([ \t]+qid:\d+)?([ \t]+\d+:[-+\d.e]+)+[ \t]*(#.*)?\r?$", re.M | re.I
)


def _require_room(source: str, values: int) -> None:
    ledger().require(
        4 * 8 * values, f"Loading the {values:,} values of {source}", "Save part of it"
    )


def _from_arrays(
    source: str, X: Array, y: Array | None, na_values: Sequence[str] | None = None
) -> Table:
    if X.ndim == 0 or X.dtype.kind not in "biuf" or not X.size:
        raise InputError(
            f"The features in {source} must be rows of numbers, not {X.dtype} of shape {X.shape}."
        )
    _require_room(source, X.size)
    notes = [f"samples of shape {X.shape[1:]} flattened"] if X.ndim > 2 else []
    columns: dict[str, Column] = {
        str(i): c for i, c in enumerate(X.reshape(len(X), -1).T.astype(float), 1)
    }
    targets: list[str] = []
    cells: dict[str, Sequence[str]] = {}
    if y is not None:
        if y.shape[:1] != X.shape[:1] or y.dtype.kind not in "biufUS":
            raise InputError(
                f"{source} has {len(X)} samples, but {y.dtype} labels of shape {y.shape}. Give "
                "one number or name for each."
            )
        outputs = y.reshape(len(y), -1).T
        targets = ["y"] if len(outputs) == 1 else [f"y{i}" for i in range(1, len(outputs) + 1)]
        for name, output in zip(targets, outputs, strict=True):
            if y.dtype.kind in "US":
                cells[name] = output.astype(str).tolist()
                columns[name] = as_column(cells[name], ".", na_values)
            else:
                columns[name] = output.astype(float)
    rows = range(1, len(X) + 1)
    return Table(source, columns, rows, named=False, targets=targets, notes=notes, cells=cells)


def _read_numpy(source: str, content: bytes, options: ReadOptions) -> list[Table]:
    try:
        loaded = np.load(io.BytesIO(content), allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return [_from_arrays(source, loaded, None)]
        if len(loaded) == 1:
            return [_from_arrays(source, loaded[loaded.files[0]], None)]
        keys = {re.sub(r"_?train_?", "", key.lower()): key for key in loaded}

        def first(*names: str) -> Any:
            return next((loaded[keys[name]] for name in names if name in keys), None)

        X, y = (
            first("x", "data", "features", "images", "arr_0"),
            first("y", "target", "labels", "arr_1"),
        )
        X_test, y_test = (
            first("x_test", "test_x", "test_images", "arr_2"),
            first("y_test", "test_y", "test_labels", "arr_3"),
        )
    except ValueError as error:
        if "pickle" not in str(error) or isinstance(error, WidelimitError):
            raise
        raise InputError(
            f"{source} holds pickled objects, which could run code. Save numbers and strings as "
            "plain arrays."
        ) from None
    if X is None or y is None:
        raise InputError(
            f"{source} holds {', '.join(loaded)}. It needs arrays named X and y, and may have "
            "X_test and y_test."
        )
    tables = [_from_arrays(source, X, y, options.na_values)] + (
        []
        if X_test is None
        else [_from_arrays(f"{source} (test)", X_test, y_test, options.na_values)]
    )
    if unused := len(loaded) - sum(array is not None for array in (X, y, X_test, y_test)):
        tables[0].notes.append(f"{unused} other array(s) not used")
    return tables


def _idx_array(source: str, content: bytes) -> Array:
    if len(content) < 8 or content[:2] != b"\0\0" or content[2] not in IDX_TYPES:
        raise InputError(f"{source} is not an IDX file.")
    shape = np.frombuffer(content, ">u4", content[3], offset=4).tolist()
    body, dtype = memoryview(content)[4 + 4 * len(shape) :], np.dtype(IDX_TYPES[content[2]])
    if len(body) != math.prod(shape) * dtype.itemsize:
        raise InputError(
            f"{source} is damaged or cut short: its size does not match its shape {shape}."
        )
    return np.frombuffer(body, dtype).reshape(shape)


def _read_idx(source: str, content: bytes, options: ReadOptions) -> Table:
    images, path = _idx_array(source, content), Path(source)
    if images.ndim == 1:
        raise InputError(
            f"{source} holds IDX labels. Give the images as the file, and this one as --labels."
        )
    labels = options.labels or str(
        path.with_name(re.sub(r"images(.)idx\d", r"labels\1idx1", path.name))
    )
    if not options.labels and (Path(labels) == path or not Path(labels).exists()):
        raise InputError(
            f"{source} holds IDX images. Name their label file with --labels, or --test-labels "
            "for a test file."
        )
    table = _from_arrays(source, images, _idx_array(labels, containers.read_bytes(labels)))
    table.notes.append(f"labels from {labels}")
    return table


def _read_libsvm(source: str, content: str) -> Table:
    reader = import_extra("sklearn.datasets", "files", "Reading LIBSVM files").load_svmlight_file
    X, y = reader(io.BytesIO(content.encode()), zero_based=True)
    _require_room(source, math.prod(X.shape))
    first = int(X.indices.min(initial=1) > 0)  # indices usually start at 1
    columns = {str(i): column for i, column in enumerate(X.toarray().T) if i >= first}
    return Table(
        source, columns | {"y": y}, range(1, len(y) + 1), named=False, sparse=True, targets=["y"]
    )


def _read_parquet(source: str, content: bytes, options: ReadOptions) -> Table:
    file = import_extra("pyarrow.parquet", "files", "Reading Parquet files").ParquetFile(
        io.BytesIO(content)
    )
    _require_room(source, file.metadata.num_rows * file.metadata.num_columns)
    frame = file.read(use_threads=False)
    index = (frame.schema.pandas_metadata or {}).get("index_columns", [])
    columns: dict[str, Column] = {}
    cells: dict[str, Sequence[str]] = {}
    for name, column in zip(unique_names(frame.column_names), frame.columns, strict=True):
        if name not in index:
            values = column.to_numpy()
            if values.dtype.kind in "iuf":
                columns[name] = values.astype(float)
            else:
                cells[name] = [_cell(value) for value in column.to_pylist()]
                columns[name] = as_column(cells[name], ".", options.na_values)
    notes = [f"skipped the data frame's index {name!r}" for name in index if isinstance(name, str)]
    return Table(source, columns, range(1, frame.num_rows + 1), notes=notes, cells=cells)


def _cell(value: Any) -> str:
    return "" if value is None else str(value)


def _read_workbook(source: str, content: bytes, options: ReadOptions) -> Table:
    load = import_extra("openpyxl", "files", "Reading xlsx files").load_workbook
    sheets = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about styles and extensions, never values
        for sheet in load(io.BytesIO(content), read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # some programs record them wrongly
            rows = [
                Row(i, list(map(_cell, row)))
                for i, row in enumerate(sheet.values, 1)
                if any(v is not None for v in row)
            ]
            if rows:
                sheets[sheet.title] = rows
    if options.sheet:
        names = [name for name in sheets if name_key(name) == name_key(options.sheet)]
    else:
        names = [
            name for name, rows in sheets.items() if sum(len(row.filled) > 1 for row in rows) > 1
        ] or list(sheets)
    if len(names) != 1:
        raise InputError(
            f"{source} has the sheets {list(sheets)}. Choose one with --sheet, or --test-sheet for "
            "a test file."
            if sheets
            else f"{source} is empty."
        )
    rows = sheets[names[0]]
    width = max(len(row.cells) for row in rows)
    _require_room(source, width * len(rows))
    padded = [Row(number, [*cells, *[""] * (width - len(cells))]) for number, cells in rows]
    return table_from_grid(
        source,
        padded,
        options._replace(usual_decimal=options.usual_decimal or "."),
        [f"sheet {names[0]!r}"] if len(sheets) > 1 else [],
    )


def _read(source: str, content: bytes, options: ReadOptions) -> list[Table]:
    if content.startswith(containers.ZIP):
        names = containers.members(source, content)
        if "xl/workbook.xml" in names:
            return [_read_workbook(source, content, options)]
        if not all(name.endswith(".npy") for name in names):
            raise InputError(
                f"{source} is an archive of {len(names)} files. Unpack it and name one, or save "
                "it as CSV or xlsx."
            )
    if content.startswith((containers.ZIP, b"\x93NUMPY")):
        return _read_numpy(source, content, options)
    if content.startswith(b"PAR1") and b"\0" in content:
        return [_read_parquet(source, content, options)]
    if len(content) > 3 and content.startswith(b"\0\0") and content[2] in IDX_TYPES:
        return [_read_idx(source, content, options)]
    if re.match(rb"\x80[\x02-\x05]", content):
        raise InputError(
            f"{source} is a pickle, which could run code if opened. Save it as CSV, Parquet or "
            ".npz."
        )
    notes: list[str] = []
    decoded = text.decode(source, content, options.encoding, notes)
    sample = [
        line
        for line in decoded[: 2**20].splitlines()[:20]
        if ":" in line and not line.startswith("#")
    ]
    if (
        sample
        and options.separator is None
        and sum(bool(LIBSVM_ROW.match(line)) for line in sample) >= len(sample) / 2
    ):
        return [_read_libsvm(source, decoded)]
    return [text.read_delimited(source, decoded, options, notes)]


def read_tables(path: str, options: ReadOptions) -> list[Table]:
    """The file's table, followed by its test table if it holds one."""
    content = containers.read_bytes(path)
    try:
        return _read(path, content, options)
    except (WidelimitError, MemoryError):
        raise
    except Exception as error:  # each library has errors of its own for a damaged file
        raise InputError(f"Cannot read {path}: {error}. Correct it, or save it again.") from error
