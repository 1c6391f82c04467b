"""Ranking candidates, with most of the work spent on those that might win."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from widelimit._copies.forecast import Forecast
from widelimit._copies.timer import Timer
from widelimit._errors import DivergenceError, RegimeWarning, warn
from widelimit._results.cost import Cost, total_cost
from widelimit._results.grids import label_of, line_through, varying_in
from widelimit._runtime import log
from widelimit._runtime.progress import progress

FINALISTS = 3
KEPT_SHARE = 1 / 3  # after the first round, unless more are surely hopeless
FIRST_EFFORT, SECOND_EFFORT = 0.1, 0.4  # shares of a whole forecast's budget
# A candidate outside the kept share is dropped after one run if that is this far behind the best.
HOPELESS_SHARE = 0.15
EXPLODED = 3  # times the best loss, at which a higher rate counts as unstable

Result = TypeVar("Result")


class Entry:
    """One candidate in a search.

    Attributes:
        subject: Whatever the caller needs to report it.
        settings: What describes it, by name.
        best_of: The score that ranks it, and 1 if that should be low or −1 if high.
        final: Whether it has had a whole forecast's budget.
        screened_out: Whether it was dropped after its first run, and so has no estimate.
    """

    def __init__(
        self,
        subject: Any,
        settings: Mapping[str, Any],
        forecast: Forecast,
        best_of: tuple[str, int],
    ) -> None:
        self.subject, self.settings = subject, settings
        self.forecast, self.best_of = forecast, best_of
        self.final = self.diverged = self.screened_out = False

    def improve(self, rtol: float | None, effort: float, time_share: float) -> None:
        """Add runs to its forecast, and mark it as diverged if no estimate can be made."""
        try:
            self.forecast.improve(rtol, effort, self.best_of, time_share)
        except DivergenceError:
            self.diverged = True
        self.final = effort == 1

    @property
    def best_of_first_run(self) -> float:
        """Signed as `best` is. It is NaN if that run diverged, or lacks the score."""
        name, sign = self.best_of
        scores = next(iter(self.forecast.scores.values()), {})
        return float(np.min(sign * scores[name])) if name in scores else math.nan

    @property
    def best(self) -> tuple[float, float]:
        """Its best score, signed so that lower is better, and that score's error bar."""
        if self.screened_out:
            return self.best_of_first_run, 0.0
        if self.diverged or not self.forecast.estimates:
            return math.inf, 0.0
        (name, sign), found = self.best_of, self.forecast.estimates.by_name
        place = np.argmin(sign * found[name].value)
        return sign * float(found[name].value[place]), float(found[name].error_bar[place])


