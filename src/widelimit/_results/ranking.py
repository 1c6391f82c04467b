"""The result of a search: over networks and recipes, or over the grid of a PyTorch program."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

import numpy as np

from widelimit._descriptions.mlp import MLP
from widelimit._descriptions.network import Network
from widelimit._descriptions.recipe import Recipe, optimiser_of
from widelimit._errors import DivergenceError
from widelimit._results.choosing import best_choice
from widelimit._results.cost import Cost
from widelimit._results.curve import Curve, as_frame, json_ready
from widelimit._results.grids import label_of, line_through, named_apart, plain_value, varying_in
from widelimit._results.scores import Scores
from widelimit._stored import Stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame


@dataclass(frozen=True, eq=False)
class Candidate(Stored):
    """One network under one recipe.

    Attributes:
        curve: Its forecast, or None if it diverged or failed.
        dropped: Whether the search left it early, so that its curve is rougher than `forecast`'s.
        test_loss, test_error: Its scores at its best epoch. The loss is inf if it diverged. Each
            half of the test rows is scored at the epoch that the other half chose, and for the
            best candidate, on the candidate that the other half chose. No loss is given as lower
            than those that are ranked above it.
        error_bar: The forecast's own error in `test_loss`.
        error: The text of the exception that ended it, or None.
    """

    net: MLP | Network
    recipe: Recipe
    curve: Curve | None
    dropped: bool = False
    test_loss: float = math.inf
    test_error: float | None = None
    error_bar: float = 0.0
    error: str | None = None

    @property
    def diverged(self) -> bool:
        return self.curve is None and self.error is None

    def to_dict(self) -> dict[str, Any]:
        """Plain data for strict JSON."""
        curve = None if self.curve is None else self.curve.to_dict()
        plain: dict[str, Any] = json_ready(summary(self) | {"curve": curve})
        return plain


def scored(ranked: Sequence[Candidate]) -> tuple[Candidate, ...]:
    """Return the candidates, which are given best first, with the scores that their curves give."""
    curves = [each.curve for each in ranked if each.curve is not None]
    found, floor = [], 0.0
    for each in ranked:
        if each.curve is None:
            found.append(each)
            continue
        choice = best_choice([each.curve] if found else curves)
        loss = choice.score("test_loss", None)
        error = None if each.curve.test_error is None else choice.score("test_error", None).value
        floor = max(floor, loss.value)
        found.append(replace(each, test_loss=floor, test_error=error, error_bar=loss.margin))
    return tuple(found)


def settings(candidate: Candidate) -> dict[str, Any]:
    """Return a candidate's settings by name, with one value where all the layers share it."""
    found = {}
    for part in candidate.net, candidate.recipe:
        for name in (each.name for each in fields(part) if each.compare):
            value = getattr(part, name)
            if isinstance(value, tuple) and name != "betas":
                each = tuple(getattr(item, "name", item) for item in value)
                value = each if len(set(each)) > 1 else each[0]
            found[name] = getattr(value, "__name__", "function") if callable(value) else value
    foreign = optimiser_of(candidate.recipe).foreign_settings
    return {name: value for name, value in found.items() if name not in foreign}


def _fate(candidate: Candidate | GridCandidate) -> dict[str, object]:
    return {"diverged": candidate.diverged, "dropped": candidate.dropped, "error": candidate.error}


def summary(candidate: Candidate) -> dict[str, Any]:
    curve, own = candidate.curve, settings(candidate)
    row = {"net": repr(candidate.net), "recipe": repr(candidate.recipe)}
    row |= {name: own[name] for name in ("activation", "depth", "width", "optimizer", "lr")}
    scores: dict[str, Any] = dict.fromkeys(("test_loss", "error_bar", "test_error", "best_epoch"))
    if curve is not None:
        found = candidate.test_loss, candidate.error_bar, candidate.test_error, curve.best_epoch
        scores = dict(zip(scores, found, strict=True))
    return row | scores | _fate(candidate)


def settings_of_all(candidates: Sequence[Candidate]) -> list[dict[str, Any]]:
    """Their `settings`, with different functions of one name, such as two lambdas, numbered."""
    tables = [settings(each) for each in candidates]
    activations = [tuple(dict.fromkeys(each.net.activation)) for each in candidates]
    schedules: list[object] = [each.recipe.schedule for each in candidates]
    for name, values in ("activation", activations), ("schedule", schedules):
        namesakes: dict[object, list[object]] = defaultdict(list)
        for table, value in zip(tables, values, strict=True):
            if value not in (own := namesakes[table[name]]):
                own.append(value)
            if number := own.index(value):
                table[name] = f"{table[name]} #{number + 1}"
    return tables


@dataclass(frozen=True, eq=False)
class GridCandidate(Stored):
    """One point of the grid.

    Attributes:
        params: Its value for each key of the grid.
        scores: Its forecast, or None if it diverged or failed.
        dropped: Whether the search left it early, so that its scores are rougher than `forecast`'s.
        error: The text of the exception that ended it, or None.
    """

    params: dict[str, Any]
    scores: Scores | None = field(repr=False)
    dropped: bool = False
    error: str | None = None

    @property
    def diverged(self) -> bool:
        return self.scores is None and self.error is None


Entry = TypeVar("Entry", Candidate, GridCandidate)


