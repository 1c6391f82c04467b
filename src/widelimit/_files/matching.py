"""Giving a test table the columns of the training table."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from widelimit._errors import InputError
from widelimit._files import features
from widelimit._files.table import Table, name_key


def match_columns(train: Table, test: Table, used: Sequence[str], targets: Sequence[str]) -> None:
    """Rename the test table's columns to the training table's."""
    if not (train.named and test.named):
        names = list(train.columns)
        without_targets = [name for name in names if name not in targets]
        if len(test.columns) not in (len(names), len(without_targets)):
            raise InputError(
                f"{test.source} has {len(test.columns)} columns, but {train.source} has "
                f"{len(names)}. Give both the same."
            )
        test.rename(names if len(test.columns) == len(names) else without_targets)
    else:
        by_key = {name_key(name): name for name in train.columns}
        test.rename([n if n in train.columns else by_key.get(name_key(n), n) for n in test.columns])
    if absent := [name for name in used if name not in test.columns]:
        raise InputError(
            f"{test.source} lacks the columns {absent[:10]} of {train.source}. Add them, or pass "
            "--drop."
        )
    if extra := [name for name in test.columns if name not in train.columns]:
        test.notes.append(f"skipped columns that training lacks: {', '.join(extra[:10])}")
    if any(n not in test.columns or features.missing_rows(test.columns[n]).all() for n in targets):
        for name in targets:
            test.columns.pop(name, None)
            test.cells.pop(name, None)
        test.notes.append("it has no targets, so its rows can only be predicted, at the last step")


def pad_sparse(tables: Sequence[Table]) -> None:
    indices = sorted({int(name) for table in tables for name in table.columns if name != "y"})
    for table in tables:
        zeros = np.zeros(len(table.row_numbers))
        table.columns = {name: table.columns.get(name, zeros) for name in [*map(str, indices), "y"]}
