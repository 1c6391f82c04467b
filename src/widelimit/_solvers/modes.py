"""A spectral measure: eigenvalues of the training kernel, and vectors' coordinates along them."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from widelimit._backends import Backend
from widelimit._descriptions.descent import CONVERGED, Clock, DescentOptions, check_stability
from widelimit._errors import AccuracyWarning, InputError, warn
from widelimit._kernels.kernel import Kernel
from widelimit._runtime.config import settings
from widelimit._types import Array, DeviceArray
from widelimit._wording import named

EPSILON = float(np.finfo(np.float64).eps)
CHUNK_ARRAYS = 6  # how many working arrays are held at once
FEW_FEATURES = 10  # up to this many, any smooth kernel has tiny eigenvalues, however shallow
# An eigenvalue below this share of the largest one has fewer than six correct digits.
INACCURATE_SHARE = 1e6 * EPSILON


# Tiles that are rounded to float32 serve while their noise, times the largest gain, is below this.
ROUNDED_SHARE = 0.2


class SlowConvergence(Exception):
    """A dense solver would be done sooner."""


class NeedsFloat64(Exception):
    """The answer depends on eigenvalues that tiles in float32 do not resolve."""


def entry_noise(kernel: Kernel) -> float:
    """How far the errors in the kernel's entries can move an eigenvalue."""
    diagonal = kernel.diagonal()
    return kernel.entry_error * math.sqrt(diagonal.max()) * math.sqrt(diagonal.sum())