class _Ranked(Stored, ABC, Generic[Entry]):
    """Candidates, best first. The two rankings differ only in how they describe one."""

    candidates: tuple[Entry, ...]
    notes: tuple[str, ...]
    cost: Cost | None

    @abstractmethod
    def _row(self, candidate: Entry) -> dict[str, object]:
        """Return its settings, and its scores at its best."""

    @abstractmethod
    def _plain(self, candidate: Entry) -> dict[str, object]:
        """Return its row and its whole forecast, as plain data."""

    @abstractmethod
    def _in_words(self, candidate: Entry) -> str: ...

    @abstractmethod
    def _all_diverged(self) -> DivergenceError: ...

    def __iter__(self) -> Iterator[Entry]:
        return iter(self.candidates)

    def __len__(self) -> int:
        return len(self.candidates)

    @overload
    def __getitem__(self, index: int) -> Entry: ...

    @overload
    def __getitem__(self, index: slice) -> tuple[Entry, ...]: ...

    def __getitem__(self, index: int | slice) -> Entry | tuple[Entry, ...]:
        return self.candidates[index]

    @property
    def best(self) -> Entry:
        if self[0].diverged or self[0].error:
            raise self._all_diverged()
        return self[0]

    def __repr__(self) -> str:
        found = "all diverged" if self[0].diverged else "all failed"
        if not (self[0].diverged or self[0].error):
            found = f"best {self._in_words(self[0])}"
        return "\n".join([f"{type(self).__name__}({len(self)} candidates, {found})", *self.notes])

    def to_frame(self) -> DataFrame:
        """A pandas data frame with a row for each candidate, scored at its best epoch or report."""
        rows = [self._row(each) for each in self]
        return as_frame({name: [row[name] for row in rows] for name in rows[0]})

    def to_dict(self) -> dict[str, Any]:
        """Plain data for strict JSON."""
        return {
            "notes": list(self.notes),
            "cost": self.cost and self.cost.to_dict(),
            "candidates": [self._plain(each) for each in self],
        }


@dataclass(frozen=True, eq=False, repr=False)
class Ranking(_Ranked[Candidate]):
    """`Candidate`s by their lowest test loss, best first. Iterate over it, or index it.

    Attributes:
        notes: Sentences on what qualifies the winner: an edge of the grid or of stability, and
            rivals that cannot be told from it.
        cost: The time and the runs of the whole search, beside one real run of the best.
    """

    candidates: tuple[Candidate, ...]
    notes: tuple[str, ...] = ()
    cost: Cost | None = None

    def _row(self, candidate: Candidate) -> dict[str, object]:
        return summary(candidate)

    def _plain(self, candidate: Candidate) -> dict[str, object]:
        return candidate.to_dict()

    def _in_words(self, candidate: Candidate) -> str:
        return f"{candidate.net} under {candidate.recipe}, test_loss={candidate.test_loss:.3g}"

    def _all_diverged(self) -> DivergenceError:
        lr = min(each.recipe.lr for each in self)
        message = f"Every candidate diverged, even at lr={lr:g}. Try lower rates."
        return DivergenceError(message, argument="lr", lr=lr)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the lowest test loss against the rate, with a line for each other setting."""
        from widelimit._plots.ranking import plot_families

        tables = settings_of_all(self.candidates)
        names = [name for name in varying_in(tables) if name != "lr"]
        lines = {label_of(each, names): line_through(tables, each, "lr") for each in tables}
        return plot_families([(k, [self[place] for place in v]) for k, v in lines.items()], ax)


@dataclass(frozen=True, eq=False, repr=False)
class GridRanking(_Ranked[GridCandidate]):
    """`GridCandidate`s by the best report of `score`, best first. It is used as `Ranking` is."""

    candidates: tuple[GridCandidate, ...]
    score: str
    maximize: bool
    notes: tuple[str, ...] = ()
    cost: Cost | None = None

    def _at_best(self, candidate: GridCandidate) -> dict[str, object]:
        row: dict[str, object] = dict.fromkeys((self.score, "error_bar", "best_report"))
        if (scores := candidate.scores) is not None:
            place = int((np.argmax if self.maximize else np.argmin)(scores[self.score]))
            found = float(scores[self.score][place]), float(scores.error_bar[self.score][place])
            row = dict(zip(row, (*found, place + 1), strict=True))
        return row | named_apart(_fate(candidate), [self.score])

    def _row(self, candidate: GridCandidate) -> dict[str, object]:
        return candidate.params | named_apart(self._at_best(candidate), candidate.params)

    def _plain(self, candidate: GridCandidate) -> dict[str, object]:
        params = {key: plain_value(value) for key, value in candidate.params.items()}
        scores = None if candidate.scores is None else candidate.scores.to_dict()
        return {"params": params} | self._at_best(candidate) | {"scores": scores}

    def _in_words(self, candidate: GridCandidate) -> str:
        return f"{candidate.params}, {self.score}={self._at_best(candidate)[self.score]:.3g}"

    def _all_diverged(self) -> DivergenceError:
        return DivergenceError("Every candidate diverged. Try lower rates.", argument="grid")

    def to_dict(self) -> dict[str, Any]:
        """Plain data for strict JSON."""
        return {"score": self.score, "maximize": self.maximize} | super().to_dict()

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each candidate's best score, with its error bar, best at the top."""
        from widelimit._plots.scores import plot_grid_ranking

        return plot_grid_ranking(self.to_dict(), ax)
