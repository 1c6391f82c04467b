"""Updates so small that float32 rounds them away."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from widelimit._backends.cpu import Backend, Gradient, Step
from widelimit._errors import AccuracyWarning, warn
from widelimit._training.optimisers import Optimiser, Parameter
from widelimit._types import DeviceArray
from widelimit._wording import named

SAMPLED_SIDE = 96  # rows and columns of each matrix
MOST_LOST = 0.02
AUTO = "auto"  # the dtype that means float32, unless that loses more than this of the updates


def _in_float64(values: DeviceArray) -> DeviceArray:
    return values.astype(np.float64, order="C")


class Watched(Optimiser):
    """An optimiser that measures how much of its updates float32 rounds away.

    A step Δ of descent at the rate r lowers the loss by ‖Δ‖²/r, and its rounded form Δ′ by Δ·Δ′/r.
    Other rules are weighed alike. Δ comes from taking the step in float64 too, on some of the first
    copy's parameters, at the step 0, at `first`, and then whenever the count has grown `spacing`
    times.
    """

    def __init__(self, optimiser: Optimiser, first: int = 1, spacing: int = 4) -> None:
        self._optimiser = optimiser
        # The steps that are measured, each with the number of steps that it stands for.
        later = (first * spacing**power for power in range(16))
        self._due = {0: float(first)} | {n: n * (spacing - 1) / spacing**0.5 for n in later}
        self._falls: list[DeviceArray] = []  # meant and made, by turns

    def init(self, parameter: Parameter, backend: Backend) -> Sequence[DeviceArray]:
        return self._optimiser.init(parameter, backend)

    def step(self, parameter: Parameter, number: int) -> Step:
        return self._optimiser.step(parameter, number)

    def update(
        self,
        parameter: Parameter,
        gradient: Gradient,
        state: Sequence[DeviceArray],
        number: int,
        backend: Backend,
    ) -> None:
        step, values = self._optimiser.step(parameter, number), parameter.values
        if not (number in self._due and step.rate and values.dtype == np.float32):
            backend.update(step, values, state, gradient)
            return
        rows, columns = (slice(None, None, -(-size // SAMPLED_SIDE)) for size in values.shape[1:])
        before, *own_state = (_in_float64(each[:1, rows, columns]) for each in (values, *state))
        factors = _in_float64(gradient.left[:1, rows]), _in_float64(gradient.right[:1, :, columns])
        exact = before.copy()
        backend.update(step, exact, own_state, Gradient(*factors, lambda *n: backend.xp.empty(n)))
        backend.update(step, values, state, gradient)
        meant, made = exact - before, values[:1, rows, columns] - before
        weight = self._due[number] * values.size / before.size / (step.rate * step.gradient_scale)
        self._falls += [(weight * (meant * each).sum())[None] for each in (meant, made)]

    def lost_share(self, backend: Backend, summed_loss: float = 0.0) -> float:
        """Return the share of the loss's intended decrease that was lost to rounding.

        It is 0 if the whole decrease is too small to show in a loss of the size `summed_loss`.
        """
        if not self._falls:
            return 0.0
        meant, made = backend.host(backend.xp.concatenate(self._falls)).reshape(-1, 2).sum(axis=0)
        return float(1 - made / meant) if 1e-7 * summed_loss < meant < np.inf else 0.0


def warn_of_lost_updates(share: float) -> None:
    """Say what the float32 that the user asked for has cost."""
    if share > MOST_LOST:
        warn(
            AccuracyWarning,
            f"The updates are so small that float32 rounds many away, and the loss falls about "
            f"{share:.0%} less than it should. Use " + named("dtype", "float64") + ".",
            "dtype",
        )
