"""How much of its initial weights a narrow copy loses to weight decay inside Adam.

Where the decay's gradient outweighs the loss's, Adam removes the initial weights at a fixed speed.
A copy's hidden weights start 1/√r larger than the real ones, but move 1/r times as fast, so it
loses them sooner. No scaling mends that, and so it is measured.
"""

from __future__ import annotations

import numpy as np

from widelimit._backends import Backend
from widelimit._descriptions.recipe import optimiser_of
from widelimit._training.model import Perceptron
from widelimit._training.task import Task
from widelimit._types import Array

WATCHED_SIDE = 64  # rows and columns of each hidden matrix


class Erosion:
    """Measures the share of a copy's initial hidden weights that training removes.

    It must be made before training. `matters` is true only for a narrow copy with a hidden matrix,
    under Adam with coupled weight decay.
    """

    def __init__(self, task: Task, model: Perceptron, backend: Backend) -> None:
        kind, self._backend = optimiser_of(task.recipe), backend
        coupled = kind.adaptive and not kind.decoupled_decay and task.recipe.weight_decay > 0
        self.matters = coupled and task.layers.width_ratio != 1 and task.layers.depth > 1
        self._matrices = model.hidden_matrices if self.matters else []
        self._initial = self._corners()

    def _corners(self) -> list[Array]:
        corners = (each[:, :WATCHED_SIDE, :WATCHED_SIDE].copy() for each in self._matrices)
        return [self._backend.host(each).astype(float) for each in corners]

    def shares(self) -> Array:
        """For each run, 1 − ⟨W, W₀⟩/‖W₀‖², as a mean over the hidden matrices."""
        lost = [
            ((initial - now) * initial).sum(axis=(1, 2))
            / (np.square(initial).sum(axis=(1, 2)) + 1e-300)
            for initial, now in zip(self._initial, self._corners(), strict=True)
        ]
        return np.asarray(np.mean(lost, axis=0).clip(0, 1))
