"""Updates so small that float32 rounds them away."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from widelimit._backends.cpu import Backend, Gradient
from widelimit._errors import AccuracyWarning, warn
from widelimit._training.optimisers import GradientDescent, Parameter
from widelimit._types import DeviceArray
from widelimit._wording import named

SAMPLED_SIDE = 96  # rows and columns of each matrix
MOST_LOST = 0.02


class WatchedDescent(GradientDescent):
    """Gradient descent that measures how much of its updates float32 rounds away.

    A step Δ at the rate r lowers the loss by ‖Δ‖²/r, and its rounded form Δ′ by Δ·Δ′/r. Both are
    measured on some of the parameters, at the steps 0, 1, 4, 16, …
    """

    def __init__(self, lr: float, ridge: float = 0.0) -> None:
        super().__init__(lr, ridge)
        self._falls: list[DeviceArray] = []  # meant and made, by turns

    def update(
        self,
        parameter: Parameter,
        gradient: Gradient,
        state: Sequence[DeviceArray],
        number: int,
        backend: Backend,
    ) -> None:
        step, values = self.step(parameter, number), parameter.values
        due = not number or number == 4 ** (number.bit_length() // 2)
        if not (due and step.rate and values.dtype == np.float32):
            backend.update(step, values, state, gradient)
            return
        rows, columns = (slice(None, None, -(-size // SAMPLED_SIDE)) for size in values.shape[1:])
        before = values[:, rows, columns].astype(np.float64)
        slopes = gradient.left[:, rows].copy() @ gradient.right[:, :, columns].copy()
        meant = (step.shrink - 1) * before - step.rate * slopes.astype(np.float64)
        if state:
            meant += state[0][:, rows, columns]
        backend.update(step, values, state, gradient)
        made = values[:, rows, columns] - before
        weight = max(1, 1.5 * number) * values.size / before.size / step.rate
        self._falls += [(weight * (meant * each).sum())[None] for each in (meant, made)]

    def lost_share(self, backend: Backend, summed_loss: float) -> float:
        """Return the share of the loss's intended decrease that was lost to rounding.

        It is 0 if the whole decrease is too small to show in a loss of the size `summed_loss`.
        """
        if not self._falls:
            return 0.0
        meant, made = backend.host(backend.xp.concatenate(self._falls)).reshape(-1, 2).sum(axis=0)
        return float(1 - made / meant) if 1e-7 * summed_loss < meant < np.inf else 0.0


def warn_of_lost_updates(share: float) -> None:
    if share > MOST_LOST:
        warn(
            AccuracyWarning,
            f"The updates are so small that float32 rounds many away, and the loss falls about "
            f"{share:.0%} less than it should. Use " + named("dtype", "float64") + ".",
            "dtype",
        )
