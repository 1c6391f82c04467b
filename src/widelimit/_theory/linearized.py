"""The training loss of a finite network, linearised at initialisation (docs/formulas.md).

Its spectral measure is known through a Stieltjes transform S, so the loss is a contour integral
of the flow's filter: ∫ exp(−2tλ) dμ(λ) = (1/2πi) ∮ exp(−2tz) S(z) dz.
"""

from __future__ import annotations

import math

import numpy as np

from widelimit._descriptions.descent import DescentOptions, check_stability
from widelimit._descriptions.layers import Layers
from widelimit._descriptions.measures import mp_resolvent
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._errors import report_inaccuracy
from widelimit._results.curve import Curve
from widelimit._theory.asymptotic import mixture_clock
from widelimit._theory.coefficients import layer_states
from widelimit._theory.recursion import ALPHA0, ALPHA1, BETA0, BETA1
from widelimit._types import Array

DEFAULT_RTOL = 1e-8
MAX_ITERATIONS = 5000  # of the fixed-point map
# One hyperbola, z = (sin(ANGLE + iu) − 1)·SCALE/t for |u| up to REACH, is the contour for all the
# times from t/WINDOW to t.
WINDOW, ANGLE, SCALE, REACH = 10, 0.8, 3.0, 6.0
SPACINGS = (0.1, 0.05)  # of the trapezoidal rule in u, tried in turn until the tolerance is met
# The longest doubled time that is integrated, in units of 1/(the mean eigenvalue). Later times take
# the integral's value there.
LATEST = 1e13


class _Transform:
    """The Stieltjes transforms S(z) for the labels and for the initial output.

    Eigenvalues are in units of their mean κ², which is `unit`.
    """

    def __init__(self, layers: Layers, mixture: GaussianMixture) -> None:
        states = np.array(layer_states(layers))
        variances = states[:, ALPHA0] + states[:, ALPHA1]
        linear = states[:, ALPHA1]
        gains = np.divide(
            linear[1:], linear[:-1], out=np.zeros(layers.depth), where=linear[:-1] > 0
        )
        # Once α₁ is zero, the ratio of successive values no longer gives a layer's gain aₗ.
        for layer in np.flatnonzero(linear[:-1] == 0):
            linear_term = layers.activations[layer].hermite(1, math.sqrt(variances[layer]))[1]
            gain = layers.dense[layer + 1].weights.deviation * linear_term
            gains[layer] = gain**2 / variances[layer]
        self.unit = float(states[-1, BETA0] + states[-1, BETA1])
        self.output_variance = float(variances[-1])
        # In the symbols of docs/formulas.md, with each layer's kernel scaled to a unit diagonal,
        # the next three are aₗqₗ₋₁/qₗ, Pₗqₗ/κ² and R/κ².
        self._linear_shares = np.minimum(gains * variances[:-1] / variances[1:], 1)
        self._ntk_shares = np.append(np.cumprod(gains[::-1])[::-1], 1) * variances / self.unit
        floor = 1 - float(self._ntk_shares.sum())
        self.floor = floor if floor > 1e-14 else 0.0  # no eigenvalue lies below it
        # γₗ = n/dₗ, which is 0 at infinite width.
        self._width_ratios = (
            mixture.n / np.array(layers.widths) if layers.widths else np.zeros(layers.depth)
        )
        self._ratio, self._snr = mixture.n / mixture.p, mixture.snr

    def _update(self, z: Array, k: Array) -> tuple[Array, Array]:
        """Apply the fixed-point map once to the unknowns k, of shape (layers, ...).

        It returns the new k, and both transforms at the old k.
        """
        a, b, damping = -z, np.full_like(z, self._ntk_shares[-1]), np.empty_like(k)
        for layer in reversed(range(len(k))):
            damping[layer] = 1 / (1 + self._width_ratios[layer] * b * k[layer])
            a = a + b * damping[layer] * (1 - self._linear_shares[layer])
            b = b * damping[layer] * self._linear_shares[layer] + self._ntk_shares[layer]
        m = mp_resolvent(self._ratio, a, b)
        trace, new = m / (1 + self._ratio * b * m), np.empty_like(k)
        for layer in range(len(k)):
            new[layer] = self._linear_shares[layer] * trace + (1 - self._linear_shares[layer]) * m
            trace = damping[layer] * new[layer]
        signal = m / (1 + (1 + self._snr) * self._ratio * b * m)
        return new, np.array(
            [(m + self._snr * signal) / (1 + self._snr), self.output_variance * trace]
        ) / 2

    def __call__(self, z: Array) -> tuple[Array, float]:
        """Both transforms at floor + z, and the fixed point's relative residual."""
        k = np.repeat(1 / (1 - z)[None], len(self._width_ratios), axis=0)
        for iteration in range(MAX_ITERATIONS):
            new, transforms = self._update(z, k)
            residual = float(np.abs(new / k - 1).max())
            if not residual > 1e-13:
                break
            k = np.sqrt(k) * np.sqrt(new) if iteration else new  # a damped step, in the logarithm
        return transforms, residual


def _losses(transform: _Transform, times: Array, spacing: float) -> tuple[Array, float]:
    """The loss's terms from the labels and the initial output, and their estimated error.

    `times` holds 2t, in the transform's units. The terms lack the factor exp(−floor·2t). The error
    is the change from a rule with half as many nodes, or the fixed point's residual if that is
    more.
    """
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
    if not math.isfinite(residual):
        return fine, math.inf
    return fine, max(float(np.abs(fine - coarse).max()), residual)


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
    floor_decay = np.exp(-transform.floor * times)
    active = (times > 1e-17) & (floor_decay > 0)
    terms, error = start[:, None] * floor_decay, 0.0
    for spacing in SPACINGS if active.any() else ():
        found, error = _losses(transform, np.minimum(times[active], LATEST), spacing)
        terms[:, active] = np.maximum(found, 0) * floor_decay[active]
        error /= start.sum()
        if error <= rtol:
            break
    if not error <= rtol:
        report_inaccuracy(
            error,
            f"The linearised loss is good to about {error:.0e} of its start, not rtol={rtol:g}. "
            "Raise rtol.",
            "rtol",
        )
    labels, init = terms[0], 0 * terms[1] if descent.subtract_init else terms[1].copy()
    return Curve(
        clock.steps,
        clock.lr,
        clock.max_lr,
        "linearized",
        labels + init,
        terms={"labels": labels, "init": init},
    )
