"""Regression on h random features, at every h, from one eigendecomposition of the CK.

With K = U diag(d) Uᵀ, a test row's kernel k, and the effective ridge e of units.py, the prediction
has, over the draws of the features,

    mean = k (K + e)⁻¹ y        variance = ‖θ‖²/h · [K(x, x) − k(K + e)⁻¹kᵀ − e·k(K + e)⁻²kᵀ]
    ‖θ‖² = yᵀK(K + e)⁻²y / (1 − (1/h) Σ d²/(d + e)²)

The readout's bias is no random feature, so its share b² of K is neither shrunk nor a source of
variance. That changes K by rank one, which Sherman and Morrison's formula takes care of.
"""

from __future__ import annotations

import bisect
from typing import NamedTuple

import numpy as np

from widelimit._descriptions.dataset import Dataset, held_out_rows
from widelimit._descriptions.layers import Layers
from widelimit._kernels.kernel import Kernel
from widelimit._runtime.memory import accounting
from widelimit._solvers import dense
from widelimit._solvers.modes import slices
from widelimit._solvers.sizes.units import UNITS, effective, sample_units
from widelimit._types import Array, DeviceArray
from widelimit._wording import named

FEWEST_ROWS = 50  # for training, below which a curve is mostly luck
MOST_ROWS = 2048  # test rows at a time
DRAWS = 50_000  # of the outputs, over all the test rows, for an error rate among several classes
IDLE = 0.2  # a unit with a lower activity than this counts as idle
ROUNDING = 1e-9  # a row's unexplained variance is zero below this share of K(x, x)


class ByWidth(NamedTuple):
    """Means over the test rows, at each width. `contrast` is that of `bias` between halves."""

    bias: Array
    contrast: Array
    variance: Array
    error: Array | None
    error_bar: dict[str, Array] | None = None


class _Fits(NamedTuple):
    """What the test rows need of the fit at each width. Widths are on the last axis, or the first.

    Attributes:
        ridges, gains: e, and 1/(d + e).
        constant: (K + e)⁻¹1 in the eigenbasis, times which the bias adds to a test row's weights.
        of_constant: ω, such that it adds ω·(1 − k(K + e)⁻¹1) times that.
        covariances: θᵀθ/h between the outputs, of shape (widths, k, k).
        at_peak: Where those are really infinite.
    """

    ridges: Array
    gains: Array
    constant: Array
    of_constant: Array
    covariances: Array
    at_peak: Array


def require_dense_solver(kernel: Kernel, data: Dataset) -> None:
    """Refuse a kernel whose eigendecomposition cannot fit, and say how many rows would."""
    memory, outputs = kernel.backend.memory(), data.y[0].size

    def needed(rows: int) -> int:
        return dense.dense_bytes(rows, dense.FEWEST_TEST_ROWS, outputs) + 8 * 4 * UNITS * rows

    fitting = bisect.bisect_right(range(data.n + 1), memory.free, key=needed) - 1
    subset = named("width_rows", fitting, spelt=f"data.subset({fitting})")
    remedy = f"Use at most {fitting:,} training rows, by " + subset
    if fitting < FEWEST_ROWS:
        remedy = f"Not even {FEWEST_ROWS} rows would fit, so free some memory"
    memory.require(needed(data.n), f"The curve by width on {data.n:,} rows", remedy)


