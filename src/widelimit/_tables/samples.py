"""From tables to a data set's arrays, with a record of every choice made on the way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from widelimit._errors import InputError
from widelimit._tables import features, matching
from widelimit._tables.choices import Choices
from widelimit._tables.encoding import Encoding, Layout
from widelimit._tables.labels import class_indices, look_like_classes
from widelimit._tables.sentinels import sentinels_of
from widelimit._tables.table import ROW_NAMES, Table, table_of_frame
from widelimit._tables.targets import (
    choose_task,
    class_targets,
    default_targets,
    regression_targets,
)
from widelimit._types import Array
from widelimit._wording import named

MOST_NAMELESS = 60  # more nameless columns are pixels or counts, in which far values are usual


def _complete_rows(
    table: Table, used: Sequence[str], targets: Sequence[str], missing: str | None, training: bool
) -> Array | slice:
    """Return the rows to keep, as indices or a slice.

    Missing values are refused unless `missing` says what to do. "drop" leaves out every row that
    has one, and the others leave out only the rows whose target is missing.
    """
    wanted = {*used, *targets}
    names = [name for name in table.names if name in wanted]
    gaps = np.array([pd.isna(table[name]) for name in names])
    if not gaps.any():
        return slice(None)
    row = int(gaps.any(axis=0).argmax())
    first = f"{table.locate(row, names[gaps[:, row].argmax()])} is missing"
    dropped = (gaps if missing == "drop" else gaps[[name in targets for name in names]]).any(axis=0)
    # The columns that have no value in any row that is kept, or in any row at all if none is.
    empty_columns = gaps.all(axis=1) if dropped.all() else gaps[:, ~dropped].all(axis=1)
    if "" in table.problems and (missing is None or dropped.all() or empty_columns.any()):
        raise InputError(f"{first}: {table.problems['']}.")
    if (training and empty_columns.any()) or dropped.all():
        worst = names[gaps.sum(axis=1).argmax()]
        column = f"column {table.label(worst)} of {table.source}"
        fault = (
            f"There are no values in {column}"
            if empty_columns.any()
            else f"Every row has a gap, most often in {column}"
        )
        raise InputError(fault + ". Leave it out with " + table.option_for("drop", worst) + ".")
    if missing is None:
        raise InputError(
            f"{first} ({gaps.any(axis=0).sum()} row(s) have gaps). Pass "
            + named("missing", "drop")
            + " to leave those rows out, or "
            + named("missing", "mean")
            + " to fill them in. If it is a real value, pass "
            + named("missing", "category")
            + ", or pass "
            + named("na_values")
            + " with the marks that do mean missing.",
            argument="missing",
        )
    if dropped.any():
        what = "value" if missing == "drop" else "target"
        table.notes.append(f"dropped {dropped.sum()} row(s) with a missing {what}")
    if filled := gaps[:, ~dropped].sum():
        table.notes.append(f"filled {filled} missing value(s) with training means")
    return np.flatnonzero(~dropped)


def _column_roles(train: Table, choices: Choices) -> tuple[list[str], Sequence[str], list[str]]:
    """Return the names of the features, the targets, and the columns forced to be one-hot."""
    dropped, targets, forced = (
        list(dict.fromkeys(train.find(name, option) for name in getattr(choices, option)))
        for option in ("drop", "target", "categorical")
    )
    if dropped:
        train.notes.append(f"dropped column(s) {', '.join(map(train.label, dropped))}")
    if ROW_NAMES in train.frame and ROW_NAMES not in (*dropped, *targets, *forced):
        train.notes.append("skipped the first column, a nameless index of the rows")
        dropped.append(ROW_NAMES)
    names = [name for name in train.names if name not in dropped]
    chosen = targets or default_targets(train, names)
    used = [name for name in names if name not in chosen]
    if not used or set(chosen) & set(dropped):
        suspects = named("drop") + " and " + named("target")
        if "separator" in train.applicable_options:
            suspects += ", and " + named("separator")
        raise InputError(
            f"{train.source} needs a target and at least one feature. Check " + suspects + "."
        )
    for name in forced:
        if name not in used:
            raise InputError(
                train.option_for("categorical", name)
                + " does nothing, since that column is no feature. Leave it out. For a target of "
                "classes, pass " + named("task", "classification") + "."
            )
    return (
        used,
        chosen,
        forced + [name for name in used if train.tasks.get(name) == "classification"],
    )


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
    return *lines, ("target", f"column {', '.join(map(tables[0].label, targets))}: {task}")


def _sentinels(table: Table, names: Sequence[str]) -> tuple[tuple[float, str], ...]:
    """Return each number that may mean a missing value in these columns, with its column."""
    if not table.has_names and len(names) > MOST_NAMELESS:
        return ()
    numeric = (name for name in names if not features.is_text_column(table, name))
    return tuple(
        (value, table.label(name)) for name in numeric for value in sentinels_of(table[name])
    )


def encode_tables(tables: Sequence[Table], choices: Choices) -> tuple[dict[str, Any], list[Array]]:
    """Encode a training table, and a test table if there is one.

    Returns the fields of a `Dataset`, and for each table the source's row numbers of the rows that
    were kept.
    """
    if all(table.sparse for table in tables):
        matching.pad_sparse(tables)
    for table in tables:
        matching.mask_numbers(table, choices.na_values)
    train = tables[0]
    used, targets, forced = _column_roles(train, choices)
    for test in tables[1:]:
        matching.match_columns(train, test, used, targets)
    is_classification = choose_task(train, targets, choices.task) == "classification"
    if is_classification and len(targets) == 1:
        features.keep_as_written(tables, targets[0], False, choices.na_values)
    known: dict[str, tuple[str, ...] | None] = dict.fromkeys(used)
    text_features = []
    for name in used:
        features.check_usable(train, name)
        if name in forced or features.is_text_column(train, name):
            if features.keep_as_written(tables, name, True, choices.na_values):
                text_features.append(name)
            found = features.categories(train, name, name in forced)
            if choices.missing == "category" and pd.isna(train[name]).any():
                found = (*found, features.GAP)
                train.notes.append(f"gaps in column {train.label(name)} kept as a category")
            elif choices.missing:
                features.warn_if_gaps_mean_none(train, name, found)
            known[name] = found
            train.notes.append(f"column {train.label(name)} one-hot encoded into {len(found)}")
        else:
            features.warn_if_id(train, name)
    for table in tables:
        table.raw_cells.clear()  # so that the file's text can be freed
    amounts = [name for name in used if known[name] is None]
    sentinels = _sentinels(train, amounts if is_classification else [*amounts, *targets])
    needed = [name for name in used if features.GAP not in (known[name] or ())]
    rows = [
        _complete_rows(table, needed, targets, choices.missing, table is train) for table in tables
    ]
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
    fills = choices.missing in ("mean", "category")
    layout = Layout(
        tuple(train.names),
        train.has_names,
        tuple(known.items()),
        tuple(text_features),
        tuple(targets),
        train.decimal or choices.decimal,
        choices.na_values,
        fills,
    )
    fields: dict[str, Any] = dict(zip(("X", "X_test"), X, strict=False)) | dict(
        zip(("y", "y_test"), y, strict=False)
    )
    encoding = Encoding(layout, _notes(tables, targets, classes), sentinels=sentinels)
    numbers = [table.frame.index.to_numpy()[kept] for table, kept in zip(tables, rows, strict=True)]
    guessed = choices.task == "auto" and classes is None
    fields |= {"classes": classes, "_encoding": encoding}
    return fields | {"_like_classes": guessed and look_like_classes(y[0])}, numbers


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
    fields = encode_tables(tables, choices)[0]
    layout = fields["_encoding"].layout
    if fields["classes"] is not None and len(layout.targets) == 1:
        # Take each class's original value from the first kept row that has it.
        needed = [*layout.targets, *(dict(layout.features) if choices.missing == "drop" else ())]
        kept = original[layout.targets[0]][tables[0].frame[needed].notna().all(axis=1).to_numpy()]
        firsts = np.unique(class_indices(fields["y"]), return_index=True)[1]
        values = kept.iloc[firsts].tolist()
        fields["classes"] = np.array(values, None if len(set(map(type, values))) == 1 else object)
    return fields
