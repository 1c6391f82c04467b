"""A recipe's curve, and the ranking of several recipes, from narrow copies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from widelimit._copies.digest import digest
from widelimit._copies.estimates import BestOf
from widelimit._copies.forecast import Forecast
from widelimit._copies.recipe_runner import RecipeRunner, prepared_rows
from widelimit._copies.search import Search, Standing, note_of_failures
from widelimit._copies.store import Origin, Store
from widelimit._copies.timer import Timer
from widelimit._descriptions.mlp import MLP
from widelimit._descriptions.network import Network
from widelimit._results.curve import Curve
from widelimit._results.grids import varying_in
from widelimit._results.ranking import Candidate, Ranking, scored, settings_of_all
from widelimit._training.epochs import epoch_curve
from widelimit._training.task import Task

LOWEST_TEST_LOSS = BestOf("test_loss", 1)


def _curve(task: Task, forecast: Forecast, seconds: float | None = None) -> Curve:
    assert forecast.estimate
    found = forecast.estimate.by_name
    curve = epoch_curve(
        task,
        "train" if forecast.estimate.widths == [task.width] else "scale_model",
        {name: each.value for name, each in found.items()},
        stderr={name: each.stderr for name, each in found.items()},
        error_bar={name: each.error_bar for name, each in found.items()},
    )
    return replace(curve, cost=forecast.cost(forecast.real_work, seconds))


def recipe_curve(task: Task, entropy: int, backend: str, rtol: float | None, timer: Timer) -> Curve:
    forecast = Forecast(RecipeRunner(task, prepared_rows(task.data), entropy, backend), timer)
    forecast.improve(rtol)
    forecast.warn_of_weaknesses(rtol)
    return _curve(task, forecast, timer.elapsed)


def rank_recipes(
    tasks: Sequence[tuple[MLP | Network, Task]],
    entropy: int,
    backend: str,
    rtol: float | None,
    timer: Timer,
    store: Store | None,
) -> Ranking:
    """Rank (network, task) pairs by their lowest forecast test loss. All have the same data."""
    rows = prepared_rows(tasks[0][1].data)
    tables = settings_of_all([Candidate(net, task.recipe, None) for net, task in tasks])
    runners = [RecipeRunner(task, rows, entropy, backend) for _, task in tasks]
    search = Search(runners, tables, LOWEST_TEST_LOSS, timer)
    if store:
        program, data = f"recipes on {rows.data.p} features", digest(rows.data)
        origins = [
            Origin(program, digest(data, net, task.recipe), entropy, task.width)
            for net, task in tasks
        ]
        search.keep_in(store, origins)

    def candidate(standing: Standing) -> Candidate:
        net, task = tasks[standing.place]
        curve = None if standing.lost else _curve(task, search.forecasts[standing.place])
        return Candidate(net, task.recipe, curve, standing.dropped, error=standing.error)

    def ranking(ranked: Sequence[Standing], notes: Sequence[str]) -> Ranking:
        failed = [(tables[each.place], each.error) for each in ranked if each.error]
        notes = [*notes, *note_of_failures(failed, varying_in(tables))]
        return Ranking(scored(list(map(candidate, ranked))), tuple(notes), search.cost(ranked[0]))

    return search.run(rtol, ranking, axes=("lr", "width", "depth"))
