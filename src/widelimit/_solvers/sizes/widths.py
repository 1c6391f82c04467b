"""Regression on h random features, at every h, from one eigendecomposition of the CK.

With K = U diag(d) Uᵀ, the ridge λ and a test row's kernel k, the effective ridge e solves

    λ/e + (1/h) Σ d/(d + e) = 1

and over the draws of the features, the prediction has

    mean = k (K + e)⁻¹ y        variance = ‖θ‖²/h · [K(x, x) − k(K + e)⁻¹kᵀ − e·k(K + e)⁻²kᵀ]
    ‖θ‖² = yᵀK(K + e)⁻²y / (1 − (1/h) Σ d²/(d + e)²)
"""

from __future__ import annotations

import bisect
import math
from typing import NamedTuple

import numpy as np

from widelimit._descriptions.dataset import Dataset
from widelimit._kernels.kernel import Kernel
from widelimit._runtime.memory import accounting
from widelimit._solvers import dense
from widelimit._solvers.modes import slices
from widelimit._types import Array

MOST_ROWS = 2048  # test rows at a time
DRAWS = 50_000  # of the outputs, over all the test rows, for an error rate among several classes
ROUNDING = 1e-9  # a row's unexplained variance is zero below this share of K(x, x)


class ByWidth(NamedTuple):
    """Means over the test rows, at each width."""

    bias: Array
    variance: Array
    error: Array | None


def effective_ridge(eigenvalues: Array, ridge: float, width: float) -> float:
    """Return the ridge at which the kernel gives the mean prediction of `width` features.

    `eigenvalues` are the kernel's positive ones.
    """
    from scipy.optimize import brentq

    if math.isinf(width) or not len(eigenvalues) or (not ridge and width >= len(eigenvalues)):
        return ridge

    def excess(log_ridge: float) -> float:
        value = math.exp(log_ridge)
        return ridge / value + float((eigenvalues / (eigenvalues + value)).sum()) / width - 1

    low = ridge or float(eigenvalues.min()) * (len(eigenvalues) / width - 1)
    high = ridge + float(eigenvalues.sum()) / width
    return math.exp(brentq(excess, math.log(low / 2), math.log(2 * high), xtol=1e-13))


def require_dense_solver(kernel: Kernel, data: Dataset) -> None:
    """Refuse a kernel whose eigendecomposition cannot fit, and say how many rows would."""
    memory, outputs = kernel.backend.memory(), data.y[0].size

    def needed(rows: int) -> int:
        return dense.dense_bytes(rows, dense.FEWEST_TEST_ROWS, outputs)

    fitting = bisect.bisect_right(range(data.n + 1), memory.free, key=needed) - 1
    remedy = f"Use at most {max(fitting, 0):,} training rows, as Dataset.subset gives"
    memory.require(needed(data.n), f"The curve by width on {data.n:,} rows", remedy)


class RandomFeatures:
    """The fit of a readout on random features, whose kernel at infinite width is `kernel`.

    Attributes:
        rank: How many of the kernel's eigenvalues can be told from zero.
    """

    def __init__(self, kernel: Kernel, data: Dataset, ridge: float) -> None:
        self._kernel, self._data, self._ridge = kernel, data, ridge
        self._rng = np.random.default_rng(0)
        modes, vectors = dense.decompose(kernel, data.y.reshape(data.n, -1))
        self.rank = int(np.count_nonzero(modes.eigenvalues))
        kept = slice(data.n - self.rank, None)
        self._values, self._labels = modes.eigenvalues[kept], modes.coordinates[kept]
        self._vectors = vectors[:, kept]
        kernel.backend.memory().hold(8 * data.n**2, "The eigenvectors", "Use fewer rows")

    def _noise_covariances(self, gains: Array, widths: Array) -> tuple[Array, Array]:
        """Return θᵀθ/h between the outputs, of shape (widths, k, k), and where that is infinite."""
        spare = widths - np.square(self._values[:, None] * gains).sum(axis=0)
        at_peak = (widths == self.rank) & (self._ridge == 0)
        scaled = np.sqrt(self._values)[:, None] * self._labels
        products = np.array([(scaled.T * np.square(own)) @ scaled for own in gains.T])
        return products / np.where(at_peak, 1, np.maximum(spare, 1e-300))[:, None, None], at_peak

    def _errors(self, means: Array, targets: Array, spreads: Array, covariances: Array) -> Array:
        """Return the expected number of wrong rows at each width, for normal outputs.

        `means` has shape (rows, widths, k). A row's covariance is `spreads` × `covariances`.
        """
        backend = self._kernel.backend
        if targets.shape[1] == 1:
            arrays = map(backend.asarray, (means, targets, spreads * covariances[:, 0, 0]))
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
        ridges = np.array([effective_ridge(self._values, self._ridge, each) for each in widths])
        gains = 1 / (self._values[:, None] + ridges)
        covariances, at_peak = self._noise_covariances(gains, widths)
        explaining = backend.asarray(gains + ridges * np.square(gains))
        bias, spread, error = np.zeros((3, len(widths)))
        row_bytes = 8 * (4 * data.n + len(widths) * (3 * k + 4) + 4 * k * -(-DRAWS // m))
        for rows in backend.memory().batches(m, row_bytes, MOST_ROWS):
            with accounting():
                cross = self._kernel.cross(data.X_test[rows])
                along, prior = cross.dense() @ self._vectors, cross.diagonal()[:, None]
                spreads = prior - backend.host((along * along) @ explaining)
                spreads = np.where(spreads > ROUNDING * prior, spreads, 0)
                means = np.empty((len(prior), len(widths), k))
                for part in slices(len(widths), max(self.rank, 1) * k):
                    weights = gains[:, part, None] * self._labels[:, None]
                    flat = backend.asarray(weights.reshape(self.rank, weights.shape[1] * k))
                    means[:, part] = backend.host(along @ flat).reshape(len(prior), -1, k)
                bias += np.square(means - targets[rows, None]).sum(axis=(0, 2))
                spread += spreads.sum(axis=0)
                if has_classes:
                    first = slice(with_errors)
                    # At the peak the noise swamps the mean, which a huge factor stands for.
                    noise = covariances[first] * np.where(at_peak, 1e30, 1)[first, None, None]
                    own = np.ascontiguousarray(means[:, first]), targets[rows], spreads[:, first]
                    error[first] += self._errors(*own, noise)
        variance = spread * np.trace(covariances, axis1=1, axis2=2) / (2 * m)
        variance[at_peak & (variance > 0)] = np.inf
        return ByWidth(bias / (2 * m), variance, error[:with_errors] / m if has_classes else None)
