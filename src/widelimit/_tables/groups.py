"""Numbering the groups of rows that a split must not divide."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from widelimit._tables.cells import as_text
from widelimit._tables.table import Table, name_key
from widelimit._types import Array


def _codes(tables: Sequence[Table], name: str) -> Array:
    """Return a code for the value in each row of all the tables, or −1 where there is none."""
    columns = [
        holder.exact(name)
        if (holder := table.holder_of(name))
        else np.full(len(table.frame), np.nan)
        for table in tables
    ]
    if all(isinstance(column, np.ndarray) for column in columns):
        return np.asarray(pd.factorize(np.concatenate(columns))[0])
    keys = []
    for column in columns:
        words = as_text(column)
        # One file may have "007" where the other, read as numbers, has 7.
        own = [name_key(word).lstrip("0") for word in words.categories]
        keys.append(np.array([*own, None], object)[words.codes])
    return np.asarray(pd.factorize(np.concatenate(keys))[0])


def has_repeats(tables: Sequence[Table], name: str) -> bool:
    """Return whether any value of a column occurs twice, in one table or across them."""
    codes = _codes(tables, name)
    return bool(np.count_nonzero(codes >= 0) > codes.max() + 1)


def group_codes(tables: Sequence[Table], names: Sequence[str]) -> list[Array]:
    """Return, for each table, a code for each row. The tables share their codes.

    Rows that have a value in common in any of the columns `names` get one code, directly or through
    other rows. A row without any value gets a code of its own.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    lengths = [len(table.frame) for table in tables]
    count, starts, ends = sum(lengths), [], []
    for name in names:  # link each row to one row that stands for its value
        codes = _codes(tables, name)
        rows = np.flatnonzero(codes >= 0)
        representative = np.zeros(count, np.intp)
        representative[codes[rows]] = rows
        starts.append(rows)
        ends.append(representative[codes[rows]])
    links = np.concatenate(starts), np.concatenate(ends)
    graph = coo_array((np.ones(len(links[0]), bool), links), shape=(count, count))
    components = connected_components(graph, directed=False)[1].astype(np.intp)
    return np.split(components, np.cumsum(lengths)[:-1])
