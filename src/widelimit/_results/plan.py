"""What a forecast of a PyTorch program would start with."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from widelimit._results.adjustment import Adjustment
from widelimit._results.cost import runs_in_words, seconds_in_words
from widelimit._results.curve import as_frame
from widelimit._stored import Stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame


@dataclass(frozen=True, repr=False)
class Plan(Stored):
    """The first runs of a forecast, chosen by timing a few steps on this machine.

    Attributes:
        width: The real width.
        runs: How many runs of each width `forecast` would start with. That is the real width alone
            if copies would save nothing.
        share: Their time over that of one real run.
        step_seconds: The time of one step, at each of those widths and at the real one.
        adjustments: The places that depend on the width, each with its `file`, `line` and
            `description`.
    """

    width: int
    runs: dict[int, int]
    share: float
    step_seconds: dict[int, float]
    adjustments: tuple[Adjustment, ...]

    def __repr__(self) -> str:
        step = seconds_in_words(self.step_seconds[self.width])
        lines = [f"Plan for width {self.width}, where a step takes about {step}."]
        if self.width in self.runs:
            lines.append("Copies would save nothing, so forecast would train the real model once.")
        else:
            lines.append(
                f"forecast would start with {runs_in_words(self.runs)}, which take about "
                f"{100 * self.share:.2g}% of one real run's time."
            )
        if not self.adjustments:
            return "\n".join([*lines, "Nothing in the code needs adjusting to the width."])
        places = [f"  {each}" for each in self.adjustments]
        return "\n".join([*lines, "Copies are adjusted at:", *places])

    def to_dict(self) -> dict[str, Any]:
        """Plain data for strict JSON, whose keys are text."""
        return {
            "width": self.width,
            "runs": {str(width): count for width, count in self.runs.items()},
            "share": self.share,
            "step_seconds": {str(width): each for width, each in self.step_seconds.items()},
            "adjustments": [each._asdict() for each in self.adjustments],
        }

    def to_frame(self) -> DataFrame:
        """A pandas data frame with a row for each width."""
        widths = list(self.step_seconds)
        runs = [self.runs.get(width, 0) for width in widths]
        seconds = list(self.step_seconds.values())
        return as_frame({"width": widths, "runs": runs, "step_seconds": seconds})

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the time of a step against the width."""
        from widelimit._plots.scores import plot_plan

        return plot_plan(self, ax)
