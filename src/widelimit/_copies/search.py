"""Ranking candidates, with most of the work spent on those that might win."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from widelimit._copies.recipe_forecast import Copies
from widelimit._descriptions.dataset import Dataset
from widelimit._errors import DivergenceError, RegimeWarning, warn
from widelimit._results.ranking import Candidate, Ranking, along, label, settings, varying
from widelimit._runtime.progress import progress
from widelimit._training.epochs import LARGE_TARGETS
from widelimit._wording import RESCALE_TARGETS, TRAIN

FINALISTS = 3
KEPT_SHARE = 1 / 3  # after the first look, unless more are surely hopeless
EXPLODED = 3  # times the best loss, at which a higher rate counts as unstable


class _Entry:
    def __init__(self, net: Any, copies: Copies) -> None:
        self.copies, self.final = copies, False
        self.candidate = Candidate(net, copies.task.recipe, None)

    def advance(self, work: Callable[[Copies], None], final: bool = False) -> None:
        net, recipe, self.final = self.candidate.net, self.candidate.recipe, final
        try:
            work(self.copies)
            self.candidate = Candidate(net, recipe, self.copies.curve(), dropped=not final)
        except DivergenceError:
            self.candidate = Candidate(net, recipe, None)


def _hopeful(entries: Sequence[_Entry], most: int) -> list[_Entry]:
    """The best few of those whose error bars reach the leader's."""
    ranked = sorted(entries, key=lambda entry: entry.candidate.test_loss)
    reach = ranked[0].candidate.test_loss + ranked[0].candidate.error_bar
    alive = [entry for entry in ranked[:most] if not entry.candidate.diverged]
    return [e for e in alive if e.candidate.test_loss - e.candidate.error_bar <= reach]


def _edges(candidates: Sequence[Candidate]) -> list[tuple[str, str, bool]]:
    """For each edge that the best lies on: the setting, a sentence, and whether it is a danger."""
    best, notes = candidates[0], []
    for name in "lr", "width", "depth":
        line = along(candidates, best, name)
        if len(line) > 1 and best in (line[0], line[-1]):
            end, beyond = ("lowest", "lower") if best is line[0] else ("highest", "higher")
            text = (
                f"The best {name}, {settings(best)[name]}, is the {end} on the grid. Try {beyond}."
            )
            notes.append((name, text, name == "lr" and len(line) > 2))
    higher = [each for each in along(candidates, best, "lr") if each.recipe.lr > best.recipe.lr]
    if higher and not higher[0].test_loss < EXPLODED * best.test_loss:
        text = (
            f"The best lr, {best.recipe.lr:g}, may be at the edge of stability: "
            f"{higher[0].recipe.lr:g} "
            f"{'diverges' if higher[0].diverged else 'is far worse'}. The real network diverges a "
            "little sooner than its copies, so check it with " + TRAIN + ", or use a lower rate."
        )
        notes.append(("lr", text, True))
    return notes


def _ties(candidates: Sequence[Candidate]) -> list[str]:
    best, *others = candidates
    # A rough forecast's bar is too wide to say anything, so the best's stands in for it.
    bars = [best.error_bar if each.dropped else each.error_bar for each in others]
    tied = [
        each
        for each, bar in zip(others, bars, strict=True)
        if each.test_loss - best.test_loss <= math.hypot(bar, best.error_bar)
    ]
    if not tied:
        return []
    more = f" and {len(tied) - 1} more" if len(tied) > 1 else ""
    rival = label(tied[0], varying(candidates)) or "its twin"
    return [
        f"The leaders cannot be told apart: the best is within the error bars of {rival}{more}."
    ]


def _check_offset(data: Any, best: Candidate) -> None:
    if isinstance(data, Dataset) and data.classes is None:
        variance, offset = data.y.var(axis=0).mean(), np.square(data.y.mean(axis=0)).mean()
        if min(offset / LARGE_TARGETS**2, best.test_loss) > variance:
            warn(
                RegimeWarning,
                "Even the best does worse than the targets' mean, since they lie far from zero: "
                + RESCALE_TARGETS
                + ".",
                "data",
            )


def search(pairs: Sequence[tuple[Any, Copies]], rtol: float | None) -> Ranking:
    entries = [_Entry(*pair) for pair in pairs]
    field, most = entries, max(FINALISTS, math.ceil(KEPT_SHARE * len(entries)))
    for name, work, kept in (
        ("First look", Copies.glance, most),
        ("Second look", Copies.look, FINALISTS),
    ):
        with progress(name, len(field), "candidates") as advance:
            for entry in field:
                entry.advance(work)
                advance()
        field = _hopeful(entries, kept)
    # A rough estimate may lead once the finalists are known better. It is then refined too.
    while field:
        with progress("Finalists", len(field), "candidates") as advance:
            for entry in field:
                entry.advance(lambda copies: copies.refine(rtol, at_best=True), final=True)
                advance()
        field = [entry for entry in _hopeful(entries, 1) if not entry.final]
    entries.sort(key=lambda entry: entry.candidate.test_loss)
    candidates = tuple(entry.candidate for entry in entries)
    if candidates[0].diverged:
        warn(RegimeWarning, "Every candidate diverged. Try lower rates.", "lr")
        return Ranking(candidates)
    entries[0].copies.warn_of_doubts()
    _check_offset(entries[0].copies.task.data, candidates[0])
    edges = _edges(candidates)
    for name, text, danger in edges:
        if danger:
            warn(RegimeWarning, text, name)
    return Ranking(candidates, (*(text for _, text, _ in edges), *_ties(candidates)))
