"""Training any model under a recipe, with its scores after each epoch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from widelimit._backends import Backend
from widelimit._descriptions.dataset import Dataset, held_out_rows
from widelimit._descriptions.recipe import optimiser_of
from widelimit._errors import DivergenceError, InputError
from widelimit._results.curve import (
    CONTRASTS,
    FIELDS,
    Curve,
    relative_spread,
    with_halves,
    with_source,
)
from widelimit._runtime.progress import report_work
from widelimit._training.loop import FULL_BATCH, Loop, Model, Recorder
from widelimit._training.losses import BatchMean
from widelimit._training.optimisers import Optimiser, optimiser_for
from widelimit._training.task import Task
from widelimit._types import Array, DeviceArray
from widelimit._wording import RESCALE_TARGETS, named

LOST = 100  # times the initial loss: training that ends above it has diverged
LARGE_TARGETS = 3  # root mean square


class Outputs(NamedTuple):
    """A model's outputs after an epoch, each of shape (copies, rows, outputs).

    Attributes:
        sample: If `train` is for a sample of the rows, each copy's indices, and their weights.
    """

    train: DeviceArray
    test: DeviceArray | None
    sample: tuple[DeviceArray, DeviceArray] | None = None


Evaluate = Callable[[], Outputs]


def shuffled_batches(
    task: Task, orders: Sequence[np.random.Generator], backend: Backend
) -> Iterator[Any]:
    """Yield row indices of shape (copies, batch) without end, or None for full batches."""
    n, size = task.data.n, task.batch_size
    if size == n:
        yield from FULL_BATCH
    while True:
        order = backend.asarray(np.array([each.permutation(n) for each in orders]))
        yield from (order[:, start : start + size] for start in range(0, n, size))


def _reporting(batches: Iterator[Any], work_per_step: float) -> Iterator[Any]:
    for batch in batches:
        yield batch
        report_work(work_per_step)


def _divergence(task: Task, data: Dataset, step: int) -> DivergenceError:
    lr, epoch = task.recipe.lr, -(-step // task.steps_per_epoch)
    size = float(np.sqrt(np.square(data.y).mean()))
    lower = min(lr / 10, optimiser_of(task.recipe).safe_rate)
    message = f"Training diverged in epoch {epoch} with lr={lr:.4g}. Try "
    message += named("lr", float(f"{lower:.2g}")) + " or less."
    if not step:
        message = "The loss overflows before any training. Bring the data's scale nearer to 1."
    if size > LARGE_TARGETS:
        message += f" The targets are as large as {size:.3g}: " + RESCALE_TARGETS + "."
    return DivergenceError(
        message, argument="lr" if step else "data", lr=lr, step=step, epoch=epoch
    )


def train_epochs(
    task: Task,
    data: Dataset,
    model: Model,
    evaluate: Evaluate,
    orders: Sequence[np.random.Generator],
    backend: Backend,
    work: float = 0.0,
    optimiser: Optimiser | None = None,
) -> dict[str, Array]:
    """Train the model, and return its curves by name, each of shape (copies, epochs + 1).

    `orders` shuffles each copy's rows. `work` is the total arithmetic, for the progress bar.
    `optimiser` takes the place of the recipe's own.
    """
    copies, dtype = len(orders), model.parameters[0].values.dtype
    train, test = (
        None
        if y is None
        else BatchMean(task.loss.formula, y.reshape(len(y), -1), copies, dtype, backend)
        for y in (data.y, data.y_test)
    )
    assert train
    halves = backend.asarray(held_out_rows(data).halves()) if test else None

    def snapshot() -> DeviceArray:
        own, held_out, sample = evaluate()
        scores = [train.weighted_scores(own, *sample) if sample else train.scores(own)]
        if test:
            scores += test.test_scores(held_out, halves)
        return backend.xp.concatenate(scores)

    usual = task.loss.typical_value(data.y)
    optimiser = optimiser or optimiser_for(task.recipe, task.steps)
    loop = Loop(model, train, optimiser, backend, usual, lambda step: _divergence(task, data, step))
    recorder = Recorder(range(0, task.steps + 1, task.steps_per_epoch), snapshot)
    loop.run(
        task.steps, recorder, _reporting(shuffled_batches(task, orders, backend), work / task.steps)
    )
    scores = recorder.results()["snapshots"].transpose(1, 2, 0)
    lost = ~(scores[0] <= LOST * np.maximum(scores[0, :, :1], usual))
    if lost[:, -1].any() or not np.isfinite(scores[0]).all():
        raise _divergence(task, data, int(lost.any(axis=0).argmax()) * task.steps_per_epoch)
    if not np.isfinite(scores).all():
        raise InputError(
            f"The output on the test rows overflows {dtype}. Bring them to the scale of the "
            "training rows.",
            argument="X_test",
        )
    names = "train_loss", "train_error", "test_loss", "test_error", *CONTRASTS.values()
    found = {k: v for k, v in zip(names, scores, strict=False) if task.has_classes or "loss" in k}
    if test:
        found["test_spread"] = relative_spread(np.ones(1), scores[-1])
    return found


def epoch_curve(task: Task, method: str, values: dict[str, Array], **errors: Any) -> Curve:
    epochs = np.arange(task.recipe.epochs + 1)
    fields: dict[str, Any] = with_halves(values) | {
        kind: {name: each for name, each in own.items() if name in FIELDS}
        for kind, own in errors.items()
    }
    steps = epochs * task.steps_per_epoch
    curve = Curve(steps, task.recipe.lr, None, method, epochs=epochs, loss=task.loss.name, **fields)
    return with_source(curve, task.layers.label, task.data)
