"""Splits and folds of a data set's rows, with the refusal of those that would mislead."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widelimit import _checks
from widelimit._errors import InputError
from widelimit._tables import partitions
from widelimit._types import Array
from widelimit._wording import named

Split = tuple[Array, Array]  # the indices of the training rows, and of the test rows
GIANT_SHARE = 0.75  # of the rows, above which a group that several columns chain is refused


class Rows(NamedTuple):
    """What a split needs to know of the rows.

    Attributes:
        strata: Each row's place in `classes`. For regression they are all 0.
        units: Each row's unit, whose rows stay together.
        grouped: Whether a column groups the rows, besides their being identical.
        columns: The names of the columns that do.
    """

    strata: Array
    classes: Array | None
    units: Array
    grouped: bool
    columns: tuple[str, ...] = ()

    def _ways_to_regroup(self) -> str:
        """Return the sentences that end a refusal: what groups the rows, and how to change that."""
        advice = (
            f" Column(s) {', '.join(map(repr, self.columns))} group the rows."
            if self.columns
            else ""
        )
        if len(self.columns) > 1:
            advice += " To test on new values of one of them, pass "
            for name in self.columns[:-1]:
                advice += named("group", name) + " or "
            advice += named("group", self.columns[-1]) + "."
        none = named("group", spelt="group=[]")
        return advice + " If new rows will be of known groups, pass " + none + ", naming no column."

    def _require_units(self, count: int, purpose: str) -> None:
        if len(self.columns) > 1:
            largest, n = np.bincount(self.units).max(), len(self.units)
            if largest > GIANT_SHARE * n:
                raise InputError(
                    f"Shared values chain {largest} of the {n} rows into one group, which leaves "
                    f"too few for {purpose}." + self._ways_to_regroup(),
                    argument="group",
                )
        if (found := self.units.max() + 1) >= count:
            return
        if not self.grouped:
            raise InputError(
                f"Identical rows stay together, and {purpose} needs {count} different ones, but "
                f"the data has only {found}. Add features or rows."
            )
        groups = "are all one group" if found == 1 else f"form only {found} groups"
        raise InputError(
            f"The rows {groups}, and {purpose} needs {count}, since a group stays on one side. "
            "Add rows of other groups." + self._ways_to_regroup(),
            argument="group",
        )

    def _require_classes(self, lacking: Array, side: str) -> None:
        """Refuse if the groups have left any of the classes `lacking` without rows on one side."""
        if self.grouped and self.classes is not None and lacking.any():
            names = ", ".join(map(repr, self.classes[lacking].tolist()))
            raise InputError(
                f"Keeping each group on one side leaves no {side} rows of class {names}, which too "
                "few groups have. Add more of its groups, or leave the class out."
                + self._ways_to_regroup(),
                argument="group",
            )

    def _counts(self, rows: Array | slice = slice(None)) -> Array:
        return np.bincount(
            self.strata[rows], minlength=1 if self.classes is None else len(self.classes)
        )

    def split(self, test_fraction: float, seed: int | None) -> Split:
        n = len(self.units)
        if _checks.number(test_fraction, "test_fraction", positive=True) >= 1 or n < 2:
            raise InputError(
                f"Cannot split {n} rows with test_fraction={test_fraction}. It must be "
                "between 0 and 1, with at least two rows.",
                argument="test_fraction",
            )
        self._require_units(2, "a split")
        tests = min(max(round(test_fraction * n), 1), n - 1)
        train, test = partitions.split_rows(self.strata, self.units, tests, seed)
        self._require_classes((self._counts() * tests >= n) & (self._counts(test) == 0), "test")
        self._require_classes((self._counts() > 1) & (self._counts(train) == 0), "training")
        return train, test

    def folds(self, count: int, seed: int | None) -> list[Split]:
        """Return the folds of cross-validation, in which every row is tested once."""
        count = _checks.integer(count, "folds", 2, len(self.units))
        self._require_units(count, f"making {count} folds")
        fold_of = partitions.fold_of_rows(self.strata, self.units, count, seed)
        found = [(np.flatnonzero(fold_of != i), np.flatnonzero(fold_of == i)) for i in range(count)]
        for train, _ in found:
            self._require_classes((self._counts() > 1) & (self._counts(train) == 0), "training")
        return found

    def halves(self) -> Array:
        """Return +1 for the rows of one stratified half, and −1 for those of the other."""
        return np.where(partitions.fold_of_rows(self.strata, self.units, 2, seed=0), -1.0, 1.0)