def chunk_values() -> int:
    """The number of float64 entries in one working array, however many steps there are."""
    return min(2**20, (settings().memory or 2**40) // (8 * 8 * CHUNK_ARRAYS))


def slices(count: int, values_each: int, most: int = 2**62) -> Iterator[slice]:
    """Split `count` items into slices that each fit in a working array.

    An item takes `values_each` entries, and a slice has at most `most` items.
    """
    size = max(1, min(most, chunk_values() // values_each))
    return (slice(start, start + size) for start in range(0, count, size))


class Modes:
    """Eigenpairs or Ritz pairs (λ, u) of Θ, with the coordinates of some start vectors.

    Modes with an eigenvalue at or below `cutoff` are called null.

    Attributes:
        eigenvalues: Ascending, of shape (d,), with those of null modes set to zero.
        coordinates: uᵀ times the start vectors, such as the labels, of shape (d, columns).
        combine: Maps weights of shape (d, c) to Σ weight·u, of shape (n, c), on the device.
        ritz_residuals: Θu − λu for each Ritz pair, as columns in an orthonormal basis of their own.
            None for exact eigenpairs.
        top: The largest eigenvalue.
        cutoff: The size below which an eigenvalue cannot be told from rounding error.
    """

    def __init__(
        self,
        kernel: Kernel,
        eigenvalues: Array,
        coordinates: Array,
        combine: Callable[[DeviceArray], DeviceArray],
        ritz_residuals: Array | None = None,
    ) -> None:
        self.backend: Backend = kernel.backend
        self.coordinates = coordinates
        self.combine = combine
        self.ritz_residuals = ritz_residuals
        self.test_rows = 0
        self._make_test_map: Callable[[], DeviceArray] | None = None
        self._kernel = kernel
        self.top = max(float(eigenvalues[-1]), 0.0)
        noise = max(
            min(len(kernel), 16) * EPSILON * self.top,
            entry_noise(kernel),
            -2 * float(eigenvalues[0]),
        )
        self.cutoff = max(len(kernel) * EPSILON * self.top, noise)
        self._accurate_above = max(10 * self.cutoff, INACCURATE_SHARE * self.top)
        # Eigenvalues within the noise are taken for true zeros, such as duplicate rows give. Those
        # a little above it are real, but have few correct digits.
        self._inaccurate = (eigenvalues > noise) & (eigenvalues <= self._accurate_above)
        self._null_count = int(np.searchsorted(eigenvalues, self.cutoff, side="right"))
        self._raw_null_eigenvalues = np.maximum(eigenvalues[: self._null_count], 0)
        self.eigenvalues = np.where(eigenvalues > self.cutoff, eigenvalues, 0.0)

    @property
    def raw_eigenvalues(self) -> Array:
        """The eigenvalues with those of null modes as they were computed, or 0 if negative."""
        return np.append(self._raw_null_eigenvalues, self.eigenvalues[self._null_count :])

    def _copy(self, without: tuple[str, ...], **changes: object) -> Modes:
        """A shallow copy with `changes`, and `without` the cached properties that they affect."""
        other = copy.copy(self)
        vars(other).update(changes)
        for cached in without:
            vars(other).pop(cached, None)
        return other

    def with_test_rows(self, test_rows: int, test_map: Callable[[], DeviceArray]) -> Modes:
        """The same modes with test rows. `test_map` computes Θ*u, if that is ever needed."""
        return self._copy(
            ("test_map", "_null_test_sizes"), test_rows=test_rows, _make_test_map=test_map
        )

    def with_coordinates(self, coordinates: Array) -> Modes:
        """The same modes with the coordinates of other start vectors."""
        return self._copy(("_device_coordinates",), coordinates=coordinates)

    @cached_property
    def test_map(self) -> DeviceArray:
        """Θ*u, of shape (m, d), on the device."""
        assert self._make_test_map
        return self._make_test_map()

    @cached_property
    def _null_test_sizes(self) -> Array:
        """The largest entry of |Θ*u| for each null mode."""
        return self.backend.host(abs(self.test_map[:, : self._null_count]).max(axis=0))

    @property
    def _unseen_by_test_rows(self) -> Array:
        """Which null modes Θ* maps to mere noise, as it does a difference of duplicate rows."""
        if not (self._null_count and self.test_rows):
            return np.zeros(self._null_count, bool)
        return self._null_test_sizes <= self.cutoff

    @cached_property
    def _device_coordinates(self) -> DeviceArray:
        return self.backend.asarray(self.coordinates)

    def clock(self, descent: DescentOptions) -> Clock:
        return descent.clock(len(self._kernel), self.top, self._horizon)

    def _label_weights(self) -> Array:
        """The start vectors' squared length along each mode."""
        result: Array = np.square(self.coordinates).sum(axis=1)
        return result

    def _horizon(self, penalty: float) -> float:
        """The flow time at which training has converged, rounded up to half a decade.

        If rounding would decide the curve by then, the time is earlier. It keeps full accuracy if
        most of the labels are learnt by then, and otherwise about two digits.
        """
        rates = self.eigenvalues[self._null_count :] + penalty
        weights = self._label_weights()[self._null_count :]
        if not len(rates):
            return 0.0
        weights = weights / weights.sum() if weights.any() else np.full(len(rates), 1 / len(rates))
        time = 10 ** (math.floor(-2 * math.log10(rates[-1])) / 2)
        while weights @ np.exp(-2 * time * rates) > CONVERGED:
            time *= 10**0.5
        if time <= (resolved := self._resolved_time(penalty) / 10**0.5):
            return time
        mostly_learnt = weights @ np.exp(-2 * resolved * rates) < 0.5
        return resolved if mostly_learnt else min(time, 0.1 / self.cutoff)

    def filter(self, clock: Clock, steps: Array) -> tuple[Array, Array]:
        """The residuals r and the gains g, each of shape (d, steps).

        A null mode is dropped, by setting its gain to zero, if the test rows see only noise in it,
        or once training has run long enough to depend on its unknown eigenvalue.
        """
        residuals, gains = clock.filter(self.eigenvalues, steps)
        unresolved = (steps * (clock.rate * self.cutoff or 1.0) >= 1) & (
            clock.penalty <= self.cutoff
        )
        nulls, dropped = self._null_count, self._unseen_by_test_rows[:, None] | unresolved
        if nulls and self._kernel.dtype == np.float32:
            # In float32 the cutoff is so high that real modes lie below it. They keep their
            # computed eigenvalues for as long as the gain does not magnify their noise.
            harmless = gains[:nulls] * self.cutoff <= 0.1
            for table, raw in zip(
                (residuals, gains), clock.filter(self._raw_null_eigenvalues, steps), strict=True
            ):
                np.copyto(table[:nulls], raw, where=harmless)
            dropped &= ~harmless
        gains[:nulls][dropped] = 0
        return residuals, gains

    def require_resolved(self, clock: Clock) -> None:
        """Raise `NeedsFloat64` if the kernel is rounded, and training magnifies its noise."""
        if self._kernel.is_rounded:
            least = np.maximum(self.raw_eigenvalues[:1], 1e-3 * self.cutoff)
            gain = clock.filter(least, clock.steps.max(keepdims=True))[1].item()
            if not abs(gain) * self.cutoff < ROUNDED_SHARE:
                raise NeedsFloat64

    def last_gains(self, clock: Clock) -> Array:
        """g at the latest step, of shape (d,)."""
        return self.filter(clock, clock.steps.max(keepdims=True))[1][:, 0]

    def learned(self, gains: DeviceArray) -> DeviceArray:
        """The test outputs Θ* g(Θ) v for each start vector v.

        They have the shape (m, steps, columns), and are on the device.
        """
        weights = gains[:, :, None] * self._device_coordinates[:, None, :]
        result = self.test_map @ weights.reshape(len(gains), -1)
        return result.reshape(len(result), *weights.shape[1:])

    def dual_weights(self, gains: Array) -> Array:
        """g(Θ) times each start vector, of shape (n, columns), for the gains of one step."""
        backend = self.backend
        return backend.host(self.combine(backend.asarray(gains[:, None] * self.coordinates)))

    def residuals(self, gains: Array) -> Array:
        """For each start vector v, the norm of the part of Θ g(Θ) v outside the Krylov space.

        For g(λ) = 1/(λ + ridge), that is the residual norm of the linear system.
        """
        if self.ritz_residuals is None:
            return np.zeros(self.coordinates.shape[1])
        return np.asarray(np.linalg.norm((self.ritz_residuals * gains) @ self.coordinates, axis=0))

    def dropped_contribution(self, clock: Clock) -> float:
        """An estimate of what the dropped null modes would add to a test output at the last step.

        It gives them the gain at the cutoff, which is the least that they could have.
        """
        if not (self._null_count and self.test_rows):
            return 0.0
        nulls = slice(self._null_count)
        lost = (self.last_gains(clock)[nulls] == 0) & ~self._unseen_by_test_rows
        gain = clock.filter(np.array([self.cutoff]), clock.steps.max(keepdims=True))[1].item()
        squares = lost * np.square(self._null_test_sizes)
        return float(gain) * math.sqrt(squares @ self._label_weights()[nulls])

    def _has_collapsed(self) -> bool:
        """Whether the kernel has rank one though the rows do not, as in a very deep network."""
        if len(self.eigenvalues) - self._null_count != 1:
            return False
        rows = self._kernel.samples.on_host(slice(None, None, len(self._kernel) // 64 + 1))
        return bool(np.linalg.matrix_rank(rows) > 1)

    def checked_clock(self, descent: DescentOptions) -> Clock:
        """The clock, after checking that descent is stable and that rounding allows its steps."""
        clock = self.clock(descent)
        check_stability(clock.lr, clock.max_lr, clock.discrete)
        self.check_resolution(clock)
        return clock

    def _holds_labels(self, which: Array) -> bool:
        """Whether these modes hold more than a negligible share of the labels."""
        weights, is_float32 = self._label_weights(), self._kernel.dtype == np.float32
        return bool(weights[which].sum() > (1e-8 if is_float32 else 1e-6) * weights.sum())

    def _doubtful(self) -> Array:
        """Which modes have eigenvalues with few correct digits, as opposed to true zeros."""
        if self._kernel.dtype == np.float32 or self._has_collapsed():
            return self.eigenvalues <= 10 * self.cutoff
        return np.asarray(self._inaccurate)

    def _resolved_time(self, penalty: float) -> float:
        """The flow time from which training depends on eigenvalues at the level of rounding."""
        enough_ridge = penalty >= max(100 * self.cutoff, self._accurate_above)
        if enough_ridge or not self.top or not self._holds_labels(self._doubtful()):
            return math.inf
        return 1 / max(1e3 * self.cutoff, INACCURATE_SHARE * self.top)

    def _unresolved_message(self, onset: float, argument: str) -> str:
        unit, less = ("time", "less time") if argument == "time" else ("step", "fewer steps")
        return (
            f"From about {unit} {onset:.0e}, training depends on "
            f"eigenvalues too small for {self._kernel.dtype} to resolve. Use "
            + ((named("dtype", "float64") + ", ") if self._kernel.dtype == np.float32 else "")
            + f"a ridge or {less}"
            + (", or fewer layers." if self._kernel.samples.p > FEW_FEATURES else ".")
        )

    def resolves(self, clock: Clock) -> bool:
        """Whether training ends before it depends on eigenvalues at the level of rounding."""
        return bool(clock.steps.max() <= self._resolved_time(clock.penalty) / clock.rate)

    def check_resolution(self, clock: Clock, argument: str = "steps") -> None:
        """Warn if training comes to depend on eigenvalues at the level of rounding."""
        if not self.resolves(clock):
            onset = self._resolved_time(clock.penalty) / clock.rate
            warn(AccuracyWarning, self._unresolved_message(onset, argument), argument)

    def require_limit(self, clock: Clock) -> None:
        """Refuse the end of training, if it rests on eigenvalues that float64 loses."""
        endless = clock.steps.max() == math.inf and clock.penalty <= self.cutoff
        if not endless or self._kernel.dtype != np.float64:
            return
        if self._holds_labels(self._doubtful() & (self.eigenvalues <= 10 * self.cutoff)):
            onset = self._resolved_time(clock.penalty) / clock.rate
            raise InputError(self._unresolved_message(onset, "step"), argument="step")
