"""Error rates from mean outputs and the scatter between initialisations."""

from __future__ import annotations

import math

import numpy as np

from widelimit import _core
from widelimit._descriptions.labels import class_indices
from widelimit._runtime.config import thread_count
from widelimit._types import Array


def class_margins(outputs: Array, targets: Array) -> Array:
    """The true class's output less each other class's: (m, steps, k) gives (m, steps, K − 1).

    One output f stands for two classes with the outputs ±f/√2, whose noise is then independent.
    """
    margins: Array
    if targets.shape[1] == 1:
        margins = math.sqrt(2) * outputs * targets[:, None, :]
    else:
        true = class_indices(targets)[:, None, None]
        others = np.arange(targets.shape[1] - 1)
        margins = np.take_along_axis(outputs, true, 2) - np.take_along_axis(
            outputs, others + (others >= true), 2
        )
    return margins


def error_chances(margins: Array, variances: Array | float = 0.0) -> Array:
    """The chance of a wrong class at each point and step, when each output has this variance."""
    shape = margins.shape[:2]
    deviations = np.sqrt(np.broadcast_to(variances, shape)).ravel()
    return _core.error_probabilities(
        margins.reshape(len(deviations), -1), deviations, thread_count()
    ).reshape(shape)


def single_network_error(margins: Array, squares: Array, exact: int) -> tuple[Array, Array]:
    """One network's error rate at each step, and its standard error.

    `squares` has shape (m, steps, columns): what each column of `InitialOutputs` leaves in the
    trained outputs, squared. Given their variance, a point's chance of error is known exactly.
    """
    known, probes = squares[:, :, :exact].sum(axis=2), squares[:, :, exact:]
    count = probes.shape[2]
    if not count:
        return error_chances(margins, known).mean(axis=0), np.zeros(margins.shape[1])
    estimated = probes.mean(axis=2)
    noise = math.sqrt(2 / count)  # the relative standard error of `estimated`
    low, middle, high = (
        error_chances(margins, known + estimated * (1 + k * noise)) for k in (-1, 0, 1)
    )
    bias = ((low + high) / 2 - middle).mean(
        axis=0
    )  # from putting an estimate into a curved function
    slopes = (high - low) / (2 * noise) / np.where(estimated > 0, estimated, 1)
    influence = np.einsum("it,its->ts", slopes, probes) / len(margins)
    variance = influence.var(axis=1, ddof=1) / count + np.square(noise * bias)
    return np.clip(middle.mean(axis=0) - bias, 0, 1), np.sqrt(variance)
