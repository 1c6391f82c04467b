"""Files of arrays: NumPy's, MATLAB's, IDX and LIBSVM."""

from __future__ import annotations

import io
import math
import re
import struct
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from widelimit._errors import InputError
from widelimit._runtime.extras import import_extra
from widelimit._tables.choices import Choices
from widelimit._tables.files.containers import require_bytes, require_room
from widelimit._tables.table import Table, has_long_numbers, keep_long_numbers, table_of_frame
from widelimit._types import Array

NUMPY = b"\x93NUMPY"  # the start of a .npy file
BYTES_PER_ENTRY = 40  # of a LIBSVM file, in its sparse and dense copies
MATLAB_COMPRESSED = 15  # the type of a compressed variable
# The dtype that each value of an IDX file's third byte stands for. IDX is MNIST's format.
IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
# The names, in lower case, under which arrays of features and of targets are recognised.
FEATURES, TARGETS = ("x", "data", "features", "images"), ("y", "target", "labels")
LABEL_TYPES = {"U": str, "S": str, "i": np.int64, "u": np.uint64}  # by kind; others become floats


def table_of(source: str, X: Array) -> Table:
    """Return a table with a row for each sample of X, flattened, and with numbered columns."""
    if X.ndim == 0 or X.dtype.kind not in "biuf" or not X.size:
        raise InputError(
            f"The features in {source} must be rows of numbers, not {X.dtype} of shape {X.shape}."
        )
    require_room(source, len(X), X.size // len(X))
    columns = X.reshape(len(X), -1).T.astype(float, order="C")
    names = [str(place + 1) for place in range(len(columns))]
    frame = pd.DataFrame(columns.T, range(1, len(X) + 1), names, copy=False)
    notes = [f"samples of shape {X.shape[1:]} flattened"] if X.ndim > 2 else []
    return Table(source, frame, has_names=False, notes=notes)


def add_labels(table: Table, y: Array, options: Choices, decimal: str = ".") -> Table:
    """Add `y` to the table as its target columns, replacing any that it has, and return it."""
    if y.shape[:1] != (len(table.frame),) or y.dtype.kind not in "biufUS":
        raise InputError(
            f"{table.source} has {len(table.frame)} samples, but {y.dtype} labels of shape "
            f"{y.shape}. Give one number or name for each, with the samples in rows."
        )
    table.replace_frame(table.frame.drop(columns=list(table.targets)))
    for name in table.targets:
        table.raw_cells.pop(name, None)
    outputs: Array = y.reshape(len(y), -1).astype(LABEL_TYPES.get(y.dtype.kind, float))
    stem = "y" if not any(re.fullmatch(r"y\d*", name) for name in table.names) else "(label)"
    count = outputs.shape[1]
    table.targets = [stem] if count == 1 else [f"{stem}{i + 1}" for i in range(count)]
    labels = table_of_frame(
        "", pd.DataFrame(outputs, table.frame.index, table.targets), decimal, options.na_values
    )
    table.replace_frame(pd.concat([table.frame, labels.frame], axis=1))
    table.raw_cells |= labels.raw_cells
    return table


def _tables_of_arrays(source: str, arrays: Mapping[str, Array], options: Choices) -> list[Table]:
    """Return a training table, and a test table if there is one, from a file's named arrays.

    Arrays are recognised by names such as X_train and y_test. Those that `np.savez` numbered, from
    arr_0, are taken as X, y, X_test and y_test.
    """
    if len(arrays) == 1:
        return [table_of(source, *arrays.values())]
    keys = {re.sub(r"_?train_?", "", key.lower()): key for key in arrays}
    tests = {re.sub(r"_?test_?", "", key.lower()): key for key in arrays if "test" in key.lower()}
    X, y, X_test, y_test = (
        next((found[name] for name in names if name in found), keys.get(f"arr_{place}"))
        for place, (found, names) in enumerate(
            [(keys, FEATURES), (keys, TARGETS), (tests, FEATURES), (tests, TARGETS)]
        )
    )
    if X is None or (y is None and not options.labels):
        raise InputError(
            f"{source} holds {', '.join(arrays) or 'nothing'}. It needs arrays named X and y, and "
            "may have X_test and y_test. Save them under those names."
        )
    tables = []
    for name, features, labels in (source, X, y), (f"{source} (test)", X_test, y_test):
        if features:
            table = table_of(name, arrays[features])
            tables.append(add_labels(table, arrays[labels], options) if labels else table)
    if unused := [key for key in arrays if key not in (X, y, X_test, X_test and y_test)]:
        tables[0].notes.append(f"arrays not used: {', '.join(unused)}")
    return tables


def read_numpy(source: str, content: bytes, options: Choices) -> list[Table]:
    loaded = np.load(io.BytesIO(content), allow_pickle=False)
    return _tables_of_arrays(
        source, {"": loaded} if isinstance(loaded, np.ndarray) else loaded, options
    )


def _from_matlab(source: str, array: Any) -> Array:
    """Convert one of `loadmat`'s variables to a plain dense array."""
    if hasattr(array, "toarray"):
        require_room(source, *array.shape)
        array = array.toarray()
    array = array[0] if array.ndim == 2 and len(array) == 1 else array  # a row vector
    if array.dtype == object and all(np.size(cell) == 1 for cell in array.flat):  # a cell array
        return np.array([cell.item() for cell in array.flat]).reshape(array.shape)
    return np.asarray(array)


def _unpacked_matlab_size(content: bytes) -> int:
    """Return the size of a MAT-file's variables, from the tag of type and size that starts each."""
    tag = struct.Struct("<II" if content[126:128] == b"IM" else ">II")
    start, total = 128, 0
    while start + tag.size <= len(content):
        kind, size = tag.unpack_from(content, start)
        start += tag.size
        if kind == MATLAB_COMPRESSED:
            inner = zlib.decompressobj().decompress(content[start : start + 1000], tag.size)
            total += tag.unpack(inner)[1]
        start += size
    return max(total, len(content))


def read_matlab(source: str, content: bytes, options: Choices) -> list[Table]:
    from scipy.io import loadmat

    if content.startswith(b"MATLAB 7.3"):
        raise InputError(
            f"{source} is in MATLAB's HDF5 format. Save it again with save(..., '-v7')."
        )
    require_bytes(source, 4 * _unpacked_matlab_size(content))
    loaded = loadmat(io.BytesIO(content)).items()
    return _tables_of_arrays(
        source, {k: _from_matlab(source, v) for k, v in loaded if k[:2] != "__"}, options
    )


def is_idx(content: bytes) -> bool:
    return len(content) > 3 and content.startswith(b"\0\0") and content[2] in IDX_TYPES


def idx_array(source: str, content: bytes) -> Array:
    shape = np.frombuffer(content, ">u4", content[3], offset=4).tolist()
    body, dtype = memoryview(content)[4 + 4 * len(shape) :], np.dtype(IDX_TYPES[content[2]])
    if len(body) != math.prod(shape) * dtype.itemsize:
        raise InputError(
            f"{source} is damaged or cut short: its size does not match its shape {shape}."
        )
    return np.frombuffer(body, dtype).reshape(shape)


def read_libsvm(source: str, text: bytes, options: Choices) -> Table:
    if several := re.search(rb"(?m)^[ \t]*\d+(,\d+)+(?=\s)", text):
        row = text.count(b"\n", 0, several.start()) + 1
        raise InputError(
            f"{source}, row {row} has several labels ({several[0].decode().strip()}), as in "
            "multi-label LIBSVM. Keep one for each row, or save the table with a 0/1 target column "
            "for each label."
        )
    reader = import_extra("sklearn.datasets", "files", "Reading LIBSVM files").load_svmlight_file
    require_bytes(source, 2 * len(text) + BYTES_PER_ENTRY * text.count(b":"))
    X, y = reader(io.BytesIO(text), zero_based=True)
    require_room(source, *X.shape)
    first = int(X.indices.min(initial=1) > 0)  # indices usually start at 1
    table = table_of(source, X[:, first:].toarray())
    table.rename([str(index) for index in range(first, X.shape[1])])
    table.sparse, table.applicable_options = True, ["encoding"]
    add_labels(table, y, options)
    if has_long_numbers(y):
        written = re.findall(r"(?m)^[ \t]*+([^\s#]+)", text.decode())
        keep_long_numbers(table, table.targets[0], np.array(written, object))
    return table
