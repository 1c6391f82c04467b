"""The checks that every call with a recipe shares."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from widelimit import _checks
from widelimit._descriptions.described import check_data
from widelimit._descriptions.mlp import MLP, as_network, is_module
from widelimit._descriptions.network import Network
from widelimit._descriptions.recipe import Recipe, check_covers
from widelimit._errors import InputError
from widelimit._methods.method import Data
from widelimit._training.task import Task, checked_task
from widelimit._wording import named

if TYPE_CHECKING:
    from torch import nn

Net: TypeAlias = "Network | MLP | nn.Module"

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


def task_of(net: Net, data: Data, recipe: Recipe | None, **others: object) -> Task:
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
    return checked_task(as_network(net), check_data(data), recipe)


def wants_recipe(net: Net, recipe: Recipe | None, steps: object) -> bool:
    if recipe is None and type(net) is Network:
        return isinstance(steps, Recipe)
    return recipe is not None or isinstance(steps, Recipe) or isinstance(net, MLP) or is_module(net)
