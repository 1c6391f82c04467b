"""Which widths to train, and how often.

The planner settles the widths first, and then adds repeats. It never discards a run. Its budgets
are counted in arithmetic and not in time, so that a seed gives one answer on any machine.
`clock_planner.py` has the one that counts time.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from widelimit._copies.experiment import Batch, History, Price
from widelimit._copies.records import Run, counts_by_width
from widelimit._copies.repeats import DEFAULT_RTOL

# A budget is a share of one real run, or SMALL_BUDGET if that is more, which is about two seconds
# on two cores. The larger share is for the first runs, and for an estimate that is still poor.
USUAL_SHARE, LARGEST_SHARE, SMALL_BUDGET = 0.02, 0.4, 1.8e11
POOR_ABOVE = 0.05  # the standard deviation from a bend in the trend, as a share of the score

# The first runs, by width from the narrowest: the best of these that the budget allows.
FIRST_COUNTS = (2, 1), (2, 1, 1), (3, 2, 1)
FIRST_WIDEST = 256
FEWEST_REAL_RUNS = 3
# A few runs can agree by chance, and end a forecast too soon. So the first runs are multiplied by
# the largest of these factors that keeps them within this share of the usual budget.
CHEAP_FACTORS, CHEAP_SHARE = (4, 2), 0.25
WIDEN_ABOVE = 0.025  # the standard deviation from a bend in the trend, as a share of the score
BEND_OVER_NOISE = 0.7  # and in standard errors, below which repeats gain more than width
ENOUGH_PRECISION = 0.3  # a standard error, in standard deviations of one run
SURELY_UNSTABLE = 256  # if a copy this wide diverges, the real network is taken to diverge too
MOST_RUNS = 4096  # of one width


class Uncertainty(NamedTuple):
    """What the planner reads of an estimate. The first three are shares of the score.

    Attributes:
        stderr: The standard error from the runs' luck.
        deviation: The standard deviation of one run.
        bend: The standard deviation that is allowed for a bend in the trend with width.
        own_share: Of a run's variance, the part that runs of the same number do not share.
    """

    stderr: float
    deviation: float
    bend: float
    own_share: float


def runs_of(counts: Mapping[int, int]) -> list[Run]:
    return [Run(width, number) for width, count in counts.items() for number in range(count)]


def repeats(
    done: Mapping[int, int],
    found: Uncertainty,
    rtol: float | None,
    cost: Price,
    fits: Callable[[Mapping[int, int]], bool],
) -> tuple[dict[int, int], str]:
    """Add runs where they remove the most variance for their cost. Return the counts, and why.

    The luck that runs of one number share is best averaged in the narrowest copies. A run's own
    luck matters most in the widest, on which the estimate leans.
    """
    wanted = rtol or max(DEFAULT_RTOL / 2, ENOUGH_PRECISION * found.deviation)
    reason = f"since the standard error is {found.stderr:.1%}, and {wanted:.1%} is wanted"
    if found.stderr <= wanted:
        return dict(done), reason
    widths = list(done)[-3:]
    variances = dict(zip(widths[::-1], (1, 0.3, 0.1), strict=False))
    variances = {width: share * found.own_share for width, share in variances.items()}
    variances[widths[0]] += 1 - found.own_share
    costs = {width: cost(runs_of({width: 4})) for width in widths}

    def variance(counts: Mapping[int, int]) -> float:
        return sum(variances[width] / counts[width] for width in widths)

    # The standard error is known roughly, so one batch at most quarters the variance.
    goal = variance(done) * max((0.95 * wanted / found.stderr) ** 2, 1 / 4)
    counts, open_widths = dict(done), [width for width in widths if done[width] < MOST_RUNS]
    while open_widths and variance(counts) > goal:
        width = max(
            open_widths, key=lambda w: variances[w] / counts[w] / (counts[w] + 1) / costs[w]
        )
        more = counts | {width: min(counts[width] + 1 + counts[width] // 16, MOST_RUNS)}
        if more != counts and fits(more):
            counts = more
        else:
            open_widths.remove(width)
    return counts, reason


def exactly(counts: Mapping[int, int], history: History[Uncertainty]) -> Batch | None:
    """The planner for runs that the caller has listed."""
    runs = sorted(set(runs_of(counts)).difference(history.done, history.diverged))
    return Batch(runs, "as copies asks") if runs else None


@dataclass(frozen=True)
class Planner:
    """A pure function from the runs so far to the next ones, or to None when there are enough.

    Attributes:
        widths: Those that can be trained, ascending. The last is the real one, if that fits.
        cost: The arithmetic of some runs.
        rtol: A standard error to reach at any cost, in place of the budget.
        effort: A factor for the budget. A search gives its early rounds less than 1.
        fixed_widths: Whether the first runs must include every one of `widths`.
    """

    widths: Sequence[int]
    real_width: int
    cost: Price
    rtol: float | None = None
    effort: float = 1.0
    fixed_widths: bool = False

    def _budgets(self) -> list[float]:
        """Return the usual budget and the largest one, in arithmetic."""
        real_cost, shares = self.cost([Run(self.real_width, 0)]), (USUAL_SHARE, LARGEST_SHARE)
        return [self.effort * max(share * real_cost, SMALL_BUDGET) for share in shares]

    def __call__(self, history: History[Uncertainty]) -> Batch | None:
        spent, found = self.cost(history.done), history.estimate
        in_time = spent + history.affordable
        usual, most = (min(math.inf if self.rtol else each, in_time) for each in self._budgets())
        unstable = max((run.width for run in history.diverged), default=0)
        widths = [width for width in self.widths if width > unstable]
        done = counts_by_width(run for run in history.done if run.width > unstable)
        if (
            max(done.values(), default=0) < 2
        ):  # the first runs include a repeat, so some are missing
            found = None

        def batch(counts: Mapping[int, int], reason: str) -> Batch | None:
            short = {width: count for width, count in counts.items() if count > done.get(width, 0)}
            runs = sorted(set(runs_of(short)).difference(history.done))
            expected = most if most < math.inf else 0
            return Batch(runs, reason, expected, self.effort) if runs else None

        def total(counts: Mapping[int, int]) -> float:
            return self.cost({*history.done, *runs_of(counts)})

        if found is None and unstable:
            counts = self._beyond_divergence(widths)
            too_dear = not self.rtol and total(counts) > self._budgets()[1]
            if not counts or (unstable >= SURELY_UNSTABLE and too_dear):
                return None
            return batch(counts, f"since a copy of width {unstable} diverged")
        first = self._first_counts(*(min(each, in_time) for each in self._budgets()))
        if found is None:
            cheaper = "real training is cheaper than copies"
            return batch(first, f"since {cheaper}" if len(first) == 1 else "for a first trend")
        # A search's earlier rounds had narrower copies, on which repeats would be wasted.
        if not unstable and max(first) > max(done) and total(first) <= in_time:
            return batch(first, "for a trend from wider copies")
        wider = [width for width in widths if width > max(done)]
        limit = most if found.bend > POOR_ABOVE else usual
        if (
            wider
            and found.bend > max(self.rtol or BEND_OVER_NOISE * found.stderr, WIDEN_ABOVE)
            and total({wider[0]: 1}) <= limit
        ):
            return batch({wider[0]: 1}, f"since a bend in the trend may be worth {found.bend:.1%}")
        # More than a whole forecast's effort is for a tie, however little one real run would show.
        rtol = self.rtol or (DEFAULT_RTOL / 2 if self.effort > 1 else None)
        return batch(*repeats(done, found, rtol, self.cost, lambda each: total(each) <= usual))

    def _first_counts(self, usual: float, most: float) -> dict[int, int]:
        """Return how many runs of each width to start with.

        They cover two or three consecutive widths, or the real width alone if that is cheap enough.
        """
        if self.fixed_widths:
            narrowest, *others = self.widths
            return {narrowest: FIRST_COUNTS[-1][0]} | dict.fromkeys(others, 1)
        copies = [width for width in self.widths if width != self.real_width]
        plans = [
            dict(zip(copies[stop - len(counts) : stop], counts, strict=True))
            for stop in range(min(3, len(copies)), len(copies) + 1)
            for counts in FIRST_COUNTS
            if len(counts) <= stop and (stop <= 3 or copies[stop - 1] <= FIRST_WIDEST)
        ]
        fitting = [plan for plan in plans if self.cost(runs_of(plan)) <= most]
        chosen = fitting[-1] if fitting else next(iter(plans), {})
        real = {self.real_width: FEWEST_REAL_RUNS}
        if self.real_width in self.widths and (
            len(copies) < 3 or self.cost(runs_of(real)) <= max(usual, self.cost(runs_of(chosen)))
        ):
            chosen = real
        for factor in CHEAP_FACTORS:
            more = {width: factor * count for width, count in chosen.items()}
            if self.cost(runs_of(more)) <= CHEAP_SHARE * usual:
                return more
        return chosen

    def _beyond_divergence(self, widths: Sequence[int]) -> dict[int, int]:
        """Return the fewest runs that give an estimate, at widths above any that diverged."""
        if list(widths) == [self.real_width]:
            return {self.real_width: FEWEST_REAL_RUNS}
        return dict(zip(widths, FIRST_COUNTS[0], strict=False)) if len(widths) > 1 else {}
