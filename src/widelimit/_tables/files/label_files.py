"""Files that hold only the targets of another file's rows."""

from __future__ import annotations

import io
import re

import numpy as np

from widelimit._errors import InputError, RegimeWarning, warn
from widelimit._tables.cells import tidy
from widelimit._tables.choices import Choices
from widelimit._tables.files import arrays, containers, formats, signatures, text
from widelimit._tables.files.decoding import decode
from widelimit._tables.table import ROW_NAMES, Table
from widelimit._types import Array


def _check_same_rows(path: str, table: Table, index: Array) -> None:
    """Refuse labels whose index differs from that of the features, as after a shuffle of one."""
    if ROW_NAMES not in table.frame and index.tolist() != sorted(index, key=lambda x: (len(x), x)):
        warn(
            RegimeWarning,
            f"The index in {path} is shuffled, and {table.source} has none to match it with. The "
            "labels are taken in the order in which they are written.",
            "labels",
        )
    if ROW_NAMES not in table.raw_cells or len(index) != len(table.frame):
        return
    own = np.array([tidy(cell).removesuffix(".0") for cell in table.raw_cells[ROW_NAMES]()])
    if (differs := own != [cell.removesuffix(".0") for cell in index]).any():
        row = int(differs.argmax())
        raise InputError(
            f"Row {table.frame.index[row]} of {table.source} has the index {own[row]}, but its "
            f"label in {path} has {index[row]}. Save both in the same order."
        )


def _text_labels(path: str, content: bytes, table: Table) -> Array:
    """Return the labels in a text: one on each line, or columns after the index of pandas or R."""
    if formats.JSON_START.match(content):
        raise InputError(f"{path} is JSON. Save one label on each line.")
    signatures.refuse_other_text(path, content)
    # An index has no heading, so such a file starts with its separator.
    first = re.sub(rb'\A(sep=.\n)?\n*+("")?', b"", content[:99])[:1].decode("latin-1")
    indexed = first in (",", ";", "\t")
    usual = ";" if table.decimal == "," else ","  # beside decimal commas, "3,5" is one number
    records = text.Records(path, content, first if indexed else usual)
    rows = [records.row_on_line(number).cells for number in records.line_numbers.tolist()]
    if indexed and len(set(map(len, rows))) == 1 and len(rows) > 1:
        cells = np.array([list(map(tidy, row)) for row in rows[1:]])
        _check_same_rows(path, table, cells[:, 0])
        return cells[:, 1:][:, (cells[:, 1:] != "").any(axis=0)]
    if (records.field_counts > 1).any():
        raise InputError(
            f"{path} has several fields in a row. Save one label on each line and nothing "
            "else, as to_csv(index=False) does."
        )
    has_heading = len(rows) == len(table.frame) + 1
    return np.array([row[0] for row in rows[has_heading:]])


def add_labels_from(path: str, table: Table, options: Choices) -> None:
    """Give a table its targets from a label file: IDX, NumPy or text."""
    content = containers.read_bytes(path)
    if arrays.is_idx(content):
        y = arrays.idx_array(path, content)
    elif content.startswith(arrays.NUMPY):
        y = np.load(io.BytesIO(content), allow_pickle=False)
    else:
        zipped = content.startswith(containers.ZIP)
        members = containers.members(path, content) if zipped else None
        signatures.refuse_other_binary(path, content, members)
        y = _text_labels(path, decode(path, content, options.encoding, []), table)
        table.applicable_options = [*table.applicable_options, "encoding"]
    note = f"labels from {path}"
    if table.targets:
        note += ", in place of its own"
    table.notes.append(note)
    commas = table.decimal == "," and y.dtype.kind == "U" and "." not in "".join(y.flat)
    arrays.add_labels(table, y, options, "," if commas else ".")
