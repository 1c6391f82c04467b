"""The data that curves were computed on, with its folds and an account of how it was prepared."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from widelimit._descriptions.curve import Curve
from widelimit._descriptions.dataset import Dataset
from widelimit._descriptions.mixture import held_out_count
from widelimit._results.combining import pooled
from widelimit._types import Array

Lines = list[tuple[str, str]]  # of a summary, each with a heading or none


class Samples(NamedTuple):
    """`folds` has one data set unless there are several, and `rows` their test rows' numbers."""

    folds: Sequence[Any]
    summary: Lines
    rows: Sequence[Array] = ()
    could_fold: bool = False  # whether --folds can take the place of the split
    in_own_units: Sequence[Dataset] = ()  # the folds, before their targets were standardised

    @property
    def data(self) -> Any:
        return self.folds[0]

    @property
    def from_file(self) -> bool:
        return isinstance(self.data, Dataset)

    @property
    def test_rows(self) -> int:
        return sum(map(len, self.rows)) if self.from_file else held_out_count(self.data)

    def pool(self, curves: Sequence[Curve]) -> Curve:
        return pooled(curves, list(map(len, self.rows))) if len(curves) > 1 else curves[0]

    def with_other_folds(self, first: Curve, run: Callable[..., Curve]) -> Curve:
        """The pooled curve. `run` takes a fold, and the first curve's `steps` and `lr`."""
        same = {} if first.loss else {"steps": first.steps, "lr": first.lr}
        return self.pool([first, *(run(fold, **same) for fold in self.folds[1:])])
