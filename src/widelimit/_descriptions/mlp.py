"""An ordinary multilayer perceptron."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from widelimit import _checks
from widelimit._descriptions.activation import Activation, as_activation, nonlinearity
from widelimit._descriptions.initial_scales import Init, checked_init, initial_scales, is_one_init
from widelimit._descriptions.layers import Layer, Layers, Norm, Scale
from widelimit._descriptions.network import (
    ActivationLike,
    Network,
    hidden_depth,
    lower,
    per_layer,
    with_readout,
)
from widelimit._errors import InputError
from widelimit._stored import Stored
from widelimit._wording import named

NORMS = ("layer", "batch")
DEFAULTS: dict[str, Any] = {"init": "torch", "norm": None, "dropout": 0, "bias": True}
DEFAULTS |= {"norm_after": False, "norm_eps": 1e-5, "norm_momentum": 0.1}


def _trainable_activation(value: Any) -> Activation:
    activation = as_activation(value)
    nonlinearity(activation).require_derivative()
    return activation


@dataclass(frozen=True, init=False, repr=False)
class MLP(Stored):
    """An ordinary network, z = W h + b, whose parameters share one learning rate.

    A hidden layer is Linear, norm, activation, Dropout. A list gives a value for each hidden layer,
    and for `init` and `bias` one more for the readout. The attributes hold such tuples.

    Args:
        activation, depth, width: As in `Network`.
        init: "torch" for nn.Linear's own, uniform in ±1/√fan_in. "he", "lecun" or "glorot" for zero
            biases, and normal weights of variance 2/fan_in, 1/fan_in or 2/(fan_in + fan_out). Or
            (w, b) for normal weights of deviation w/√fan_in and biases of deviation b, with the
            biases' mean as an optional third, which for the readout may list one for each output.
        norm: None, "layer" or "batch".
        dropout: The share of units that are dropped in training.
        bias: Whether the linear layers have one.
        norm_after: Put the norm after the activation.
        norm_eps, norm_momentum: As in PyTorch's norms.
        inputs, outputs: The numbers of features and of outputs, which the data must then fit. By
            default they follow the data. One output on two classes, under cross-entropy, means
            BCEWithLogitsLoss.

    >>> wl.MLP("gelu", width=[1024, 512], norm="layer", dropout=0.1)
    MLP('gelu', width=[1024, 512], norm='layer', dropout=0.1)
    """

    activation: tuple[Activation, ...]
    depth: int
    width: tuple[int, ...]
    init: tuple[Init, ...]
    norm: tuple[str | None, ...]
    dropout: tuple[float, ...]
    bias: tuple[bool, ...]
    norm_after: tuple[bool, ...]
    norm_eps: tuple[float, ...]
    norm_momentum: tuple[float, ...]
    inputs: int | None = field(compare=False)
    outputs: int | None = field(compare=False)

    def __init__(
        self,
        activation: ActivationLike | Sequence[ActivationLike] = "relu",
        depth: int | None = None,
        *,
        width: int | Sequence[int],
        init: Init | Sequence[Init] = "torch",
        norm: str | Sequence[str | None] | None = None,
        dropout: float | Sequence[float] = 0.0,
        bias: bool | Sequence[bool] = True,
        norm_after: bool | Sequence[bool] = False,
        norm_eps: float | Sequence[float] = 1e-5,
        norm_momentum: float | Sequence[float] = 0.1,
        inputs: int | None = None,
        outputs: int | None = None,
    ) -> None:
        hidden: dict[str, Any] = {
            "activation": (activation, _trainable_activation),
            "width": (width, lambda x: _checks.integer(x, "width")),
            "norm": (norm, lambda x: None if x is None else _checks.choice(x, "norm", NORMS)),
            "dropout": (dropout, lambda x: _checks.share(x, "dropout")),
            "norm_after": (norm_after, lambda x: _checks.flag(x, "norm_after")),
            "norm_eps": (norm_eps, lambda x: _checks.number(x, "norm_eps", positive=True)),
            "norm_momentum": (norm_momentum, lambda x: _checks.share(x, "norm_momentum")),
        }
        given = {name: value for name, (value, _) in hidden.items()}
        depth = hidden_depth(depth, given, "MLP('relu', depth=2, width=1024)")
        inits = [init] * (depth + 1) if is_one_init(init) else with_readout(init, "init", depth)
        biases = with_readout(bias, "bias", depth)
        vars(self).update(
            {name: per_layer(value, depth, check) for name, (value, check) in hidden.items()},
            depth=depth,
            init=tuple(map(checked_init, inits)),
            bias=per_layer(biases, depth + 1, lambda x: _checks.flag(x, "bias")),
            inputs=None if inputs is None else _checks.integer(inputs, "inputs"),
            outputs=None if outputs is None else _checks.integer(outputs, "outputs"),
        )
        if not any(self.norm):
            for name in "norm_after", "norm_eps", "norm_momentum":
                if set(getattr(self, name)) != {DEFAULTS[name]}:
                    raise InputError(named(name) + " needs a norm. Give one, or leave it out.")

    def __repr__(self) -> str:
        def shown(values: Sequence[Any]) -> str:
            return repr(list(values) if len(set(values)) > 1 else values[0])

        names = [each.name for each in self.activation]
        parts = [shown(names), f"depth={self.depth}", f"width={shown(self.width)}"]
        if len(set(names)) > 1 or len(set(self.width)) > 1:
            del parts[1]
        for name, default in DEFAULTS.items():
            if set(getattr(self, name)) != {default}:
                parts.append(f"{name}={shown(getattr(self, name))}")
        if self.outputs == 1:
            parts.append("outputs=1")
        return f"MLP({', '.join(parts)})"

    @classmethod
    def from_torch(cls, module: Any, *, new_weights: bool = False) -> MLP:
        """Describe an nn.Sequential, or any module whose `forward` is such a chain.

        The initial scales are those of the weights as they stand, and each run draws new weights.
        So a module that looks trained is refused, unless `new_weights` says that this is meant.
        The module is not changed. A part that cannot be described raises an error that names it.
        """
        from widelimit._pytorch.from_torch import read_module

        return cls(**read_module(module, _checks.flag(new_weights, "new_weights")))

    def to_torch(self, p: int, k: int) -> Any:
        """A new nn.Sequential with p inputs and k outputs, drawn from PyTorch's generator."""
        from widelimit._pytorch.to_torch import build

        p, k = _checks.integer(p, "p"), _checks.integer(k, "k")
        return build(lower_sized(self, p, k), p, k)


