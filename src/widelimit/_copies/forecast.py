"""A forecast from narrow copies: a runner, the planner and the estimator, put together."""

from __future__ import annotations

import functools
import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence

from widelimit._copies.estimates import BestOf, Caveat, Estimates, check_reported, estimate_scores
from widelimit._copies.estimator import Scale, Trend
from widelimit._copies.experiment import Batch, Experiment, History, Runner
from widelimit._copies.planner import MOST_RUNS, Planner, Uncertainty
from widelimit._copies.records import Record, Run, counts_by_width
from widelimit._copies.timer import Timer
from widelimit._errors import AccuracyWarning, warn
from widelimit._types import Array
from widelimit._wording import named

NOTABLE_ALLOWANCE = 0.1  # of the score: a caveat that allows this much draws its warning


class CopyRunner(Runner):
    """A runner whose copies differ from the real network in their width.

    Attributes:
        widths: Those that it can train, ascending.
        first_run: The run whose record shows what runs cost, if that is not known beforehand.
        trend: What is expected of the scores as copies widen.
        affords_run_off: Whether its runs are so cheap that a search may add a round for a tie.
        scores_start: Whether its first report is from before training.
        wide_bar: The share of the score beyond which a typical error bar draws a warning.
        how_to_check: The words for the way to check a forecast.
    """

    real_width: int
    widths: Sequence[int]
    first_run: Run | None = None
    trend: Trend
    affords_run_off: bool = False
    scores_start: bool
    wide_bar: float
    how_to_check: str

    def plan(
        self,
        records: Sequence[Record],
        history: History[Uncertainty],
        rtol: float | None,
        effort: float,
    ) -> Batch | None:
        """Return the runs that should follow these records, or None if they are enough."""
        return Planner(self.widths, self.real_width, self.price(records), rtol, effort)(history)

    def start_up(self, first: Record) -> float:
        """Return the seconds of its first record that later runs do not pay again."""
        return 0.0

    @abstractmethod
    def scale(self, name: str, lowest: float, highest: float) -> Scale:
        """How to extrapolate a score, given the lowest and highest values that were seen."""

    @abstractmethod
    def caveats(self, copies: Sequence[Record]) -> list[Caveat]:
        """Return the known faults that affect an estimate from these records."""

    @abstractmethod
    def watched(self, found: Estimates) -> dict[str, Array]:
        """Return the scores that decide when the runs are enough, each with its `size`."""


def _estimate(runner: CopyRunner, records: Sequence[Record]) -> Estimates | None:
    real = runner.real_width
    caveats = runner.caveats([each for each in records if each.width != real])
    return estimate_scores(records, real, runner.trend, runner.scale, caveats, runner.scores_start)


class Forecast(Experiment[Estimates]):
    """An experiment on narrow copies.

    Args:
        best_of: In a search, the score whose best report is all that matters.
    """

    def __init__(
        self,
        runner: CopyRunner,
        timer: Timer,
        best_of: BestOf | None = None,
        settings: Mapping[str, object] | None = None,
        records: Iterable[Record] = (),
    ) -> None:
        super().__init__(runner, functools.partial(_estimate, runner), timer, settings, records)
        self.runner, self.best_of = runner, best_of

    @property
    def real_work(self) -> float:
        """The price of one real run."""
        return self.runner.price(self.records)([Run(self.runner.real_width, 0)])

    def _uncertainty(self, found: Estimates) -> Uncertainty:
        if self.best_of is None:
            return found.uncertainty(self.runner.watched(found), found.trained)
        name, report = self.best_of.name, found.best_report(self.best_of)
        return found.uncertainty({name: found.size(name)}, slice(report, report + 1))

    def plan(
        self, history: History[Estimates], rtol: float | None = None, effort: float = 1.0
    ) -> Batch | None:
        """Return the runs that should come next, or None if there are enough."""
        summary = self._uncertainty(history.estimate) if history.estimate else None
        known = History(history.done, history.diverged, summary, history.affordable)
        return self.runner.plan(self.records, known, rtol, effort)

    def start(self) -> None:
        """Make the runner's first run, if it has one that has not been made."""
        if (run := self.runner.first_run) and not self.records:
            self.make(Batch([run], "to learn what runs cost", effort=0.0), self._timer.deadline)
            if not self.records:
                raise self._timer.too_short("a single run takes longer")
            if self.best_of and self.records[0].scores:
                check_reported(self.best_of.name, self.records[0].scores)
            self._timer.start_up += self.runner.start_up(self.records[0])

    def least_seconds(self) -> float:
        """Estimate the time of the fewest runs that give an estimate."""
        self.start()
        batch = self.plan(History(affordable=0))
        return self.seconds_for(self.runner.price(self.records)(batch.runs)) if batch else 0.0

    def improve(
        self, rtol: float | None = None, effort: float = 1.0, time_share: float = 1.0
    ) -> Estimates:
        """`follow` the plan. It may be called again, with more effort."""
        self.start()
        return self.follow(functools.partial(self.plan, rtol=rtol, effort=effort), time_share)

    def warn_of_weaknesses(self, rtol: float | None) -> bool:
        """Warn of notable faults of the copies, an `rtol` that was missed, or a wide error bar.

        Returns whether it warned.
        """
        found, check = self.estimate, self.runner.how_to_check
        assert found
        notable = [
            each
            for each in found.caveats
            if each.always_told or each.allowance >= NOTABLE_ALLOWANCE
        ]
        for caveat in notable:
            warn(AccuracyWarning, caveat.warning, caveat.argument)
        stderr, deviation, bend, _ = self._uncertainty(found)
        most_runs = max(counts_by_width(self.records).values())
        if rtol and stderr > rtol and most_runs >= MOST_RUNS:
            warn(
                AccuracyWarning,
                f"Runs scatter so widely that after {most_runs} of them the standard error is "
                f"{stderr:.1%}, above " + named("rtol", rtol) + ". Raise it.",
                "rtol",
            )
        elif found.widths == [self.runner.real_width] and most_runs == 1:
            return False  # its bar is only a guess at how runs scatter, which a note says
        elif notable or 2 * math.hypot(stderr, bend) <= self.runner.wide_bar:
            return bool(notable)
        elif bend > stderr:
            warn(
                AccuracyWarning,
                f"The scores change so much between copies of widths {found.widths[0]} to "
                f"{found.widths[-1]} that the forecast may be {2 * bend:.0%} off. Heed error_bar, "
                "buy wider copies with " + named("rtol", 0.025) + ", or check with " + check + ".",
                "method",
            )
        else:
            warn(
                AccuracyWarning,
                f"Runs scatter by {deviation:.0%}, so their mean is known only to about "
                f"{2 * stderr:.0%}. One real run will scatter as much, and a lower rate may "
                "steady it. Heed error_bar, or buy more runs with " + named("rtol", 0.05) + ".",
                "rtol",
            )
        return True
