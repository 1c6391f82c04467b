"""Where the formulas for described data hold. docs/methods.md says how the limits were found."""

from __future__ import annotations

import math
from dataclasses import replace

from widelimit._descriptions.described import Described
from widelimit._descriptions.layers import Layers
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._descriptions.sphere import Sphere
from widelimit._theory import recursion
from widelimit._theory.coefficients import layer_states
from widelimit._theory.recursion import is_steep

FEWEST_ROWS = 20  # in each class
LEAST_DIMENSION, LEAST_ON_SPHERE = 40, 20  # the effective dimension d
ROWS_PER_SQUARE = 0.25  # the most n/d²
# The most by which the kernel's diagonal may differ between rows, as a relative deviation.
MOST_UNEVEN = 0.35
# The most of a random unit's input that all the rows may share, as a share of its variance.
MOST_SHARED = 0.21
# The mixture's closed form has fewer terms. It needs this d, and at most this n/d² and snr/p.
CLOSED_DIMENSION, CLOSED_ROWS_PER_SQUARE, CLOSED_SNR = 80, 0.05, 0.07


def counted_width(layers: Layers) -> float:
    """The last hidden layer's width if only the readout trains, and otherwise infinity."""
    return layers.widths[-1] if layers.readout_only and layers.widths else math.inf


def _is_linear(layers: Layers) -> bool:
    forms = (each.closed_form for each in layers.activations)
    return all(form and form[0] == recursion.LINEAR for form in forms)


def _states_at(layers: Layers, mean_square: float) -> list[recursion.State]:
    """The recursion's states for rows of this mean square, which is as if the weights had it."""
    first, *others = layers.dense
    if abs(mean_square - 1) < 0.05:  # so near that the states in the cache will do
        return layer_states(layers)
    weights = first.weights._replace(multiplier=first.weights.multiplier * math.sqrt(mean_square))
    return layer_states(replace(layers, dense=(first._replace(weights=weights), *others)))


def _network_fault(layers: Layers, data: Described, width: float) -> str | None:
    for mean_square in {min(data.mean_squares), max(data.mean_squares)}:
        *_, before, last = _states_at(layers, mean_square)
        uneven = abs(float(recursion.growth_power(last))) * math.sqrt(2 / data.effective_dimension)
        if uneven > MOST_UNEVEN and not isinstance(data, Sphere):
            return (
                "the kernel grows so steeply with a row's length that its diagonal varies by "
                f"{uneven:.0%}, and the limit is {MOST_UNEVEN:.0%}"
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
    )


def closed_form_fault(layers: Layers, mixture: GaussianMixture) -> str | None:
    if closed_form_holds(layers, mixture):
        return None
    return fault(layers, mixture, mixture.n, math.inf) or (
        f"it needs d ≥ {CLOSED_DIMENSION} effective dimensions, n ≤ {CLOSED_ROWS_PER_SQUARE}·d², "
        f"snr ≤ {CLOSED_SNR}·p and a kernel that is not steep, and {mixture} has "
        f"d = {mixture.effective_dimension:.0f}"
    )
