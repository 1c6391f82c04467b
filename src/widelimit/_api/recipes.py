"""The checks that every call with a recipe shares."""

from __future__ import annotations

from typing import Any

import numpy as np

from widelimit import _checks
from widelimit._assessment import missing_bias, regime
from widelimit._descriptions.dataset import Dataset, looks_like_classes
from widelimit._descriptions.layers import Layer, Layers, Scale
from widelimit._descriptions.mixture import check_data
from widelimit._descriptions.mlp import MLP, as_network, is_module
from widelimit._descriptions.network import Network
from widelimit._descriptions.recipe import Recipe, check_covers
from widelimit._errors import InputError, RegimeWarning, warn
from widelimit._training.task import Task, checked_task
from widelimit._wording import named

# What belongs to full-batch descent, with its default and what a recipe has in its place.
REPLACED = {
    "steps": (None, "Set the recipe's " + named("epochs")),
    "lr": (None, "Set the recipe's lr"),
    "discrete": (False, "Leave it out: a recipe always takes real steps"),
    "reduction": ("sum", "Leave it out: a recipe descends the mean over each batch"),
    "ridge": (0.0, "Set the recipe's weight_decay"),
    "kernel": ("ntk", "Leave it out: a recipe trains every layer"),
    "solver": ("auto", "Leave it out: a recipe needs none"),
    "subtract_init": (False, "Leave it out: an ordinary network keeps its initial output"),
}


def _check_biases(task: Task, data: Dataset) -> None:
    """Warn if a network without biases cannot fit this data.

    What it can express does not depend on its scales, so they are set to 1. A norm's shift counts
    as a bias.
    """
    if not any(layer.bias.multiplier or layer.norm for layer in task.layers.dense):
        dense = (
            Layer(Scale(1.0, 1.0), Scale(1.0, 0.0), each.activation) for each in task.layers.dense
        )
        fix = named("biases", spelt="bias=True")
        missing_bias.check_bias(
            Layers(tuple(dense), None), data.X, data.y, classes=data.classes is not None, fix=fix
        )


def _warn_of_squared_error(data: Dataset) -> None:
    """Say that targets which look like classes are trained on as amounts."""
    as_classes = named("task", "classification")
    if data.y.size == data.n:
        kind, remedy = "class numbers", "give the data " + as_classes
    elif (data.y.sum(axis=1) == 1).all():
        kind, remedy = "one-hot rows", "give the data one column of classes, or from a table, "
        remedy += as_classes
    else:
        kind, remedy = "several labels for each row", "use wl.pytorch.forecast"
    warn(
        RegimeWarning,
        f"The targets look like {kind}, but count as amounts, so the loss is the squared error. If "
        "your loop uses a cross-entropy, "
        + remedy
        + ". Or else give "
        + named("loss", "mse")
        + ".",
        "loss",
    )


def task_of(net: Any, data: Any, recipe: Any, **others: Any) -> Task:
    """Check a call's arguments, and return its task. `others` must all have their defaults."""
    if isinstance(others.get("steps"), Recipe):
        raise InputError("Pass the recipe by name, as recipe=Recipe(...).", argument="recipe")
    if hasattr(recipe, "param_groups"):
        raise InputError(named("recipe") + " is an optimiser. Read it with Recipe.from_torch.")
    if recipe is None:
        raise InputError(
            "An ordinary network needs a recipe, such as recipe=Recipe('adam', lr=1e-3, epochs=20, "
            "batch_size=128).",
            argument="recipe",
        )
    _checks.instance(recipe, "recipe", Recipe)
    for name, value in others.items():
        default, advice = REPLACED[name]
        if not (value is default or (np.isscalar(value) and value == default)):
            raise InputError(named(name) + " does not go with a recipe. " + advice + ".")
    if is_module(net):
        check_covers(recipe, net)
    task = checked_task(as_network(net), check_data(data), recipe)
    if recipe.loss == "auto" and isinstance(data, Dataset) and looks_like_classes(data):
        _warn_of_squared_error(data)
    if isinstance(net, Network):
        regime.check_samples(task.layers, data)
    elif isinstance(data, Dataset) and regime.check_scale(data.X):
        _check_biases(task, data)
    return task


def wants_recipe(net: Any, recipe: Any, steps: Any) -> bool:
    if recipe is None and type(net) is Network:
        return isinstance(steps, Recipe)
    return recipe is not None or isinstance(steps, Recipe) or isinstance(net, MLP) or is_module(net)
