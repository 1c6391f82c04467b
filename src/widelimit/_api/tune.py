"""Choosing among networks and recipes."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable

from widelimit import _checks
from widelimit._api.judging import judge_best_loss, judge_recipe, then
from widelimit._api.recipes import Net, task_of
from widelimit._copies.store import Store
from widelimit._copies.timer import Timer
from widelimit._descriptions.dataset import Dataset
from widelimit._descriptions.described import Described
from widelimit._descriptions.mlp import as_network, is_module
from widelimit._descriptions.recipe import Recipe, check_covers
from widelimit._errors import InputError
from widelimit._methods.method import NO_DESCENT, Request
from widelimit._results.ranking import Ranking
from widelimit._runtime.memory import accounting
from widelimit._wording import named


def tune(
    nets: Net | Iterable[Net],
    data: Dataset | Described,
    recipes: Recipe | Iterable[Recipe],
    *,
    rtol: float | None = None,
    seed: int | None = 0,
    backend: str | None = None,
    seconds: float | None = None,
    store: str | os.PathLike[str] | None = None,
) -> Ranking:
    """Rank every network under every recipe by its lowest forecast test loss.

    All get a rough forecast from the same batches. The best third get a better one, and the best
    three a full one, to `rtol` if that is given. A candidate that diverges or raises an exception
    is marked, and the rest go on. If all do, that is the first exception, or a `DivergenceError`.
    A warning says when the best rate lies at the edge of the grid or of stability.

    Args:
        nets: An `MLP`, a PyTorch module or a `Network` with a width, or several of them.
        data: It needs test labels.
        seconds: A limit on the time of the whole search.
        store: A file that keeps each run as it ends. The same call later makes only the missing
            runs.

    On Ctrl-C, the `KeyboardInterrupt` has the ranking so far as its `ranking`, or None.

    >>> data = wl.GaussianMixture(200, 10, snr=2).sample(n_test=200, seed=0)
    >>> recipes = [wl.Recipe("sgd", lr=lr, epochs=3, batch_size=32) for lr in (1e-4, 0.03)]
    >>> wl.tune(wl.MLP("relu", 2, width=1024), data, recipes).best.recipe.lr
    0.03
    """
    from widelimit._copies.recipe_forecast import rank_recipes

    timer = Timer(seconds)
    each_net, each_recipe = "Each of " + named("nets"), "Each of " + named("recipes")
    given = _checks.listed(nets, "nets", lambda net: net)
    networks = [as_network(net, each_net) for net in given]
    ways = _checks.listed(recipes, "recipes", lambda r: _checks.instance(r, each_recipe, Recipe))
    for module, recipe in itertools.product(filter(is_module, given), ways):
        check_covers(recipe, module)
    request = Request.checked(NO_DESCENT, "auto", rtol, "float32", seed, backend)
    tasks = [(net, task_of(net, data, recipe)) for net in networks for recipe in ways]
    if isinstance(data, Dataset) and data.y_test is None:
        raise InputError(
            "Candidates are ranked by their test loss, but the data has no test labels. Hold some "
            "rows out with " + named("test_fraction", spelt="Dataset.split") + ".",
            argument="data",
        )
    if len({task.loss.name for _, task in tasks}) > 1:
        raise InputError(
            "The recipes have different losses, which cannot be compared. Tune each apart.",
            argument="recipes",
        )

    def judge_tasks() -> None:
        for net, task in tasks:
            judge_recipe(net, task)

    kept = None if store is None else Store(store, request.seed)
    with then(judge_tasks), accounting():
        ranking = rank_recipes(tasks, request.entropy(), request.backend, request.rtol, timer, kept)
    judge_best_loss(data, ranking[0].test_loss)
    return ranking
