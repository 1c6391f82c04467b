"""Giving test rows and new rows the columns of the training table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from widelimit._errors import InputError, RegimeWarning, warn
from widelimit._tables import features
from widelimit._tables.table import ROW_NAMES, Table, name_key, table_of_frame
from widelimit._types import Array
from widelimit._wording import named


def match_names(table: Table, layouts: Sequence[Sequence[str]], by_name: bool) -> None:
    """Rename its columns to those of the first layout, or else by place to one of its width."""
    names = layouts[0]
    if by_name:
        by_key = {name_key(name): name for name in names}
        own = {n: n if n in names else by_key.get(name_key(n), n) for n in table.names}
        table.rename([n if new in own and new != n else new for n, new in own.items()])
    elif fitting := [each for each in layouts if len(each) == len(table.names)]:
        table.rename(fitting[0])
    else:
        raise InputError(
            f"{table.source} has {len(table.names)} columns, but the training table has "
            f"{len(names)}. Give both the same."
        )


def match_columns(train: Table, test: Table, used: Sequence[str], targets: Sequence[str]) -> None:
    names = train.names
    layouts = [[n for n in names if n not in left] for left in ((), targets, [ROW_NAMES])]
    match_names(test, layouts, train.named and test.named)
    if absent := [name for name in used if name not in test.frame]:
        raise InputError(
            f"{test.source} lacks the columns {absent[:10]} of {train.source}. Add them, or pass "
            + train.advice("drop", absent[0])
            + (" and so on." if len(absent) > 1 else "")
        )
    if extra := [name for name in test.names if name not in names]:
        test.notes.append(f"skipped columns that training lacks: {', '.join(extra[:10])}")
    if any(name not in test.frame or test.frame[name].isna().all() for name in targets):
        test.frame = test.frame.drop(columns=list(targets), errors="ignore")
        test.written = {name: cells for name, cells in test.written.items() if name in test.frame}
        test.notes.append("it has no targets, so its rows can only be predicted")


def pad_sparse(tables: Sequence[Table]) -> None:
    indices = sorted({int(name) for table in tables for name in table.names if name != "y"})
    for table in tables:
        table.frame = table.frame.reindex(columns=[*map(str, indices), "y"], fill_value=0.0)


def mask_numbers(table: Table, na_values: Sequence[str] | None) -> None:
    """A mark such as −999 means missing however it is spelt or stored."""
    marks = pd.to_numeric(pd.Series(na_values or [], dtype=object), errors="coerce").dropna()
    for name in table.names if len(marks) else ():
        if not features.is_worded(table, name):
            table.frame[name] = np.where(np.isin(table[name], marks), np.nan, table[name])


def as_frame(value: Any, name: str) -> Any:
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


def new_matrix(value: Any, layout: Any) -> Array:
    """New rows, by an `Encoding`'s `Layout`. Columns that have no names are taken in order."""
    frame, known = as_frame(value, "frame"), dict(layout.features)
    table = table_of_frame("the frame", frame, layout.decimal, layout.na_values)
    mask_numbers(table, layout.na_values)
    unnamed = isinstance(frame.columns, pd.RangeIndex) and not hasattr(value, "columns")
    without_targets = [name for name in layout.names if name not in layout.targets]
    match_names(table, [layout.names, list(known), without_targets], layout.named and not unnamed)
    if absent := [name for name in known if name not in table.frame]:
        raise InputError(named("frame") + f" lacks the columns {absent[:10]}. Add them.")
    for name in layout.as_written:
        features.as_written(table, name, layout.na_values)
    X = features.matrix(table, known, slice(None))
    gaps = table.frame[list(known)].isna().to_numpy()
    if gaps.any() and not layout.fills:
        row, column = np.argwhere(gaps)[0]
        raise InputError(
            f"{table.place(row, list(known)[column])} is missing. Fill it in or drop the row, or "
            "build the data set with " + named("missing", "mean") + ".",
            argument="frame",
        )
    for note in table.notes:
        warn(RegimeWarning, f"In the frame, {note}.", "frame")
    return X
