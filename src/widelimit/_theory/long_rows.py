"""The eigenvalue of a mixture's longest row, where the kernel grows steeply with a row's norm."""

from __future__ import annotations

import math

import numpy as np

from widelimit._descriptions.layers import Layers
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._theory import recursion
from widelimit._theory.coefficients import centres, layer_states

FAR_BELOW = 8  # a row that the power law puts this many times below the top is not followed


def _diagonal(layers: Layers, squared_norm: float) -> float:
    """The NTK's exact diagonal entry for a row with this ‖x‖²/p."""
    w2, b2 = layers.dense[0].variances
    q = entry = w2 * squared_norm + b2
    for activation, centre, layer in zip(
        layers.activations, centres(layers), layers.dense[1:], strict=True
    ):
        found = activation.expand(np.array([math.sqrt(q)]), 2)
        (slope, bend), offset = found.slope_terms[0].tolist(), float(found.mean[0]) - centre
        w2, b2 = layer.variances
        q = w2 * (q * slope * slope + float(found.nonlinear_variance[0]) + offset * offset) + b2
        slope_power = slope * slope + bend * bend + float(found.slope_residual[0])
        entry = q if layers.readout_only else q + w2 * slope_power * entry
    return entry


def with_longest_row(layers: Layers, mixture: GaussianMixture, top: float) -> float:
    """The larger of `top` and that row's eigenvalue."""
    state, n, p, snr = layer_states(layers)[-1], mixture.n, mixture.p, mixture.snr
    rough = recursion.row_spike(state, n, p, snr)
    if not recursion.is_steep(state, p) or rough < top / FAR_BELOW:
        return max(top, rough)
    usual, rare = (
        _diagonal(layers, (1 + min(snr / p, 1)) * math.exp(recursion.longest_row(n, p, exceeded)))
        for exceeded in (recursion.USUAL, recursion.RARE)
    )
    beta0, beta1 = state[recursion.BETA0], state[recursion.BETA1]
    excess = max(usual, rare / 2) - (state[recursion.NTK_CONSTANT] + beta0 + beta1)
    return max(top, recursion.spike(beta0, beta1, n / p, excess * p / n))