def as_network(net: Any, name: str = "net") -> Network | MLP:
    """Return a `Network` or an `MLP` as it is, and describe a PyTorch module as an `MLP`."""
    if isinstance(net, Network | MLP):
        return net
    if is_module(net):
        return MLP.from_torch(net)
    raise InputError(
        named(name) + f" must be a Network, an MLP or a PyTorch module, not {type(net).__name__}."
    )


def is_module(value: Any) -> bool:
    """Return whether `value` is a PyTorch module, without importing PyTorch."""
    return any(kind.__module__ == "torch.nn.modules.module" for kind in type(value).__mro__)


def lower_sized(net: Network | MLP, p: int, k: int) -> Layers:
    """Return a network's `Layers` for p inputs and k outputs, which set an MLP's initial scales."""
    if isinstance(net, Network):
        return lower(net)
    dense = []
    for i, (fan_in, fan_out) in enumerate(itertools.pairwise([p, *net.width, k])):
        gain, deviation, mean = initial_scales(net.init[i], fan_in, fan_out)
        if isinstance(mean, tuple) and (i < net.depth or len(mean) != k):
            raise InputError(
                named("init") + f" may list the biases' means only for the readout's {k} outputs."
            )
        root, uniform = math.sqrt(fan_in), net.init[i] == "torch"
        layer = Layer(
            Scale(gain / root, root, uniform=uniform),
            Scale(deviation, 1.0, uniform=uniform, mean=mean) if net.bias[i] else Scale(0.0, 0.0),
        )
        if i < net.depth:
            kind, options = net.norm[i], (net.norm_after[i], net.norm_eps[i], net.norm_momentum[i])
            layer = layer._replace(
                activation=nonlinearity(net.activation[i]),
                norm=Norm(kind, *options) if kind else None,
                dropout=net.dropout[i],
            )
        dense.append(layer)
    return Layers(tuple(dense), net.width, repr(net))


def lower_for_kernels(net: Any, p: int, k: int | None, *, tangent: bool) -> Layers:
    """Return a network's `Layers`, after checking that it has infinite-width kernels.

    If the network does not fix its number of outputs, that is `k`, or 1 if `k` is None. `tangent`
    says whether the NTK is needed.
    """
    net = as_network(net)
    if isinstance(net, Network):
        return lower(net, tangent=tangent)
    check_inputs(net.inputs, p)
    layers = lower_sized(net, p, net.outputs or k or 1)
    if fault := layers.beyond_kernels:
        raise InputError(
            f"There is no infinite-width kernel here for a network with {fault}. Leave that out, "
            "or take the finite network's own from empirical_ntk.",
            argument="net",
        )
    return layers


def check_inputs(inputs: int | None, p: int) -> None:
    """Raise if the network fixes its number of `inputs`, and the data's p differs."""
    if inputs not in (None, p):
        raise InputError(
            f"The network takes {inputs} features, but the data has {p}. Match them.",
            argument="net",
        )
