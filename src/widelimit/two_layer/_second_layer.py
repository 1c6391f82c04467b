"""Fitting the second layer exactly: the ridge solution, or the one of least norm."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from widelimit._backends import CPU, Backend, choose_backend
from widelimit._descriptions.activation import nonlinearity
from widelimit._runtime.threads import stop_if_cancelled
from widelimit._solvers.modes import EPSILON
from widelimit._types import Array, DeviceArray
from widelimit.two_layer._experiment import Experiment

MAX_CONDITION = 1e9  # a Gram matrix with a larger condition number needs the features' SVD


def _inverse(gram: DeviceArray, penalty: float, backend: Backend) -> DeviceArray | None:
    """(gram + penalty·I)⁻¹, or None if that may be too ill-conditioned to invert."""
    xp = backend.xp
    shifted = gram.copy()
    xp.fill_diagonal(shifted, gram.diagonal() + penalty)
    try:
        inverse = xp.linalg.inv(shifted)
    except np.linalg.LinAlgError:
        return None
    # Frobenius norms bound the condition number from above.
    return (
        inverse
        if float(xp.linalg.norm(shifted)) * float(xp.linalg.norm(inverse)) < MAX_CONDITION
        else None
    )


class SecondLayer(NamedTuple):
    """One repeat of random-features regression, as a function of its seed."""

    experiment: Experiment

    def _features(self, X: Array, weights: Array, backend: Backend) -> DeviceArray:
        activation = nonlinearity(self.experiment.activation)
        home = backend if activation.built_in else CPU
        values = home.asarray(X) @ home.asarray(weights).T
        if activation.built_in:
            home.activate(activation, values, home.xp.empty_like(values))
            return values
        return backend.asarray(activation.value(values.ravel()).reshape(values.shape))

    def __call__(self, seed: Any) -> dict[str, Array]:
        """The bias and variance, of shape (widths, ridges).

        The smoother is the matrix that maps labels to test predictions, and the unit variance is
        its mean squared row norm. The widths share their units, so each Gram matrix extends the one
        before.
        """
        experiment, backend = self.experiment, choose_backend(self.experiment.backend)
        instance, n, xp = experiment.draw(seed), experiment.n, backend.xp
        bias, variance = np.empty((2, len(experiment.widths), len(experiment.ridges_or_times)))
        with backend.running():
            train, test = (self._features(X, instance.weights, backend) for X in instance[:2])
            clean = backend.asarray(instance.clean)
            narrow = train[:, : max([h for h in experiment.widths if h < n], default=0)]
            # Widths below n solve with the Gram matrix of the units, and others with that of the
            # samples, which so far sums over the first `summed` units.
            unit_gram, sample_gram, cross, summed = narrow.T @ narrow, 0, 0, 0
            for i, h in enumerate(experiment.widths):
                if h >= n:
                    new, summed = slice(summed, h), h
                    sample_gram, cross = (
                        sample_gram + train[:, new] @ train[:, new].T,
                        cross + test[:, new] @ train[:, new].T,
                    )
                for j, ridge in enumerate(experiment.ridges_or_times):
                    stop_if_cancelled()
                    if ridge == math.inf:
                        smoother = xp.zeros((len(test), n), np.float64)
                    elif (
                        inverse := _inverse(
                            sample_gram if h >= n else unit_gram[:h, :h], n * ridge, backend
                        )
                    ) is None:
                        smoother = self._by_svd(train[:, :h], test[:, :h], n * ridge, backend)
                    else:
                        smoother = (
                            cross @ inverse if h >= n else test[:, :h] @ inverse @ train[:, :h].T
                        )
                    bias[i, j] = np.square(
                        backend.host(smoother @ clean) - instance.clean_test
                    ).mean()
                    variance[i, j] = (
                        experiment.noise_var * float(xp.linalg.norm(smoother)) ** 2 / len(test)
                    )
        return {"bias": bias, "variance": variance}

    @staticmethod
    def _by_svd(
        train: DeviceArray, test: DeviceArray, penalty: float, backend: Backend
    ) -> DeviceArray:
        """The smoother, from the singular values of the features that are above rounding."""
        left, singular, right = backend.xp.linalg.svd(train, full_matrices=False)
        values = backend.host(singular)
        kept = values > max(train.shape) * EPSILON * values[0]
        gains = np.divide(
            values, np.square(values) + penalty, out=np.zeros_like(values), where=kept
        )
        return (test @ right.T * backend.asarray(gains)) @ left.T
