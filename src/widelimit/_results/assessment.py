"""A network's test score beside simple baselines, with a verdict and cautions."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from widelimit._results.curve import as_frame, json_ready
from widelimit._results.margins import Score
from widelimit._stored import Stored
from widelimit._wording import Lines, as_summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Assessment(Stored):
    """Whether a network is worth it on some data. Printing it gives the summary.

    Attributes:
        network: The network that is judged, and how it is trained, in words.
        metric: "test_error" for classes, and otherwise "test_loss".
        score, margin: That score at the step with the least test loss, and a half-width that holds
            about 19 times in 20. Each half of the test rows is scored at the step, and on the
            curve, that the other half chose. Without test labels they are None, as is the verdict.
        margin_covers: The causes of error that `margin` allows for, in words.
        baseline, baseline_margin: By name, the same score of each simple model, in the curve's
            units, and its half-width.
        verdict: Which baselines the network beats, and whether its lead is within the margin.
        cautions: Sentences on why the scores may mislead, such as a leak.
        notes: Sentences on baselines that were left out.
    """

    network: str
    metric: str
    score: float | None
    margin: float | None
    margin_covers: str
    baseline: dict[str, float]
    baseline_margin: dict[str, float]
    verdict: str | None
    cautions: tuple[str, ...]
    notes: tuple[str, ...] = ()

    def _shown(self, value: float, margin: float) -> str:
        return str(Score(value, margin, self.metric == "test_error"))

    def lines(self) -> Lines:
        """The summary below the network's own score, as pairs of a heading and a text."""
        lines = []
        if self.verdict:
            listed = ", ".join(
                f"{self._shown(value, self.baseline_margin[name])} for {name}"
                for name, value in self.baseline.items()
            )
            text = ". ".join([f"{self.metric.replace('_', ' ')} {listed}", *self.notes])
            lines += [("baseline", text), ("verdict", self.verdict)]
        if self.margin_covers:
            lines.append(
                ("margins", f"± holds about 19 times in 20, and covers {self.margin_covers}")
            )
        return lines + [("caution", text) for text in self.cautions]

    def __repr__(self) -> str:
        lines = [("network", self.network)]
        if self.score is not None and self.margin is not None:
            shown = self._shown(self.score, self.margin)
            lines.append(("best", f"{self.metric.replace('_', ' ')} {shown}"))
        return as_summary(lines + self.lines())

    def to_dict(self) -> dict[str, Any]:
        """Every field as plain data for strict JSON."""
        return {each.name: json_ready(getattr(self, each.name)) for each in fields(self)}

    def to_frame(self) -> Any:
        """A pandas data frame with a row for the network and for each baseline."""
        columns = {
            "model": ["the network", *self.baseline],
            self.metric: [self.score, *self.baseline.values()],
            "margin": [self.margin, *self.baseline_margin.values()],
        }
        return as_frame(columns)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the network's score and the baselines', with their margins."""
        from widelimit._plots.assessment import plot_assessment

        return plot_assessment(self, ax)
