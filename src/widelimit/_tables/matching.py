"""Giving test rows and new rows the columns of the training table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from widelimit._errors import InputError, RegimeWarning, warn
from widelimit._tables import amounts, features
from widelimit._tables.encoding import Layout
from widelimit._tables.faults import Faults
from widelimit._tables.spellings import match_spellings
from widelimit._tables.table import ROW_NAMES, Table, name_key, table_of_frame
from widelimit._types import Array
from widelimit._wording import named


def match_names(table: Table, layouts: Sequence[Sequence[str]], by_name: bool) -> None:
    """Rename a table's columns to those of the training table.

    `layouts` are alternative lists of column names. With `by_name`, columns are matched to the
    first list, ignoring letter case and spacing. Otherwise they take, by position, the names in the
    first list that has the right length.
    """
    names = layouts[0]
    if by_name:
        by_key = {name_key(name): name for name in names}
        own = {n: n if n in names else by_key.get(name_key(n), n) for n in table.names}
        # A column keeps its own name if another column already has the new one.
        table.rename([n if new in own and new != n else new for n, new in own.items()])
    elif fitting := [each for each in layouts if len(each) == len(table.names)]:
        table.rename(fitting[0])
    else:
        raise InputError(
            f"{table.source} has {len(table.names)} columns, but the training table has "
            f"{len(names)}. Give both the same."
        )


def match_columns(train: Table, test: Table, targets: Sequence[str]) -> None:
    """Give a test table the training table's column names.

    If it lacks a target, all its target columns are dropped, and its rows can only be predicted.
    """
    names = train.names
    # Without names, it may have all the columns, all but the targets, or all but the row names.
    layouts = [[n for n in names if n not in left] for left in ((), targets, [ROW_NAMES])]
    match_names(test, layouts, train.has_names and test.has_names)
    if extra := [name for name in test.names if name not in names]:
        test.notes.append(f"skipped columns that training lacks: {', '.join(extra[:10])}")
    if any(name not in test.frame or test.frame[name].isna().all() for name in targets):
        test.replace_frame(test.frame.drop(columns=list(targets), errors="ignore"))
        test.raw_cells = {
            name: cells for name, cells in test.raw_cells.items() if name in test.frame
        }
        test.notes.append("it has no targets, so its rows can only be predicted")


def check_has_features(train: Table, test: Table, used: Sequence[str]) -> None:
    if absent := [name for name in used if name not in test.frame]:
        raise InputError(
            f"{test.source} lacks the columns {absent} of {train.source}. Add them, or pass "
            + train.option_for("drop", *absent)
            + "."
        )


def pad_sparse(tables: Sequence[Table]) -> None:
    """Give LIBSVM tables the same columns, by adding zeros for those that each lacks."""
    indices = sorted({int(name) for table in tables for name in table.names if name.isdecimal()})
    for table in tables:
        table.replace_frame(
            table.frame.reindex(columns=[*map(str, indices), *table.targets], fill_value=0.0)
        )


def mask_numbers(table: Table, na_values: Sequence[str] | None) -> None:
    """Replace by NaN the numbers that are listed in `na_values`, such as −999.

    They are compared by value, so "-999" also matches a cell of -999.0.
    """
    marks = pd.to_numeric(pd.Series(na_values or [], dtype=object), errors="coerce").dropna()
    for name in table.names if len(marks) else ():
        if not features.is_text_column(table, name):
            table[name] = np.where(np.isin(table[name], marks), np.nan, table[name])


def as_frame(value: Any, name: str) -> Any:
    """Convert to a pandas data frame. A series or a dictionary of scalars becomes a single row."""
    try:
        if isinstance(value, pd.Series) or (
            isinstance(value, dict) and not any(map(np.ndim, value.values()))
        ):
            return pd.DataFrame([value])  # a single row
        return value.to_pandas() if hasattr(value, "to_pandas") else pd.DataFrame(value)
    except (ValueError, TypeError, IndexError) as error:
        raise InputError(
            named(name) + f" must be a data frame, not this {type(value).__name__} ({error})."
        ) from None


def new_matrix(value: Any, layout: Layout) -> Array:
    """Return the unscaled feature matrix of new rows, given the training table's `Layout`.

    Columns are matched by name, or taken in order if they have no names.
    """
    frame, known = as_frame(value, "frame"), dict(layout.features)
    table = table_of_frame("the frame", frame, layout.decimal or ".", layout.na_values)
    unnamed = isinstance(frame.columns, pd.RangeIndex) and not hasattr(value, "columns")
    without_targets = [name for name in layout.names if name not in layout.targets]
    match_names(table, [layout.names, list(known), without_targets], layout.named and not unnamed)
    if absent := [name for name in known if name not in table.frame]:
        raise InputError(named("frame") + f" lacks the columns {absent}. Add them.")
    faults = Faults(table)
    for name, unit, mark in layout.units:
        with faults.gathered(name):
            amounts.read_amounts(table, name, unit, mark, layout.na_values)
    mask_numbers(table, layout.na_values)
    for name, categories in known.items():
        if name in layout.as_written:
            features.restore_text(table, name, layout.na_values, categories or ())
            if name not in layout.verbatim:
                match_spellings(table, name, categories or ())
        elif categories is None and name not in faults.columns:
            with faults.gathered(name):
                features.numbers(table, name)
    faults.refuse()
    X = features.matrix(table, known, slice(None))
    gaps = table.frame[list(known)].isna().to_numpy()
    if gaps.any() and not layout.fills:
        row, column = np.argwhere(gaps)[0]
        raise InputError(
            f"{table.locate(row, list(known)[column])} is missing (there are gaps in "
            f"{[name for name, own in zip(known, gaps.T, strict=True) if own.any()]}). Fill them "
            "in or drop those rows, or build the data set with " + named("missing", "mean") + ".",
            argument="frame",
        )
    for note in table.notes:
        warn(RegimeWarning, f"In the frame, {note}.", "frame")
    return X
