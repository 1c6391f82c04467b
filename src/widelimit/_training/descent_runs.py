"""Full-batch gradient descent from one seed, and its curves."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from widelimit._backends import CPU, Backend, choose_backend
from widelimit._descriptions.dataset import Dataset, held_out_rows
from widelimit._descriptions.descent import Clock
from widelimit._descriptions.described import Described, draw_samples, held_out_count, output_count
from widelimit._descriptions.layers import Layers, Scale
from widelimit._errors import DivergenceError, InputError
from widelimit._results.curve import relative_spread
from widelimit._runtime.memory import accounting
from widelimit._runtime.repeats import run_repeats
from widelimit._solvers.error_rates import errors_by_row
from widelimit._solvers.modes import slices
from widelimit._training.epochs import LARGE_TARGETS
from widelimit._training.loop import WAITING_VALUES, Loop, Recorder
from widelimit._training.losses import SummedSquares
from widelimit._training.lost_updates import Watched
from widelimit._training.model import Block, Perceptron, Rows, draw_blocks, training_bytes
from widelimit._training.optimisers import GradientDescent, Optimiser
from widelimit._types import Array
from widelimit._wording import RESCALE_TARGETS, named

SMALL_STEP = 2e7  # flops, below which Python's overhead makes threads a loss


class DescentTraining(NamedTuple):
    """Everything that is needed to train a network by full-batch descent, except the seed."""

    layers: Layers
    data: Dataset | Described
    clock: Clock
    subtract_init: bool
    dtype: np.dtype[Any]
    backend: str
    keep_outputs: bool = False  # on the test rows, as "outputs" of shape (steps, m, k)
    mean_weight: float = 1.0

    @property
    def sizes(self) -> list[int]:
        return [self.data.p, *self.layers.finite_widths("Training"), output_count(self.data)]

    @property
    def test_rows(self) -> int:
        if isinstance(self.data, Described):
            return held_out_count(self.data)
        wanted = self.keep_outputs or self.data.y_test is not None
        return len(self.data.X_test) if self.data.X_test is not None and wanted else 0

    @property
    def step_flops(self) -> float:
        return 6.0 * self.data.n * float(np.dot(self.sizes[:-1], np.array(self.sizes[1:], float)))

    def placed(self) -> DescentTraining:
        """Return it with the back end chosen. "auto" picks the CPU for an activation in Python."""
        compiled = all(activation.built_in for activation in self.layers.activations)
        flops = self.step_flops * min(float(self.clock.steps.max()), 10) if compiled else 0.0
        return self._replace(backend=choose_backend(self.backend, flops).name)

    def draw(self, seed: Any, backend: Backend) -> tuple[Dataset, list[Block]]:
        """The samples and the initial parameters."""
        rng, data = np.random.default_rng(seed), self.data
        if isinstance(data, Described):
            data = draw_samples(data, self.test_rows, rng)

        def normal(place: int, scale: Scale, shape: tuple[int, int]) -> Array:
            return rng.standard_normal(shape[::-1]).T[None]

        return data, draw_blocks(self.layers, self.sizes, (normal, normal), self.dtype, backend)

    def model(self, data: Dataset, blocks: Sequence[Block], backend: Backend) -> Perceptron:
        model = Perceptron(blocks, data.X, backend)
        model.chunk = max(model.chunk, data.n)  # so that an output less its start is exactly zero
        self._start_at_zero(model, model.training_rows)
        return model

    def _start_at_zero(self, model: Perceptron, rows: Rows) -> None:
        if self.subtract_init:
            rows.offsets = -1 * model.evaluate(rows)

    def curves(self, seed: Any) -> dict[str, Array]:
        """Train once from this seed, and return the curves by name.

        The extra entry "lost" is the share of the loss's decrease that was lost to rounding.
        """
        backend = choose_backend(self.backend)
        steps, order = np.unique(self.clock.steps, return_inverse=True)
        with (
            accounting(),
            backend.running(training=True),
            np.errstate(over="ignore", invalid="ignore"),
        ):
            data, blocks = self.draw(seed, backend)
            model, test = self.model(data, blocks, backend), None
            if data.X_test is not None and self.test_rows:
                self._start_at_zero(model, rows := model.rows(data.X_test))
                test = functools.partial(model.evaluate, rows)
            recorder = Recorder(set(steps.tolist()), test, lambda f: self._scores(f[:, 0], data))
            descent = Watched(GradientDescent(self.clock.rate, self.clock.penalty))
            loop = self.loop(data, model, descent, backend)
            loop.run(int(steps[-1]), recorder)
            lost = np.array(descent.lost_share(backend, data.n * loop.usual_loss))
        found = recorder.results()
        found = {"train_loss": found.pop("loss")[:, 0]} | found
        return {name: values[order] for name, values in found.items()} | {"lost": lost}

    def loop(self, data: Dataset, model: Perceptron, descent: Optimiser, backend: Backend) -> Loop:
        targets = data.y.reshape(data.n, -1)
        usual = float(np.square(targets).mean())
        if (offsets := model.training_rows.offsets) is not None:
            usual = max(usual, float(backend.xp.square(offsets.astype(float)).mean()))
        return Loop(
            model,
            SummedSquares(targets, self.dtype, backend, self.mean_weight),
            descent,
            backend,
            max(usual, 1e-30),
            self.divergence,
        )

    def _scores(self, outputs: Array, data: Dataset) -> dict[str, Array]:
        """Return the test scores, from test outputs of shape (steps, m, k)."""
        self._check_range(outputs)
        scores = {} if data.y_test is None else held_out_scores(outputs, data)
        return scores | ({"outputs": outputs.astype(float)} if self.keep_outputs else {})

    def _check_range(self, outputs: Array) -> None:
        rows = np.flatnonzero(~np.isfinite(np.einsum("tik,tik->i", outputs, outputs, dtype=float)))
        if len(rows):
            raise InputError(
                f"The output on row {rows[0]} of X_test (counting from 0) overflows {self.dtype}. "
                "Bring the test rows to the scale of the training rows.",
                argument="X_test",
            )

    def divergence(self, step: int) -> DivergenceError:
        clock = self.clock
        if not step:
            return DivergenceError(
                f"The output overflows {self.dtype} at step 0. Lower "
                + named("weight_std")
                + ", or use "
                + named("dtype", "float64")
                + ".",
                argument="weight_std",
                step=0,
                lr=clock.lr,
            )
        advice = "; try "
        target_power = np.square(self.data.y).mean() if isinstance(self.data, Dataset) else 1
        if target_power > LARGE_TARGETS**2:
            advice = (
                f". Targets as large as these, about {math.sqrt(target_power):.3g}, take a finite "
                "network far from that limit: " + RESCALE_TARGETS + ". Otherwise try "
            )
        return DivergenceError(
            f"Training diverged at step {step} with lr={clock.lr:.4g}. At infinite width it is "
            f"stable below max_lr={clock.max_lr:.4g}"
            + advice
            + f"lr={min(clock.max_lr, clock.lr) / 2:.3g}.",
            argument="lr",
            step=step,
            lr=clock.lr,
        )

    def repeat(
        self, seeds: Sequence[Any], job: Callable[[Any], dict[str, Array]] | None = None
    ) -> Iterator[dict[str, Array]]:
        """The curves for each seed, or the results of another `job` on the same draws."""
        backend = choose_backend(self.backend)
        sizes, m = self.sizes, self.test_rows
        needed = training_bytes(sizes, self.data.n, self.dtype.itemsize)
        needed += m * self.dtype.itemsize * (sizes[0] + 4 * sizes[-1]) + 8 * 6 * WAITING_VALUES
        needed += 8 * len(self.clock.steps) * (8 + 4 * self.keep_outputs * m * sizes[-1])
        if isinstance(self.data, Described):
            needed += 8 * (self.data.n + m) * self.data.p
        memory, work = backend.memory(), f"Training {self.layers.label} on {self.data.n} rows"
        memory.require(needed, work, "Lower the width or the number of rows")
        workers = (
            min(backend.workers(), memory.free // needed) if self.step_flops > SMALL_STEP else 1
        )
        return run_repeats(job or self.curves, seeds, workers)


def held_out_scores(outputs: Array, data: Dataset) -> dict[str, Array]:
    """The test scores at each step, and their contrasts, from outputs of shape (steps, m, k)."""
    assert data.y_test is not None
    steps, m, k = outputs.shape
    targets, weights = (
        data.y_test.reshape(m, k),
        np.array([np.ones(m), held_out_rows(data).halves()]),
    )
    loss, error = np.zeros((2, 2, steps))  # each with its contrast
    root = np.zeros(steps)  # of the sum of the rows' squared losses
    for rows in slices(m, steps * k, WAITING_VALUES // (steps * k)):
        some = outputs[:, rows].swapaxes(0, 1).astype(float, order="C")
        by_row = np.square(some - targets[rows, None]).sum(axis=2) / (2 * m)
        total = by_row.sum(axis=0)
        loss += weights[:, rows] @ by_row
        root = np.hypot(root, total * np.linalg.norm(by_row / (total + 1e-300), axis=0))
        if data.classes is not None:
            error += weights[:, rows] @ errors_by_row(some, targets[rows], CPU) / m
    spread = relative_spread(np.ones(steps), m * np.square(root / (loss[0] + 1e-300)))
    found = {"test_loss": loss[0], "loss_contrast": loss[1], "test_spread": spread}
    if data.classes is not None:
        found |= {"test_error": error[0], "error_contrast": error[1]}
    return found


def has_ensemble(data: Dataset | Described, repeats: int) -> bool:
    """Whether the runs' mean prediction has an error rate of its own."""
    shared = isinstance(data, Dataset) and data.classes is not None and data.y_test is not None
    return shared and repeats > 1


def ensemble_error(mean_outputs: Array, data: Any) -> Array:
    """Return the error rate of the runs' mean outputs, which have shape (steps, m, k)."""
    return held_out_scores(mean_outputs, data)["test_error"]
