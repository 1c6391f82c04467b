"""The fitted map from a user's columns and labels to a network's numbers, and back."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from widelimit._stored import Stored, reduced
from widelimit._types import Array


class Layout(NamedTuple):
    """How a table's columns became features.

    Attributes:
        names: The names of all the table's columns, whether they are used or not.
        named: Whether the table named its columns. If not, `names` holds their numbers.
        features: The name of each feature column, with its categories, or with None if it is
            numeric. The category "" is that of missing values.
        as_written: The features whose categories are text, even where they look like numbers.
        targets: The names of the target columns.
        decimal, na_values: The decimal mark and the marks for missing values, for parsing new rows.
        fills: Whether missing values are filled in with the training means.
    """

    names: tuple[str, ...]
    named: bool
    features: tuple[tuple[str, tuple[str, ...] | None], ...]
    as_written: tuple[str, ...]
    targets: tuple[str, ...]
    decimal: str | None
    na_values: tuple[str, ...] | None
    fills: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced(self, *self)

    def spans(self) -> dict[str, slice]:
        """Return the slice of X's columns that each feature occupies."""
        widths = (len(known) if known else 1 for _, known in self.features)
        stops = np.cumsum([0, *widths]).tolist()
        return {name: slice(*stops[i : i + 2]) for i, (name, _) in enumerate(self.features)}


@dataclass(frozen=True, eq=False)
class Encoding(Stored):
    """A record of how a `Dataset` transformed its rows, so that new rows can be treated alike.

    Attributes:
        layout: How columns became features, if the rows came from a table.
        notes: Pairs (heading, text) that say how that table was read. A heading may be empty.
        scalings: The triples (shift, span, spread) that were applied, in order. Each takes x to (x
            − shift)/span/spread. The divisor is split in two so that computing the variance cannot
            overflow or underflow.
        fill: The values that replace missing ones: the training means, after the scalings.
        target_shift, target_scale: The user's targets are shift + scale × the data set's.
        sentinels: Pairs (number, column) for the numbers that may stand for a missing value.
    """

    layout: Layout | None = None
    notes: tuple[tuple[str, str], ...] = ()
    scalings: tuple[tuple[Array, Array, Array], ...] = ()
    fill: Array | None = None
    target_shift: Array | float = 0.0
    target_scale: Array | float = 1.0
    sentinels: tuple[tuple[float, str], ...] = ()

    def rescaled(self, shift: Array, span: Array, spread: Array) -> Encoding:
        """Return a copy that records one more scaling of the features."""
        fill = None if self.fill is None else (self.fill - shift) / span / spread
        added = ((shift, span, spread),)
        return replace(self, scalings=self.scalings + added, fill=fill)

    def with_targets_rescaled(self, shift: Array, scale: Array) -> Encoding:
        """Return a copy that records that the targets y were replaced by (y − shift)/scale."""
        whole_shift = self.target_shift + self.target_scale * shift
        return replace(self, target_shift=whole_shift, target_scale=self.target_scale * scale)

    def scaled(self, X: Array) -> Array:
        """Apply the scalings to unscaled features, and fill in any NaN if there is a `fill`."""
        for shift, span, spread in self.scalings:
            X = (X - shift) / span / spread
        return X if self.fill is None else np.where(np.isnan(X), self.fill, X)
