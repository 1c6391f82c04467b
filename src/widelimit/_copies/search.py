"""Ranking candidates, with most of the work spent on those that might win.

A search has rounds of rising effort. Who takes part in one follows from the records of the rounds
before it, so a search that is given its own records makes only the runs that are still missing.
"""

from __future__ import annotations

import math
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple, TypeVar

from widelimit._copies.estimates import BestOf
from widelimit._copies.forecast import CopyRunner, Forecast
from widelimit._copies.records import Record, counts_to_show
from widelimit._copies.store import Origin, Store
from widelimit._copies.timer import Timer
from widelimit._errors import DivergenceError, RegimeWarning, warn
from widelimit._results.cost import Cost
from widelimit._results.grids import Settings, label_of, line_through, plain_settings, varying_in
from widelimit._runtime import log
from widelimit._runtime.progress import progress
from widelimit._runtime.threads import OutOfTime

FINALISTS = 3
KEPT_SHARE = 1 / 3  # after the first round, unless more are surely hopeless
FIRST_EFFORT, SECOND_EFFORT, FULL_EFFORT = 0.1, 0.4, 1.0  # shares of a whole forecast's budget
# The two leaders get this effort if the first may still be behind by more than this share.
RUN_OFF_EFFORT, TOLERABLE_LOSS = 3.0, 0.05
# A candidate outside the kept share is dropped after one run if that is this far behind the best.
HOPELESS_SHARE = 0.15
EXPLODED = 3  # times the best loss, at which a higher rate counts as unstable

Result = TypeVar("Result")


class Standing(NamedTuple):
    """What some of a candidate's records say of it.

    Attributes:
        place: The candidate's index in the search.
        score: Its best, signed so that lower is better. It is inf if it diverged or failed.
        one_run: Whether it has had only its first run, whose score that is.
        final: Whether it has had a whole forecast's budget.
        error: The text of the exception that ended it.
    """

    place: int
    score: float
    bar: float = 0.0
    one_run: bool = False
    final: bool = False
    error: str | None = None

    @property
    def lost(self) -> bool:
        return self.score == math.inf

    @property
    def dropped(self) -> bool:
        return not (self.final or self.lost)


