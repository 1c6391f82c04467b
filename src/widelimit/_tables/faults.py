"""Gathering what is wrong with a table, so that one refusal names all of it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from widelimit._errors import InputError
from widelimit._tables.table import Table

MOST_EXPLAINED = 10  # the columns of further faults are only named


class Faults:
    """The errors found so far in a training table and its test table.

    Attributes:
        columns: The columns at fault, which later checks pass over.
    """

    def __init__(self, table: Table) -> None:
        self._table = table
        self._errors: list[tuple[str | None, InputError]] = []
        self.columns: set[str] = set()

    @contextlib.contextmanager
    def gathered(self, column: str | None = None) -> Iterator[None]:
        """Run a check, of one column or of the whole table, and keep its error for later."""
        try:
            yield
        except InputError as error:
            self._errors.append((column, error))
            if column is not None:
                self.columns.add(column)

    def refuse(self) -> None:
        """Raise one error with all the faults, if there are any."""
        if not self._errors:
            return
        if len(self._errors) == 1:
            raise self._errors[0][1]
        message = f"There are {len(self._errors)} things to settle."
        unexplained = []
        for place, (column, error) in enumerate(self._errors):
            if column is None or place < MOST_EXPLAINED:
                message = message + "\n- " + error.args[0]
            else:
                unexplained.append(self._table.label(column))
        if unexplained:
            message += f"\n- There are faults in column(s) {', '.join(unexplained)} too."
        raise InputError(message)
