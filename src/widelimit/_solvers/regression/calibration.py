"""Class probabilities from a least-squares fit's outputs."""

from __future__ import annotations

import numpy as np

from widelimit._types import Array

KNEE = 0.02  # the share below which its logarithm flattens out
LEAST_SLOPE = 1e-6  # so that the likeliest class is always the predicted one
NEWTON_STEPS = 60


def _shares(outputs: Array) -> Array:
    """The classes' probabilities as the outputs estimate them, which may lie outside 0 to 1."""
    if outputs.shape[1] == 1:
        return np.hstack([0.5 - outputs / 2, 0.5 + outputs / 2])
    return outputs + 1 / int(outputs.shape[1])


def _features(outputs: Array) -> Array:
    """Of shape (rows, classes, 2). The first suits classes that part well, the second others."""
    shares = _shares(outputs)
    return np.stack([shares, np.arcsinh(shares / KNEE)], axis=2)


def _log_softmax(logits: Array) -> Array:
    logits = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)))


def probabilities(outputs: Array, slopes: Array) -> Array:
    """softmax(a·q + b·asinh(q/KNEE)), for the shares q and slopes (a, b)."""
    return np.asarray(np.exp(_log_softmax(_features(outputs) @ slopes)))


def _newton(features: Array, truth: Array, weights: Array) -> tuple[float, Array]:
    """The least cross-entropy, and its slopes."""

    def loss(slopes: Array) -> float:
        return -float(weights @ (truth * _log_softmax(features @ slopes)).sum(axis=1))

    slopes = np.zeros(features.shape[2])
    for _ in range(NEWTON_STEPS):
        chances = np.exp(_log_softmax(features @ slopes))
        centred = features - np.einsum("ic,icf->if", chances, features)[:, None]
        descent = np.einsum("i,ic,icf->f", weights, truth, centred)
        curvature = np.einsum("ic,icf,icg->fg", weights[:, None] * chances, centred, centred)
        step = np.linalg.lstsq(curvature, descent, rcond=1e-10)[0]
        while loss(slopes + step) > loss(slopes) + 1e-12:
            step /= 2
        slopes = slopes + step
        if np.abs(step).max() < 1e-9:
            break
    return loss(slopes), slopes


def fitted_slopes(outputs: Array, targets: Array, weights: Array) -> Array:
    """From outputs on rows that were left out. Neither slope is negative, which keeps their order.

    One row's worth of doubt is spread over the classes, so that the slopes stay finite.
    """
    features, truth = _features(outputs), _shares(targets)
    doubt = 1 / (len(truth) + 1)
    truth = (1 - doubt) * truth + doubt / truth.shape[1]
    fits = [(np.inf, np.zeros(2))]
    for free in [0, 1], [0], [1]:
        slopes = np.zeros(2)
        loss, slopes[free] = _newton(features[:, :, free], truth, weights / weights.sum())
        if slopes.min() >= 0:
            fits.append((loss, slopes))
    return np.maximum(min(fits, key=lambda fit: fit[0])[1], [LEAST_SLOPE, 0])
