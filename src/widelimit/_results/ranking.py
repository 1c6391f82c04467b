"""The result of a search over networks and recipes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from widelimit._descriptions.recipe import Recipe, optimiser_of
from widelimit._errors import DivergenceError
from widelimit._results.cost import Cost
from widelimit._results.curve import Curve, as_frame, json_ready
from widelimit._results.grids import label_of, line_through, varying_in
from widelimit._stored import Stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False)
class Candidate(Stored):
    """One network under one recipe.

    Attributes:
        curve: Its forecast, or None if it diverged.
        dropped: Whether the search left it early, so that its curve is rougher than `forecast`'s.
    """

    net: Any
    recipe: Recipe
    curve: Curve | None
    dropped: bool = False

    @property
    def diverged(self) -> bool:
        return self.curve is None

    @property
    def test_loss(self) -> float:
        """The lowest over the epochs, or inf if it diverged."""
        if self.curve is None or self.curve.test_loss is None:
            return math.inf
        return float(self.curve.test_loss.min())

    @property
    def error_bar(self) -> float:
        """The error bar of `test_loss`."""
        if self.curve is None:
            return 0.0
        return float(self.curve.error_bar["test_loss"][self.curve.best_epoch])

    def to_dict(self) -> dict[str, Any]:
        """Plain data for strict JSON."""
        curve = None if self.curve is None else self.curve.to_dict()
        plain: dict[str, Any] = json_ready(summary(self) | {"curve": curve})
        return plain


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


def summary(candidate: Candidate) -> dict[str, Any]:
    curve, own = candidate.curve, settings(candidate)
    row = {"net": repr(candidate.net), "recipe": repr(candidate.recipe)}
    row |= {name: own[name] for name in ("activation", "depth", "width", "optimizer", "lr")}
    scores: dict[str, Any] = dict.fromkeys(("test_loss", "error_bar", "test_error", "best_epoch"))
    if curve is not None:
        error = None if curve.test_error is None else float(curve.test_error[curve.best_epoch])
        found = candidate.test_loss, candidate.error_bar, error, curve.best_epoch
        scores = dict(zip(scores, found, strict=True))
    return row | scores | {"diverged": candidate.diverged, "dropped": candidate.dropped}


def settings_of_all(candidates: Sequence[Candidate]) -> list[dict[str, Any]]:
    """Their `settings`, with different functions of one name, such as two lambdas, numbered."""
    tables = [settings(each) for each in candidates]
    activations = [tuple(dict.fromkeys(each.net.activation)) for each in candidates]
    schedules: list[Any] = [each.recipe.schedule for each in candidates]
    for name, values in ("activation", activations), ("schedule", schedules):
        namesakes: dict[Any, list[Any]] = defaultdict(list)
        for table, value in zip(tables, values, strict=True):
            if value not in (own := namesakes[table[name]]):
                own.append(value)
            if number := own.index(value):
                table[name] = f"{table[name]} #{number + 1}"
    return tables


@dataclass(frozen=True, eq=False, repr=False)
class Ranking(Stored):
    """`Candidate`s by their lowest test loss, best first. Iterate over it, or index it.

    Attributes:
        notes: Sentences on what qualifies the winner: an edge of the grid or of stability, and
            rivals that cannot be told from it.
        cost: The time and the runs of the whole search, beside one real run of the best.
    """

    candidates: tuple[Candidate, ...]
    notes: tuple[str, ...] = ()
    cost: Cost | None = None

    def __iter__(self) -> Iterator[Candidate]:
        return iter(self.candidates)

    def __len__(self) -> int:
        return len(self.candidates)

    def __getitem__(self, index: Any) -> Any:
        return self.candidates[index]

    @property
    def best(self) -> Candidate:
        first = self.candidates[0]
        if first.diverged:
            lr = min(each.recipe.lr for each in self)
            message = f"Every candidate diverged, even at lr={lr:g}. Try lower rates."
            raise DivergenceError(message, argument="lr", lr=lr)
        return first

    def __repr__(self) -> str:
        first = self.candidates[0]
        found = f"best {first.net} under {first.recipe}, test_loss={first.test_loss:.3g}"
        heading = f"Ranking({len(self)} candidates, {'all diverged' if first.diverged else found})"
        return "\n".join([heading, *self.notes])

    def to_frame(self) -> Any:
        """A pandas data frame with a row for each candidate, scored at its best epoch."""
        rows = [summary(each) for each in self]
        return as_frame({name: [row[name] for row in rows] for name in rows[0]})

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the lowest test loss against the rate, with a line for each other setting."""
        from widelimit._plots.ranking import plot_families

        tables = settings_of_all(self.candidates)
        names = [name for name in varying_in(tables) if name != "lr"]
        lines = {label_of(each, names): line_through(tables, each, "lr") for each in tables}
        return plot_families([(k, [self[place] for place in v]) for k, v in lines.items()], ax)
