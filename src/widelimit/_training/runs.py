"""Training a `Network` from one seed, and recording its curves."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from widelimit._backends import Backend, choose_backend
from widelimit._descriptions.dataset import Dataset
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._descriptions.network import Network
from widelimit._descriptions.schedule import Clock
from widelimit._errors import DivergenceError, InputError
from widelimit._runtime.memory import require_memory
from widelimit._runtime.progress import progress
from widelimit._runtime.repeats import run_repeats
from widelimit._runtime.threads import stop_if_cancelled
from widelimit._solvers.error_rates import class_margins, error_chances
from widelimit._theory.coefficients import describe, layer_states
from widelimit._training.descent import Descent, Layer, Pass, descent_bytes
from widelimit._types import Array

BLOW_UP = 1e6  # times the initial loss; a large step can overshoot by less and recover
LARGE_TARGETS = 3  # root mean square
SMALL_STEP = 2e7  # flops, below which Python's overhead makes threads a loss


def centres(net: Network) -> list[float]:
    """What each hidden layer subtracts from its activation."""
    if not net.centered:
        return [0.0] * net.depth
    scales = [math.sqrt(describe(state, False).tau2) for state in layer_states(net)]
    return [
        float(activation.hermite(0, scale)[0])
        for activation, scale in zip(net.activation, scales, strict=False)
    ]


class Run(NamedTuple):
    """One network's training, but for its seed."""

    net: Network
    data: Dataset | GaussianMixture
    clock: Clock
    subtract_init: bool
    dtype: np.dtype[Any]
    backend: str
    keep_outputs: bool = False  # on the test rows, as "outputs" of shape (steps, m, k)
    mean_weight: float = 1.0

    @property
    def sizes(self) -> list[int]:
        outputs = self.data.y[0].size if isinstance(self.data, Dataset) else 1
        return [self.data.p, *self.net._widths("Training"), outputs]

    @property
    def test_rows(self) -> int:
        if isinstance(self.data, GaussianMixture):
            return self.data._test_points
        wanted = self.keep_outputs or self.data.y_test is not None
        return len(self.data.X_test) if self.data.X_test is not None and wanted else 0

    @property
    def step_flops(self) -> float:
        return 6.0 * self.data.n * float(np.dot(self.sizes[:-1], np.array(self.sizes[1:], float)))

    def placed(self) -> Run:
        """With "auto" settled. A Python function as the activation keeps that to the CPU."""
        compiled = all(activation._built_in for activation in self.net.activation)
        flops = compiled * self.step_flops * min(float(self.clock.steps.max()), 10)
        return self._replace(backend=choose_backend(self.backend, flops).name)

    def draw(self, seed: Any, backend: Backend) -> tuple[Dataset, list[Layer]]:
        """The samples and the initial parameters. They are drawn on the host, for any back end."""
        rng = np.random.default_rng(seed)
        data = (
            self.data._draw(self.test_rows, rng)
            if isinstance(self.data, GaussianMixture)
            else self.data
        )

        def normal(shape: tuple[int, ...], deviation: float) -> Any:
            values = rng.standard_normal(shape)
            values *= deviation
            return backend.asarray(values, self.dtype)

        layers = []
        scales = self.net.standard_scales(data.p, self.clock.rate)
        for scale, fan_in, fan_out, activation, centre in zip(
            scales,
            self.sizes,
            self.sizes[1:],
            [*self.net.activation, None],
            [*centres(self.net), 0.0],
            strict=False,
        ):
            weights = normal((fan_out, fan_in), scale.weight_std)
            bias = normal((fan_out,), scale.bias_std) if scale.bias_std else None
            layers.append(Layer(weights, scale.weight_lr, bias, scale.bias_lr, activation, centre))
        return data, layers

    def curves(self, seed: Any) -> dict[str, Array]:
        backend = choose_backend(self.backend)
        steps, order = np.unique(self.clock.steps, return_inverse=True)
        parts = defaultdict(list)
        with backend.running(), np.errstate(over="ignore", invalid="ignore"):
            data, layers = self.draw(seed, backend)
            for train_loss, outputs in self._descend(data, layers, steps, backend):
                parts["train_loss"].append(train_loss)
                if data.y_test is not None:
                    for name, values in held_out_scores(outputs, data).items():
                        parts[name].append(values)
                if self.keep_outputs:
                    parts["outputs"].append(outputs.swapaxes(0, 1))
        return {name: np.concatenate(pieces)[order] for name, pieces in parts.items()}

    def _descend(
        self, data: Dataset, layers: Sequence[Layer], steps: Array, backend: Backend
    ) -> Iterator[tuple[Array, Array]]:
        """Yield training losses and test outputs at `steps`, a few at a time."""
        xp, clock = backend.xp, self.clock
        targets = data.y.reshape(data.n, -1)
        descent = Descent(
            layers,
            data.X,
            targets,
            backend,
            subtract_init=self.subtract_init,
            decay=clock.rate * clock.penalty,
            mean_weight=self.mean_weight,
        )
        test = None
        if data.X_test is not None and self.test_rows:
            test = Pass(layers, data.X_test, backend, self.subtract_init)
        stride = 16  # steps between looks at the results, which make the host wait for a device
        energies = xp.empty(stride, np.float64)
        squares = xp.empty(targets.shape, np.float64)
        outputs = xp.zeros((self.test_rows, stride, targets.shape[1]), np.float64)
        last, limit, wanted = int(steps[-1]), math.inf, set(steps.tolist())
        power = float(np.square(targets).mean())
        usual = max(power, descent.subtracted_power, 1e-30)
        with progress("Training", last + 1, "steps") as advance:
            for first in range(0, last + 1, stride):
                batch = range(first, min(first + stride, last + 1))
                for slot, step in enumerate(batch):
                    stop_if_cancelled()
                    squares[...] = descent.residuals()
                    energies[slot] = xp.square(squares, out=squares).sum()
                    if test is not None and step in wanted:
                        outputs[:, slot] = test.run()
                    if step < last:
                        descent.step()
                    advance()
                losses = backend.host(energies)[: len(batch)] / (2 * data.n)
                if not first:
                    limit = BLOW_UP * max(float(losses[0]), usual)
                self._check(losses, limit, first, power)
                if slots := [slot for slot, step in enumerate(batch) if step in wanted]:
                    yield losses[slots], self._in_range(backend.host(outputs)[:, slots])

    def _in_range(self, outputs: Array) -> Array:
        rows = np.flatnonzero(~np.isfinite(np.square(outputs).sum(axis=(1, 2))))
        if len(rows):
            raise InputError(
                f"The output on row {rows[0]} of X_test (counting from 0) overflows {self.dtype}. "
                "Bring the test rows to the scale of the training rows."
            )
        return outputs

    def _check(self, losses: Array, limit: float, first: int, target_power: float) -> None:
        blown = ~(losses <= limit) | np.isinf(losses)
        if not blown.any():
            return
        step, clock = first + int(blown.argmax()), self.clock
        if not step:
            raise DivergenceError(
                f"The output overflows {self.dtype} at step 0. Lower weight_std, or use "
                "dtype='float64'."
            )
        hint = ""
        if target_power > LARGE_TARGETS**2:
            hint = (
                f" Targets as large as these, about {math.sqrt(target_power):.3g}, take a finite "
                "network far from that limit: rescale them to about 1 (--standardize-target)."
            )
        raise DivergenceError(
            f"Training diverged at step {step} with lr={clock.lr:.4g}. At infinite width it is "
            f"stable below max_lr={clock.max_lr:.4g}; try "
            f"lr={min(clock.max_lr, clock.lr) / 2:.3g}.{hint}"
        )

    def repeat(
        self, seeds: Sequence[Any], job: Callable[[Any], dict[str, Array]] | None = None
    ) -> Iterator[dict[str, Array]]:
        """The curves for each seed, or the results of another `job` on the same draws."""
        backend = choose_backend(self.backend)
        sizes, m = self.sizes, self.test_rows
        needed = descent_bytes(sizes, self.data.n, m, self.dtype.itemsize)
        needed += 8 * len(self.clock.steps) * (8 + 4 * self.keep_outputs * m * sizes[-1])
        if isinstance(self.data, GaussianMixture):
            needed += 8 * (self.data.n + m) * self.data.p
        budget = backend.budget()
        require_memory(
            needed,
            f"Training {self.net} on {self.data.n} rows",
            "Lower the width or the number of rows",
            budget,
        )
        workers = min(backend.workers(), budget // needed) if self.step_flops > SMALL_STEP else 1
        return run_repeats(job or self.curves, seeds, workers)


def held_out_scores(outputs: Array, data: Dataset) -> dict[str, Array]:
    """The test loss and error rate at each step, from outputs of shape (m, steps, k)."""
    assert data.y_test is not None
    targets = data.y_test.reshape(len(outputs), -1)
    scores = {"test_loss": np.square(outputs - targets[:, None]).sum(axis=2).mean(axis=0) / 2}
    if data.classes is not None:
        scores["test_error"] = error_chances(class_margins(outputs, targets)).mean(axis=0)
    return scores
