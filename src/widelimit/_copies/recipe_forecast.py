"""A recipe's curve, and the ranking of several recipes, from narrow copies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from widelimit._copies import search
from widelimit._copies.forecast import Forecast
from widelimit._copies.recipe_runner import RecipeRunner, prepared_rows
from widelimit._copies.timer import Timer
from widelimit._descriptions.dataset import Dataset
from widelimit._errors import RegimeWarning, warn
from widelimit._results.curve import Curve
from widelimit._results.ranking import Candidate, Ranking, settings_of_all
from widelimit._training.epochs import LARGE_TARGETS, epoch_curve
from widelimit._training.task import Task
from widelimit._wording import RESCALE_TARGETS

LOWEST_TEST_LOSS = "test_loss", 1


def _curve(task: Task, forecast: Forecast, seconds: float | None = None) -> Curve:
    assert forecast.estimates
    found = forecast.estimates.by_name
    curve = epoch_curve(
        task,
        "train" if forecast.estimates.widths == [task.width] else "scale_model",
        {name: each.value for name, each in found.items()},
        stderr={name: each.stderr for name, each in found.items()},
        error_bar={name: each.error_bar for name, each in found.items()},
    )
    return replace(curve, cost=forecast.cost(seconds))


def recipe_curve(task: Task, entropy: int, backend: str, rtol: float | None, timer: Timer) -> Curve:
    forecast = Forecast(RecipeRunner(task, prepared_rows(task.data), entropy, backend), timer)
    forecast.improve(rtol)
    forecast.warn_of_weaknesses(rtol)
    return _curve(task, forecast, timer.elapsed)


def _warn_of_distant_targets(data: Any, best: Candidate) -> None:
    """Warn if regression targets lie so far from zero that even the best loses to their mean."""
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


def rank_recipes(
    tasks: Sequence[tuple[Any, Task]], entropy: int, backend: str, rtol: float | None, timer: Timer
) -> Ranking:
    """Rank (network, task) pairs by their lowest forecast test loss. All have the same data."""
    rows = prepared_rows(tasks[0][1].data)
    tables = settings_of_all([Candidate(net, task.recipe, None) for net, task in tasks])
    entries = [
        search.Entry(
            (net, task),
            table,
            Forecast(RecipeRunner(task, rows, entropy, backend), timer),
            LOWEST_TEST_LOSS,
        )
        for (net, task), table in zip(tasks, tables, strict=True)
    ]

    def ranking(ranked: Sequence[search.Entry], notes: Sequence[str]) -> Ranking:
        candidates = []
        for entry in ranked:
            (net, task), rough = entry.subject, not (entry.final or entry.diverged)
            curve = None if entry.diverged else _curve(task, entry.forecast)
            candidates.append(Candidate(net, task.recipe, curve, rough))
        return Ranking(tuple(candidates), tuple(notes), search.cost_of(ranked, timer))

    found = search.search(entries, rtol, timer, ranking, ("lr", "width", "depth"))
    if not found[0].diverged:
        _warn_of_distant_targets(tasks[0][1].data, found[0])
    return found
