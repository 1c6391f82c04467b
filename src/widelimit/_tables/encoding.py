"""The fitted map from a user's columns and labels to a network's numbers, and back."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from widelimit._stored import Stored
from widelimit._types import Array


class Layout(NamedTuple):
    """How a table's columns became features.

    Attributes:
        names: Of all its columns, which are their numbers unless it is `named`.
        features: Each with its categories, or with None if it is a number.
        as_written: The features whose categories are text, even where they look like numbers.
        fills: Whether missing values take the training means.
    """

    names: tuple[str, ...]
    named: bool
    features: tuple[tuple[str, tuple[str, ...] | None], ...]
    as_written: tuple[str, ...]
    targets: tuple[str, ...]
    decimal: str | None
    na_values: tuple[str, ...] | None
    fills: bool

    def spans(self) -> dict[str, slice]:
        """Where each feature's columns lie in X."""
        stops = np.cumsum([0, *(len(known or " ") for _, known in self.features)]).tolist()
        return {name: slice(*stops[i : i + 2]) for i, (name, _) in enumerate(self.features)}


@dataclass(frozen=True, eq=False)
class Encoding(Stored):
    """What a `Dataset` has done to its rows.

    Attributes:
        layout: If they came from a table.
        notes: Of how that was read, each with a heading or none.
        scalings: Each takes x to (x − shift)/span/spread. Two divisors keep the squares in range.
        fill: The training means, after those.
        target_shift, target_scale: The user's targets are shift + scale × the data set's.
    """

    layout: Layout | None = None
    notes: tuple[tuple[str, str], ...] = ()
    scalings: tuple[tuple[Array, Array, Array], ...] = ()
    fill: Array | None = None
    target_shift: Array | float = 0.0
    target_scale: Array | float = 1.0

    def rescaled(self, shift: Array, span: Array, spread: Array) -> Encoding:
        fill = None if self.fill is None else (self.fill - shift) / span / spread
        return replace(self, scalings=(*self.scalings, (shift, span, spread)), fill=fill)

    def with_targets_rescaled(self, shift: Array, scale: Array) -> Encoding:
        whole_shift = self.target_shift + self.target_scale * shift
        return replace(self, target_shift=whole_shift, target_scale=self.target_scale * scale)

    def scaled(self, X: Array) -> Array:
        """Of features as they were first encoded, which may have NaN for a missing value."""
        for shift, span, spread in self.scalings:
            X = (X - shift) / span / spread
        return X if self.fill is None else np.where(np.isnan(X), self.fill, X)
