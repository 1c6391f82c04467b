"""Files that hold only the targets of another file's rows."""

from __future__ import annotations

import io
import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from widelimit._errors import InputError
from widelimit._tables.cells import as_text, tidy
from widelimit._tables.choices import Choices
from widelimit._tables.files import arrays, containers, formats, signatures, text
from widelimit._tables.files.decoding import decode
from widelimit._tables.table import ROW_NAMES, Table, name_key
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


def _shared_columns(table: Table, headings: Sequence[str]) -> dict[int, str]:
    """Return the table's name for each place among the headings that it has a column for."""
    names = table.names if table.has_names else []
    names = [*names, *(table.saved_index.names if table.saved_index else ())]
    by_key = {name_key(name): name for name in names}
    shared = {i: by_key[key] for i, key in enumerate(map(name_key, headings)) if key in by_key}
    # If it has them all, these labels replace its own.
    return shared if len(shared) < len(headings) else {0: shared[0]}


def _keys(columns: Iterable[Iterable[str]]) -> pd.Index:
    """Return a key for each row of these columns of text."""
    return pd.Index(list(map(", ".join, zip(*map(_index_keys, columns), strict=True))), object)


def _written(table: Table, name: str) -> Iterable[str]:
    holder = table.holder_of(name) or table
    return map(str, holder.raw_cells[name]() if name in holder.raw_cells else as_text(holder[name]))


def _matched_labels(
    path: str, cells: Array, table: Table, shared: dict[int, str], order: str | None
) -> Array:
    """Return the labels of the table's rows, from cells that have the `shared` columns too."""
    own = _keys(_written(table, name) for name in shared.values())
    theirs, labels = _keys(cells.T[list(shared)]), np.delete(cells, list(shared), axis=1)
    if order == "written":
        return labels
    columns = f"column(s) {table.label(*shared.values())}"
    table.notes.append(f"labels matched to the rows by {columns}")
    if own.equals(theirs):
        return labels
    if not theirs.is_unique:
        fault = f"{theirs[theirs.duplicated()][0]!r} more than once"
    elif (places := theirs.get_indexer(own)).min() < 0:
        fault = f"no {own[places.argmin()]!r}"
    else:
        return np.asarray(labels[places])
    raise InputError(
        f"{path} has {fault} in {columns}, so its labels cannot be matched to the rows of "
        f"{table.source}. Give it one row for each value there."
    )


def _labels_by_name(path: str, content: bytes, table: Table, order: str | None) -> Array | None:
    """Return the labels, or None unless the file's header shares a column with the features."""
    header = re.sub(rb"\A(sep=.\n)?\n*+", b"", content[:10_000]).partition(b"\n")[0]
    if not (separator := re.search(rb"[,;\t]", header)):
        return None
    records = text.Records(path, content, separator[0].decode())
    headings, *rows = (records.row_on_line(n).cells for n in records.line_numbers.tolist())
    if not (rows and (shared := _shared_columns(table, headings))):
        return None
    if (uneven := records.field_counts != len(headings)).any():
        raise InputError(
            f"{path}, row {records.line_numbers[uneven.argmax()]} does not have the header's "
            f"{len(headings)} fields. Correct it."
        )
    table.applicable_options = [*table.applicable_options, "label_order"]
    cells = np.array([list(map(tidy, row)) for row in rows])
    named_places = [place for place, heading in enumerate(headings) if tidy(heading)]
    shared = {named_places.index(place): name for place, name in shared.items()}
    if len(shared) == len(named_places):  # only a nameless index is left, and that is no label
        return None
    return _matched_labels(path, cells[:, named_places], table, shared, order)


def _text_labels(path: str, content: bytes, table: Table, order: str | None) -> Array:
    """Return the labels in a text: one on each line, or columns beside an id or an index."""
    if formats.JSON_START.match(content):
        raise InputError(f"{path} is JSON. Save one label on each line.")
    signatures.refuse_other_text(path, content)
    if (matched := _labels_by_name(path, content, table, order)) is not None:
        return matched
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
    if (records.field_counts > 1).any() or all(
        re.search(r"[^;][;\t].", tidy(row[0])) for row in rows
    ):
        raise InputError(
            f"{path} has several fields in a row, and no column of {table.source} to match them "
            "by. Give both files a header and an id column of one name. Or put the labels in the "
            f"order of the rows of {table.source}, and then save one on each line."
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
