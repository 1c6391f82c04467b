"""SGD in the lazy limit, where it acts on the outputs at the training and test rows.

For a batch B, v ← βv + Θ[:, B]·∂loss/∂f[B] and f ← f − lr·v, with f drawn from the CK at first.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from widelimit._backends import choose_backend
from widelimit._backends.cpu import Backend, Gradient
from widelimit._descriptions.curve import Curve
from widelimit._descriptions.dataset import Dataset
from widelimit._errors import AccuracyWarning, warn
from widelimit._kernels.kernel import KernelPair
from widelimit._runtime.memory import accounting
from widelimit._runtime.repeats import Tally, run_repeats
from widelimit._solvers.initial import gaussian_draws
from widelimit._training.epochs import epoch_curve, train_epochs
from widelimit._training.optimisers import Parameter
from widelimit._training.stages import Workspace
from widelimit._training.task import Task
from widelimit._types import Array, DeviceArray
from widelimit._wording import named

DEFAULT_RTOL = 0.025
STACK = 4  # runs that train side by side
MAX_RUNS = 1024


class LazyOutputs:
    """A model whose parameter is f, of shape (copies, n + m, k), given Θ of shape (n, n + m)."""

    def __init__(self, kernel: Array, start: Array, backend: Backend) -> None:
        self._backend, self._kernel = backend, backend.asarray(kernel)
        self._outputs = backend.asarray(np.array(start, kernel.dtype, order="C"))
        self.parameters = [Parameter(self._outputs, 1.0)]
        self._starts = backend.asarray(start.shape[1] * np.arange(len(start))[:, None])
        self._space = Workspace(backend, kernel.dtype)
        self._chosen, self._kernel_rows = self._space.buffer(), self._space.buffer()

    def evaluate(self, epoch: int = 0) -> tuple[DeviceArray, None, DeviceArray]:
        n = len(self._kernel)
        return self._outputs[:, :n].copy(), None, self._outputs[:, n:].copy()

    def forward(self, rows: DeviceArray | None) -> DeviceArray:
        self._rows, k = rows, self._outputs.shape[2]
        if rows is None:
            return self.evaluate()[0]
        flat = self._outputs.reshape(-1, k)
        return self._backend.take(flat, rows + self._starts, self._chosen(*rows.shape, k))

    def gradients(self, errors: DeviceArray) -> Iterator[tuple[Parameter, Gradient]]:
        rows, kernel = self._rows, self._kernel[None]
        if rows is not None:
            room = self._kernel_rows(*rows.shape, kernel.shape[2])
            kernel = self._backend.take(self._kernel, rows, room)
        yield self.parameters[0], Gradient(kernel.swapaxes(1, 2), errors, self._space.scratch)


def _train(
    task: Task, data: Dataset, kernel: Array, backend_name: str, stack: tuple[Array, Sequence[Any]]
) -> dict[str, Array]:
    backend, (start, seeds) = choose_backend(backend_name), stack
    with accounting(), backend.running():
        model, orders = LazyOutputs(kernel, start, backend), list(map(np.random.default_rng, seeds))
        return train_epochs(task, data, model, model.evaluate, orders, backend)


def kernel_recipe_curve(
    task: Task, data: Dataset, pair: KernelPair, rtol: float, seed: int | None
) -> Curve:
    """Runs are added until the losses have a standard error of `rtol` of themselves."""
    ck, ntk, backend = pair.ck, [pair.ntk], pair.ck.backend
    if data.X_test is not None and data.y_test is not None:
        ck, ntk = ck.including(data.X_test), [*ntk, pair.ntk.cross(data.X_test)]
    batches = backend.workers() * STACK * task.batch_size * (task.batch_size < data.n)
    needed = len(ck) * ck.dtype.itemsize * (2 * data.n + batches)
    remedy = "Use fewer rows or " + named("method", "scale_model")
    backend.memory().hold(needed, f"The kernel of {len(ck)} rows under a recipe", remedy)
    kernel = np.hstack([backend.host(each.dense()).T for each in ntk])
    job = functools.partial(_train, task, data, np.ascontiguousarray(kernel), backend.name)
    rng, tally, count = np.random.default_rng(seed), Tally(), 4 * STACK
    while True:
        draws = gaussian_draws(ck, rng, count * task.outputs).reshape(
            len(ck), -1, STACK, task.outputs
        )
        stacks = [(start, rng.integers(2**63, size=STACK)) for start in draws.transpose(1, 2, 0, 3)]
        for found in run_repeats(job, stacks, backend.workers()):
            tally.add_rows(found)
        means, stderr = tally.means, tally.stderr
        name = "test_loss" if "test_loss" in means else "train_loss"
        reached = float(np.max(stderr[name][1:] / np.maximum(means[name][1:], 1e-300)))
        if reached <= rtol or tally.count >= MAX_RUNS:
            break
        count = min(tally.count, 16 * STACK)
    if reached > rtol:
        warn(
            AccuracyWarning,
            f"After {tally.count} runs the standard error is {reached:.2g} of the loss, above "
            f"rtol={rtol:g}. Raise rtol.",
            "rtol",
        )
    return epoch_curve(task, "kernel", means, stderr=stderr)
