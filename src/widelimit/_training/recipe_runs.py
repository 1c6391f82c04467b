"""Numbered runs of a finite network under a recipe."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from widelimit._backends import Backend, choose_backend
from widelimit._descriptions.curve import Curve
from widelimit._descriptions.dataset import Dataset
from widelimit._descriptions.layers import Scale
from widelimit._descriptions.mixture import GaussianMixture, draw_samples
from widelimit._runtime.memory import accounting
from widelimit._runtime.repeats import Tally, run_repeats, side_by_side
from widelimit._training.descent_runs import ensemble_error, has_ensemble
from widelimit._training.epochs import Evaluate, epoch_curve, train_epochs
from widelimit._training.model import (
    CALIBRATION_ROWS,
    EVALUATED_ROWS,
    Draw,
    Perceptron,
    draw_blocks,
    training_bytes,
)
from widelimit._training.optimisers import OPTIMISERS
from widelimit._training.task import Task
from widelimit._types import Array

# Copies train side by side until a step has this many flops, which hide Python's share of it.
STEP_FLOPS = {"cpu": 1e8, "gpu": 1e11}
ORDER, SAMPLES, WEIGHTS, BIASES, DROPOUT, SCORED = range(6)  # each run's random streams


class RecipeTraining(NamedTuple):
    """A run's batches depend on `entropy` and its number alone, so other networks can share them.

    Attributes:
        nested: The sizes of narrower networks, whose initial values are a corner of its own.
        scored_rows: How many training rows are scored after an epoch, if not all.
    """

    task: Task
    entropy: int
    dtype: np.dtype[Any]
    backend: str
    nested: Sequence[Sequence[int]] = ()
    scored_rows: int | None = None
    keep_outputs: bool = False

    @property
    def weight_count(self) -> int:
        return sum(map(math.prod, itertools.pairwise(self.task.sizes)))

    @property
    def flops(self) -> float:
        """Of one run. The first layer passes nothing back."""
        task, (p, first, *_) = self.task, self.task.sizes
        scored = (self.scored_rows or task.data.n) + task.test_rows
        training = task.data.n * (3 * self.weight_count - p * first)
        return 2.0 * task.epochs * (training + scored * self.weight_count)

    def placed(self) -> RecipeTraining:
        """With "auto" settled. A Python function as the activation keeps that to the CPU."""
        compiled = all(activation.built_in for activation in self.task.layers.activations)
        return self._replace(backend=choose_backend(self.backend, compiled * self.flops).name)

    def generator(self, number: int, *stream: int) -> np.random.Generator:
        return np.random.default_rng(
            np.random.SeedSequence(self.entropy, spawn_key=(number, *stream))
        )

    def samples(self, number: int) -> Dataset:
        data = self.task.data
        if isinstance(data, Dataset):
            return data
        return draw_samples(data, self.task.test_rows, self.generator(number, SAMPLES))

    def _draw(self, numbers: Sequence[int], stream: int) -> Draw:
        def draw(place: int, scale: Scale, shape: tuple[int, int]) -> Array:
            corners = [(min(each[place], shape[0]), each[place + 1]) for each in self.nested]
            values = np.empty((len(numbers), *shape))
            for own, number in zip(values, numbers, strict=True):
                rng = self.generator(number, stream, place)
                for (i, j), (rows, columns) in itertools.pairwise([(0, 0), *corners, shape]):
                    for part in own[:i, j:columns], own[i:rows, :columns]:
                        part[...] = (rng.random if scale.uniform else rng.standard_normal)(
                            part.shape
                        )
            if scale.uniform:
                values -= 0.5
                values *= math.sqrt(12)
            return values

        return draw

    def model(self, numbers: Sequence[int], data: Dataset, backend: Backend) -> Perceptron:
        draws = self._draw(numbers, WEIGHTS), self._draw(numbers, BIASES)
        blocks = draw_blocks(self.task.layers, self.task.sizes, draws, self.dtype, backend)
        keys = np.array([self.generator(number, DROPOUT).integers(2**32) for number in numbers])
        model = Perceptron(blocks, data.X, backend, keys)
        model.chunk = max(model.chunk, self.task.batch_size)
        return model

    def _evaluation(
        self, model: Perceptron, numbers: Sequence[int], data: Dataset, backend: Backend
    ) -> Evaluate:
        parts = [model.training_rows]
        if data.X_test is not None and (self.keep_outputs or data.y_test is not None):
            parts.append(model.rows(data.X_test))
        start, chosen = [], None
        if excess := self.task.layers.start_share - 1:
            found = [model.scaled_outputs(rows, excess) for rows in parts]
            start = [outputs + offsets for outputs, offsets in found]
            if self.task.has_batch_norm:  # which has no statistics yet, as epoch 0 shows
                with model.calibrated():
                    found = [model.scaled_outputs(rows, excess) for rows in parts]
            for rows, (_, offsets) in zip(parts, found, strict=True):
                rows.offsets = offsets
        if self.scored_rows:
            picks = [self.generator(each, SCORED).permutation(data.n) for each in numbers]
            chosen = backend.asarray(np.sort(np.array(picks)[:, : self.scored_rows]))

        def evaluate(epoch: int) -> Any:
            if start:
                own, *held_out = start
                start.clear()
                return own, None, next(iter(held_out), None)
            held_out = [model.evaluate(rows) for rows in parts[1:]]
            return model.evaluate(parts[0], chosen), chosen, next(iter(held_out), None)

        return evaluate

    def curves(self, numbers: Sequence[int]) -> dict[str, Array]:
        """Train these runs side by side. Arrays have a row for each."""
        backend = choose_backend(self.backend)
        with (
            accounting(),
            backend.running(training=True),
            np.errstate(over="ignore", invalid="ignore"),
        ):
            data = self.samples(numbers[0])
            model = self.model(numbers, data, backend)
            evaluate = self._evaluation(model, numbers, data, backend)
            orders = [self.generator(number, ORDER) for number in numbers]
            return train_epochs(
                self.task, data, model, evaluate, orders, backend, self.keep_outputs
            )

    def _bytes(self) -> tuple[int, int]:
        """What a stack of copies needs, and what each copy in it adds."""
        task, size = self.task, self.dtype.itemsize
        rows, k = task.data.n + task.test_rows, task.outputs
        states = OPTIMISERS[task.recipe.optimizer](task.recipe, task.steps).arrays
        norms = any(layer.norm for layer in task.layers.dense)
        batch = max(task.batch_size, EVALUATED_ROWS * choose_backend(self.backend).rows_at_once)
        if task.has_batch_norm and task.layers.start_share != 1:
            batch = max(batch, min(task.data.n, CALIBRATION_ROWS))
        each = training_bytes(task.sizes, batch, size, states, norms) + rows * (5 * size * k + 48)
        each += 8 * (task.epochs + 1) * (32 + 5 * self.keep_outputs * task.test_rows * k)
        drawn = isinstance(task.data, GaussianMixture)
        return rows * (task.data.p + k) * (size + 8 * drawn), each

    def require_memory(self) -> None:
        work = f"Training {self.task.layers.label} on {self.task.data.n} rows"
        remedy = "Lower the width, the batch size or the number of rows"
        choose_backend(self.backend).memory().require(sum(self._bytes()), work, remedy)

    def stacks(self, numbers: Sequence[int], workers: int, spread: int) -> list[Stack]:
        """The runs, in groups that `workers` can hold at once, and at least `spread` of them."""
        shared, each = self._bytes()
        room = (choose_backend(self.backend).memory().free // workers - shared) // each
        wanted = STEP_FLOPS[self.backend] * self.task.steps / self.flops
        size = max(1, int(min(room, wanted, -(-len(numbers) // spread))))
        if isinstance(self.task.data, GaussianMixture):
            size = 1  # each run has its own samples
        count = -(-len(numbers) // size)
        return [Stack(self, part.tolist()) for part in np.array_split(numbers, count)]


class Stack(NamedTuple):
    runs: RecipeTraining
    numbers: Sequence[int]


def _train_stack(stacks: Sequence[Stack], place: int) -> dict[str, Array]:
    return stacks[place].runs.curves(stacks[place].numbers)


def run_all(
    wanted: Sequence[tuple[RecipeTraining, Sequence[int]]],
) -> Iterator[tuple[int, Sequence[int], dict[str, Array]]]:
    """Train each network's runs. Yields its place in `wanted`, some numbers, and their curves."""
    if not wanted:
        return iter(())
    backend = choose_backend(wanted[0][0].backend)
    for runs, _ in wanted:
        runs.require_memory()
    fitting = min(backend.memory().free // sum(runs._bytes()) for runs, _ in wanted)
    workers = max(1, min(backend.workers(), fitting))
    spread = -(-side_by_side(workers) // len(wanted))
    stacks = [
        (place, stack)
        for place, (runs, numbers) in enumerate(wanted)
        for stack in runs.stacks(numbers, workers, spread)
    ]
    # The longest go first, so that the workers finish together.
    stacks.sort(key=lambda each: -each[1].runs.flops * len(each[1].numbers))
    places, ordered = zip(*stacks, strict=True)
    job = functools.partial(_train_stack, ordered)  # which takes the data to a Dask worker once
    found = run_repeats(job, range(len(ordered)), min(workers, len(ordered)))
    return zip(places, (stack.numbers for stack in ordered), found, strict=True)


def mean_of_runs(runs: RecipeTraining, repeats: int) -> tuple[Curve, Array | None]:
    """Real training, and if they are kept, the mean test outputs as `Dataset` encodes targets."""
    tally, task = Tally(), runs.task
    for *_, stack in run_all([(runs, range(repeats))]):
        tally.add_rows(stack)
    values, stderr = tally.means, tally.stderr
    outputs, _ = values.pop("outputs", None), stderr.pop("outputs", None)
    if outputs is not None:
        outputs = task.loss.as_targets(outputs)
    if outputs is not None and has_ensemble(task.data, repeats):
        values["ensemble_error"] = ensemble_error(outputs, task.data)
    return epoch_curve(task, "train", values, stderr=stderr), outputs
