"""A fully connected network."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from widelimit import _checks
from widelimit._descriptions.activation import Activation, as_activation, nonlinearity
from widelimit._descriptions.functions import ElementWise
from widelimit._descriptions.layers import Layer, Layers, Scale
from widelimit._errors import InputError
from widelimit._stored import Stored, reduced
from widelimit._wording import named

MAX_DEPTH = 10_000
# The bias_std of a network that is fitted to the user's own rows, unless they give one. Without
# biases a ReLU network has f(cx) = c·f(x), so it cannot tell two rings apart.
USUAL_BIAS_STD = 0.5
T = TypeVar("T")
ActivationLike = str | Activation | ElementWise


class LayerScales(NamedTuple):
    """Initial standard deviations and learning rates of one layer of an ordinary MLP."""

    weight_std: float
    weight_lr: float
    bias_std: float
    bias_lr: float

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced(self, *self)


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or (
        isinstance(value, np.ndarray) and value.ndim > 0
    )


def hidden_depth(depth: Any, arguments: dict[str, Any], example: str) -> int:
    """Return the number of hidden layers: `depth`, or else the length of the list `arguments`.

    All the lists must have that length. `example` is a call to show if neither gives it.
    """
    lists = {name: value for name, value in arguments.items() if is_list(value)}
    if depth is None and not lists:
        raise InputError(f"Give depth, the number of hidden layers: {example}.", argument="depth")
    depth = len(next(iter(lists.values()))) if depth is None else depth
    checked = _checks.integer(depth, "depth", 1, MAX_DEPTH)
    for name, values in lists.items():
        if len(values) != checked:
            raise InputError(
                named(name) + f" lists {len(values)} layers, but the network has {checked}. Give "
                "one for each hidden layer or a single one for all, or change "
                + named("depth")
                + "."
            )
    return checked


def per_layer(value: Any, count: int, check: Callable[[Any], T]) -> tuple[T, ...]:
    """Return a checked value for each layer, from a list or from one value for all `count`."""
    return tuple(map(check, value)) if is_list(value) else (check(value),) * count


def with_readout(value: Any, name: str, depth: int) -> Any:
    """Return `value`, after checking that a list covers every hidden layer and the readout."""
    if is_list(value) and len(value) != depth + 1:
        raise InputError(
            named(name)
            + f" lists {len(value)} layers, but there are {depth + 1} with the readout. "
            "Give one for each, or a single one for all."
        )
    return value


def _deviations(value: Any, name: str, depth: int, positive: bool) -> float | tuple[float, ...]:
    """Check `weight_std` or `bias_std`, which is one number or a list that includes the readout."""
    check = functools.partial(_checks.number, name=name, positive=positive)
    return tuple(map(check, with_readout(value, name, depth))) if is_list(value) else check(value)


def _activation_with_kinks_found(value: Any) -> Activation:
    """Convert to an `Activation`, and search for its kinks at once.

    One that is too noisy for the search is then refused here, and not at its first use.
    """
    activation = as_activation(value)
    _ = nonlinearity(activation).rough_points
    return activation


@dataclass(frozen=True, init=False, repr=False)
class Network(Stored):
    """A fully connected network in the NTK parameterisation.

    Every hidden layer and the readout compute z = weight_std·W h/√fan_in + bias_std·b, where h is
    the input or σ(previous z), and W and b start as N(0, 1).

    Args:
        activation: A name, a NumPy function, an `Activation`, or a list with one per hidden layer.
            One that jumps, such as `np.sign`, has a conjugate kernel (`ck`) and nothing else.
        depth: The number of hidden layers; required unless a list gives it.
        width: Units per hidden layer, as one number or a list. Only `train` and the finite-width
            methods need it.
        weight_std, bias_std: One number, or a list with one for each hidden layer and then one for
            the readout. A layer whose `bias_std` is 0 has no bias.
        centered: Subtract from each σ its mean for an input with ‖x‖² = p.

    The attributes `activation` and `width` hold one entry per hidden layer.

    >>> wl.Network(["relu", np.tanh], width=512, weight_std=1.5)
    Network(['relu', 'tanh'], width=512, weight_std=1.5)
    """

    activation: tuple[Activation, ...]
    depth: int
    width: tuple[int, ...] | None
    weight_std: float | tuple[float, ...]
    bias_std: float | tuple[float, ...]
    centered: bool

    def __init__(
        self,
        activation: ActivationLike | Sequence[ActivationLike],
        depth: int | None = None,
        *,
        width: int | Sequence[int] | None = None,
        weight_std: float | Sequence[float] = 1.0,
        bias_std: float | Sequence[float] = 0.0,
        centered: bool = False,
    ) -> None:
        lists = {"activation": activation, "width": width}
        if depth is None and not any(map(is_list, lists.values())):
            listed: list[Any] = [each for each in (weight_std, bias_std) if is_list(each)]
            depth = max(len(listed[0]) - 1, 1) if listed else None
        depth = hidden_depth(depth, lists, "Network('relu', depth=3)")
        layers, widths = per_layer(activation, depth, _activation_with_kinks_found), None
        if width is not None:
            widths = per_layer(width, depth, lambda units: _checks.integer(units, "width"))
        vars(self).update(
            activation=layers,
            depth=depth,
            width=widths,
            weight_std=_deviations(weight_std, "weight_std", depth, positive=True),
            bias_std=_deviations(bias_std, "bias_std", depth, positive=False),
            centered=_checks.flag(centered, "centered"),
        )

    def __repr__(self) -> str:
        names = [layer.name for layer in self.activation]
        parts = [repr(names) if len(set(names)) > 1 else f"{names[0]!r}, depth={self.depth}"]
        if self.width:
            width = list(self.width) if len(set(self.width)) > 1 else self.width[0]
            parts.append(f"width={width}")
        for name, default in (("weight_std", 1), ("bias_std", 0)):
            if is_list(value := getattr(self, name)):
                parts.append(f"{name}=[{', '.join(f'{each:g}' for each in value)}]")
            elif value != default:
                parts.append(f"{name}={value:g}")
        if self.centered:
            parts.append("centered=True")
        return f"Network({', '.join(parts)})"

    def standard_scales(self, p: int, lr: float) -> tuple[LayerScales, ...]:
        """What makes an ordinary MLP, z = W h + b, train exactly as this network does at `lr`.

        For each hidden layer and then the readout, weights start with standard deviation
        weight_std/√fan_in and learn at lr·weight_std²/fan_in; biases start with bias_std and
        learn at lr·bias_std². The loss is ½ Σ‖f(x) − y‖², or its mean over the samples.

        >>> wl.Network("relu", 1, width=100).standard_scales(p=4, lr=1.0)[0]
        LayerScales(weight_std=0.5, weight_lr=0.25, bias_std=0.0, bias_lr=0.0)
        """
        lr = _checks.number(lr, "lr", positive=True)
        fans = _checks.integer(p, "p"), *self._layers.finite_widths("standard_scales")
        return tuple(
            LayerScales(w / math.sqrt(fan_in), lr * w * w / fan_in, b, lr * b * b)
            for fan_in, (w, b) in zip(fans, self._scales(), strict=True)
        )

    def _scales(self) -> list[tuple[float, float]]:
        """Return (weight_std, bias_std) for each hidden layer and then the readout."""
        both = (per_layer(each, self.depth + 1, float) for each in (self.weight_std, self.bias_std))
        return list(zip(*both, strict=True))

    @cached_property
    def _layers(self) -> Layers:
        *scales, last = ((Scale(1.0, w), Scale(1.0, b)) for w, b in self._scales())
        hidden = (
            Layer(*own, nonlinearity(each), self.centered)
            for own, each in zip(scales, self.activation, strict=True)
        )
        return Layers((*hidden, Layer(*last)), self.width, repr(self))


def infinitely_wide(net: Network) -> Network:
    """Return the same network without its widths.

    Its forecast can be compared with real training without a warning that the width is small.
    """
    options = {name: getattr(net, name) for name in ("weight_std", "bias_std", "centered")}
    return Network(net.activation, **options)


def lower(net: Any, name: str = "net", *, tangent: bool = True) -> Layers:
    """Return a network's cached `Layers`.

    `tangent` says that the NTK is needed, in which case an activation that jumps is refused.
    """
    layers = _checks.instance(net, name, Network)._layers
    if tangent and layers.jumping:
        layers.jumping.require_derivative()
    return layers
