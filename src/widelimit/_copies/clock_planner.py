"""The planner whose prices are seconds, for programs whose overhead arithmetic does not show.

For the same time, wider copies give a better forecast than repeats do. So it starts with one run at
each of three widths, widens as far as the budget allows, and spends what is left on repeats.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from widelimit._copies.experiment import Batch, History, Price
from widelimit._copies.planner import SURELY_UNSTABLE, Uncertainty, repeats, runs_of
from widelimit._copies.records import Run, counts_by_width

FIRST_WIDTHS = 3
# Shares of one real run: for the first runs, for all the runs, and for those of a short program, as
# long as that is within these seconds.
FIRST_SHARE, LONG_SHARE, SHORT_SHARE, SHORT_SECONDS = 0.25, 0.2, 0.8, 10.0
# Far wider models do not need more than this many runs of a middling width, or else this share.
AMPLE_RUNS, MIDDLING_WIDTH, AMPLE_SHARE = 20, 128, 0.01
NEARLY_FREE = 1.2  # wider copies are taken in any case if they cost no more than this factor
NO_SAVING = 0.8  # of one real run, from which copies are not worth their error
# A forecast turns to the real model only while it can end within this many real runs, or seconds.
MOST_REAL_RUNS, MOST_SECONDS = 1.4, 2.5
WIDEN_ABOVE = 0.018  # the standard deviation from a bend in the trend, as a share of the score


def _ample(widths: Sequence[int], real: int, seconds: Callable[[int], float]) -> float:
    middling = min(widths, key=lambda each: abs(math.log(each / MIDDLING_WIDTH)))
    return max(AMPLE_RUNS * seconds(middling), AMPLE_SHARE * seconds(real))


def first_widths(widths: Sequence[int], real: int, seconds: Callable[[int], float]) -> list[int]:
    """Return the widths to start with: three in a row, or the real one if they would save nothing.

    Args:
        widths: Those that can be trained, ascending. The last is the real one, if that fits.
        seconds: The time of a width's run, or of one of its steps, since only ratios count.
    """
    copies = [width for width in widths if width != real]
    if len(copies) < FIRST_WIDTHS:
        return [real] if real in widths else copies
    choices = [copies[k : k + FIRST_WIDTHS] for k in range(len(copies) - FIRST_WIDTHS + 1)]
    costs = [sum(map(seconds, choice)) for choice in choices]
    if real in widths and min(costs) > NO_SAVING * seconds(real):
        return [real]
    budget = min(FIRST_SHARE * seconds(real), _ample(copies, real, seconds) / 2)
    budget = max(budget, NEARLY_FREE * min(costs))
    return [choice for choice, cost in zip(choices, costs, strict=True) if cost <= budget][-1]


@dataclass(frozen=True)
class ClockPlanner:
    """A pure function from the runs so far to the next ones, or to None when there are enough.

    Attributes:
        widths: Those that can be trained, ascending. The last is the real one, if that fits.
        cost: The seconds of some runs.
        spent: The seconds of all the records, with what was timed and traced before their runs.
        first: The widths that the first timings chose.
    """

    widths: Sequence[int]
    real_width: int
    cost: Price
    spent: float
    first: Sequence[int]

    def _seconds(self, width: int) -> float:
        return self.cost([Run(width, 0)])

    def _budget(self) -> float:
        real = self._seconds(self.real_width)
        share = max(LONG_SHARE * real, min(SHORT_SHARE * real, SHORT_SECONDS))
        return min(share, max(_ample(self.widths, self.real_width, self._seconds), MOST_SECONDS))

    def _missing_first_runs(self, history: History[Uncertainty]) -> Batch | None:
        done = counts_by_width(history.done)
        missing = [width for width in self.first if width not in done]
        if len(done) >= FIRST_WIDTHS or not missing:
            return None
        left, real = sum(map(self._seconds, missing)), self._seconds(self.real_width)
        if left > history.affordable:  # the cheapest others then stand in
            others = [width for width in self.widths if width not in (*done, self.real_width)]
            missing = others[: FIRST_WIDTHS - len(done)] or missing
            if sum(map(self._seconds, missing)) > history.affordable:
                if history.estimate:
                    return None
                missing = missing[:1]
        elif (
            self.real_width in self.widths
            and self.spent + left > NO_SAVING * real
            and self.spent + real <= max(MOST_REAL_RUNS * real, MOST_SECONDS)
            and real <= history.affordable
        ):
            return Batch([Run(self.real_width, 0)], "since copies would save nothing")
        return Batch(runs_of(dict.fromkeys(missing, 1)), "for a first trend", self._budget())

    def _beyond_divergence(self, unstable: int, done: Collection[int], left: float) -> Batch | None:
        """Return the fewest runs that give an estimate, at widths above any that diverged."""
        widths = [width for width in self.widths if width > unstable][:2]
        if self.real_width in widths:
            widths = [self.real_width]
        runs = [Run(width, 0) for width in widths if width not in done]
        if not runs or (unstable >= SURELY_UNSTABLE and self.cost(runs) > left):
            return None
        return Batch(runs, f"since a copy of width {unstable} diverged")

    def __call__(self, history: History[Uncertainty]) -> Batch | None:
        if any(run.width == self.real_width for run in (*history.done, *history.diverged)):
            return None
        budget, found = self._budget(), history.estimate
        left = min(budget - self.spent, history.affordable)
        unstable = max((run.width for run in history.diverged), default=0)
        done = counts_by_width(run for run in history.done if run.width > unstable)
        if not unstable and (batch := self._missing_first_runs(history)):
            return batch
        if found is None:
            return self._beyond_divergence(unstable, done, left)
        narrowest = min(done)
        if max(done.values()) == 1 and self._seconds(narrowest) <= left:
            return Batch([Run(narrowest, 1)], "to see how runs scatter", budget)
        wider = [width for width in self.widths if max(done) < width < self.real_width]
        if wider and found.bend > WIDEN_ABOVE and self._seconds(wider[0]) <= left:
            reason = f"since a bend in the trend may be worth {found.bend:.1%}"
            return Batch([Run(wider[0], 0)], reason, budget)

        def missing(counts: Mapping[int, int]) -> list[Run]:
            return sorted(set(runs_of(counts)).difference(history.done))

        counts, reason = repeats(
            done, found, None, self.cost, lambda counts: self.cost(missing(counts)) <= left
        )
        return Batch(missing(counts), reason, budget) if counts != done else None
