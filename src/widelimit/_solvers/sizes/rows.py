"""Kernel regression on the first n rows, for many n at once.

With Θ + λ = LLᵀ, the factor of the first n rows is L's leading block. So with A = L⁻¹Θ*ᵀ and
c = L⁻¹y, the fit to those rows predicts A[:n]ᵀc[:n], and one factorisation serves every n.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence

import numpy as np

from widelimit._backends import Backend
from widelimit._descriptions.dataset import Dataset
from widelimit._descriptions.layers import Layers
from widelimit._errors import InputError
from widelimit._kernels.exact import exact_kernel
from widelimit._kernels.weighted import weighted
from widelimit._runtime import log
from widelimit._runtime.memory import accounting
from widelimit._runtime.progress import progress
from widelimit._solvers import dense
from widelimit._solvers.cholesky import Factor, factor_of
from widelimit._solvers.regression.distinct_rows import distinct_rows, first_occurrences
from widelimit._solvers.regression.fitting import Wanted
from widelimit._solvers.regression.left_out import LeftOut
from widelimit._solvers.regression.tiled_fit import fit_tiled
from widelimit._solvers.sizes.outlook import Sample
from widelimit._types import Array, DeviceArray
from widelimit._wording import named

MOST_ROWS = 4096  # test rows at a time
RIDGE_ROWS = 1500  # the most rows on which the ridge is chosen
# A `Sample` has at most this many rows, and this many for each training row, to keep it cheap.
SAMPLE_ROWS, SAMPLE_TIMES = 800, 3
FEWEST_SAMPLED = 20  # distinct rows
SAMPLE_RIDGE = 0.01  # of the kernel's mean diagonal, at which rows are compared
LEAST_PIVOT = 1e-11  # of the kernel's diagonal; below this, a row's weight is mostly rounding


def _factor_bytes(rows: int, data: Dataset) -> int:
    """The memory for a kernel and its factor, a copy of the rows, and a few test rows."""
    return dense.dense_bytes(0) + 8 * rows * (2 * rows + 2 * data.p + 6 * dense.FEWEST_TEST_ROWS)


class Prefixes:
    """Fits of one network's kernel to the first rows of a data set, in any order.

    Attributes:
        most_dense: The most rows whose factor fits in memory. Larger fits use the tiled solver.
    """

    def __init__(self, layers: Layers, kernel: str, data: Dataset, backend: Backend) -> None:
        assert data.X_test is not None
        assert data.y_test is not None
        self._layers, self._name, self._data, self._backend = layers, kernel, data, backend
        self._y, self._X_test = data.y.reshape(data.n, -1), data.X_test
        self._y_test = data.y_test.reshape(len(data.y_test), -1)
        free, counts = backend.memory().free, range(1, data.n + 1)
        self.most_dense = bisect.bisect_right(counts, free, key=lambda n: _factor_bytes(n, data))

    def best_ridge(self, order: Array) -> float:
        """Return the ridge with the least leave-one-out error on the first rows of `order`."""
        memory, counts = self._backend.memory(), range(1, min(len(order), RIDGE_ROWS) + 1)
        memory.require(dense.dense_bytes(min(len(order), 50)), "Choosing a ridge", "Give one")
        chosen = order[: bisect.bisect_right(counts, memory.free, key=dense.dense_bytes)]
        rows = distinct_rows(self._data.X[chosen], self._y[chosen], np.ones(len(chosen)))
        with accounting():
            kernel = exact_kernel(self._layers, self._name, rows.X, self._backend)
            modes, vectors = dense.decompose(weighted(kernel, rows.weights), rows.weighted_targets)
            return LeftOut(rows, modes.eigenvalues, self._backend.host(vectors)).best_ridge()

    def sample(self, order: Array) -> Sample | None:
        """Return the modes on the first rows of `order`, and then on test rows if there is room.

        None means that too few rows differ or fit in memory, or that the kernel is zero.
        """
        backend, data, m = self._backend, self._data, len(self._X_test)
        counts = range(1, min(SAMPLE_ROWS, SAMPLE_TIMES * data.n, data.n + m) + 1)
        count = bisect.bisect_right(
            counts, backend.memory().free, key=lambda n: dense.dense_bytes(n) + 8 * 3 * n * data.p
        )
        own, spread = order[:count], np.linspace(0, m - 1, max(count - data.n, 0)).astype(int)
        X, y = np.r_[data.X[own], self._X_test[spread]], np.r_[self._y[own], self._y_test[spread]]
        distinct = np.unique(first_occurrences(X))
        if len(distinct) < FEWEST_SAMPLED:
            return None
        with accounting():
            kernel = exact_kernel(self._layers, self._name, X[distinct], backend)
            diagonal = kernel.diagonal()
            if not (scale := float(diagonal.mean())) > 0:
                return None
            # Giving the rows one length makes them more alike, and changes no fit without a ridge.
            weights = scale / np.maximum(diagonal, SAMPLE_RIDGE * scale)
            targets = np.sqrt(weights)[:, None] * y[distinct]
            modes, vectors = dense.decompose(weighted(kernel, weights), targets)
            vectors *= vectors
            inverse = backend.asarray(1 / (modes.eigenvalues + SAMPLE_RIDGE * scale))
            unevenness = float(np.log(backend.host(vectors @ inverse)).std())
        return Sample(modes.eigenvalues, np.square(modes.coordinates).sum(axis=1), unevenness)

    def _sums(self, outputs: Array, rows: slice) -> Array:
        """Return the summed loss and the number of wrong classes. A tie counts as a guess."""
        targets = self._y_test[rows]
        loss = np.square(outputs - targets).sum() / 2
        if targets.shape[1] == 1:
            return np.array([loss, (1 - np.sign(outputs * targets)).sum() / 2])
        best = outputs == outputs.max(axis=1, keepdims=True)
        right = best[np.arange(len(best)), targets.argmax(axis=1)] / best.sum(axis=1)
        return np.array([loss, (1 - right).sum()])

    def _factor(self, matrix: DeviceArray, ridge: float, scale: float) -> Factor:
        backend = self._backend
        factor = factor_of(matrix, ridge, backend)
        if (
            factor is None
            or not backend.host(factor.lower.diagonal()).min() ** 2 > LEAST_PIVOT * scale
        ):
            raise InputError(
                named("ridge", ridge) + " is too small, since the kernel is singular to rounding, "
                "as repeated rows make it. Use " + named("ridge", "auto") + ", or at least "
                f"{100 * LEAST_PIVOT * scale or 1e-9:.0e}."
            )
        return factor

    def _by_factor(self, order: Array, sizes: Sequence[int], ridge: float) -> Array:
        backend, order = self._backend, order[: sizes[-1]]
        kernel = exact_kernel(self._layers, self._name, self._data.X[order], backend)
        factor = self._factor(kernel.dense(), ridge, float(kernel.diagonal().max()))
        backend.memory().hold(
            factor.lower.nbytes, f"The factor of {len(order)} rows", "Use fewer rows"
        )
        labels = factor.whiten(backend.asarray(self._y[order]))
        sums, k = np.zeros((len(sizes), 2)), self._y.shape[1]
        row_bytes = 8 * (3 * len(order) + 2 * k * len(sizes)) + kernel.samples.row_bytes
        for rows in backend.memory().batches(len(self._X_test), row_bytes, MOST_ROWS):
            with accounting():
                solved = factor.whiten(kernel.cross(self._X_test[rows]).dense().T)
                spans = map(slice, [0, *sizes], sizes)
                gains = backend.fetch(*(solved[span].T @ labels[span] for span in spans))
                sums += [self._sums(each, rows) for each in np.cumsum(gains, axis=0)]
        return sums

    def _by_tiles(self, chosen: Array, ridge: float) -> Array:
        backend, sums = self._backend, np.zeros(2)
        rows = distinct_rows(self._data.X[chosen], self._y[chosen], np.ones(len(chosen)))
        kernel = exact_kernel(self._layers, self._name, rows.X, backend)
        with accounting():
            weights = backend.asarray(fit_tiled(kernel, Wanted(rows, math.inf, ridge)).weights)
        row_bytes = 8 * 4 * self._y.shape[1] + kernel.samples.row_bytes
        for part in backend.memory().batches(len(self._X_test), row_bytes, MOST_ROWS):
            with accounting():
                outputs = backend.host(kernel.cross(self._X_test[part]).matmul(weights))
                sums += self._sums(outputs, part)
        return sums

    def scores(self, orders: Sequence[Array], sizes: Sequence[int], ridge: float) -> Array:
        """Return the test loss and the error rate, of shape (2, orders, sizes). `sizes` ascend."""
        few = bisect.bisect_right(sizes, self.most_dense)
        log.info("A Cholesky factor for %d sizes, and Lanczos for %d", few, len(sizes) - few)
        sums = np.empty((len(orders), len(sizes), 2))
        with progress("Learning curve", len(orders), "orders") as advance:
            for place, order in enumerate(orders):
                with accounting():
                    sums[place, :few] = self._by_factor(order, sizes[:few], ridge) if few else 0
                for column, size in enumerate(sizes[few:], few):
                    if place and size == self._data.n:  # every order then has the same rows
                        sums[place, column] = sums[0, column]
                        continue
                    with accounting():
                        sums[place, column] = self._by_tiles(order[:size], ridge)
                advance()
        return sums.transpose(2, 0, 1) / len(self._X_test)
