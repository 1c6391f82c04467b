"""The forecast scores of a PyTorch program, and a ranking of such programs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from widelimit._errors import DivergenceError
from widelimit._results.cost import Cost
from widelimit._results.curve import as_frame, json_ready
from widelimit._stored import Stored
from widelimit._types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
        return "\n".join([heading, f"It took {self.cost}.", *self.notes])

    def to_dict(self) -> dict[str, Any]:
        """Plain data for strict JSON."""
        names = "width", "error_bar", "stderr", "notes", "real"
        plain = {"scores": self.means} | {name: getattr(self, name) for name in names}
        return dict(json_ready(plain), cost=self.cost.to_dict())

    def to_frame(self) -> Any:
        """A pandas data frame with a row for each report."""
        columns = {"report": self.reports} | self.means
        columns |= {f"{name}_error_bar": values for name, values in self.error_bar.items()}
        return as_frame(
            columns | {f"{name}_stderr": values for name, values in self.stderr.items()}
        )

    def plot(
        self, ax: Axes | None = None, *, score: str | None = None, label: str | None = None
    ) -> Axes:
        """Draw one score with its error bar, by default all the losses. Reuse `ax` to overlay."""
        from widelimit._plots.scores import plot_scores

        return plot_scores(self, ax, score, label)


@dataclass(frozen=True, eq=False)
class GridCandidate(Stored):
    """One point of the grid.

    Attributes:
        params: Its value for each key of the grid.
        scores: Its forecast, or None if it diverged.
        dropped: Whether the search left it early, so that its scores are rougher than `forecast`'s.
    """

    params: dict[str, Any]
    scores: Scores | None = field(repr=False)
    dropped: bool = False

    @property
    def diverged(self) -> bool:
        return self.scores is None


def _plain(value: Any) -> Any:
    """A value of the grid as JSON can hold it. Classes and functions become their names."""
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if value is None or isinstance(value, str | int | float | np.generic):
        return json_ready(value)
    return getattr(value, "__name__", None) or repr(value)


@dataclass(frozen=True, eq=False, repr=False)
class GridRanking(Stored):
    """Candidates by the best report of `score`, best first. Iterate over it, or index it.

    Attributes:
        notes: Sentences on what qualifies the winner: an edge of the grid or of stability, and
            rivals that cannot be told from it.
        cost: The time and the runs of the whole search, beside one real run of the best.
    """

    candidates: tuple[GridCandidate, ...]
    score: str
    maximize: bool
    notes: tuple[str, ...] = ()
    cost: Cost | None = None

    def __iter__(self) -> Iterator[GridCandidate]:
        return iter(self.candidates)

    def __len__(self) -> int:
        return len(self.candidates)

    def __getitem__(self, index: Any) -> Any:
        return self.candidates[index]

    @property
    def best(self) -> GridCandidate:
        if self.candidates[0].diverged:
            raise DivergenceError("Every candidate diverged. Try lower rates.", argument="grid")
        return self.candidates[0]

    def _summary(self, candidate: GridCandidate) -> dict[str, Any]:
        row: dict[str, Any] = dict.fromkeys((self.score, "error_bar", "best_report"))
        if (scores := candidate.scores) is not None:
            place = int((np.argmax if self.maximize else np.argmin)(scores[self.score]))
            found = float(scores[self.score][place]), float(scores.error_bar[self.score][place])
            row = dict(zip(row, (*found, place + 1), strict=True))
        return row | {"diverged": candidate.diverged, "dropped": candidate.dropped}

    def __repr__(self) -> str:
        first, found = self.candidates[0], "all diverged"
        if not first.diverged:
            found = f"best {first.params}, {self.score}={self._summary(first)[self.score]:.3g}"
        return "\n".join([f"GridRanking({len(self)} candidates, {found})", *self.notes])

    def to_frame(self) -> Any:
        """A pandas data frame with a row for each candidate, scored at its best report."""
        rows = [each.params | self._summary(each) for each in self]
        return as_frame({name: [row[name] for row in rows] for name in rows[0]})

    def to_dict(self) -> dict[str, Any]:
        """Plain data for strict JSON."""
        candidates = [
            {"params": {key: _plain(value) for key, value in each.params.items()}}
            | self._summary(each)
            | {"scores": None if each.scores is None else each.scores.to_dict()}
            for each in self
        ]
        plain = {"score": self.score, "maximize": self.maximize, "notes": list(self.notes)}
        return plain | {"cost": self.cost and self.cost.to_dict(), "candidates": candidates}

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each candidate's best score, with its error bar, best at the top."""
        from widelimit._plots.scores import plot_grid_ranking

        return plot_grid_ranking(self.to_dict(), ax)
