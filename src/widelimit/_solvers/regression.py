"""A fitted kernel regression, which the scikit-learn estimators wrap."""

from __future__ import annotations

import numpy as np

from widelimit._backends import Backend
from widelimit._descriptions.network import Network, lower
from widelimit._descriptions.schedule import Clock
from widelimit._kernels.exact import exact_kernels
from widelimit._runtime.memory import accounting
from widelimit._solvers import dense
from widelimit._solvers.modes import Modes
from widelimit._solvers.variance import InitialVariance
from widelimit._types import Array

RIDGES = np.geomspace(1e-8, 1e2, 41)  # the candidates, relative to the mean eigenvalue
ENTRIES_PER_BATCH = 2**24
ARRAYS_FOR_DEVIATION = 6  # of a batch's size
FLOAT64 = np.dtype(np.float64)


def best_ridge(modes: Modes, vectors: Array) -> float:
    """The candidate with the least leave-one-out errors [A⁻¹y]ᵢ/[A⁻¹]ᵢᵢ, for A = Θ + ridge."""
    ridges = (modes.eigenvalues.mean() or 1.0) * RIDGES
    inverses = ridges / (modes.eigenvalues[:, None] + ridges)
    diagonals = np.square(vectors) @ inverses
    errors = sum(
        np.square(vectors @ (inverses * output[:, None]) / diagonals).sum(axis=0)
        for output in modes.coordinates.T
    )
    return float(ridges[np.argmin(errors)])


class KernelRegression:
    """It keeps host arrays only, so that it pickles and predicts on any back end."""

    def __init__(
        self,
        net: Network,
        kernel: str,
        X: Array,
        targets: Array,
        time: float,
        ridge: float | None,
        backend: Backend,
    ) -> None:
        self._net, self._kernel, self._X = net, kernel, X
        with accounting(), backend.running():
            trained = getattr(exact_kernels(lower(net), X, FLOAT64, backend), kernel)
            remedy = "Use fewer rows, or widelimit.predict, which needs no eigendecomposition"
            backend.memory().require(dense.dense_bytes(len(X)), f"Fitting {len(X)} rows", remedy)
            modes, vectors = dense.decompose(trained, targets)
            self._vectors = backend.host(vectors)
        self.ridge = best_ridge(modes, self._vectors) if ridge is None else ridge
        clock = Clock(np.array([time]), 1.0, np.inf, False, 1.0, self.ridge)
        self._gains = modes.filter(clock, clock.steps)[1][:, 0]
        self.weights = self._vectors @ (self._gains[:, None] * modes.coordinates)

    def predict(self, X: Array, with_deviation: bool, backend: Backend) -> tuple[Array, Array]:
        """The mean outputs, and their standard deviations if asked, both of shape (m, k)."""
        mean, variance = np.zeros((2, len(X), self.weights.shape[1]))
        n = len(self._X)
        with accounting(), backend.running():
            pair = exact_kernels(lower(self._net), self._X, FLOAT64, backend)
            weights, initial = backend.asarray(self.weights), None
            if with_deviation:
                backend.memory().hold(8 * n * n, "The deviations", "Leave return_std out")
                initial = InitialVariance(pair.ck, backend.asarray(self._vectors))
            bytes_per_row = 8 * n * (ARRAYS_FOR_DEVIATION if with_deviation else 1)
            for rows in backend.memory().batches(len(X), bytes_per_row, ENTRIES_PER_BATCH // n):
                with accounting():
                    new = X[rows]
                    trained, ck = getattr(pair, self._kernel).cross(new), pair.ck.cross(new)
                    cross = trained.dense_with(ck) if initial else [trained.dense()]
                    mean[rows] = backend.host(cross[0] @ weights)
                    if initial:
                        found = initial.by_row(cross[0], cross[1], ck.diagonal(), self._gains)
                        variance[rows] = found[:, None]
        return mean, np.sqrt(variance)
