"""A fitted kernel regression, which the scikit-learn estimators wrap."""

from __future__ import annotations

import numpy as np

from widelimit._backends import Backend
from widelimit._descriptions.network import Network
from widelimit._descriptions.schedule import Clock
from widelimit._kernels.exact import ExactKernels
from widelimit._kernels.source import TEST, TRAIN
from widelimit._runtime.memory import require_memory
from widelimit._solvers import dense
from widelimit._solvers.modes import Modes
from widelimit._types import Array

RIDGES = np.geomspace(1e-8, 1e2, 41)  # the candidates, relative to the mean eigenvalue
ENTRIES_PER_BATCH = 2**24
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
        with backend.running():
            source = ExactKernels(net, X, None, FLOAT64, backend)
            remedy = "Use fewer rows, or widelimit.predict, which needs no eigendecomposition"
            require_memory(
                dense.dense_bytes(source), f"Fitting {len(X)} rows", remedy, backend.budget()
            )
            modes, vectors = dense.decompose(source, targets, kernel)
            self._vectors = backend.host(vectors)
        self.ridge = best_ridge(modes, self._vectors) if ridge is None else ridge
        clock = Clock(np.array([time]), 1.0, np.inf, False, 1.0, self.ridge)
        self._gains = modes.filter(clock, clock.steps)[1][:, 0]
        self.weights = self._vectors @ (self._gains[:, None] * modes.coordinates)

    def predict(self, X: Array, with_deviation: bool, backend: Backend) -> tuple[Array, Array]:
        """The mean outputs, and their standard deviations if asked, both of shape (m, k)."""
        mean, variance = np.zeros((2, len(X), self.weights.shape[1]))
        size, train_ck = max(1, ENTRIES_PER_BATCH // len(self._X)), None
        with backend.running():
            for rows in (slice(start, start + size) for start in range(0, len(X), size)):
                source = ExactKernels(self._net, self._X, X[rows], FLOAT64, backend)
                which = list(dict.fromkeys([self._kernel, *["ck"] * with_deviation]))
                cross = [backend.host(matrix) for matrix in source.matrices(TEST, TRAIN, which)]
                mean[rows] = cross[0] @ self.weights
                if with_deviation:  # the diagonal of K** − 2 L K*ᵀ + L K Lᵀ, for L = Θ* g(Θ)
                    if train_ck is None:
                        train_ck = backend.host(dense.matrix(source, TRAIN, "ck"))
                    learned = (cross[0] @ self._vectors * self._gains) @ self._vectors.T
                    change = (learned * (learned @ train_ck - 2 * cross[-1])).sum(axis=1)
                    variance[rows] = (source.diagonal("ck")[source.n :] + change)[:, None]
        return mean, np.sqrt(np.maximum(variance, 0))
