"""Class probabilities from a least-squares fit's outputs."""

from __future__ import annotations

import numpy as np

from widelimit._types import Array

KNEE = 0.02  # asinh(share/KNEE) is nearly linear below this share, and logarithmic above it
LEAST_SLOPE = 1e-6  # the first slope's floor, so that the likeliest class is the predicted one
NEWTON_STEPS = 60


def _shares(outputs: Array) -> Array:
    """The classes' probabilities as the outputs estimate them, which may lie outside 0 to 1."""
    if outputs.shape[1] == 1:
        return np.hstack([0.5 - outputs / 2, 0.5 + outputs / 2])
    return outputs + 1 / int(outputs.shape[1])


def _features(outputs: Array) -> Array:
    """The two features of each class's logit, of shape (rows, classes, 2).

    The share itself suits well separated classes, and its asinh suits classes that overlap.
    """
    shares = _shares(outputs)
    return np.stack([shares, np.arcsinh(shares / KNEE)], axis=2)


def _log_softmax(logits: Array) -> Array:
    logits = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)))


def probabilities(outputs: Array, slopes: Array) -> Array:
    """softmax(a·q + b·asinh(q/KNEE)), for the shares q and slopes (a, b)."""
    return np.asarray(np.exp(_log_softmax(_features(outputs) @ slopes)))


def _newton(features: Array, truth: Array, weights: Array) -> tuple[float, Array]:
    """Minimise the cross-entropy by Newton's method, and return it with its slopes."""

    def loss(slopes: Array) -> float:
        return -float(weights @ (truth * _log_softmax(features @ slopes)).sum(axis=1))

    slopes = np.zeros(features.shape[2])
    for _ in range(NEWTON_STEPS):
        chances = np.exp(_log_softmax(features @ slopes))
        centred = features - np.einsum("ic,icf->if", chances, features)[:, None]
        negative_gradient = np.einsum("i,ic,icf->f", weights, truth, centred)
        hessian = np.einsum("ic,icf,icg->fg", weights[:, None] * chances, centred, centred)
        step = np.linalg.lstsq(hessian, negative_gradient, rcond=1e-10)[0]
        while loss(slopes + step) > loss(slopes) + 1e-12:
            step /= 2
        slopes = slopes + step
        if np.abs(step).max() < 1e-9:
            break
    return loss(slopes), slopes


def fitted_slopes(outputs: Array, targets: Array, weights: Array) -> Array:
    """The two slopes with the least cross-entropy, given outputs on rows that were left out.

    Neither slope may be negative, so that the probabilities rank the classes as the outputs do. The
    labels are smoothed by one row's worth of weight, so that the slopes stay finite.
    """
    features, truth = _features(outputs), _shares(targets)
    smoothing = 1 / (len(truth) + 1)
    truth = (1 - smoothing) * truth + smoothing / truth.shape[1]
    fits = [(np.inf, np.zeros(2))]
    for free in [0, 1], [0], [1]:  # which slopes are fitted; the other is 0
        slopes = np.zeros(2)
        loss, slopes[free] = _newton(features[:, :, free], truth, weights / weights.sum())
        if slopes.min() >= 0:
            fits.append((loss, slopes))
    return np.maximum(min(fits, key=lambda fit: fit[0])[1], [LEAST_SLOPE, 0])
