"""The one loop that adds runs: the planner names them, the runner makes them, the estimator reads
them, and so on until the planner is content.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from widelimit._runtime.log import log
from widelimit._types import Array

Scores = dict[str, Array]  # of one run, by name, each with a value for every report
Estimate = TypeVar("Estimate")


class Run(NamedTuple):
    """One training of a copy. Runs of one `number` share their random draws where they can."""

    width: int
    number: int


class Batch(NamedTuple):
    """Runs that can be made side by side, and the reason for them, which is logged."""

    runs: Sequence[Run]
    reason: str


class Runner(Protocol):
    def run(self, wanted: Sequence[Run]) -> Iterable[tuple[Run, Scores]]:
        """Train these runs, and yield each with its scores, in any order."""


def counts_by_width(runs: Iterable[Run]) -> dict[int, int]:
    """How many runs there are of each width, from the narrowest."""
    return dict(sorted(Counter(run.width for run in runs).items()))


def runs_in_words(counts: Mapping[int, int]) -> str:
    """
    >>> runs_in_words({64: 3, 128: 1})
    '3 of width 64, 1 of width 128'
    """
    return ", ".join(f"{count} of width {width}" for width, count in counts.items())


def scores_of_width(scores: Mapping[Run, Scores], width: int) -> list[Scores]:
    """In the order of their numbers."""
    return [scores[run] for run in sorted(scores) if run.width == width]


class Experiment(Generic[Estimate]):
    """The runs made so far, and what the estimator makes of them."""

    def __init__(
        self, runner: Runner, estimator: Callable[[Mapping[Run, Scores]], Estimate]
    ) -> None:
        self._runner, self._estimator = runner, estimator
        self.scores: dict[Run, Scores] = {}
        self.estimate: Estimate | None = None

    def follow(
        self, planner: Callable[[Collection[Run], Estimate | None], Batch | None]
    ) -> Estimate:
        """Make the runs that the planner asks for. It may be called again with another planner."""
        while batch := planner(self.scores.keys(), self.estimate):
            log.info("Runs: %s, %s", runs_in_words(counts_by_width(batch.runs)), batch.reason)
            self.scores.update(self._runner.run(batch.runs))
            self.estimate = self._estimator(self.scores)
        assert self.estimate is not None, "a planner must ask for some runs at first"
        return self.estimate
