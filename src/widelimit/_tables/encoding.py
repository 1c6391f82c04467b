"""The fitted map from a user's columns and labels to a network's numbers, and back."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from widelimit._errors import RegimeWarning, warn
from widelimit._stored import Stored, reduced
from widelimit._tables.scaling import Scaling, held_in_words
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
        verbatim: The features in which spellings that differ in case or width are different values.
        units: For each feature that was written with a unit, its name, unit and decimal mark.
        groups: The names of the columns that group the rows.
    """

    names: tuple[str, ...]
    named: bool
    features: tuple[tuple[str, tuple[str, ...] | None], ...]
    as_written: tuple[str, ...]
    targets: tuple[str, ...]
    decimal: str | None
    na_values: tuple[str, ...] | None
    fills: bool
    verbatim: tuple[str, ...] = ()
    units: tuple[tuple[str, str, str], ...] = ()
    groups: tuple[str, ...] = ()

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
        fill: The values that replace missing ones: the training means, before any scaling.
        scalings: Those that were applied to the features, in order.
        target_shift, target_scale: The user's targets are shift + scale × the data set's.
        standard_targets: Whether those two were fitted to the training rows.
    """

    layout: Layout | None = None
    notes: tuple[tuple[str, str], ...] = ()
    scalings: tuple[Scaling, ...] = ()
    fill: Array | None = None
    target_shift: Array | float = 0.0
    target_scale: Array | float = 1.0
    standard_targets: bool = False

    def with_targets_rescaled(self, shift: Array, scale: Array) -> Encoding:
        """Return a copy that records that the targets y were replaced by (y − shift)/scale."""
        whole_shift = self.target_shift + self.target_scale * shift
        whole_scale = self.target_scale * scale
        return replace(
            self, target_shift=whole_shift, target_scale=whole_scale, standard_targets=True
        )

    def scaled(self, X: Array) -> Array:
        """Fill in any NaN of new rows if there is a `fill`, and apply the scalings."""
        if self.fill is not None:
            X = np.where(np.isnan(X), self.fill, X)
        for scaling in self.scalings:
            X, held = scaling.apply(X)
            if held:
                warn(RegimeWarning, f"In the new rows, {held_in_words(held)}.", "frame")
        return X

    def unscaled(self, X: Array) -> Array:
        for scaling in reversed(self.scalings):
            X = scaling.undo(X)
        return X

    def without_scaling(self) -> Encoding:
        return replace(
            self, scalings=(), target_shift=0.0, target_scale=1.0, standard_targets=False
        )
