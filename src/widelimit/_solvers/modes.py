"""A spectral measure: eigenvalues of the training kernel, and vectors' coordinates along them."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from widelimit._backends import Backend
from widelimit._descriptions.descent import CONVERGED, Clock, DescentOptions, check_stability
from widelimit._errors import AccuracyWarning, warn
from widelimit._kernels.kernel import Kernel
from widelimit._runtime.config import settings
from widelimit._types import Array, DeviceArray
from widelimit._wording import named

EPSILON = float(np.finfo(np.float64).eps)
CHUNK_ARRAYS = 6
FEW_FEATURES = 10  # on which any smooth kernel has tiny eigenvalues, however shallow
FRAGILE = 1e6 * EPSILON  # of the largest eigenvalue. Below it, one has under six digits


def chunk_values() -> int:
    """The size of each working array, however many steps there are."""
    return min(2**20, (settings().memory or 2**40) // (8 * 8 * CHUNK_ARRAYS))


def slices(count: int, values_each: int, most: int = 2**62) -> Iterator[slice]:
    """Runs of the items that each fill a working array."""
    size = max(1, min(most, chunk_values() // values_each))
    return (slice(start, start + size) for start in range(0, count, size))


class Modes:
    """Eigenpairs or Ritz pairs (λ, u) of Θ.

    Attributes:
        eigenvalues: Ascending, of shape (d,), with those at the level of rounding set to zero.
        coordinates: uᵀ times the start vectors, such as the labels, of shape (d, columns).
        combine: Maps weights of shape (d, c) to Σ weight·u, of shape (n, c), on the device.
        leak: For Ritz pairs, the part of Θu outside their span, in an orthonormal basis.
    """

    def __init__(
        self,
        kernel: Kernel,
        eigenvalues: Array,
        coordinates: Array,
        combine: Callable[[DeviceArray], DeviceArray],
        leak: Array | None = None,
    ) -> None:
        self.backend: Backend = kernel.backend
        self.coordinates = coordinates
        self.combine = combine
        self.leak = leak
        self.test_rows = 0
        self._make_test_map: Callable[[], DeviceArray] | None = None
        self._kernel = kernel
        diagonal = kernel.diagonal()
        self.top = max(float(eigenvalues[-1]), 0.0)
        entry_noise = kernel.entry_error * math.sqrt(diagonal.max()) * math.sqrt(diagonal.sum())
        noise = max(
            min(len(kernel), 16) * EPSILON * self.top, entry_noise, -2 * float(eigenvalues[0])
        )
        self.cutoff = max(len(kernel) * EPSILON * self.top, noise)
        self._fragile = max(10 * self.cutoff, FRAGILE * self.top)
        # A clear gap above the noise shows true null directions, such as duplicate rows give.
        self._doubtful = (eigenvalues > noise) & (eigenvalues <= self._fragile)
        self._nulls = int(np.searchsorted(eigenvalues, self.cutoff, side="right"))
        self._faint = np.maximum(eigenvalues[: self._nulls], 0)
        self.eigenvalues = np.where(eigenvalues > self.cutoff, eigenvalues, 0.0)

    @property
    def raw_eigenvalues(self) -> Array:
        """With those at the level of rounding as they were found, or 0 if negative."""
        return np.append(self._faint, self.eigenvalues[self._nulls :])

    def _copy(self, without: tuple[str, ...], **changes: object) -> Modes:
        other = copy.copy(self)
        vars(other).update(changes)
        for cached in without:
            vars(other).pop(cached, None)
        return other

    def seen_from(self, test_rows: int, test_map: Callable[[], DeviceArray]) -> Modes:
        """The same, with a way to compute `test_map` if that is ever needed."""
        return self._copy(
            ("test_map", "_null_images"), test_rows=test_rows, _make_test_map=test_map
        )

    def of(self, coordinates: Array) -> Modes:
        """The same, for other start vectors."""
        return self._copy(("_device_coordinates",), coordinates=coordinates)

    @cached_property
    def test_map(self) -> DeviceArray:
        """Θ*u, of shape (m, d), on the device."""
        assert self._make_test_map
        return self._make_test_map()

    @cached_property
    def _null_images(self) -> Array:
        return self.backend.host(abs(self.test_map[:, : self._nulls]).max(axis=0))

    @property
    def _unseen(self) -> Array:
        """Θ* maps a true null vector, such as the difference of duplicate rows, to noise."""
        if not (self._nulls and self.test_rows):
            return np.zeros(self._nulls, bool)
        return self._null_images <= self.cutoff

    @cached_property
    def _device_coordinates(self) -> DeviceArray:
        return self.backend.asarray(self.coordinates)

    def clock(self, descent: DescentOptions) -> Clock:
        return descent.clock(len(self._kernel), self.top, self._horizon)

    def _label_weights(self) -> Array:
        result: Array = np.square(self.coordinates).sum(axis=1)
        return result

    def _horizon(self, penalty: float) -> float:
        rates = self.eigenvalues[self._nulls :] + penalty
        weights = self._label_weights()[self._nulls :]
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
        nulls, dropped = self._nulls, self._unseen[:, None] | unresolved
        if nulls and self._kernel.dtype == np.float32:
            # Real modes lie below so high a cutoff. They count as they are until training magnifies
            # their noise.
            mild = gains[:nulls] * self.cutoff <= 0.1
            for table, own in zip(
                (residuals, gains), clock.filter(self._faint, steps), strict=True
            ):
                np.copyto(table[:nulls], own, where=mild)
            dropped &= ~mild
        gains[:nulls][dropped] = 0
        return residuals, gains

    def last_gains(self, clock: Clock) -> Array:
        """g at the latest step, of shape (d,)."""
        return self.filter(clock, clock.steps.max(keepdims=True))[1][:, 0]

    def learned(self, gains: DeviceArray) -> DeviceArray:
        """Θ* g(Θ) times each start vector, of shape (m, steps, columns), on the device."""
        weights = gains[:, :, None] * self._device_coordinates[:, None, :]
        result = self.test_map @ weights.reshape(len(gains), -1)
        return result.reshape(len(result), *weights.shape[1:])

    def dual_weights(self, gains: Array) -> Array:
        """g(Θ) times each start vector, of shape (n, columns), for the gains of one step."""
        backend = self.backend
        return backend.host(self.combine(backend.asarray(gains[:, None] * self.coordinates)))

    def residuals(self, gains: Array) -> Array:
        """For each start vector, the length of what g(Θ) of it leaks out of the Ritz pairs' span.

        Where g(λ) = 1/(λ + ridge), that is the residual of the linear system.
        """
        if self.leak is None:
            return np.zeros(self.coordinates.shape[1])
        return np.asarray(np.linalg.norm((self.leak * gains) @ self.coordinates, axis=0))

    def left_out(self, clock: Clock) -> float:
        """The least that modes lost in rounding would add to a test row, by the last step."""
        if not (self._nulls and self.test_rows):
            return 0.0
        nulls = slice(self._nulls)
        lost = (self.last_gains(clock)[nulls] == 0) & ~self._unseen
        gain = clock.filter(np.array([self.cutoff]), clock.steps.max(keepdims=True))[1].item()
        squares = lost * np.square(self._null_images)
        return float(gain) * math.sqrt(squares @ self._label_weights()[nulls])

    def _has_collapsed(self) -> bool:
        """Whether rows that point different ways have become one, as in a deep, flat network."""
        if len(self.eigenvalues) - self._nulls != 1:
            return False
        rows = self._kernel.samples.on_host(slice(None, None, len(self._kernel) // 64 + 1))
        return bool(np.linalg.matrix_rank(rows) > 1)

    def checked_clock(self, descent: DescentOptions) -> Clock:
        """The clock, after checking that descent is stable and that rounding spares the curve."""
        clock = self.clock(descent)
        check_stability(clock.lr, clock.max_lr, clock.discrete)
        self.check_resolution(clock)
        return clock

    def check_resolution(self, clock: Clock, argument: str = "steps") -> None:
        """Warn if training comes to depend on eigenvalues at the level of rounding."""
        onset = 1 / (max(1e3 * self.cutoff, FRAGILE * self.top) or math.nan) / clock.rate
        if not clock.steps.max() > onset or clock.penalty >= max(100 * self.cutoff, self._fragile):
            return
        weights, single = self._label_weights(), self._kernel.dtype == np.float32
        small = self.eigenvalues <= 10 * self.cutoff
        doubtful = small if single or self._has_collapsed() else self._doubtful
        if weights[doubtful].sum() > (1e-8 if single else 1e-6) * weights.sum():
            unit, less = ("step", "fewer steps") if argument == "steps" else ("time", "less time")
            warn(
                AccuracyWarning,
                f"From about {unit} {onset:.0e}, training depends on "
                f"eigenvalues too small for {self._kernel.dtype} to resolve. Use "
                + ((named("dtype", "float64") + ", ") if single else "")
                + f"a ridge or {less}"
                + (", or fewer layers." if self._kernel.samples.p > FEW_FEATURES else "."),
                argument,
            )
