"""The forecast scores of a PyTorch program."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from widelimit._results.cost import Cost
from widelimit._results.curve import as_frame, json_ready
from widelimit._results.grids import named_apart
from widelimit._stored import Stored
from widelimit._types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class Scores(Stored, Mapping[str, Array]):
    """What your `train` would report at the real width, as a mean over its random draws.

    `scores[name]` is an array with a value for each report.

    Attributes:
        error_bar: By name, half-widths that hold the real mean about 19 times in 20.
        stderr: By name, the part of that which is the runs' luck, as a standard error.
        width: The real width.
        cost: The time taken and the runs made, beside an estimate for one real run.
        notes: Sentences on what qualifies it, such as runs that stopped early.
        real: With `check=k`, the real model's first k reports, by name.
    """

    means: dict[str, Array]
    error_bar: dict[str, Array]
    stderr: dict[str, Array]
    width: int
    cost: Cost
    notes: tuple[str, ...] = ()
    real: dict[str, Array] = field(default_factory=dict)

    __eq__, __hash__ = object.__eq__, object.__hash__  # a mapping would compare its arrays

    def __post_init__(self) -> None:
        for arrays in self.means, self.error_bar, self.stderr, self.real:
            for array in arrays.values():
                array.flags.writeable = False

    def __getitem__(self, name: str) -> Array:
        if name not in self.means:
            raise KeyError(f"There is no score {name!r}. train reported {list(self.means)}.")
        return self.means[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.means)

    def __len__(self) -> int:
        return len(self.means)

    @property
    def reports(self) -> Array:
        """Their numbers, from 1."""
        return np.arange(1, len(next(iter(self.values()))) + 1)

    def __repr__(self) -> str:
        last = ", ".join(
            f"{name}={values[-1]:.3g} ± {self.error_bar[name][-1]:.2g}"
            for name, values in self.items()
        )
        heading = f"Scores(width {self.width}, at the last of {len(self.reports)} reports {last})"
        took = [f"It took {self.cost}."] if self.cost.seconds else []
        return "\n".join([heading, *took, *self.notes])

    def to_dict(self) -> dict[str, Any]:
        """Plain data for strict JSON."""
        names = "width", "error_bar", "stderr", "notes", "real"
        plain = {"scores": self.means} | {name: getattr(self, name) for name in names}
        return dict(json_ready(plain), cost=self.cost.to_dict())

    def to_frame(self) -> DataFrame:
        """A pandas data frame with a row for each report."""
        errors = {f"{name}_error_bar": values for name, values in self.error_bar.items()}
        errors |= {f"{name}_stderr": values for name, values in self.stderr.items()}
        numbers = named_apart({"report": self.reports}, self.means)
        return as_frame(numbers | self.means | named_apart(errors, self.means))

    def plot(
        self, ax: Axes | None = None, *, score: str | None = None, label: str | None = None
    ) -> Axes:
        """Draw one score with its error bar, by default all the losses. Reuse `ax` to overlay."""
        from widelimit._plots.scores import plot_scores

        return plot_scores(self, ax, score, label)
