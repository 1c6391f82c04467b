"""The one loop that adds runs: the planner names them, the runner makes them, the estimator reads
them, and so on until the planner is content.
"""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

from widelimit._copies.timer import Timer
from widelimit._errors import DivergenceError
from widelimit._results.cost import runs_in_words
from widelimit._runtime import log
from widelimit._runtime.config import settings, using
from widelimit._runtime.progress import work_progress
from widelimit._runtime.threads import OutOfTime
from widelimit._types import Array

Scores = dict[str, Array]  # of one run, by name, each with a value for every report
Estimate = TypeVar("Estimate")


class Run(NamedTuple):
    """One training of a copy. Runs of one `number` share their random draws where they can."""

    width: int
    number: int


class Batch(NamedTuple):
    """The runs that a planner asks for next. They can be made in parallel.

    Attributes:
        reason: For the log.
        most: The most that all the runs are expected to cost in the end, for the progress bar.
    """

    runs: Sequence[Run]
    reason: str
    most: float = 0.0


class Runner(Protocol):
    """What trains the copies for an `Experiment`, and knows what that costs."""

    def cost(self, runs: Collection[Run]) -> float:
        """The arithmetic of these runs. It depends on neither the machine nor the clock."""

    def run(self, wanted: Sequence[Run]) -> Iterable[tuple[Run, Scores | DivergenceError]]:
        """Train these runs, and yield each with its scores, in any order."""

    def trial(self) -> float:
        """Train for a few steps, to be timed, and return their cost."""


@dataclass(frozen=True)
class History(Generic[Estimate]):
    """All that a planner may know.

    Attributes:
        done: The runs that have scores.
        diverged: The runs that have none.
        estimate: What the estimator makes of the scores, or None if they are too few.
        affordable: The cost of the runs that would still fit in the time allowed.
    """

    done: Collection[Run] = ()
    diverged: Collection[Run] = ()
    estimate: Estimate | None = None
    affordable: float = math.inf


def counts_by_width(runs: Iterable[Run]) -> dict[int, int]:
    """How many runs there are of each width, from the narrowest."""
    return dict(sorted(Counter(run.width for run in runs).items()))


def scores_of_width(scores: Mapping[Run, Scores], width: int) -> list[Scores]:
    """Return the scores of the runs of one width, ordered by run number."""
    return [scores[run] for run in sorted(scores) if run.width == width]


class Experiment(Generic[Estimate]):
    """The runs made so far, and what the estimator makes of them.

    A copy can diverge where a wider network would not. So the estimator sees only the copies that
    are wider than any that diverged.
    """

    def __init__(
        self,
        runner: Runner,
        estimator: Callable[[Mapping[Run, Scores]], Estimate | None],
        timer: Timer,
    ) -> None:
        self._runner, self._estimator, self._timer = runner, estimator, timer
        self.scores: dict[Run, Scores] = {}
        self.diverged: dict[Run, DivergenceError] = {}
        self.estimate: Estimate | None = None
        self.seconds = 0.0

    @property
    def counts(self) -> dict[int, int]:
        return counts_by_width([*self.scores, *self.diverged])

    def make_first(self, run: Run) -> None:
        """Make a run before any plan, for a runner that learns from it what runs cost."""
        log.info("Runs: 1 of width %s, to learn what runs cost", run.width)
        self._make([run], self._timer.deadline)
        if not self.counts:
            raise self._timer.too_short(
                f"one copy of width {run.width} takes longer, and a forecast needs at least three"
            )

    def _make(self, runs: Sequence[Run], deadline: float | None) -> None:
        start = time.perf_counter()
        try:
            with using(settings()._replace(deadline=deadline)):
                for run, outcome in self._runner.run(runs):
                    if isinstance(outcome, DivergenceError):
                        log.info("A run of width %s diverged", run.width)
                        self.diverged[run] = outcome
                    else:
                        self.scores[run] = outcome
        except OutOfTime:
            log.info("The time is up")
        seconds = time.perf_counter() - start
        self.seconds += seconds
        # Runs that ended early would make the speed look low, so they are only a last resort.
        finished = [run for run in runs if run in self.scores]
        if len(finished) == len(runs) or (finished and not self._timer.knows_speed):
            self._timer.record(self._runner.cost(finished), seconds)

    def follow(
        self, planner: Callable[[History[Estimate]], Batch | None], time_share: float = 1.0
    ) -> Estimate:
        """Make the runs that the planner asks for. It may be called again with another planner.

        Args:
            time_share: Of the time that is left, if other experiments are waiting for the rest.

        Raises:
            DivergenceError: That of the widest copy, if no estimate could be made.
        """
        timer, cost = self._timer, self._runner.cost
        if timer.limit is not None:
            timer.try_out(self._runner.trial)
        with work_progress("Forecast") as bar:
            while True:
                affordable = time_share * timer.affordable()
                batch = planner(
                    History([*self.scores], [*self.diverged], self.estimate, affordable)
                )
                if batch is None:
                    break
                if self.estimate is None:
                    timer.require(cost(batch.runs), "even the roughest forecast")
                log.info("Runs: %s, %s", runs_in_words(counts_by_width(batch.runs)), batch.reason)
                spent = cost([*self.scores, *self.diverged])
                bar.show(spent, max(batch.most, spent + cost(batch.runs)))
                # A first estimate may come late, since there is nothing else to return.
                self._make(batch.runs, None if self.estimate is None else timer.deadline)
                unstable = max((run.width for run in self.diverged), default=0)
                self.estimate = self._estimator(
                    {run: own for run, own in self.scores.items() if run.width > unstable}
                )
                if time_share < 1 and timer.limit is not None and self.estimate is not None:
                    break  # its share of the time went into that batch
        if self.estimate is None:
            raise self.diverged[max(self.diverged)]
        return self.estimate
