"""Classification error rates, from the mean outputs and their variance between initialisations."""

from __future__ import annotations

import math

import numpy as np

from widelimit._backends import Backend
from widelimit._solvers.modes import slices
from widelimit._types import Array, DeviceArray

# The size of the random sketch of the gains. Even over thousands of steps, their numerical rank is
# usually lower.
SKETCH_COLUMNS = 96
# The effect of the probes' noise on the rate is measured on at least this many rows of a group, or
# on all of a smaller one.
SENSITIVITY_ROWS = 400


def errors_by_row(outputs: DeviceArray, targets: DeviceArray, backend: Backend) -> DeviceArray:
    """Each row's error at each step, for outputs of shape (m, steps, k). Ties count as a guess."""
    no_noise = backend.xp.zeros(outputs.shape[:2], np.float64)
    return backend.error_chances(outputs, targets, no_noise)


def probed_errors_by_row(
    outputs: DeviceArray,
    targets: DeviceArray,
    known: DeviceArray,
    probes: DeviceArray,
    backend: Backend,
) -> tuple[DeviceArray, DeviceArray]:
    """One network's chance of error at each row and step, and the variance of their mean.

    Given the variance of a point's outputs, its chance of error is known exactly. That variance is
    `known`, of shape (m, steps), plus the mean over the last axis of `probes`.
    """
    xp, count = backend.xp, probes.shape[2]
    estimated = probes @ (xp.zeros(count, np.float64) + 1 / count)
    noise = math.sqrt(2 / count)  # the relative standard error of `estimated`
    chances = backend.error_chances(outputs, targets, known + estimated, rough=True)
    sampled = slice(None, None, max(1, len(outputs) // SENSITIVITY_ROWS))
    outputs, targets = (xp.ascontiguousarray(each[sampled]) for each in (outputs, targets))
    known, estimated, probes = known[sampled], estimated[sampled], probes[sampled]
    low, high = (
        backend.error_chances(outputs, targets, known + estimated * (1 + k * noise), rough=True)
        for k in (-1, 1)
    )
    # The chance of error is not linear in the variance, so a noisy variance biases it. A second
    # difference measures that bias, and a first difference each probe's influence on the rate.
    bias = ((low + high) / 2 - chances[sampled]).mean(axis=0)
    slopes = xp.ascontiguousarray(((high - low) / (2 * noise) / (estimated + 1e-300)).T)
    influence = (slopes[:, None, :] @ probes.swapaxes(0, 1))[:, 0] / len(outputs)
    influence -= influence.mean(axis=1)[:, None]
    variance = xp.square(influence).sum(axis=1) / (count * (count - 1)) + xp.square(noise * bias)
    return chances - bias, variance


def _low_rank_gains(gains: Array, importance: Array) -> tuple[Array, Array]:
    """Factor the gains as A @ H, to rounding, with few columns in A.

    Each mode's row is weighted by its `importance` in finding the rank. If there are few steps or
    the rank is high, H is the identity.
    """
    scaled = importance[:, None] * gains
    if gains.shape[1] > SKETCH_COLUMNS:
        sketch = np.random.default_rng(0).standard_normal((len(gains), SKETCH_COLUMNS))
        time_basis, singular, _ = np.linalg.svd(scaled.T @ sketch, full_matrices=False)
        rank = max(1, int(np.count_nonzero(singular > 1e-12 * singular[0])))
        if rank < SKETCH_COLUMNS - 8:  # with columns to spare, the sketch has missed nothing
            return gains @ time_basis[:, :rank], time_basis[:, :rank].T
    return gains, np.eye(gains.shape[1])


def exact_variances(test_map: Array, coordinates: Array, start: Array, gains: Array) -> Array:
    """Each test row's variance between initialisations at each step, of shape (m, steps).

    For row i it is ‖startᵢ − (Θ*U)ᵢ·diag(g)·coordinates‖². The work grows with the rank of the
    gains, and hardly with the number of steps.
    """
    importance = np.abs(test_map).max(axis=0) * np.abs(coordinates).max(axis=1, initial=0)
    loadings, time_basis = _low_rank_gains(gains, importance)
    variances = np.empty((len(test_map), gains.shape[1]))
    for rows in slices(len(test_map), len(time_basis) * max(*coordinates.shape, gains.shape[1])):
        weights = (test_map[rows, None, :] * loadings.T).reshape(-1, len(gains))
        learned = (weights @ coordinates).reshape(len(start[rows]), len(time_basis), -1)
        if len(time_basis) == gains.shape[1]:
            variances[rows] = np.square(learned - start[rows, None, :]).sum(axis=2)
            continue
        linear = (learned @ start[rows, :, None])[:, :, 0] @ time_basis
        quadratic = np.einsum(
            "ist,st->it", learned @ learned.swapaxes(1, 2) @ time_basis, time_basis
        )
        variances[rows] = np.square(start[rows]).sum(axis=1)[:, None] - 2 * linear + quadratic
    return np.maximum(variances, 0)