def text_of(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def note_of_failures(failed: Sequence[tuple[Settings, str]], names: Sequence[str]) -> list[str]:
    """Return a note on the candidates that ended with an exception, if there are any."""
    if not failed:
        return []
    table, error = failed[0]
    more = f", and so did {len(failed) - 1} more" if len(failed) > 1 else ""
    return [f"{label_of(table, names) or 'A candidate'} failed{more}. {error.splitlines()[0]}"]


def _hopeful(ranked: Sequence[Standing], most: int) -> list[int]:
    """Return the places of those of the best `most` whose error bars overlap the leader's."""
    field = [each for each in ranked[:most] if not (each.lost or each.one_run)]
    return [each.place for each in field if each.score - each.bar <= field[0].score + field[0].bar]


def _tied(best: Standing, rival: Standing) -> bool:
    """Return whether the winner's lead over a rival is within their error bars."""
    # A rough forecast's bar is too wide to say anything, so the best's stands in for it.
    return rival.score - best.score <= math.hypot(best.bar, rival.bar if rival.final else best.bar)


class Search:
    """A forecast for each candidate. Their records are all that it knows.

    Args:
        tables: Each candidate's settings.
        records: Those to start from, of any of the candidates.
    """

    def __init__(
        self,
        runners: Sequence[CopyRunner],
        tables: Sequence[Settings],
        best_of: BestOf,
        timer: Timer,
        records: Sequence[Record] = (),
    ) -> None:
        self._tables, self._best_of, self._timer = tables, best_of, timer
        self._kept = max(FINALISTS, math.ceil(KEPT_SHARE * len(runners)))
        self.forecasts = [
            Forecast(runner, timer, best_of, settings, records)
            for runner, settings in zip(runners, plain_settings(tables), strict=True)
        ]
        for forecast in self.forecasts:
            forecast.may_be_late = False
        self._errors: list[Exception] = []

    def keep_in(self, store: Store, origins: Sequence[Origin]) -> None:
        store.check_program(origins)
        for forecast, origin in zip(self.forecasts, origins, strict=True):
            forecast.keep_in(store, origin)

    @contextmanager
    def _going_on(self, forecast: Forecast) -> Iterator[None]:
        """Let the search go on after an exception in one of this candidate's runs."""
        try:
            yield
        except Exception as error:
            if error is not forecast.error:
                raise
            log.info("A candidate failed with %s", text_of(error))
            traceback.clear_frames(error.__traceback__)  # which hold its model's memory
            self._errors.append(error)

    def _standing(self, place: int, before: float) -> Standing | None:
        """Judge a candidate by its records of less effort than `before`, if they are enough."""
        forecast, (name, sign) = self.forecasts[place], self._best_of
        if forecast.error:
            return Standing(place, math.inf, error=text_of(forecast.error))
        records = [each for each in forecast.records if each.effort < before]
        if found := forecast.estimate_from(len(records)):
            own, report = found.of(name), found.best_report(self._best_of)
            final = records[-1].effort >= FULL_EFFORT
            score, bar = sign * float(own.value[report]), float(own.error_bar[report])
            return Standing(place, score, bar, final=final)
        if any(each.failure for each in records):
            return Standing(place, math.inf)
        if records and forecast.runner.first_run and name in records[0].scores:
            score = min(sign * value for value in records[0].scores[name])
            return Standing(place, score, one_run=True)
        return None

    def _ranked(self, before: float = math.inf) -> list[Standing]:
        found = filter(None, (self._standing(each, before) for each in range(len(self.forecasts))))
        return sorted(found, key=lambda each: (each.lost, each.one_run, each.score))

    def _hopeless(self) -> set[int]:
        """Return the places of the candidates whose first run is far behind the best first run."""
        scored = [each for each in self._ranked(FIRST_EFFORT) if each.one_run]
        return {
            each.place
            for each in scored[self._kept :]
            if each.score - scored[0].score > HOPELESS_SHARE * abs(scored[0].score)
        }

    def _round(self, name: str, field: Sequence[int], effort: float, rtol: float | None) -> None:
        log.info("%s: %d candidates", name, len(field))
        with progress(name, len(field), "candidates") as advance:
            for turn, place in enumerate(field):
                # Each round before the last leaves half of the time for those that follow it.
                time_share = (1 if effort >= FULL_EFFORT else 0.5) / (len(field) - turn)
                forecast = self.forecasts[place]
                if not forecast.error and all(each.effort <= effort for each in forecast.records):
                    # Its records show a divergence.
                    with suppress(DivergenceError), self._going_on(forecast):
                        forecast.improve(rtol, effort, time_share)
                advance()

    def _rounds(self, rtol: float | None, screen: bool) -> list[Standing]:
        """Make the runs that are missing, and return the standings, best first."""
        everyone = range(len(self.forecasts))
        if screen:
            with progress("First runs", len(everyone), "candidates") as advance:
                for forecast in self.forecasts:
                    if not forecast.error:
                        with self._going_on(forecast):
                            forecast.start()
                    advance()
        hopeless = self._hopeless() if screen else set()
        # The most promising go first, in case the time runs out.
        order = [each.place for each in self._ranked(FIRST_EFFORT) if screen]
        field = [k for k in dict.fromkeys([*order, *everyone]) if k not in hopeless]
        self._round("First round", field, FIRST_EFFORT, None)
        field = _hopeful(self._ranked(SECOND_EFFORT), self._kept)
        self._round("Second round", field, SECOND_EFFORT, None)
        field = _hopeful(self._ranked(FULL_EFFORT), FINALISTS)
        final: set[int] = set()
        while True:
            self._round("Finalists", field, FULL_EFFORT, rtol)
            final.update(field)
            if not (field := self._late_leaders(final)):
                break
        if not rtol and (field := self._run_off()):
            self._round("Run-off", field, RUN_OFF_EFFORT, None)
        return [each._replace(final=each.final or each.place in final) for each in self._ranked()]

    def _run_off(self) -> list[int]:
        """Return the places of the two leaders, if choosing the wrong one could cost much."""
        leaders = [each for each in self._ranked(RUN_OFF_EFFORT)[:2] if each.final]
        if len(leaders) < 2 or not self.forecasts[leaders[0].place].runner.affords_run_off:
            return []
        best, rival = leaders
        at_worst = math.hypot(best.bar, rival.bar) - (rival.score - best.score)
        return [best.place, rival.place] if at_worst > TOLERABLE_LOSS * abs(best.score) else []

    def _late_leaders(self, final: Collection[int]) -> list[int]:
        """Return who leads on a rough estimate, now that the finalists are known better."""
        ranked = self._ranked(RUN_OFF_EFFORT)
        if ranked[0].one_run:  # all its betters have diverged
            return [each.place for each in ranked if each.one_run]
        return [place for place in _hopeful(ranked, 1) if place not in final]

    def _edges(
        self, ranked: Sequence[Standing], axes: Iterable[str]
    ) -> list[tuple[str, str, bool]]:
        """Return notes on a winner that lies at the edge of the grid, or next to an unstable rate.

        Each note holds the setting's name, a sentence, and whether that deserves a warning.
        """
        best, tables, notes = ranked[0], [self._tables[each.place] for each in ranked], []
        for name in axes:
            line, value = line_through(tables, tables[0], name), tables[0][name]
            # The winner's neighbour, if it lies at an end. A tie with that points in no direction.
            inward = line[1:2] if line[0] == 0 else line[-2:-1] if line[-1] == 0 else []
            if inward and not _tied(best, ranked[inward[0]]):
                end, beyond = ("lowest", "lower") if line[0] == 0 else ("highest", "higher")
                text = f"The best {name}, {value}, is the {end} on the grid. Try {beyond}."
                notes.append((name, text, name == "lr" and len(line) > 2))
            if name != "lr" or line[-1] == 0:
                continue
            above = line[line.index(0) + 1]
            higher = ranked[above]  # its bar counts, since a rough forecast can be high by luck
            how = "fails" if higher.error else "diverges" if higher.lost else "is far worse"
            if higher.lost or 0 < EXPLODED * best.score <= higher.score - higher.bar:
                text = (
                    f"The best lr, {value:g}, may be at the edge of stability: "
                    f"{tables[above][name]:g} {how}. "
                    "The real network diverges a little sooner than its copies, so check it with "
                    + self.forecasts[best.place].runner.how_to_check
                    + ", or use a lower rate."
                )
                notes.append((name, text, True))
        return notes

    def _ties(self, ranked: Sequence[Standing]) -> list[str]:
        """Return a note that names the rivals within the winner's error bar, if there are any."""
        tied = [each for each in ranked[1:] if _tied(ranked[0], each)]
        if not tied:
            return []
        rivals = label_of(self._tables[tied[0].place], varying_in(self._tables)) or "its twin"
        if len(tied) > 1:
            rivals += f" and {len(tied) - 1} more"
        return [f"The leaders cannot be told apart: the best is within the error bars of {rivals}."]

    def _all_diverged(self) -> DivergenceError:
        rates = [each["lr"] for each in self._tables if isinstance(each.get("lr"), int | float)]
        lowest = min(rates, default=None)
        even = "" if lowest is None else f", even at lr={lowest:g}"
        return DivergenceError(
            f"Every candidate diverged{even}. Try lower rates.", argument="lr", lr=lowest
        )

    def _require_time(self) -> None:
        if self._timer.limit is None:
            return
        least = 0.0
        for forecast in self.forecasts:
            with self._going_on(forecast):
                least += forecast.least_seconds()
        count = len(self.forecasts)
        self._timer.require(least, f"even a rough forecast of each of {count} candidates")

    def cost(self, best: Standing) -> Cost | None:
        """Return the cost of the whole search, or None if every candidate diverged."""
        if best.lost:
            return None
        runs = counts_to_show(record for each in self.forecasts for record in each.records)
        leader = self.forecasts[best.place]
        return Cost(self._timer.elapsed, runs, leader.seconds_for(leader.real_work))

    def run(
        self,
        rtol: float | None,
        report: Callable[[Sequence[Standing], Sequence[str]], Result],
        axes: Iterable[str],
        screen: bool = False,
    ) -> Result:
        """Rank the candidates, and `report` them, best first, with notes on the winner.

        `axes` names the settings whose values are ordered, so that the best may lie at an edge.
        An exception in a candidate's run marks it. If no candidate is left, the first is raised.
        With `screen`, one run of each comes first, and the hopeless get no more.
        On Ctrl-C, the KeyboardInterrupt carries the report so far as its `ranking`.
        """
        count, notes = len(self.forecasts), []
        try:
            self._require_time()
            ranked = self._rounds(rtol, screen)
        except OutOfTime:
            ranked = self._ranked()
            if not ranked or ranked[0].one_run or ranked[0].lost:
                raise self._timer.too_short("no candidate had a rough forecast by then") from None
            tried = [each for each in ranked if not each.one_run]
            notes.append(f"The time ran out, with {len(tried)} of {count} candidates tried.")
        except KeyboardInterrupt as interrupt:
            tried = [each for each in self._ranked() if not each.one_run]
            note = f"The search was interrupted, with {len(tried)} of {count} candidates tried."
            vars(interrupt)["ranking"] = report(tried, [note]) if tried else None
            if tried:
                interrupt.add_note("widelimit: its `ranking` holds the candidates so far.")
            raise
        if ranked[0].lost:
            raise self._errors[0] if self._errors else self._all_diverged()
        self.forecasts[ranked[0].place].warn_of_weaknesses(rtol)
        edges = self._edges(ranked, axes)
        for name, text, danger in edges:
            if danger:
                warn(RegimeWarning, text, name)
        return report(ranked, [*notes, *(text for _, text, _ in edges), *self._ties(ranked)])