def _ranked(entries: Sequence[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: (entry.diverged, entry.screened_out, entry.best[0]))


def _hopeful(entries: Sequence[Entry], most: int) -> list[Entry]:
    """Return those of the best `most` entries whose error bars overlap the leader's."""
    ranked = [entry for entry in _ranked(entries)[:most] if entry.forecast.estimates]
    ranked = [entry for entry in ranked if not entry.diverged]
    return [entry for entry in ranked if entry.best[0] - entry.best[1] <= sum(ranked[0].best)]


def _screen(entries: Sequence[Entry], kept: int) -> None:
    """Make each entry's first run, and mark those that it shows to be hopeless."""
    with progress("First runs", len(entries), "candidates") as advance:
        for entry in entries:
            entry.forecast.start()
            advance()
    scored = [entry for entry in entries if not math.isnan(entry.best_of_first_run)]
    scored.sort(key=lambda entry: entry.best_of_first_run)
    for entry in scored[kept:]:
        best = scored[0].best_of_first_run
        entry.screened_out = entry.best_of_first_run - best > HOPELESS_SHARE * abs(best)


def _rounds(entries: Sequence[Entry], rtol: float | None, screen: bool) -> None:
    kept = max(FINALISTS, math.ceil(KEPT_SHARE * len(entries)))
    if screen:
        _screen(entries, kept)
    _round("First round", [each for each in entries if not each.screened_out], None, FIRST_EFFORT)
    _round("Second round", _hopeful(entries, kept), None, SECOND_EFFORT)
    field = _hopeful(entries, FINALISTS)
    # A rough estimate may lead once the finalists are known better. It is then improved too.
    while field:
        _round("Finalists", field, rtol, 1)
        field = [entry for entry in _hopeful(entries, 1) if not entry.final]
    if all(entry.diverged or entry.screened_out for entry in entries):
        # Their betters diverged later, so those that were screened out get their turn after all.
        rest = [entry for entry in entries if entry.screened_out]
        for entry in rest:
            entry.screened_out = False
        if rest:
            _rounds(rest, rtol, screen=False)


def _round(name: str, field: Sequence[Entry], rtol: float | None, effort: float) -> None:
    log.info("%s: %d candidates", name, len(field))
    with progress(name, len(field), "candidates") as advance:
        for place, entry in enumerate(field):
            # Each round before the last leaves half of the time for those that follow it.
            entry.improve(rtol, effort, (1 if effort == 1 else 0.5) / (len(field) - place))
            advance()


def _tied(best: Entry, rival: Entry) -> bool:
    """Return whether the winner's lead over a rival is within their error bars."""
    (score, bar), (other, other_bar) = best.best, rival.best
    # A rough forecast's bar is too wide to say anything, so the best's stands in for it.
    return other - score <= math.hypot(bar, other_bar if rival.final else bar)


def _edges(ranked: Sequence[Entry], axes: Collection[str]) -> list[tuple[str, str, bool]]:
    """Return notes on a winner that lies at the edge of the grid, or next to an unstable rate.

    Each note holds the setting's name, a sentence, and whether that deserves a warning.
    """
    best, tables, notes = ranked[0], [entry.settings for entry in ranked], []
    for name in axes:
        line = line_through(tables, best.settings, name)
        # The winner's neighbour, if it lies at an end. A tie with that points in no direction.
        inward = line[1:2] if line[0] == 0 else line[-2:-1] if line[-1] == 0 else []
        if inward and not _tied(best, ranked[inward[0]]):
            end, beyond = ("lowest", "lower") if line[0] == 0 else ("highest", "higher")
            text = (
                f"The best {name}, {best.settings[name]}, is the {end} on the grid. Try {beyond}."
            )
            notes.append((name, text, name == "lr" and len(line) > 2))
        if name != "lr" or line[-1] == 0:
            continue
        higher = ranked[line[line.index(0) + 1]]
        loss, bar = higher.best  # a rough forecast can be far too high by luck
        if higher.diverged or 0 < EXPLODED * best.best[0] <= loss - bar:
            text = (
                f"The best lr, {best.settings[name]:g}, may be at the edge of stability: "
                f"{higher.settings[name]:g} {'diverges' if higher.diverged else 'is far worse'}. "
                "The real network diverges a little sooner than its copies, so check it with "
                + best.forecast.runner.how_to_check
                + ", or use a lower rate."
            )
            notes.append((name, text, True))
    return notes


def _ties(ranked: Sequence[Entry]) -> list[str]:
    """Return a note that names the rivals within the winner's error bar, if there are any."""
    tied = [entry for entry in ranked[1:] if _tied(ranked[0], entry)]
    if not tied:
        return []
    rivals = label_of(tied[0].settings, varying_in([e.settings for e in ranked])) or "its twin"
    if len(tied) > 1:
        rivals += f" and {len(tied) - 1} more"
    return [f"The leaders cannot be told apart: the best is within the error bars of {rivals}."]


def cost_of(ranked: Sequence[Entry], timer: Timer) -> Cost | None:
    """Return the cost of the whole search, or None if every candidate diverged."""
    if ranked[0].diverged:
        return None
    costs = [entry.forecast.cost() for entry in ranked]
    return replace(total_cost(costs), seconds=timer.elapsed, real_seconds=costs[0].real_seconds)


def search(
    entries: Sequence[Entry],
    rtol: float | None,
    timer: Timer,
    report: Callable[[Sequence[Entry], Sequence[str]], Result],
    axes: Collection[str],
    screen: bool = False,
) -> Result:
    """Rank the entries, and `report` them, best first, with notes on the winner.

    `axes` names the settings whose values are ordered, so that the best may lie at an edge. With
    `screen`, one run of each comes first, and the hopeless get no more.
    On Ctrl-C, the KeyboardInterrupt carries the report so far as its `ranking`.
    """
    try:
        if timer.limit is not None:
            least = sum(entry.forecast.least_cost() for entry in entries)
            timer.require(least, f"even a rough forecast of each of {len(entries)} candidates")
        _rounds(entries, rtol, screen)
    except KeyboardInterrupt as interrupt:
        tried = _ranked([entry for entry in entries if entry.diverged or entry.forecast.estimates])
        note = f"The search was interrupted, with {len(tried)} of {len(entries)} candidates tried."
        vars(interrupt)["ranking"] = report(tried, [note]) if tried else None
        interrupt.add_note("widelimit: this exception's `ranking` holds the candidates so far.")
        raise
    ranked = _ranked(entries)
    if ranked[0].diverged:
        warn(RegimeWarning, "Every candidate diverged. Try lower rates.", "lr")
        return report(ranked, ())
    ranked[0].forecast.warn_of_weaknesses(rtol, ranked[0].best_of)
    edges = _edges(ranked, axes)
    for name, text, danger in edges:
        if danger:
            warn(RegimeWarning, text, name)
    return report(ranked, [*(text for _, text, _ in edges), *_ties(ranked)])
