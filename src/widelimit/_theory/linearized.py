"""The training loss of a finite network, linearised at initialisation (docs/formulas.md).

Its spectral measure is known through a Stieltjes transform S, so the loss is a contour integral
of the flow's filter: ∫ exp(−2tλ) dμ(λ) = (1/2πi) ∮ exp(−2tz) S(z) dz.
"""

from __future__ import annotations

import math

import numpy as np

from widelimit._descriptions.curve import Curve
from widelimit._descriptions.descent import DescentOptions, check_stability
from widelimit._descriptions.layers import Layers
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._errors import AccuracyWarning, warn
from widelimit._theory.asymptotic import mixture_clock
from widelimit._theory.coefficients import layer_states
from widelimit._theory.measures import mp_resolvent
from widelimit._theory.recursion import ALPHA0, ALPHA1, BETA0, BETA1
from widelimit._types import Array

DEFAULT_RTOL = 1e-8
MAX_ITERATIONS = 5000
# One hyperbola, z = (sin(ANGLE + iu) − 1)·SCALE/t, serves the times from t/WINDOW to t.
WINDOW, ANGLE, SCALE, REACH = 10, 0.8, 3.0, 6.0
SPACINGS = (0.1, 0.05)
LATEST = 1e13  # in units of the mean eigenvalue: what is left by then stays for ever


class _Transform:
    """S(z), for the labels and for the initial output, in units of the mean eigenvalue κ²."""

    def __init__(self, layers: Layers, mixture: GaussianMixture) -> None:
        states = np.array(layer_states(layers))
        variances = states[:, ALPHA0] + states[:, ALPHA1]
        linear = states[:, ALPHA1]
        gains = np.divide(
            linear[1:], linear[:-1], out=np.zeros(layers.depth), where=linear[:-1] > 0
        )
        # A layer after one with no linear part still passes on what it is given.
        for layer in np.flatnonzero(linear[:-1] == 0):
            linear_term = layers.activations[layer].hermite(1, math.sqrt(variances[layer]))[1]
            gain = layers.dense[layer + 1].weights.deviation * linear_term
            gains[layer] = gain**2 / variances[layer]
        self.unit = float(states[-1, BETA0] + states[-1, BETA1])
        self.output_variance = float(variances[-1])
        # With each layer's kernel scaled to a unit diagonal:
        self._passed = np.minimum(gains * variances[:-1] / variances[1:], 1)
        self._shares = np.append(np.cumprod(gains[::-1])[::-1], 1) * variances / self.unit
        floor = 1 - float(self._shares.sum())
        self.floor = floor if floor > 1e-14 else 0.0  # no eigenvalue lies below it
        self._loads = (
            mixture.n / np.array(layers.widths) if layers.widths else np.zeros(layers.depth)
        )
        self._ratio, self._snr = mixture.n / mixture.p, mixture.snr

    def _update(self, z: Array, k: Array) -> tuple[Array, Array]:
        """The fixed-point map of the unknowns k, of shape (layers, ...), and the transforms."""
        a, b, damping = -z, np.full_like(z, self._shares[-1]), np.empty_like(k)
        for layer in reversed(range(len(k))):
            damping[layer] = 1 / (1 + self._loads[layer] * b * k[layer])
            a = a + b * damping[layer] * (1 - self._passed[layer])
            b = b * damping[layer] * self._passed[layer] + self._shares[layer]
        m = mp_resolvent(self._ratio, a, b)
        trace, new = m / (1 + self._ratio * b * m), np.empty_like(k)
        for layer in range(len(k)):
            new[layer] = self._passed[layer] * trace + (1 - self._passed[layer]) * m
            trace = damping[layer] * new[layer]
        signal = m / (1 + (1 + self._snr) * self._ratio * b * m)
        return new, np.array(
            [(m + self._snr * signal) / (1 + self._snr), self.output_variance * trace]
        ) / 2

    def __call__(self, z: Array) -> tuple[Array, float]:
        """Both transforms at floor + z, and the fixed point's relative residual."""
        k = np.repeat(1 / (1 - z)[None], len(self._loads), axis=0)
        for iteration in range(MAX_ITERATIONS):
            new, transforms = self._update(z, k)
            residual = float(np.abs(new / k - 1).max())
            if not residual > 1e-13:
                break
            k = np.sqrt(k) * np.sqrt(new) if iteration else new  # a damped step, in the logarithm
        return transforms, residual


def _losses(transform: _Transform, times: Array, spacing: float) -> tuple[Array, float]:
    """Both terms at each of the doubled times, without the floor's decay, and their error."""
    windows, window_of = np.unique(np.ceil(np.log(times) / math.log(WINDOW)), return_inverse=True)
    u = ANGLE + 1j * spacing * np.arange(2 * math.ceil(REACH / spacing / 2))
    scales = SCALE / WINDOW ** windows[:, None]
    z = scales * (np.sin(u) - 1)
    transforms, residual = transform(z)
    weighted = transforms * (scales * np.cos(u)) * (spacing / math.pi)
    weighted[..., 0] /= 2
    fine, coarse = np.empty((2, 2, len(times)))
    for window in range(len(windows)):
        for places in np.array_split(np.flatnonzero(window_of == window), 1 + len(times) // 10_000):
            decays = np.exp(-z[window][:, None] * times[places])
            fine[:, places] = (weighted[:, window] @ decays).real
            coarse[:, places] = 2 * (weighted[:, window, ::2] @ decays[::2]).real
    return fine, max(float(np.abs(fine - coarse).max()), residual) if math.isfinite(
        residual
    ) else math.inf


def linearized_curve(
    layers: Layers, mixture: GaussianMixture, descent: DescentOptions, rtol: float
) -> Curve:
    clock = mixture_clock(layers, mixture, descent)
    check_stability(clock.lr, clock.max_lr, discrete=False)
    transform = _Transform(layers, mixture)
    times = np.minimum(clock.steps, 1e300 / max(1, 2 * clock.rate * transform.unit)) * (
        2 * clock.rate * transform.unit
    )
    start = np.array([1, transform.output_variance]) / 2
    fading = np.exp(-transform.floor * times)
    active = (times > 1e-17) & (fading > 0)
    terms, error = start[:, None] * fading, 0.0
    for spacing in SPACINGS if active.any() else ():
        found, error = _losses(transform, np.minimum(times[active], LATEST), spacing)
        terms[:, active] = np.maximum(found, 0) * fading[active]
        error /= start.sum()
        if error <= rtol:
            break
    if not error <= rtol:
        warn(
            AccuracyWarning,
            f"The linearised loss is good to about {error:.0e} of its start, not rtol={rtol:g}. "
            "Raise rtol.",
            "rtol",
        )
    labels, init = terms[0], terms[1] * (not descent.subtract_init)
    return Curve(
        clock.steps,
        clock.lr,
        clock.max_lr,
        "linearized",
        labels + init,
        terms={"labels": labels, "init": init},
    )
