"""From tables to a data set's arrays, with a record of every choice made on the way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from widelimit._tables import features, gaps, matching
from widelimit._tables.choices import Choices
from widelimit._tables.columns import Columns
from widelimit._tables.encoding import Encoding, Layout
from widelimit._tables.groups import group_codes
from widelimit._tables.labels import class_indices, look_like_classes
from widelimit._tables.roles import features_and_groups, given_roles
from widelimit._tables.table import Table, table_of_frame
from widelimit._tables.targets import class_targets, regression_targets
from widelimit._tables.totals import leave_out_totals
from widelimit._types import Array
from widelimit._wording import printable


def _notes(
    tables: Sequence[Table], targets: Sequence[str], classes: Array | None
) -> tuple[tuple[str, str], ...]:
    """Return the (heading, text) lines that tell the user how the tables were read."""
    lines = []
    for table in tables:
        summary = f"{table.source}: {len(table.frame)} rows"
        if "header" in table.applicable_options:
            summary += " with a header" if table.has_names else " with no header"
        lines.append(("read", summary))
        lines += [("", note) for note in table.notes]
    task = "regression"
    if classes is not None:
        shown = ", ".join(map(str, classes.tolist()[:10]))
        if len(classes) > 10:
            shown += ", …"
        task = f"classification into {len(classes)} classes ({shown})"
    lines.append(("target", f"column {tables[0].label(*targets)}: {task}"))
    return tuple((heading, printable(text)) for heading, text in lines)


def _encode(
    tables: Sequence[Table], choices: Choices
) -> tuple[dict[str, Any], list[Array | slice]]:
    """Return the fields of a `Dataset`, and the positions of the rows that each table keeps."""
    if all(table.sparse for table in tables):
        matching.pad_sparse(tables)
    for table in tables:
        matching.mask_numbers(table, choices.na_values)
    train = tables[0]
    roles = given_roles(train, choices)
    targets = roles.targets
    for test in tables[1:]:
        matching.match_columns(train, test, targets)

    columns = Columns(tables, roles, choices)
    faults = columns.faults
    columns.read_amounts()
    for table in tables:
        with faults.gathered():
            leave_out_totals(table, targets, choices, table is train)
    used, grouping = features_and_groups(tables, roles, columns.settled())
    for test in tables[1:]:
        with faults.gathered():
            matching.check_has_features(train, test, used)
    is_classification = columns.prepare_targets()
    known = columns.prepare_features(used)
    columns.check_for_codes([name for name in used if known[name] is None], is_classification)
    groups = group_codes(tables, grouping) if grouping else []
    needed = [name for name in used if features.GAP not in (known[name] or ())]
    rows = []
    for table in tables:
        # A row that is only to be predicted is never dropped, since its prediction is wanted.
        missing = "mean" if choices.missing and targets[0] not in table.frame else choices.missing
        with faults.gathered():
            rows.append(gaps.complete_rows(table, needed, targets, missing, table is train))
        table.raw_cells.clear()  # so that the file's text can be freed
    faults.refuse()

    labelled = [table for table in tables if targets[0] in table.frame]
    classes = None
    if is_classification:
        classes, y = class_targets(labelled, targets, rows)
    else:
        y = [
            regression_targets(table, targets, kept)
            for table, kept in zip(labelled, rows, strict=False)
        ]
    X = [features.matrix(table, known, kept) for table, kept in zip(tables, rows, strict=True)]
    fills = choices.missing in ("mean", "category") or any(
        np.isnan(unlabelled).any() for unlabelled in X[len(labelled) :]
    )
    layout = Layout(
        tuple(train.names),
        train.has_names,
        tuple(known.items()),
        tuple(columns.as_written),
        tuple(targets),
        train.decimal or choices.decimal,
        choices.na_values,
        fills,
        tuple(name for name in roles.kept if known.get(name)),
        tuple((name, *unit) for name, unit in columns.units.items() if name in known),
        tuple(grouping),
    )
    fields: dict[str, Any] = dict(zip(("X", "X_test"), X, strict=False)) | dict(
        zip(("y", "y_test"), y, strict=False)
    )
    for field, codes, kept in zip(("_groups", "_test_groups"), groups, rows, strict=False):
        fields[field] = codes[kept]
    encoding = Encoding(layout, _notes(tables, targets, classes))
    guessed = choices.task == "auto" and classes is None
    fields |= {"classes": classes, "_encoding": encoding}
    return fields | {"_like_classes": guessed and look_like_classes(y[0])}, rows


def encode_tables(tables: Sequence[Table], choices: Choices) -> tuple[dict[str, Any], list[Array]]:
    """Encode a training table, and a test table if there is one.

    Returns the fields of a `Dataset`, and for each table the source's row numbers of the rows that
    were kept. If columns group the rows, the fields include "_groups", and "_test_groups" for a
    test table: a code for each kept row, shared between the two.
    """
    fields, rows = _encode(tables, choices)
    return fields, [t.frame.index.to_numpy()[kept] for t, kept in zip(tables, rows, strict=True)]


def encode_frames(frame: Any, test: Any, choices: Choices) -> dict[str, Any]:
    """Return the fields of a `Dataset` for the user's own data frames.

    Columns of pandas' categorical dtype are treated as categories, and the classes keep the values
    and types that they have in the frame.
    """
    frames = {"frame": frame} | ({} if test is None else {"test": test})
    frames = {name: matching.as_frame(value, name) for name, value in frames.items()}
    options = choices.decimal, choices.na_values
    sources = {"frame": "the frame", "test": "the test frame"}
    tables = [table_of_frame(sources[name], each, *options) for name, each in frames.items()]
    original = dict(
        zip(tables[0].names, (values for _, values in frames["frame"].items()), strict=True)
    )
    tables[0].tasks = {
        name: "classification" for name in original if original[name].dtype == "category"
    }
    fields, rows = _encode(tables, choices)
    layout = fields["_encoding"].layout
    if fields["classes"] is not None and len(layout.targets) == 1:
        labels = original[layout.targets[0]].iloc[tables[0].positions]
        codes, spellings = pd.factorize(labels.iloc[rows[0]])
        # Each class takes the commonest of the original values that became it.
        class_of = np.empty(len(spellings), np.intp)
        class_of[codes] = class_indices(fields["y"])
        by_count = np.argsort(-np.bincount(codes), kind="stable")
        values = spellings[by_count[np.unique(class_of[by_count], return_index=True)[1]]].tolist()
        fields["classes"] = np.array(values, None if len(set(map(type, values))) == 1 else object)
    return fields
