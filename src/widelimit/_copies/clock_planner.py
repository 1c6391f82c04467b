"""The planner whose prices are seconds, for programs whose overhead arithmetic does not show.

For the same time, wider copies give a better forecast than repeats do. So it starts with one run at
each of three widths, or two if a third would be dear. It then widens as far as the budget allows,
and spends what is left on repeats.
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
# The first runs leave out a width if they would take more than this share. An estimate is poor if
# the deviation from a bend in its trend is above this share of the score.
DEAR_SHARE, POOR_ABOVE = 0.3, 0.035
QUICK_SECONDS = 2.0  # that any forecast may take, however short the real run is
# Far wider models do not need more than this many runs of a middling width, or else this share.
AMPLE_RUNS, MIDDLING_WIDTH, AMPLE_SHARE = 20, 128, 0.01
NEARLY_FREE = 1.2  # wider copies are taken in any case if they cost no more than this factor
NO_SAVING = 0.8  # of one real run, from which copies are not worth their error
MOST_REAL_RUNS = 1.4  # a forecast turns to the real model only while it can end within this many
WIDEN_ABOVE = 0.018  # the standard deviation from a bend in the trend, as a share of the score


def _ample(widths: Sequence[int], real: int, seconds: Callable[[int], float]) -> float:
    middling = min(widths, key=lambda each: abs(math.log(each / MIDDLING_WIDTH)))
    return max(AMPLE_RUNS * seconds(middling), AMPLE_SHARE * seconds(real))


def _thinned(widths: Sequence[int], seconds: Callable[[int], float], allowed: float) -> list[int]:
    """Return these widths, or if they take too long, leave out one of the last two."""
    *kept, middle, widest = widths
    for choice in ([*kept, middle, widest], [*kept, widest]):
        if sum(map(seconds, choice)) <= allowed:
            return choice
    return [*kept, middle]


def first_widths(widths: Sequence[int], real: int, seconds: Callable[[int], float]) -> list[int]:
    """Return the widths to start with: two or three, or the real one if they would save nothing.

    Args:
        widths: Those that can be trained, ascending. The last is the real one, if that fits.
        seconds: The time of a width's run, or of one of its steps, since only ratios count.
    """
    copies = [width for width in widths if width != real]
    if len(copies) < FIRST_WIDTHS:
        return [real] if real in widths else copies
    choices = [copies[k : k + FIRST_WIDTHS] for k in range(len(copies) - FIRST_WIDTHS + 1)]
    costs = [sum(map(seconds, choice)) for choice in choices]
    budget = min(FIRST_SHARE * seconds(real), _ample(copies, real, seconds) / 2)
    budget = max(budget, NEARLY_FREE * min(costs))
    three = [choice for choice, cost in zip(choices, costs, strict=True) if cost <= budget][-1]
    if real in widths and min(costs) > NO_SAVING * seconds(real):
        three = _thinned(three, seconds, 0)
        return three if sum(map(seconds, three)) <= DEAR_SHARE * seconds(real) else [real]
    return _thinned(three, seconds, DEAR_SHARE * seconds(real))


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
        return max(min(share, _ample(self.widths, self.real_width, self._seconds)), QUICK_SECONDS)

    def _saves_nothing(self, seconds: float) -> bool:
        """Whether to turn to the real model, when copies need this much more time."""
        real = self._seconds(self.real_width)
        return (
            self.real_width in self.widths
            and (seconds > NO_SAVING * real or self.spent + seconds > QUICK_SECONDS)
            and self.spent + seconds > NO_SAVING * real
            and self.spent + real <= max(MOST_REAL_RUNS * real, QUICK_SECONDS)
        )

    def _missing_first_runs(self, history: History[Uncertainty]) -> Batch | None:
        done = counts_by_width(history.done)
        span = (width for width in self.widths if self.first[0] <= width <= self.first[-1])
        missing = [width for width in span if width not in done]
        if len(done) >= 2 or not missing:
            return None
        real = self._seconds(self.real_width)
        if len(missing) > 1:
            allowed = max(DEAR_SHARE * real, self._budget()) - self.spent
            missing = _thinned(missing, self._seconds, allowed)
        left = sum(map(self._seconds, missing))
        if left > history.affordable:  # the cheapest others then stand in
            others = [width for width in self.widths if width not in (*done, self.real_width)]
            missing = others[: FIRST_WIDTHS - len(done)] or missing
            if sum(map(self._seconds, missing)) > history.affordable:
                if history.estimate:
                    return None
                missing = missing[:1]
        elif self._saves_nothing(left) and real <= history.affordable:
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

    def _third_width(self, done: Collection[int], allowed: float) -> Batch | None:
        """Return a run at the next wider width, or else at one between the two that were run."""
        others = [each for each in self.widths if min(done) < each < self.real_width]
        between = [each for each in others if each < max(done)]
        wider = [each for each in others if each > max(done)]
        for width in (*wider[:1], *between[-1:]):
            if self._seconds(width) <= allowed:
                return Batch([Run(width, 0)], "to see whether the trend bends", self._budget())
        return None

    def __call__(self, history: History[Uncertainty]) -> Batch | None:
        tried = {run.width for run in (*history.done, *history.diverged)}
        if self.real_width in tried and (history.diverged or len(tried) <= FIRST_WIDTHS):
            return None
        budget, found = self._budget(), history.estimate
        left = min(budget - self.spent, history.affordable)
        unstable = max((run.width for run in history.diverged), default=0)
        done = counts_by_width(run for run in history.done if run.width > unstable)
        if not unstable and (batch := self._missing_first_runs(history)):
            return batch
        if found is None:
            return self._beyond_divergence(unstable, done, left)
        if len(done) == 2:
            most = NO_SAVING * self._seconds(self.real_width) - self.spent
            allowed = max(left, min(most, history.affordable)) if found.bend > POOR_ABOVE else left
            if batch := self._third_width(done, allowed):
                return batch
        narrowest = min(done)
        if max(done.values()) == 1 and self._seconds(narrowest) <= left:
            return Batch([Run(narrowest, 1)], "to see how runs scatter", budget)
        wider = next((width for width in self.widths if width > max(done)), None)
        enough = POOR_ABOVE if wider == self.real_width else WIDEN_ABOVE
        if wider and found.bend > enough and self._seconds(wider) <= left:
            reason = f"since a bend in the trend may be worth {found.bend:.1%}"
            return Batch([Run(wider, 0)], reason, budget)
        done.pop(self.real_width, None)  # the real model is never trained twice

        def missing(counts: Mapping[int, int]) -> list[Run]:
            return sorted(set(runs_of(counts)).difference(history.done))

        counts, reason = repeats(
            done, found, None, self.cost, lambda counts: self.cost(missing(counts)) <= left
        )
        return Batch(missing(counts), reason, budget) if counts != done else None
