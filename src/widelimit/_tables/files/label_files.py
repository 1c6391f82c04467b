"""Files that hold only the targets of another file's rows."""

from __future__ import annotations

import io
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from widelimit._errors import InputError
from widelimit._tables.cells import as_text, tidy
from widelimit._tables.choices import Choices
from widelimit._tables.files import arrays, containers, formats, signatures, text
from widelimit._tables.files.decoding import decode
from widelimit._tables.table import ROW_NAMES, Table
from widelimit._types import Array
from widelimit._wording import named


def _index_keys(cells: Iterable[str]) -> pd.Index:
    return pd.Index([tidy(cell).removesuffix(".0") for cell in cells], dtype=object)


def _index_of(table: Table) -> pd.Index | None:
    """Return the index that was saved with the features, if there is one."""
    if ROW_NAMES in table.raw_cells:
        return _index_keys(table.raw_cells[ROW_NAMES]())
    saved = table.saved_index
    if saved and len(saved.names) == 1:
        return _index_keys(map(str, as_text(saved[saved.names[0]])))
    return None


def _label_order(path: str, table: Table, index: pd.Index, order: str | None) -> Array | slice:
    """Return which of the labels with this index belongs to each row, or raise if it is unclear."""
    own = _index_of(table)
    in_order = index.tolist() == sorted(index, key=lambda key: (len(key), key))
    if order == "written" or (in_order if own is None else own.equals(index)):
        return slice(None)
    first = int("0" not in index)  # R counts from 1
    numbers = pd.Index([str(first + row) for row in range(len(table.frame))], dtype=object)
    places = index.get_indexer(numbers if own is None else own) if index.is_unique else None
    matches = places is not None and places.min() >= 0
    if matches and (own is not None or order == "index"):
        table.notes.append("labels matched to the rows by their index")
        return np.asarray(places)
    advice = "Pass " + named("label_order", "written") + " if they are in the order of the rows"
    if own is not None:
        fault = f"differs from that of {table.source}"
    else:
        fault = f"is shuffled, and {table.source} has none to match it with"
    if matches:
        advice += ", or " + named("label_order", "index") + " if the index numbers the rows"
    else:
        advice += ", or save both with the same index"
    raise InputError(f"The index in {path} {fault}. " + advice + ".", argument="label_order")


def _text_labels(path: str, content: bytes, table: Table, order: str | None) -> Array:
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
        table.applicable_options = [*table.applicable_options, "label_order"]
        cells = cells[_label_order(path, table, _index_keys(cells[:, 0]), order)]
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
        y = _text_labels(
            path, decode(path, content, options.encoding, []), table, options.label_order
        )
        table.applicable_options = [*table.applicable_options, "encoding"]
    note = f"labels from {path}"
    if table.targets:
        note += ", in place of its own"
    table.notes.append(note)
    commas = table.decimal == "," and y.dtype.kind == "U" and "." not in "".join(y.flat)
    arrays.add_labels(table, y, options, "," if commas else ".")
