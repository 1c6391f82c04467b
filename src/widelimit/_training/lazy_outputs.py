"""SGD in the lazy limit, where it acts on the outputs at the training and test rows.

For a batch B, v ← βv + Θ[:, B]·∂loss/∂f[B] and f ← f − lr·v, with f drawn from the CK at first.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from widelimit._backends import choose_backend
from widelimit._backends.cpu import Backend, Gradient
from widelimit._descriptions.dataset import Dataset
from widelimit._runtime.memory import accounting
from widelimit._training.epochs import Outputs, train_epochs
from widelimit._training.optimisers import Parameter
from widelimit._training.stages import Workspace
from widelimit._training.task import Task
from widelimit._types import Array, DeviceArray


class LazyOutputs:
    """A model whose parameter is f, of shape (copies, n + m, k), given Θ of shape (n, n + m)."""

    def __init__(self, kernel: Array, start: Array, backend: Backend) -> None:
        self._backend, self._kernel = backend, backend.asarray(kernel)
        self._outputs = backend.asarray(np.array(start, kernel.dtype, order="C"))
        self.parameters = [Parameter(self._outputs, 1.0)]
        self._starts = backend.asarray(start.shape[1] * np.arange(len(start))[:, None])
        self._space = Workspace(backend, kernel.dtype)
        self._chosen, self._kernel_rows = self._space.buffer(), self._space.buffer()

    def evaluate(self) -> Outputs:
        n = len(self._kernel)
        return Outputs(self._outputs[:, :n].copy(), self._outputs[:, n:].copy())

    def forward(self, rows: DeviceArray | None) -> DeviceArray:
        self._rows, k = rows, self._outputs.shape[2]
        if rows is None:
            return self.evaluate().train
        flat = self._outputs.reshape(-1, k)
        return self._backend.take(flat, rows + self._starts, self._chosen(*rows.shape, k))

    def gradients(self, errors: DeviceArray) -> Iterator[tuple[Parameter, Gradient]]:
        rows, kernel = self._rows, self._kernel[None]
        if rows is not None:
            room = self._kernel_rows(*rows.shape, kernel.shape[2])
            kernel = self._backend.take(self._kernel, rows, room)
        yield self.parameters[0], Gradient(kernel.swapaxes(1, 2), errors, self._space.scratch)


def train_lazily(
    task: Task, data: Dataset, kernel: Array, backend_name: str, stack: tuple[Array, Sequence[Any]]
) -> dict[str, Array]:
    """Train side by side from `stack`: each run's initial outputs, and the seeds of its batches."""
    backend, (start, seeds) = choose_backend(backend_name), stack
    with accounting(), backend.running():
        model, orders = LazyOutputs(kernel, start, backend), list(map(np.random.default_rng, seeds))
        return train_epochs(task, data, model, model.evaluate, orders, backend)