class RandomFeatures:
    """The fit of a readout on the last hidden layer of `layers`, whose CK is `kernel`.

    Attributes:
        peak: The width at which the readout can just fit the training rows.
    """

    def __init__(self, layers: Layers, kernel: Kernel, data: Dataset, ridge: float) -> None:
        self._kernel, self._data, self._ridge = kernel, data, ridge
        self.power, self.method = float(np.square(data.y).mean()), "kernel"
        self._rng, self._bias_variance = np.random.default_rng(0), layers.dense[-1].variances[1]
        units = sample_units(layers, data.X, UNITS, self._rng, kernel.backend)
        start = np.c_[data.y.reshape(data.n, -1), np.ones(data.n), units]
        modes, vectors = dense.decompose(kernel, start)
        kept, k = slice(data.n - np.count_nonzero(modes.eigenvalues), None), data.y[0].size
        self._values, self._vectors = modes.eigenvalues[kept], vectors[:, kept]
        self._labels, self._ones = modes.coordinates[kept, :k], modes.coordinates[kept, k]
        squares = np.square(modes.coordinates[kept, k + 1 :])
        alive = squares.any(axis=0)  # a unit that is off on every row is of no use
        self._unit_squares = squares[:, alive] if alive.any() else np.ones_like(squares)
        self._alive_share = float(alive.mean()) or 1.0
        self.peak = max(len(self._values), 1) / self._alive_share
        kernel.backend.memory().hold(8 * data.n**2, "The eigenvectors", "Use fewer rows")

    def _activities(self, widths: Array) -> Array:
        """Return the live units' activities, in a row for each number of such units."""
        values, ridge = self._values, self._ridge
        # A unit's activity is its leverage φᵀ(K + e)⁻¹φ, for which the plain formula's e will do.
        plain = np.array([effective(values, ridge, each, np.ones(1)).ridge for each in widths])
        leverages = 1 / (values + plain[:, None]) @ self._unit_squares + 1e-300
        return np.asarray(np.maximum(leverages / leverages.mean(axis=1, keepdims=True), 1e-12))

    def idle_share(self) -> float:
        """Return the share of units that are far less active than the mean, at half of the peak."""
        activities = self._activities(np.array([max(len(self._values), 1) / 2]))
        return 1 - self._alive_share * float(np.mean(activities > IDLE))

    def _fits(self, widths: Array) -> _Fits:
        widths, values, bias = (
            widths * self._alive_share,
            self._values[:, None],
            self._bias_variance,
        )
        pairs = zip(widths, self._activities(widths), strict=True)
        found = [effective(self._values, self._ridge, *pair) for pair in pairs]
        ridges, shares, inequalities = np.array(found).T
        gains = 1 / (values + ridges)
        constant = gains * self._ones[:, None]
        # Beside the shrunken features, the bias has the variance b²/a in place of b².
        extra = bias * (1 - shares)
        of_constant = extra / (shares + extra * (self._ones @ constant) + 1e-300)
        products = []
        for own, along, factor in zip(gains.T, constant.T, of_constant, strict=True):
            weights = own[:, None] * self._labels - factor * np.outer(along, along @ self._labels)
            of_bias = self._ones @ weights
            products.append(weights.T @ (values * weights) - bias * np.outer(of_bias, of_bias))
        spare = widths / inequalities - np.square(values * gains).sum(axis=0)
        at_peak = (widths == len(values)) & (self._ridge == 0)
        spare = np.where(at_peak, 1, np.maximum(spare, 1e-12))
        covariances = np.array(products) / spare[:, None, None]
        return _Fits(ridges, gains, constant, of_constant, covariances, at_peak)

    def _on_test_rows(self, X: Array, fits: _Fits) -> tuple[Array, Array]:
        """Return the mean outputs, (rows, widths, k), and the variances' factor, (rows, widths)."""
        backend, cross, k = self._kernel.backend, self._kernel.cross(X), self._labels.shape[1]
        along, prior = cross.dense() @ self._vectors, cross.diagonal()[:, None]

        def times(left: DeviceArray, right: Array) -> Array:
            return backend.host(left @ backend.asarray(right))

        ridges, gains, constant = fits[:3]
        unfitted = 1 - times(along, constant)  # of the constant function
        added = fits.of_constant * unfitted
        spreads = prior - times(along * along, gains + ridges * np.square(gains))
        spreads += np.square(added) * (self._values @ np.square(constant))
        spreads -= 2 * added * times(along, ridges * gains * constant)
        spreads -= self._bias_variance * np.square(unfitted - added * (self._ones @ constant))
        means = added[:, :, None] * (constant.T @ self._labels)
        for part in slices(len(ridges), max(len(gains), 1) * k):
            weights = gains[:, part, None] * self._labels[:, None]
            flat = weights.reshape(len(gains), weights.shape[1] * k)
            means[:, part] += times(along, flat).reshape(len(X), -1, k)
        return means, np.where(spreads > ROUNDING * prior, spreads, 0)

    def _errors(self, means: Array, targets: Array, spreads: Array, covariances: Array) -> Array:
        """Return the expected number of wrong rows at each width, for normal outputs.

        `means` has shape (rows, widths, k). A row's covariance is `spreads` × `covariances`.
        """
        backend = self._kernel.backend
        if targets.shape[1] == 1:
            arrays = map(backend.asarray, (means, targets, spreads * covariances[:, 0, 0].clip(0)))
            return np.asarray(backend.host(backend.error_chances(*arrays)).sum(axis=0))
        # Classes of unequal size have unequal variances, so there is no simple formula. All the
        # widths share their draws, which keeps the curve smooth.
        assert self._data.y_test is not None
        count = -(-DRAWS // len(self._data.y_test))
        draws = self._rng.standard_normal((len(means), count, targets.shape[1]))
        values, vectors = np.linalg.eigh(covariances)
        roots = vectors * np.sqrt(np.maximum(values, 0))[:, None]
        classes, wrong = targets.argmax(axis=1)[:, None], []
        for place, root in enumerate(roots):
            noise = (draws.reshape(-1, len(root)) @ root.T).reshape(draws.shape)
            outputs = means[:, place, None] + np.sqrt(spreads[:, place, None, None]) * noise
            wrong.append((outputs.argmax(axis=2) != classes).sum() / count)
        return np.array(wrong)

    def at(self, widths: Array, with_errors: int) -> ByWidth:
        """Return the scores at these widths, and the error rate at the first `with_errors`."""
        data, backend = self._data, self._kernel.backend
        assert data.X_test is not None
        assert data.y_test is not None
        targets = data.y_test.reshape(len(data.y_test), -1)
        (m, k), has_classes = targets.shape, data.classes is not None
        fits = self._fits(widths)
        bias, contrast, spread, error = np.zeros((4, len(widths)))
        halves = held_out_rows(data).halves()
        row_bytes = 8 * (4 * data.n + len(widths) * (3 * k + 8) + 4 * k * -(-DRAWS // m))
        # At the peak the noise swamps the mean, which a huge factor stands for.
        noise = (fits.covariances * np.where(fits.at_peak, 1e30, 1)[:, None, None])[:with_errors]
        for rows in backend.memory().batches(m, row_bytes, MOST_ROWS):
            with accounting():
                means, spreads = self._on_test_rows(data.X_test[rows], fits)
            losses = np.square(means - targets[rows, None]).sum(axis=2) / (2 * m)
            bias += losses.sum(axis=0)
            contrast += halves[rows] @ losses
            spread += spreads.sum(axis=0)
            if has_classes:
                first = np.ascontiguousarray(means[:, :with_errors]), targets[rows]
                error[:with_errors] += self._errors(*first, spreads[:, :with_errors], noise)
        variance = np.maximum(spread * np.trace(fits.covariances, axis1=1, axis2=2) / (2 * m), 0)
        variance[fits.at_peak & (variance > 0)] = np.inf
        return ByWidth(bias, contrast, variance, error[:with_errors] / m if has_classes else None)
