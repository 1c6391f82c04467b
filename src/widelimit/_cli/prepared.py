"""The data that curves were computed on, with its folds and an account of how it was prepared."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from widelimit._assessment.verdict import independent_test_rows, test_row_count
from widelimit._descriptions.dataset import Dataset
from widelimit._results.combining import pooled, with_losses_times
from widelimit._results.curve import Curve
from widelimit._types import Array
from widelimit._wording import Lines


class Unlabelled(NamedTuple):
    """All the labelled rows, with new rows to predict as the test rows, and their numbers."""

    data: Dataset
    rows: Array


class Samples(NamedTuple):
    """The data that a command works on.

    Attributes:
        folds: A `Dataset` for each fold of cross-validation, or else a single one, or described
            data.
        summary: Lines that say how the data was read and prepared.
        rows: For each fold, the numbers that its test rows have in their file.
        could_fold: Whether the split was made by default, and --folds could take its place.
        in_own_units: The folds as they were before their targets were standardised, if they were.
        was_split: Whether the test rows were drawn from the training file's.
        unlabelled: The rows of a test file that has no targets.
        loss_unit: What the folds' losses are multiplied by before they are shown, if anything.
        code: For described data, Python statements that set `described` to it.
    """

    folds: Sequence[Any]
    summary: Lines
    rows: Sequence[Array] = ()
    could_fold: bool = False
    in_own_units: Sequence[Dataset] = ()
    was_split: bool = False
    unlabelled: Unlabelled | None = None
    loss_unit: float | None = None
    code: str = ""

    @property
    def data(self) -> Any:
        """The first fold, or the only data set or description."""
        return self.folds[0]

    @property
    def from_file(self) -> bool:
        return isinstance(self.data, Dataset)

    @property
    def test_rows(self) -> int:
        """The number of test rows, over all the folds."""
        return test_row_count(self.folds)

    @property
    def independent_rows(self) -> float:
        return independent_test_rows(self.folds)

    @property
    def data_sets(self) -> list[Dataset]:
        return [*self.folds, *([self.unlabelled.data] if self.unlabelled else [])]

    @property
    def shown_folds(self) -> Sequence[Any]:
        """The folds, in the units in which losses are shown."""
        return self.folds if self.loss_unit is None else self.in_own_units

    def shown(self, curve: Curve) -> Curve:
        return curve if self.loss_unit is None else with_losses_times(curve, self.loss_unit)

    def mapped(self, change: Callable[[Dataset], Dataset]) -> Samples:
        """Return a copy in which every data set is changed."""
        new = self.unlabelled and self.unlabelled._replace(data=change(self.unlabelled.data))
        return self._replace(folds=list(map(change, self.folds)), unlabelled=new)

    def pool(self, curves: Sequence[Curve]) -> Curve:
        """Combine a curve for each fold into one, weighted by the folds' numbers of test rows."""
        return pooled(curves, list(map(len, self.rows))) if len(curves) > 1 else curves[0]

    def with_other_folds(self, first: Curve, run: Callable[..., Curve]) -> Curve:
        """Call `run` on each fold after the first, and pool those curves with the curve `first`.

        Unless `first` was trained under a recipe, `run` is also given its `steps` and `lr`, so that
        the folds do not each choose their own.
        """
        same = {} if first.loss else {"steps": first.steps, "lr": first.lr}
        return self.pool([first, *(run(fold, **same) for fold in self.folds[1:])])
