"""The coefficients that describe a network's kernels on nearly orthogonal inputs."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence

import numpy as np

from widelimit._descriptions.layers import Layers
from widelimit._descriptions.network import Network, lower
from widelimit._descriptions.nonlinearity import Nonlinearity
from widelimit._errors import InputError
from widelimit._results.coefficients import Coefficients
from widelimit._runtime.jit import compiled
from widelimit._theory import recursion
from widelimit._theory.expectations import CLOSEST_RESOLVED, numerical_expectations
from widelimit._theory.recursion import ALPHA0, ALPHA1, CK_CONSTANT, State
from widelimit._types import Array
from widelimit._wording import named


def has_second_order(layers: Layers) -> bool:
    """Whether this network's equivalent kernels have the terms numbered 2 and 3."""
    return layers.centered and not layers.has_bias


def out_of_range(layer: int, overflow: bool, dtype: str = "float64") -> InputError:
    fault, change = ("overflow", "Lower") if overflow else ("underflow", "Raise")
    wider = "" if dtype == "float64" else (", or use " + named("dtype", "float64"))
    place = f"after hidden layer {layer}" if layer else "at the input"
    return InputError(
        f"The kernels {fault} {dtype} {place}. {change} "
        + named("weight_std")
        + " or the scale of the inputs, or use fewer layers"
        + wider
        + ".",
        argument="weight_std",
    )


def _closed_form(activation: Nonlinearity) -> tuple[int, float] | None:
    form = activation.closed_form
    return form if form and form[0] in recursion.CLOSED_FORMS else None


def _checked(state: State, layer: int) -> State:
    """Return the state, or raise an error if it has overflowed or underflowed."""
    if not math.isfinite(sum(state[:6])):
        raise out_of_range(layer, overflow=True)
    if state[CK_CONSTANT] + state[ALPHA0] + state[ALPHA1] < sys.float_info.min:
        raise out_of_range(layer, overflow=False)
    return state


def _with_ck_as_ntk(state: State) -> State:
    """The state with the CK's coefficients for the NTK's, as when only the readout trains."""
    k, _, alpha0, alpha1, _, _, alpha2, alpha3, _, _, alpha4, _, alpha5, _ = state
    first, second = (alpha0, alpha1), (alpha2, alpha3)
    return k, k, *first, *first, *second, *second, alpha4, alpha4, alpha5, alpha5


def layer_states(layers: Layers) -> list[State]:
    """The recursion's state at the input and after each hidden layer."""
    states: list[State] = layers.memo.get("states", [])
    if states:
        return states
    states.append(_checked(recursion.input_state(*layers.dense[0].variances), 0))
    resolved = True
    for place, activation in enumerate(layers.activations, 1):
        state, centered = states[-1], layers.dense[place - 1].centered
        k, d = state[CK_CONSTANT], state[ALPHA0] + state[ALPHA1]
        if form := _closed_form(activation):
            expected = recursion.closed_form(*form, k, d)
        else:
            expected = numerical_expectations(activation, k, d)
            resolved = resolved and d >= CLOSEST_RESOLVED * k
        following = recursion.next_state(state, expected, *layers.dense[place].variances, centered)
        states.append(_checked(following, place))
    if layers.readout_only:
        states = [_with_ck_as_ntk(state) for state in states]
    if resolved:  # an inaccurate result is not cached, so that every call warns
        layers.memo["states"] = states
    return states


def centres(layers: Layers) -> list[float]:
    """What each hidden layer subtracts from its activation."""
    if not layers.centered:
        return [0.0] * layers.depth
    return [
        float(activation.hermite(0, math.sqrt(describe(state, False).tau2))[0])
        for activation, state in zip(layers.activations, layer_states(layers), strict=False)
    ]


def final_states(nets: Sequence[Layers]) -> Array:
    """The last state of each network, of shape (networks, 14), with layers batched in Numba."""
    states = np.array([recursion.input_state(*net.dense[0].variances) for net in nets])
    expected = np.zeros((len(nets), recursion.EXPECTATIONS))
    depth = max(net.depth for net in nets)
    for layer in range(depth + 1):
        variances = states[:, [CK_CONSTANT, ALPHA0, ALPHA1]].sum(axis=1)
        for state in states[
            ~np.isfinite(states[:, :6]).all(axis=1) | (variances < sys.float_info.min)
        ]:
            _checked(tuple(state.tolist()), layer)
        if layer == depth:
            break
        # The kind −1 skips a network that has no more layers, and 0 has it use `expected`.
        forms, settings = [(-1, 0.0)] * len(nets), [(0.0, 0.0, False)] * len(nets)
        for i, net in enumerate(nets):
            if layer < net.depth:
                activation, centered = net.activations[layer], net.dense[layer].centered
                forms[i] = _closed_form(activation) or (0, 0.0)
                settings[i] = *net.dense[layer + 1].variances, centered
                if not forms[i][0]:
                    k, d = states[i, CK_CONSTANT], states[i, ALPHA0] + states[i, ALPHA1]
                    expected[i] = numerical_expectations(activation, float(k), float(d))
        compiled(recursion.advance_batch)(states, np.array(forms), np.array(settings), expected)
    return states


def describe(
    state: State, second_order: bool, layers: tuple[Coefficients, ...] = ()
) -> Coefficients:
    """The `Coefficients` that a state of the recursion stands for."""
    k, theta, alpha0, alpha1, beta0, beta1 = state[:6]
    alpha2, alpha3, beta2, beta3 = state[6:10] if second_order else (None,) * 4
    tau2, kappa2 = k + alpha0 + alpha1, theta + beta0 + beta1
    return Coefficients(
        tau2, kappa2, alpha0, alpha1, alpha2, alpha3, beta0, beta1, beta2, beta3, k, theta, layers
    )


def output_coefficients(layers: Layers) -> Coefficients:
    return describe(layer_states(layers)[-1], has_second_order(layers))


def coefficients(net: Network) -> Coefficients:
    """The `Coefficients` of a network: Theorems 1 and 2 of Du et al., corrected and extended.

    >>> found = wl.coefficients(wl.Network("relu", depth=3, centered=True))
    >>> found.alpha1, found.beta1
    (0.015625, 0.0625)
    """
    lowered = lower(net)
    states, second_order = layer_states(lowered), has_second_order(lowered)
    layers = tuple(describe(state, second_order) for state in states[1:])
    return describe(states[-1], second_order, layers)
