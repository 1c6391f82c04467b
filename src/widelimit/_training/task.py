"""A network, data and a recipe, checked against one another."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widelimit._descriptions.dataset import Dataset, looks_like_classes
from widelimit._descriptions.descent import MAX_REAL_STEPS
from widelimit._descriptions.described import Described, held_out_count, output_count
from widelimit._descriptions.layers import Layers
from widelimit._descriptions.losses import LossKind, SquaredError, choose_loss
from widelimit._descriptions.mlp import MLP, check_inputs, lower_sized
from widelimit._descriptions.network import Network
from widelimit._descriptions.rate_table import RateTable
from widelimit._descriptions.recipe import Recipe
from widelimit._errors import InputError
from widelimit._wording import named


class Task(NamedTuple):
    layers: Layers
    data: Dataset | Described
    recipe: Recipe
    loss: LossKind
    outputs: int

    @property
    def epochs(self) -> int:
        return self.recipe.epochs

    @property
    def sizes(self) -> list[int]:
        return [self.data.p, *self.layers.finite_widths("A recipe"), self.outputs]

    @property
    def width(self) -> int:
        """Of the widest hidden layer."""
        return max(self.sizes[1:-1])

    @property
    def batch_size(self) -> int:
        return min(self.recipe.batch_size or self.data.n, self.data.n)

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.data.n // self.batch_size)

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    @property
    def has_classes(self) -> bool:
        return self.data.classes is not None

    @property
    def test_rows(self) -> int:
        if isinstance(self.data, Described):
            return held_out_count(self.data)
        return 0 if self.data.X_test is None else len(self.data.X_test)

    @property
    def has_batch_norm(self) -> bool:
        return any(layer.norm and layer.norm.kind == "batch" for layer in self.layers.dense)


def _which_loss(data: Dataset) -> InputError:
    """Ask whether targets that were taken for amounts, but look like classes, are classes."""
    as_classes = named("task", "classification")
    if data.y.size == data.n:
        kind, remedy = "class numbers", "give the data " + as_classes
    elif (np.sort(data.y)[:, :-1] == 0).all() and data.y.any(axis=1).all():
        kind, remedy = "one-hot rows", "give the data one column of classes, or from a table, "
        remedy += as_classes
    else:
        kind, remedy = "several labels or probabilities for each row", "use wl.pytorch.forecast"
    return InputError(
        f"The targets look like {kind}, but are stored as amounts. For a cross-entropy, "
        + remedy
        + ". For the squared error, give "
        + named("loss", "mse")
        + ".",
        argument="loss",
    )


def checked_task(net: Network | MLP, data: Dataset | Described, recipe: Recipe) -> Task:
    inputs, given = (net.inputs, net.outputs) if isinstance(net, MLP) else (None, None)
    columns = output_count(data)
    like_classes = isinstance(data, Dataset) and looks_like_classes(data)
    if isinstance(data, Dataset) and like_classes and recipe.loss != SquaredError.name:
        raise _which_loss(data)
    loss = choose_loss(recipe.loss, data.classes is not None, columns, given)
    outputs = loss.output_count(columns)
    check_inputs(inputs, data.p)
    if given not in (None, outputs):
        advice = "."
        if like_classes:
            advice = ". If the targets are classes, give " + named("task", "classification") + "."
        raise InputError(
            f"The network has {given} outputs, but this loss and data need {outputs}: "
            f"{loss.outputs_in_words}" + advice,
            argument="net",
        )
    task = Task(lower_sized(net, data.p, outputs), data, recipe, loss, outputs)
    if task.steps > MAX_REAL_STEPS:
        raise InputError(
            named("epochs") + f" comes to {task.steps:,} steps, and the limit is "
            f"{MAX_REAL_STEPS:,}. Use fewer, or larger batches."
        )
    if isinstance(recipe.schedule, RateTable):
        recipe.schedule.check_fits(task.epochs, task.steps_per_epoch)
    if task.has_batch_norm and 1 in (task.batch_size, data.n % task.batch_size):
        raise InputError(
            named("batch_size") + f" leaves a batch of one of the {data.n} rows, on which a batch "
            "norm has no variance. PyTorch refuses that too. Change it by one."
        )
    return task
