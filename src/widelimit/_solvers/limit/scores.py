"""Losses and error rates, from the outputs' means and covariances in each class."""

from __future__ import annotations

import numpy as np

from widelimit._solvers.limit.features import Features
from widelimit._solvers.limit.pairs import Moments
from widelimit._types import Array

POINTS = 256  # of the rule that gives the chance of a wrong class, to about 1e-3 of itself


def mean_test_loss(features: Features, found: Moments) -> Array:
    """That of a network that starts from zero."""
    misses = np.square(found.means - features.targets).sum(axis=2)
    spread = np.maximum(found.covariances.trace(axis1=2, axis2=3), 0)
    return np.asarray((misses + spread) @ features.priors / 2)


def _chance_of_all_positive(means: Array, covariances: Array) -> Array:
    """For normal vectors on the last axes, by Genz's conditioning on one entry after another."""
    from scipy.special import ndtr, ndtri

    size = means.shape[-1]
    values, vectors = np.linalg.eigh(covariances)
    values = np.maximum(values, 1e-12 * np.abs(values[..., -1:]) + 1e-300)
    root = np.linalg.cholesky(vectors * values[..., None, :] @ vectors.swapaxes(-1, -2))
    # The additive recurrence with the generalised golden ratio fills any cube evenly.
    ratio = max(np.roots([1, *[0] * (size - 2), -1, -1]).real) if size > 1 else 1.0
    count = POINTS if size > 1 else 1
    points = (0.5 + np.outer(ratio ** -np.arange(1.0, size), np.arange(count))) % 1
    if size > 1:
        points[0] = (np.arange(count) + 0.5) / count
    chance, draws = np.ones((*means.shape[:-1], count)), np.zeros((*means.shape, count))
    for place in range(size):
        own = root[..., place, :]
        centre = (
            means[..., place, None] + (own[..., None, :place] @ draws[..., :place, :])[..., 0, :]
        )
        own_chance = ndtr(centre / own[..., place, None])
        chance *= own_chance
        if place < size - 1:
            draws[..., place, :] = -ndtri(np.maximum(points[place] * own_chance, 1e-300))
    return np.asarray(chance.mean(axis=-1))


def error_rate(features: Features, found: Moments, with_initial: bool) -> Array:
    """Outputs are taken as normal in each class. Where all are zero, the class is a guess."""
    count, k = features.targets.shape
    covariances = found.covariances + with_initial * found.initial[..., None, None] * np.eye(k)
    # For each class, the combinations of the outputs that must all be positive.
    leads = features.targets[:, None]
    if k > 1:
        leads = np.array([own - np.delete(np.eye(k), a, axis=0) for a, own in enumerate(np.eye(k))])
    means = (leads @ found.means[..., None])[..., 0]
    right = _chance_of_all_positive(means, leads @ covariances @ leads.swapaxes(1, 2))
    return np.asarray(np.where(means.any(axis=(1, 2)), 1 - right @ features.priors, 1 - 1 / count))
