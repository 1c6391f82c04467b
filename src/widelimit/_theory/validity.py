"""Where the formulas for described data hold. docs/methods.md says how the limits were found."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from widelimit._descriptions.described import Described
from widelimit._descriptions.layers import Layers
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._descriptions.sphere import Sphere
from widelimit._theory import recursion
from widelimit._theory.coefficients import final_states, layer_states
from widelimit._theory.recursion import is_steep
from widelimit._types import Array

FEWEST_ROWS = 20  # in each class
LEAST_DIMENSION, LEAST_ON_SPHERE = 40, 20  # the effective dimension d
ROWS_PER_SQUARE = 0.25  # the most n/d²
# The most by which the kernel's diagonal may differ between rows, as a relative deviation.
MOST_UNEVEN = 0.35
# The most of a random unit's input that all the rows may share, as a share of its variance.
MOST_SHARED = 0.21
# The most by which saturation may change the variance of the noise along the classes' means.
# Below the second figure, a `between_share` is too small to reach that.
MOST_SATURATION, LEAST_BETWEEN = 0.1, 0.01
STRETCH = 1.1  # the factor on a mean square, over which a derivative is taken
# The mixture's closed form has fewer terms. It needs this d, and at most this n/d² and snr/p.
CLOSED_DIMENSION, CLOSED_ROWS_PER_SQUARE, CLOSED_SNR = 80, 0.05, 0.07
# This admits the first paper's own case, whose test loss ends 0.003 too high.
CLOSED_SATURATION = 0.2


def counted_width(layers: Layers) -> float:
    """The last hidden layer's width if only the readout trains, and otherwise infinity."""
    return layers.widths[-1] if layers.readout_only and layers.widths else math.inf


def _is_linear(layers: Layers) -> bool:
    forms = (each.closed_form for each in layers.activations)
    return all(form and form[0] == recursion.LINEAR for form in forms)


def _at(layers: Layers, mean_square: float) -> Layers:
    """The network on rows of this mean square, which is as if the first weights had it."""
    if mean_square == 1:  # whose states may be in the cache
        return layers
    first, *others = layers.dense
    weights = first.weights._replace(multiplier=first.weights.multiplier * math.sqrt(mean_square))
    return replace(layers, dense=(first._replace(weights=weights), *others))


def _stretched(layers: Layers) -> Layers:
    """The network on rows of STRETCH times the mean square. It is kept, and with it its states."""
    if "stretched" not in layers.memo:
        layers.memo["stretched"] = _at(layers, STRETCH)
    stretched: Layers = layers.memo["stretched"]
    return stretched


def _saturation(near: Array, far: Array, between_share: float) -> float:
    """The most by which saturation changes the noise's variance along the means, in any network.

    The linear features are g·x, where g goes as a power of the row's mean square. Noise along a
    row's own mean makes it longer, so a falling g damps that noise. The formulas leave that out.
    `near` has each network's last state, and `far` that for STRETCH times the mean square.
    """
    slopes = np.array([near[:, recursion.BETA1], far[:, recursion.BETA1]])
    slopes = slopes[:, slopes.min(axis=0) > 1e-9 * near[:, recursion.BETA0]]  # not even ones
    powers = np.log(slopes[1] / slopes[0]) / math.log(STRETCH) - 1  # of g²
    return 2 * between_share * float(np.abs(powers).max(initial=0))


def _own_saturation(layers: Layers, between_share: float) -> float:
    if between_share < LEAST_BETWEEN:
        return 0.0
    near, far = (np.array(layer_states(each)[-1:]) for each in (layers, _stretched(layers)))
    return _saturation(near, far, between_share)


def _network_fault(layers: Layers, data: Described, width: float) -> str | None:
    for mean_square in {min(data.mean_squares), max(data.mean_squares)}:
        own = _at(layers, mean_square)
        *_, before, last = layer_states(own)
        uneven = abs(float(recursion.growth_power(last))) * math.sqrt(2 / data.effective_dimension)
        if uneven > MOST_UNEVEN and not isinstance(data, Sphere):
            return (
                "the kernel grows so steeply with a row's length that its diagonal varies by "
                f"{uneven:.0%}, and the limit is {MOST_UNEVEN:.0%}"
            )
        if (change := _own_saturation(own, data.between_share)) > MOST_SATURATION:
            return (
                "the means lie so far apart that the activation's bend changes the noise along "
                f"them by {change:.0%}, and the limit is {MOST_SATURATION:.0%}"
            )
        common = before[recursion.CK_CONSTANT]
        shared = common / (common + before[recursion.ALPHA0] + before[recursion.ALPHA1])
        if shared > MOST_SHARED and width < math.inf:
            return (
                f"the last layer's units differ in activity, since all the rows share {shared:.0%} "
                f"of their input, and the limit is {MOST_SHARED:.0%}"
            )
    return None


def fault(layers: Layers, data: Described, n: int, width: float) -> str | None:
    """Return why the formula does not hold for n rows and a readout of this width, or None."""
    if n * data.smallest_share < FEWEST_ROWS:
        whose = "there are" if data.classes is None else "a class has"
        return f"{whose} {n * data.smallest_share:.3g} rows, and it needs {FEWEST_ROWS}"
    if _is_linear(layers):  # its kernel needs no expansion, and its features are truly Gaussian
        return None
    d, on_sphere = data.effective_dimension, isinstance(data, Sphere)
    if d < (least := LEAST_ON_SPHERE if on_sphere else LEAST_DIMENSION):
        return f"the rows have {d:.3g} effective dimensions, and it needs {least}"
    if not on_sphere and n > ROWS_PER_SQUARE * d * d:
        return (
            f"there are {n:,} rows, and with {d:.3g} effective dimensions the limit is "
            f"{math.floor(ROWS_PER_SQUARE * d * d):,}"
        )
    return _network_fault(layers, data, width)


def has_closed_form(data: Described) -> bool:
    """Whether this is a mixture on which the closed form holds, for a network that is not steep."""
    return (
        isinstance(data, GaussianMixture)
        and (d := data.effective_dimension) >= CLOSED_DIMENSION
        and 2 * FEWEST_ROWS <= data.n <= CLOSED_ROWS_PER_SQUARE * d * d
        and data.snr <= CLOSED_SNR * data.p
    )


def closed_form_holds(layers: Layers, data: Described) -> bool:
    return (
        has_closed_form(data)
        and counted_width(layers) == math.inf
        and not is_steep(layer_states(layers)[-1], data.p)
        and _own_saturation(layers, data.between_share) <= CLOSED_SATURATION
    )


def all_suit_closed_form(
    nets: Sequence[Layers], states: Array, mixtures: Sequence[GaussianMixture]
) -> bool:
    """Whether no network, with these `final_states`, is too steep or saturated for some mixture."""
    if np.any(is_steep(states.T, min(each.p for each in mixtures))):
        return False
    if (share := max(each.between_share for each in mixtures)) < LEAST_BETWEEN:
        return True
    far = final_states([_stretched(net) for net in nets])
    return _saturation(states, far, share) <= CLOSED_SATURATION


def closed_form_fault(layers: Layers, mixture: GaussianMixture) -> str | None:
    if closed_form_holds(layers, mixture):
        return None
    return fault(layers, mixture, mixture.n, math.inf) or (
        f"it needs d ≥ {CLOSED_DIMENSION} effective dimensions, n ≤ {CLOSED_ROWS_PER_SQUARE}·d², "
        f"snr ≤ {CLOSED_SNR}·p and a kernel that is neither steep nor saturated. {mixture} has "
        f"d = {mixture.effective_dimension:.0f}"
    )
