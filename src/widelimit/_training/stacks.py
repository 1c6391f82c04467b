"""Sharing runs out among threads or Dask workers, in stacks that train side by side."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from widelimit._backends import choose_backend
from widelimit._descriptions.described import Described
from widelimit._errors import DivergenceError
from widelimit._results.curve import Curve
from widelimit._runtime.repeats import Tally, run_repeats, side_by_side
from widelimit._training.descent_runs import ensemble_error, has_ensemble
from widelimit._training.epochs import epoch_curve
from widelimit._training.recipe_runs import RecipeTraining
from widelimit._types import Array

# A stack grows until a step has this many flops, which hide Python's share of it.
STEP_FLOPS = {"cpu": 1e8, "gpu": 1e11}
SMALL_OUTPUTS = 64e6  # bytes of test outputs that are kept without looking for a leaner way

Curves = dict[str, Array]  # by name, with a row for each run


class Stack(NamedTuple):
    """Runs of one network that train together, along the first axis of every array."""

    training: RecipeTraining
    numbers: Sequence[int]

    @property
    def arithmetic(self) -> float:
        return self.training.arithmetic.of_stack(len(self.numbers))


def usual_stack_size(training: RecipeTraining, backend: str) -> int:
    if isinstance(training.task.data, Described):
        return 1  # each run has its own samples
    return max(1, int(STEP_FLOPS[backend] * training.task.steps / training.arithmetic.per_run))


def _stacks(
    training: RecipeTraining, numbers: Sequence[int], workers: int, spread: int
) -> list[Stack]:
    """Split the runs into stacks that are small enough for `workers` to hold one each.

    They are also kept small enough to give about `spread` stacks, so that no worker is idle.
    """
    shared, each = training.memory_needed()
    fitting = (choose_backend(training.backend).memory().free // workers - shared) // each
    usual = usual_stack_size(training, training.backend)
    size = max(1, min(fitting, usual, -(-len(numbers) // spread)))
    count = -(-len(numbers) // size)
    return [Stack(training, part.tolist()) for part in np.array_split(numbers, count)]


def _train_stack(stacks: Sequence[Stack], tolerant: bool, place: int) -> Curves | DivergenceError:
    try:
        return stacks[place].training.curves(stacks[place].numbers)
    except DivergenceError as error:
        if not tolerant:
            raise
        return error.with_traceback(None)  # whose frames would keep the model's arrays alive


def run_all(
    wanted: Sequence[tuple[RecipeTraining, Sequence[int]]], tolerant: bool = False
) -> Iterator[tuple[Stack, Curves | DivergenceError]]:
    """Train each network's numbered runs. If `tolerant`, a divergence is yielded and not raised."""
    backend = choose_backend(wanted[0][0].backend)
    for training, _ in wanted:
        training.require_memory()
    fitting = min(backend.memory().free // sum(each.memory_needed()) for each, _ in wanted)
    workers = max(1, min(backend.workers(), fitting))
    spread = -(-side_by_side(workers) // len(wanted))
    stacks = [stack for each in wanted for stack in _stacks(*each, workers, spread)]
    # The longest go first, so that the workers finish together.
    stacks.sort(key=lambda stack: -stack.arithmetic)
    job = functools.partial(_train_stack, stacks, tolerant)  # the data goes to a Dask worker once
    workers = min(workers, len(stacks))
    found = run_repeats(job, range(len(stacks)), workers, backend.workers() // workers)
    return zip(stacks, found, strict=True)


def _ensemble_in_one_stack(training: RecipeTraining, repeats: int) -> bool:
    """Return whether to train all the runs in one stack, to save memory on the ensemble's error.

    Runs in one stack can average their outputs after each epoch, and so need not store them.
    """
    shared, each = training._replace(score_ensemble=True).memory_needed()
    if_kept = sum(training._replace(keep_outputs=True).memory_needed())
    free = choose_backend(training.backend).memory().free
    kept_is_large = if_kept - shared - each > min(SMALL_OUTPUTS, free - shared - each)
    return kept_is_large and shared + repeats * each <= min(if_kept, free)


def mean_of_runs(training: RecipeTraining, repeats: int) -> tuple[Curve, Array | None]:
    """Train the real network `repeats` times, and return the mean curve and mean test outputs.

    The outputs are encoded like `Dataset.y`, and are None unless they were kept.
    """
    tally, task, ensemble = Tally(), training.task, has_ensemble(training.task.data, repeats)
    if ensemble and not training.keep_outputs and _ensemble_in_one_stack(training, repeats):
        tally.add_rows(training._replace(score_ensemble=True).curves(range(repeats)))
    else:
        training = training._replace(keep_outputs=training.keep_outputs or ensemble)
        for _, curves in run_all([(training, range(repeats))]):
            assert not isinstance(curves, DivergenceError)
            tally.add_rows(curves)
    values, stderr = tally.means, tally.stderr
    outputs = values.pop("outputs", None)
    stderr.pop("ensemble_error", None)
    if ensemble and outputs is not None:
        values["ensemble_error"] = ensemble_error(outputs, task.data)
    return epoch_curve(task, "train", values, stderr=stderr), outputs
