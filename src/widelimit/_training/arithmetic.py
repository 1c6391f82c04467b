"""What training under a recipe costs, counted in floating-point operations.

Whatever is not a matrix product counts as the operations that a product would do in the same time.
The figures were fitted to timings of random recipes on one core, and are good to about a quarter.
They are constants, so that plans made with them are the same on every machine.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from widelimit._descriptions.recipe import optimiser_of
from widelimit._training.task import Task

PER_DRAWN_WEIGHT = 1200
PER_ADAPTIVE_UPDATE = 25  # of one weight in one step
PER_UNCACHED_UPDATE, CACHED_WEIGHTS = 40, 1e6  # more, for each weight beyond what the caches hold
PER_INPUT, PER_UNIT, PER_NORMALISED_UNIT, PER_OUTPUT = 20, 70, 340, 650  # in each pass of a row
PER_UNCACHED_INPUT, CACHED_INPUTS = 60, 8e6  # more, when a batch is gathered from a large table
PER_LAYER_BUILT = 5e7
# Python's time for one layer in one step. Runs that train side by side share it.
PER_LAYER_STEP, PER_NORM_STEP, PER_DROPOUT_STEP = 4e6, 8e6, 4e6


class Arithmetic(NamedTuple):
    """A stack of runs that train side by side costs `per_stack`, and `per_run` for each of them."""

    per_run: float
    per_stack: float

    def of_stack(self, runs: int) -> float:
        return self.per_stack + runs * self.per_run


def arithmetic(task: Task, scored_rows: int) -> Arithmetic:
    """Estimate the cost of a run that scores `scored_rows` training rows after each epoch."""
    (p, *widths, k), hidden = task.sizes, task.layers.dense[:-1]
    weights = sum(map(math.prod, itertools.pairwise(task.sizes)))
    normalised = sum(width for width, layer in zip(widths, hidden, strict=True) if layer.norm)
    elementwise = PER_INPUT * p + PER_UNIT * sum(widths) + PER_NORMALISED_UNIT * normalised
    forward = 2 * weights + elementwise + PER_OUTPUT * k
    backward = forward + 2 * (weights - p * widths[0])  # the first layer passes nothing back
    trained = (
        task.epochs * task.data.n * ((2 if task.layers.needs_twin else 1) * forward + backward)
    )
    if task.data.n * p > CACHED_INPUTS:
        trained += task.epochs * task.data.n * p * PER_UNCACHED_INPUT
    at_start = task.data.n if task.layers.width_ratio != 1 else scored_rows
    scored = (at_start + task.test_rows + task.epochs * (scored_rows + task.test_rows)) * forward
    update = PER_UNCACHED_UPDATE * max(weights - CACHED_WEIGHTS, 0)
    if optimiser_of(task.recipe).adaptive:
        update = 2 * update + PER_ADAPTIVE_UPDATE * weights
    built = PER_DRAWN_WEIGHT * weights + PER_LAYER_BUILT * len(task.layers.dense)
    step = PER_LAYER_STEP * len(task.layers.dense)
    step += PER_NORM_STEP * sum(1 for layer in hidden if layer.norm)
    step += PER_DROPOUT_STEP * sum(1 for layer in hidden if layer.dropout)
    return Arithmetic(trained + scored + task.steps * update + built, task.steps * step)
