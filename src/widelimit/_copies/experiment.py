"""The one loop that adds runs: the planner names them, the runner makes a record of each, the
estimator reads the records, and so on until the planner is content.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from widelimit._copies.records import ANY_WIDTH, Record, Run, counts_to_show, error_of, usable
from widelimit._copies.store import Origin, Store, StoredRuns
from widelimit._copies.timer import Timer
from widelimit._errors import BackendError
from widelimit._results.cost import Cost, runs_in_words
from widelimit._runtime import log
from widelimit._runtime.config import settings, using
from widelimit._runtime.progress import work_progress
from widelimit._runtime.threads import CancelledError, OutOfTime

Estimate = TypeVar("Estimate")
# The cost of some runs: their arithmetic, which no machine changes, or else their seconds.
Price = Callable[[Collection[Run]], float]


class Batch(NamedTuple):
    """The runs that a planner asks for next. They can be made in parallel.

    Attributes:
        reason: For the log.
        most: The most that all the runs are expected to cost in the end, for the progress bar.
        effort: The share of a whole forecast's budget that the planner had.
    """

    runs: Sequence[Run]
    reason: str
    most: float = 0.0
    effort: float = 1.0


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


class Runner(ABC):
    """Trains copies, and remembers nothing. What it must know of earlier runs is in `records`.

    Attributes:
        prices_in_seconds: Whether it times its own runs. If not, its prices are arithmetic.
    """

    prices_in_seconds = False

    @abstractmethod
    def run(self, wanted: Sequence[Run]) -> Iterator[Record]:
        """Train these runs, and yield the record of each, in any order."""

    def trial(self) -> float:
        """Train for a few steps, and return their arithmetic. It turns such prices into seconds."""
        raise NotImplementedError

    @abstractmethod
    def price(self, records: Sequence[Record]) -> Price:
        """Return what runs cost, as far as these records show."""

    def check(self, record: Record, earlier: Sequence[Record]) -> None:  # noqa: B027
        """Raise an error if a new record shows that further runs would be in vain."""


class Experiment(Generic[Estimate]):
    """The records of one forecast. Its estimate, its cost and its plans all follow from them.

    Args:
        estimator: Reads the `usable` records, and returns None if they are too few.
        settings: What tells its records from those of a search's other candidates.
        records: Those to start from. It keeps the ones that have its settings.

    Attributes:
        error: The exception that came out of one of its runs, if one did.
        may_be_late: Whether its first estimate may pass the deadline, as the only thing to return.
    """

    def __init__(
        self,
        runner: Runner,
        estimator: Callable[[Sequence[Record]], Estimate | None],
        timer: Timer,
        settings: Mapping[str, object] | None = None,
        records: Iterable[Record] = (),
    ) -> None:
        self._runner, self._estimator, self._timer = runner, estimator, timer
        self._settings = settings or {}
        self.records = [each for each in records if each.settings == self._settings]
        self._estimates: dict[int, Estimate | None] = {}  # a cache, by the number of records
        self._stored: StoredRuns | None = None
        self.error: Exception | None = None
        self.may_be_late = True

    def keep_in(self, store: Store, origin: Origin) -> None:
        """From now on, take runs from the store where it has them, and add the others to it."""
        self._stored = StoredRuns(store, origin, self._settings)

    def _train(self, runs: Sequence[Run]) -> Iterator[Record]:
        try:
            yield from self._runner.run(runs)
        except (OutOfTime, CancelledError, BackendError):  # which say nothing of this experiment
            raise
        except Exception as error:
            self.error = error
            raise

    def _records_of(self, runs: Sequence[Run]) -> Iterator[Record]:
        return self._stored.records(runs, self._train) if self._stored else self._train(runs)

    def estimate_from(self, count: int) -> Estimate | None:
        """Return the estimate from the first `count` records."""
        if count not in self._estimates:
            records = usable(self.records[:count])
            self._estimates[count] = self._estimator(records) if records else None
        return self._estimates[count]

    @property
    def estimate(self) -> Estimate | None:
        return self.estimate_from(len(self.records))

    def history(self, affordable: float = math.inf) -> History[Estimate]:
        done = [each.run for each in self.records if not each.failure]
        diverged = [each.run for each in self.records if each.failure]
        return History(done, diverged, self.estimate, affordable)

    def seconds_for(self, work: float) -> float:
        """Estimate the time of some arithmetic, from the finished runs or else from a trial."""
        if self._runner.prices_in_seconds:
            return work
        finished = [each for each in self.records if not each.failure]
        if seconds := sum(each.seconds for each in finished):
            price = self._runner.price(self.records)
            return work * seconds / price([each.run for each in finished])
        return work / self._timer.trial_speed(self._runner.trial)

    def cost(self, real_work: float, seconds: float | None = None) -> Cost:
        """Return what it cost. `seconds` defaults to the time of its own runs."""
        if seconds is None:
            seconds = sum(each.seconds for each in self.records)
        return Cost(seconds, counts_to_show(self.records), self.seconds_for(real_work))

    def make(self, batch: Batch, deadline: float | None) -> None:
        """Add the record of each run of the batch as it ends, until the deadline."""
        runs = runs_in_words(counts_to_show(batch.runs))
        log.info("Runs: %s, %s", "one" if batch.runs[0].width == ANY_WIDTH else runs, batch.reason)
        try:
            with using(settings()._replace(deadline=deadline)):
                for record in self._records_of(batch.runs):
                    self._runner.check(record, self.records)
                    if record.failure:
                        log.info("A run of width %s diverged", record.width)
                    self.records.append(
                        record._replace(settings=self._settings, effort=batch.effort)
                    )
        except OutOfTime:
            log.info("The time is up")

    def follow(
        self, planner: Callable[[History[Estimate]], Batch | None], time_share: float = 1.0
    ) -> Estimate:
        """Make the runs that the planner asks for. It may be called again with another planner.

        Args:
            time_share: Of the time that is left, if other experiments are waiting for the rest.

        Raises:
            DivergenceError: That of the widest copy, if no estimate could be made.
            OutOfTime: If the deadline came before a first estimate, unless that `may_be_late`.
        """
        timer, limited = self._timer, self._timer.limit is not None
        with work_progress("Forecast") as bar:
            while batch := planner(self.history(time_share * timer.affordable(self.seconds_for))):
                price = self._runner.price(self.records)
                is_first = self.estimate is None and self.may_be_late
                if is_first and limited:
                    timer.require(self.seconds_for(price(batch.runs)), "even the roughest forecast")
                spent = price([each.run for each in self.records])
                bar.show(spent, max(batch.most, spent + price(batch.runs)))
                known = len(self.records)
                self.make(batch, None if is_first else timer.deadline)
                if len(self.records) < known + len(batch.runs):  # the time is up
                    if self.estimate is None:
                        raise OutOfTime
                    break
                if limited and time_share < 1 and self.estimate is not None:
                    break  # its share of the time went into that batch
        if self.estimate is None:
            failures = {each.run: each.failure for each in self.records if each.failure}
            raise error_of(failures[max(failures)])
        return self.estimate
