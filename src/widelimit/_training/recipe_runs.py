"""Numbered runs of a finite network under a recipe."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from widelimit._backends import Backend, choose_backend
from widelimit._descriptions.dataset import Dataset
from widelimit._descriptions.described import Described, draw_samples
from widelimit._descriptions.layers import Scale
from widelimit._runtime.memory import accounting
from widelimit._training.arithmetic import Arithmetic, arithmetic
from widelimit._training.descent_runs import ensemble_error
from widelimit._training.epochs import Evaluate, Outputs, train_epochs
from widelimit._training.erosion import Erosion
from widelimit._training.lost_updates import MOST_LOST, Watched
from widelimit._training.model import (
    CALIBRATION_ROWS,
    EVALUATED_ROWS,
    Draw,
    Perceptron,
    draw_blocks,
    training_bytes,
)
from widelimit._training.narrow_dropout import NarrowWithDropout
from widelimit._training.optimisers import Optimiser, optimiser_for
from widelimit._training.scored_rows import SCORED_ROWS, ScoredRows
from widelimit._training.task import Task
from widelimit._types import Array

ORDER, SAMPLES, WEIGHTS, BIASES, DROPOUT, SCORED = range(6)  # each run's random streams
WATCH_SPACING = 16  # lost updates are looked for at the steps 0, 16, 256, …


class RecipeTraining(NamedTuple):
    """Everything that is needed to train a network under a recipe, except the run's number.

    A run's batches depend only on `entropy` and its number, so other networks can share them.

    Attributes:
        nested: The sizes of narrower networks, whose initial values are a corner of its own.
        scored_rows: The training rows that are scored after an epoch, if not all.
        keep_outputs: Also give the test "outputs", of shape (runs, epochs + 1, rows, outputs).
        score_ensemble: Also give the "ensemble_error" of the runs that train side by side.
        float64_if_needed: Train again in float64 where float32 has lost the updates.
    """

    task: Task
    entropy: int
    dtype: np.dtype[Any]
    backend: str
    nested: Sequence[Sequence[int]] = ()
    scored_rows: ScoredRows | None = None
    keep_outputs: bool = False
    score_ensemble: bool = False
    float64_if_needed: bool = False

    @property
    def arithmetic(self) -> Arithmetic:
        return arithmetic(self.task, SCORED_ROWS if self.scored_rows else self.task.data.n)

    def placed(self) -> RecipeTraining:
        """Return it with the back end chosen. "auto" picks the CPU for an activation in Python."""
        compiled = all(activation.built_in for activation in self.task.layers.activations)
        flops = self.arithmetic.per_run if compiled else 0
        return self._replace(backend=choose_backend(self.backend, flops).name)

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
        """Return a function that draws unit-variance initial values for each of these runs.

        It fills the `nested` networks' top-left blocks first, so that those get the same values as
        in the narrower networks themselves.
        """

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
        layers = self.task.layers
        draws = self._draw(numbers, WEIGHTS), self._draw(numbers, BIASES)
        blocks = draw_blocks(layers, self.task.sizes, draws, self.dtype, backend)
        keys = np.array([self.generator(number, DROPOUT).integers(2**32) for number in numbers])
        if layers.width_ratio == 1 or not any(block.dropout for block in blocks):
            model = Perceptron(blocks, data.X, backend, keys)
        else:
            model = NarrowWithDropout(blocks, data.X, backend, keys, layers)
        model.chunk = max(model.chunk, self.task.batch_size)
        return model

    def _evaluation(
        self, model: Perceptron, numbers: Sequence[int], data: Dataset, backend: Backend
    ) -> Evaluate:
        """Return a function that gives the model's present outputs on the training and test rows.

        For a narrow copy, it first sets the offsets that shrink the initial output to the real
        size.
        """
        parts = [model.training_rows]
        if data.X_test is not None and (self.keep_outputs or data.y_test is not None):
            parts.append(model.rows(data.X_test))
        start, sample = [], None
        if excess := self.task.layers.width_ratio**0.5 - 1:
            found = [model.scaled_outputs(rows, excess) for rows in parts]
            start = [outputs + offsets for outputs, offsets in found]
            if self.task.has_batch_norm:  # which has no statistics yet, as epoch 0 shows
                with model.calibrated():
                    found = [model.scaled_outputs(rows, excess) for rows in parts]
            for rows, (_, offsets) in zip(parts, found, strict=True):
                rows.offsets = offsets
        if scored := self.scored_rows:
            picks = np.array([scored.draw(self.generator(each, SCORED)) for each in numbers])
            sample = backend.asarray(picks), backend.asarray(scored.weights)

        def evaluate() -> Outputs:
            if start:
                own, *held_out = start
                start.clear()
                return Outputs(own, next(iter(held_out), None))
            held_out = [model.evaluate(rows) for rows in parts[1:]]
            own = model.evaluate(parts[0], sample[0] if sample else None)
            return Outputs(own, next(iter(held_out), None), sample)

        return evaluate

    def curves(self, numbers: Sequence[int]) -> dict[str, Array]:
        """Train these runs side by side. Arrays have a row for each."""
        optimiser = optimiser_for(self.task.recipe, self.task.steps)
        if not self.float64_if_needed:
            return self._curves(numbers, optimiser)
        watched = Watched(optimiser, WATCH_SPACING, WATCH_SPACING)
        curves = self._curves(numbers, watched)
        backend = choose_backend(self.backend)
        with backend.running():
            if watched.lost_share(backend) <= MOST_LOST:
                return curves
        precise = self._replace(dtype=np.dtype(np.float64), float64_if_needed=False)
        precise.require_memory(len(numbers))
        return precise.curves(numbers)

    def _curves(self, numbers: Sequence[int], optimiser: Optimiser) -> dict[str, Array]:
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
            outputs, ensemble_errors = [], []

            def evaluate_and_keep() -> Outputs:
                found = evaluate()
                if self.keep_outputs or self.score_ensemble:
                    held_out = self.task.loss.as_targets(backend.host(found.test).astype(float))
                if self.keep_outputs:
                    outputs.append(held_out)
                if self.score_ensemble:
                    ensemble_errors.append(ensemble_error(held_out.mean(axis=0)[None], data)[0])
                return found

            erosion = Erosion(self.task, model, backend)
            work = self.arithmetic.of_stack(len(numbers))
            curves = train_epochs(
                self.task, data, model, evaluate_and_keep, orders, backend, work, optimiser
            )
            if erosion.matters:
                curves["erosion"] = erosion.shares()
        if self.keep_outputs:
            curves["outputs"] = np.stack(outputs, axis=1)
        if self.score_ensemble:
            curves["ensemble_error"] = np.tile(ensemble_errors, (len(numbers), 1))
        return curves

    def memory_needed(self) -> tuple[int, int]:
        """The bytes that a stack of runs needs, and that each run in it adds."""
        task, size = self.task, self.dtype.itemsize
        rows, k = task.data.n + task.test_rows, task.outputs
        states = optimiser_for(task.recipe, task.steps).arrays
        norms = any(layer.norm for layer in task.layers.dense)
        batch = max(task.batch_size, EVALUATED_ROWS * choose_backend(self.backend).rows_at_once)
        if task.has_batch_norm and task.layers.width_ratio != 1:
            batch = max(batch, min(task.data.n, CALIBRATION_ROWS))
        each = training_bytes(task.sizes, batch, size, states, norms) + rows * (5 * size * k + 48)
        if task.layers.needs_twin:
            each += training_bytes(task.sizes, batch, size, 0, norms)
        each += 8 * 32 * (task.epochs + 1)
        if self.keep_outputs or self.score_ensemble:
            kept_epochs = task.epochs + 1 if self.keep_outputs else 1
            each += 8 * 5 * kept_epochs * task.test_rows * k
        if isinstance(task.data, Described):
            return rows * (task.data.p + k) * (size + 8), each
        converted = 0 if task.data.X.dtype == self.dtype else task.data.p
        return rows * (converted + k) * size, each

    def require_memory(self, runs: int = 1) -> None:
        work = f"Training {self.task.layers.label} on {self.task.data.n} rows in {self.dtype}"
        remedy = "Lower the width, the batch size or the number of rows"
        if self.keep_outputs:
            work += f", and keeping its test outputs after each of {self.task.epochs} epochs,"
            remedy = "Use fewer epochs or test rows"
        shared, each = self.memory_needed()
        choose_backend(self.backend).memory().require(shared + runs * each, work, remedy)
