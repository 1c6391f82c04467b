"""Error rates from mean outputs and the scatter between initialisations."""

from __future__ import annotations

import math

import numpy as np

from widelimit._backends import Backend
from widelimit._solvers.modes import slices
from widelimit._types import Array, DeviceArray

SHAPES_IN_TIME = 96  # gains over thousands of steps are sums of fewer shapes than this
SENSITIVITY_ROWS = 400  # of a group, at least, which show how the probes' noise moves the rate


def error_rate(outputs: DeviceArray, targets: DeviceArray, backend: Backend) -> DeviceArray:
    """At each step, for outputs of shape (m, steps, k). Tied outputs count as a random guess."""
    no_noise = backend.xp.zeros(outputs.shape[:2], np.float64)
    return backend.error_chances(outputs, targets, no_noise).mean(axis=0)


def probed_error_rate(
    outputs: DeviceArray,
    targets: DeviceArray,
    known: DeviceArray,
    probes: DeviceArray,
    backend: Backend,
) -> tuple[DeviceArray, DeviceArray]:
    """One network's error rate at each step, and the variance of that estimate.

    Given the variance of a point's outputs, its chance of error is known exactly. That variance is
    `known`, of shape (m, steps), plus the mean over the last axis of `probes`.
    """
    xp, count = backend.xp, probes.shape[2]
    estimated = probes @ (xp.zeros(count, np.float64) + 1 / count)
    noise = math.sqrt(2 / count)  # the relative standard error of `estimated`
    chances = backend.error_chances(outputs, targets, known + estimated, rough=True)
    some = slice(None, None, max(1, len(outputs) // SENSITIVITY_ROWS))
    outputs, targets = (xp.ascontiguousarray(each[some]) for each in (outputs, targets))
    known, estimated, probes = known[some], estimated[some], probes[some]
    low, high = (
        backend.error_chances(outputs, targets, known + estimated * (1 + k * noise), rough=True)
        for k in (-1, 1)
    )
    bias = ((low + high) / 2 - chances[some]).mean(axis=0)  # of an estimate in a curved function
    slopes = xp.ascontiguousarray(((high - low) / (2 * noise) / (estimated + 1e-300)).T)
    influence = (slopes[:, None, :] @ probes.swapaxes(0, 1))[:, 0] / len(outputs)
    influence -= influence.mean(axis=1)[:, None]
    variance = xp.square(influence).sum(axis=1) / (count * (count - 1)) + xp.square(noise * bias)
    return chances.mean(axis=0) - bias, variance


def _shapes_in_time(gains: Array, importance: Array) -> tuple[Array, Array]:
    """A and H, with gains = AH to rounding, and few columns in A."""
    scaled = importance[:, None] * gains
    if gains.shape[1] > SHAPES_IN_TIME:
        mixing = np.random.default_rng(0).standard_normal((len(gains), SHAPES_IN_TIME))
        shapes, sizes, _ = np.linalg.svd(scaled.T @ mixing, full_matrices=False)
        rank = max(1, int(np.count_nonzero(sizes > 1e-12 * sizes[0])))
        if rank < SHAPES_IN_TIME - 8:  # with columns to spare, the random mixing has missed nothing
            return gains @ shapes[:, :rank], shapes[:, :rank].T
    return gains, np.eye(gains.shape[1])


def exact_variances(test_map: Array, coordinates: Array, start: Array, gains: Array) -> Array:
    """‖startᵢ − (Θ*U)ᵢ·diag(g)·coordinates‖² for each test row and step, of shape (m, steps).

    The work grows with the number of shapes that the gains take in time, and hardly with the steps.
    """
    importance = np.abs(test_map).max(axis=0) * np.abs(coordinates).max(axis=1, initial=0)
    amounts, shapes = _shapes_in_time(gains, importance)
    variances = np.empty((len(test_map), gains.shape[1]))
    for rows in slices(len(test_map), len(shapes) * max(*coordinates.shape, gains.shape[1])):
        weights = (test_map[rows, None, :] * amounts.T).reshape(-1, len(gains))
        learned = (weights @ coordinates).reshape(len(start[rows]), len(shapes), -1)
        if len(shapes) == gains.shape[1]:
            variances[rows] = np.square(learned - start[rows, None, :]).sum(axis=2)
            continue
        linear = (learned @ start[rows, :, None])[:, :, 0] @ shapes
        quadratic = np.einsum("ist,st->it", learned @ learned.swapaxes(1, 2) @ shapes, shapes)
        variances[rows] = np.square(start[rows]).sum(axis=1)[:, None] - 2 * linear + quadratic
    return np.maximum(variances, 0)
