"""A spectral measure: eigenvalues of the training kernel, and vectors' coordinates along them."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from widelimit._backends import Backend
from widelimit._descriptions.schedule import CONVERGED, Clock, Schedule, check_stability
from widelimit._errors import AccuracyWarning, warn
from widelimit._kernels.kernel import OWN, Kernel
from widelimit._runtime.config import settings
from widelimit._types import Array, DeviceArray
from widelimit._wording import named

EPSILON = float(np.finfo(np.float64).eps)
CHUNK_ARRAYS = 6


def chunk_values() -> int:
    """The size of each working array, however many steps there are."""
    return min(2**20, (settings().memory or 2**40) // (8 * 8 * CHUNK_ARRAYS))


class Modes:
    """Eigenpairs or Ritz pairs (λ, u) of Θ.

    Attributes:
        eigenvalues: Ascending, of shape (d,), with those at the level of rounding set to zero.
        coordinates: uᵀ times the labels and any other start vectors, of shape (d, columns).
        test_map: Θ*u, of shape (m, d), on the device.
        leak: For Ritz pairs, the part of Θu outside their span, in an orthonormal basis.
    """

    def __init__(
        self,
        kernel: Kernel,
        eigenvalues: Array,
        coordinates: Array,
        test_map: DeviceArray,
        leak: Array | None = None,
    ) -> None:
        self.backend: Backend = kernel.backend
        self.coordinates = coordinates
        self.test_map = test_map
        self.leak = leak
        self._kernel = kernel
        diagonal = kernel.diagonal()
        self.top = max(float(eigenvalues[-1]), 0.0)
        entry_noise = kernel.entry_error * math.sqrt(diagonal.max()) * math.sqrt(diagonal.sum())
        noise = max(
            min(len(kernel), 16) * EPSILON * self.top, entry_noise, -2 * float(eigenvalues[0])
        )
        self.cutoff = max(len(kernel) * EPSILON * self.top, noise)
        # A clear gap above the noise shows true null directions, such as duplicate rows give.
        self._doubtful = (eigenvalues > noise) & (eigenvalues <= 10 * self.cutoff)
        self._nulls = int(np.searchsorted(eigenvalues, self.cutoff, side="right"))
        self.eigenvalues = np.where(eigenvalues > self.cutoff, eigenvalues, 0.0)
        # Θ* maps a true null vector, such as the difference of duplicate rows, to rounding noise.
        images = self.backend.host(abs(test_map[:, : self._nulls])).max(axis=0, initial=0)
        self._unseen = (images <= self.cutoff) & bool(len(test_map))

    def clock(self, schedule: Schedule, outputs: int) -> Clock:
        return schedule.clock(
            len(self._kernel), self.top, lambda penalty: self._horizon(penalty, outputs)
        )

    def _label_weights(self, outputs: int) -> Array:
        result: Array = np.square(self.coordinates[:, :outputs]).sum(axis=1)
        return result

    def _horizon(self, penalty: float, outputs: int) -> float:
        rates = self.eigenvalues[self._nulls :] + penalty
        weights = self._label_weights(outputs)[self._nulls :]
        if not len(rates):
            return 0.0
        weights = weights / weights.sum() if weights.any() else np.full(len(rates), 1 / len(rates))
        time = 10 ** (math.floor(-2 * math.log10(rates[-1])) / 2)
        while weights @ np.exp(-2 * time * rates) > CONVERGED:
            time *= 10**0.5
        return time

    def filter(self, clock: Clock, steps: Array) -> tuple[Array, Array]:
        """r and g, of shape (d, steps). Modes at the level of rounding are never fitted."""
        residuals, gains = clock.filter(self.eigenvalues, steps)
        unresolved = (steps * (clock.rate * self.cutoff or 1.0) >= 1) & (
            clock.penalty <= self.cutoff
        )
        gains[: self._nulls][self._unseen[:, None] | unresolved] = 0
        return residuals, gains

    def chunks(
        self, clock: Clock, steps: Array, columns: int
    ) -> Iterator[tuple[slice, Array, Array]]:
        """The filter for a few steps at a time."""
        size = max(1, chunk_values() // (max(self.test_map.shape) * columns))
        for start in range(0, len(steps), size):
            part = slice(start, start + size)
            yield part, *self.filter(clock, steps[part])

    def learned(self, gains: Array, columns: int | None = None) -> Array:
        """Θ* g(Θ) times each start vector, of shape (m, steps, columns), on the host."""
        backend = self.backend
        weights = (
            backend.asarray(gains)[:, :, None]
            * backend.asarray(self.coordinates[:, :columns])[:, None, :]
        )
        result = backend.host(self.test_map @ weights.reshape(len(gains), -1))
        return result.reshape(len(result), *weights.shape[1:])

    def _has_collapsed(self) -> bool:
        """Whether rows that point different ways have become one, as in a deep, flat network."""
        if len(self.eigenvalues) - self._nulls != 1:
            return False
        rows = self._kernel.samples.parts[OWN]
        return bool(np.linalg.matrix_rank(self.backend.host(rows[:: len(rows) // 64 + 1])) > 1)

    def checked_clock(self, schedule: Schedule, outputs: int) -> Clock:
        """The clock, after checking that descent is stable and that rounding spares the curve."""
        clock = self.clock(schedule, outputs)
        check_stability(clock.lr, clock.max_lr, clock.discrete)
        reach = float(clock.steps.max()) * clock.rate * (self.cutoff or math.nan)
        if not reach > 1e-3 or clock.penalty >= 100 * self.cutoff:
            return clock
        weights, single = self._label_weights(outputs), self._kernel.dtype == np.float32
        small = self.eigenvalues <= 10 * self.cutoff
        doubtful = small if single or self._has_collapsed() else self._doubtful
        if weights[doubtful].sum() > (1e-4 if single else 1e-6) * weights.sum():
            warn(
                AccuracyWarning,
                f"From about step {1e-3 / clock.rate / self.cutoff:.0e}, training depends on "
                f"eigenvalues too small for {self._kernel.dtype} to resolve. Use "
                + ((named("dtype", "float64") + ", ") if single else "fewer layers, ")
                + "a ridge, or fewer steps.",
                "steps",
            )
        return clock
