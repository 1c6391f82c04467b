"""A forecast from narrow copies: a runner, the planner and the estimator, put together."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from widelimit._copies.estimator import Estimate, Scale, extrapolate
from widelimit._copies.experiment import (
    Batch,
    Experiment,
    History,
    Run,
    Runner,
    Scores,
    counts_by_width,
)
from widelimit._copies.planner import MOST_RUNS, Planner, Uncertainty
from widelimit._copies.timer import Timer
from widelimit._errors import AccuracyWarning, InputError, warn
from widelimit._results.cost import Cost
from widelimit._types import Array
from widelimit._wording import named

NOTABLE_ALLOWANCE = 0.1  # of the score: a caveat that allows this much draws its warning
SMALL_SCORE = 0.05  # of its largest value: a falling training loss need not be known more finely
RATE_UNIT = 0.4  # where only rates are scored, one point weighs as much as 2.5% of a loss


class Caveat(NamedTuple):
    """A known fault of the copies. The error bar allows this share of each score for it."""

    allowance: float
    warning: str
    argument: str
    always_told: bool = False  # or else only if the allowance is notable


class CopyRunner(Runner, Protocol):
    """A runner whose copies differ from the real network in their width.

    Attributes:
        scores_start: Whether its first report is from before training.
        fixed_widths: Whether the caller chose the widths, so that all must be used.
        wide_bar: The share of the score beyond which a typical error bar draws a warning.
        how_to_check: The words for the way to check a forecast.
    """

    real_width: int
    scores_start: bool
    fixed_widths: bool
    how_to_check: str
    wide_bar: float

    @property
    def widths(self) -> Sequence[int]:
        """The widths that it can train, ascending."""

    @property
    def real_cost(self) -> float: ...

    @property
    def small_budget(self) -> float:
        """The arithmetic that a forecast may always spend."""

    def scale(self, name: str, lowest: float, highest: float) -> Scale:
        """How to extrapolate a score, given the lowest and highest values that were seen."""

    def caveats(self, runs: Collection[Run]) -> list[Caveat]:
        """Return the known faults that affect an estimate from these runs."""


class Estimates(NamedTuple):
    by_name: dict[str, Estimate]
    rates: Collection[str]  # the names of the scores that lie in a finite range
    widths: Sequence[int]
    caveats: Sequence[Caveat]


class Forecast:
    """The runs behind one forecast. `improve` may be called again, with more effort.

    Args:
        first_run: For a runner that learns what runs cost from one of them, that run.
    """

    def __init__(self, runner: CopyRunner, timer: Timer, first_run: Run | None = None) -> None:
        self.runner, self._timer, self._first_run = runner, timer, first_run
        self._experiment: Experiment[Estimates] = Experiment(runner, self._estimate, timer)
        self._trained = slice(1 if runner.scores_start else 0, None)

    @property
    def estimates(self) -> Estimates | None:
        return self._experiment.estimate

    @property
    def scores(self) -> Mapping[Run, Scores]:
        return self._experiment.scores

    def _estimate(self, scores: Mapping[Run, Scores]) -> Estimates | None:
        """Extrapolate every score to the real width, or return None if the runs are too few."""
        counts, real = counts_by_width(scores), self.runner.real_width
        if max(counts.values(), default=0) < 2 or (len(counts) < 2 and real not in counts):
            return None
        caveats = self.runner.caveats([run for run in scores if run.width != real])
        allowance = math.hypot(*(each.allowance for each in caveats))
        by_name, rates = {}, []
        for name in next(iter(scores.values())):
            reports = min(len(each[name]) for each in scores.values())
            own = {run: each[name][:reports] for run, each in scores.items()}
            first = next(iter(own.values()))
            if len(counts) > 1 and all(np.array_equal(each, first) for each in own.values()):
                # A value that is the same in every run, such as the epoch, needs no extrapolation.
                zeros = np.zeros(reports)
                by_name[name] = Estimate(first.astype(float), zeros, zeros, zeros, zeros, 1.0)
                continue
            seen = float(min(map(np.min, own.values()))), float(max(map(np.max, own.values())))
            scale = self.runner.scale(name, *seen)
            if math.isfinite(scale.high - scale.low):
                rates.append(name)
            # The report before training is extrapolated alone, so that smoothing leaves it out.
            parts = [(slice(1), 0.0)] if self.runner.scores_start else []
            found = [
                extrapolate({run: each[part] for run, each in own.items()}, real, scale, share)
                for part, share in [*parts, (self._trained, allowance)]
            ]
            arrays = (np.concatenate(each) for each in list(zip(*found, strict=True))[:-1])
            by_name[name] = Estimate._make([*arrays, found[-1].own_share])
        return Estimates(by_name, rates, list(counts), [] if real in counts else caveats)

    def _sizes(self, found: Estimates, only: str | None) -> dict[str, Array]:
        """Choose the scores that the planner looks at, and return the size of each by report.

        A score's errors are divided by its size to make them relative. Test losses are preferred.
        """
        names = [name for name in found.by_name if "train" not in name and name != "test_spread"]
        losses = [name for name in names or found.by_name if name not in found.rates]
        losses = [name for name in losses if "loss" in name.lower()] or losses
        sizes = {}
        if only is not None and only not in found.by_name:
            raise InputError(
                named("score", only) + f" is not among those reported, {list(found.by_name)}."
            )
        for name in [only] if only else losses or names or found.by_name:
            size = np.abs(found.by_name[name].value)
            if name in found.rates:
                size = np.maximum(size, RATE_UNIT)
            elif not names or found.by_name[name].value.min() <= 0:
                size = np.maximum(size, SMALL_SCORE * size.max())
            sizes[name] = size + 1e-300
        return sizes

    def sizes(self) -> dict[str, Array]:
        """The size of each score that the planner looks at, by which its errors are judged."""
        assert self.estimates
        return self._sizes(self.estimates, None)

    def _uncertainty(self, found: Estimates, best_of: tuple[str, int] | None) -> Uncertainty:
        """Summarise the relative errors for the planner, as root mean squares over the reports.

        It describes the score with the largest standard error, but takes the largest bend of any
        score. With `best_of`, only that score's best report counts.
        """
        each = []
        for name, size in self._sizes(found, best_of[0] if best_of else None).items():
            estimate, part = found.by_name[name], self._trained
            if best_of:
                best = int(np.argmin(best_of[1] * estimate.value))
                part = slice(best, best + 1)
            arrays = estimate.stderr, estimate.deviation, estimate.bend
            stderr, deviation, bend = (math.sqrt(np.square(x / size)[part].mean()) for x in arrays)
            each.append(Uncertainty(stderr, deviation, bend, estimate.own_share))
        return max(each)._replace(bend=max(own.bend for own in each))

    def start(self) -> None:
        """Make the first run, if one is needed and it has not been made."""
        if self._first_run and not self._experiment.counts:
            self._experiment.make_first(self._first_run)

    def _planner(self, rtol: float | None, effort: float) -> Planner:
        runner = self.runner
        costs = runner.real_cost, runner.cost
        return Planner(
            runner.widths,
            runner.real_width,
            *costs,
            rtol,
            effort,
            runner.fixed_widths,
            runner.small_budget,
        )

    def least_cost(self) -> float:
        """Return the cost of the fewest runs that give an estimate, after measuring their speed."""
        self.start()
        self._timer.try_out(self.runner.trial)
        batch = self._planner(None, 1)(History(affordable=0))
        return self.runner.cost(batch.runs) if batch else 0.0

    def improve(
        self,
        rtol: float | None = None,
        effort: float = 1.0,
        best_of: tuple[str, int] | None = None,
        time_share: float = 1.0,
    ) -> Estimates:
        """Make the runs that the planner asks for.

        Args:
            best_of: If only one score's best report matters: its name, and 1 for its lowest or −1
                for its highest.
            time_share: Of the time that is left, if other forecasts are waiting for the rest.
        """

        def plan(history: History[Estimates]) -> Batch | None:
            summary = self._uncertainty(history.estimate, best_of) if history.estimate else None
            planner = self._planner(rtol, effort)
            return planner(History(history.done, history.diverged, summary, history.affordable))

        self.start()
        found = self._experiment.follow(plan, time_share)
        self._sizes(found, best_of[0] if best_of else None)  # which refuses an unknown score
        return found

    def cost(self, seconds: float | None = None) -> Cost:
        """Return what the forecast cost. `seconds` defaults to the time spent in its own runs."""
        seconds = self._experiment.seconds if seconds is None else seconds
        return Cost(
            seconds, self._experiment.counts, self._timer.seconds_for(self.runner.real_cost)
        )

    def warn_of_weaknesses(
        self, rtol: float | None, best_of: tuple[str, int] | None = None
    ) -> bool:
        """Warn of notable faults of the copies, an `rtol` that was missed, or a wide error bar.

        Returns whether it warned.
        """
        found, check = self.estimates, self.runner.how_to_check
        assert found
        notable = [
            each
            for each in found.caveats
            if each.always_told or each.allowance >= NOTABLE_ALLOWANCE
        ]
        for caveat in notable:
            warn(AccuracyWarning, caveat.warning, caveat.argument)
        stderr, deviation, bend, _ = self._uncertainty(found, best_of)
        most_runs = max(self._experiment.counts.values())
        if rtol and stderr > rtol and most_runs >= MOST_RUNS:
            warn(
                AccuracyWarning,
                f"Runs scatter so widely that after {most_runs} of them the standard error is "
                f"{stderr:.1%}, above " + named("rtol", rtol) + ". Raise it.",
                "rtol",
            )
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
