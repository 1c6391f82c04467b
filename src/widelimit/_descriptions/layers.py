"""What a description of a network lowers to. Theory, kernels and training read this alone."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from widelimit._descriptions.nonlinearity import Nonlinearity
from widelimit._errors import InputError
from widelimit._wording import named

KERNELS = ("ntk", "ck")


class Scale(NamedTuple):
    """How a layer's weights or biases are initialised and scaled.

    The optimiser steps values that start with the standard deviation `initial`. The forward pass
    takes them times `multiplier`, and weights also over √fan_in.
    """

    initial: float
    multiplier: float
    gradient_scale: float = 1.0  # the optimiser sees their gradient times this
    uniform: bool = False  # or else they are normal
    mean: float | tuple[float, ...] = 0.0  # a readout's bias may have one for each output

    @property
    def deviation(self) -> float:
        return self.initial * self.multiplier


class Norm(NamedTuple):
    """PyTorch's LayerNorm or BatchNorm1d, whose gain starts at 1 and shift at 0."""

    kind: str  # "layer" or "batch"
    after: bool  # whether it follows the activation
    eps: float
    momentum: float
    gradient_scale: float = 1.0


class Layer(NamedTuple):
    """z = W h + b, and in a hidden layer a norm, σ and dropout. A bias times 0 is absent."""

    weights: Scale
    bias: Scale
    activation: Nonlinearity | None = None
    centered: bool = False  # whether σ's mean is subtracted
    norm: Norm | None = None
    dropout: float = 0.0

    @property
    def variances(self) -> tuple[float, float]:
        """w² = fan_in × the variance of a weight, and b², as the forward pass has them."""
        w, b = self.weights.deviation, self.bias.deviation
        return w * w, b * b

    @property
    def tangent_terms(self) -> tuple[float, float]:
        """a and c, such that its own parameters add a·K + c to the tangent kernel."""
        gain = self.weights.initial**-2
        return gain, self.bias.multiplier * self.bias.multiplier - gain * self.variances[1]


@dataclass(frozen=True, eq=False)
class Layers:
    """The hidden layers and then the readout. `widths` is None for infinitely wide ones."""

    dense: tuple[Layer, ...]
    widths: tuple[int, ...] | None
    label: str = "the network"
    width_ratio: float = 1.0  # in a narrow copy, its last hidden layer's width over the real one's
    readout_only: bool = False  # whether only the readout trains, so that the NTK is the CK
    memo: dict[str, Any] = field(default_factory=dict, init=False)  # of what is derived from them

    @property
    def depth(self) -> int:
        return len(self.dense) - 1

    @cached_property
    def activations(self) -> tuple[Nonlinearity, ...]:
        return tuple(layer.activation for layer in self.dense if layer.activation)

    @cached_property
    def jumping(self) -> Nonlinearity | None:
        return next((activation for activation in self.activations if activation.jumps), None)

    @cached_property
    def has_bias(self) -> bool:
        return any(layer.bias.deviation for layer in self.dense)

    @cached_property
    def centered(self) -> bool:
        return all(layer.centered for layer in self.dense[:-1])

    @property
    def needs_twin(self) -> bool:
        """Whether it is a narrow copy that trains beside a frozen twin (see narrow_dropout.py)."""
        early_dropout = any(layer.dropout for layer in self.dense[:-2])
        has_norm = any(layer.norm for layer in self.dense)
        return self.width_ratio != 1 and early_dropout and not has_norm

    @property
    def beyond_kernels(self) -> str | None:
        """What the recursion for infinite-width kernels does not cover, in words."""
        faults = {
            "a norm": any(layer.norm for layer in self.dense),
            "dropout": any(layer.dropout for layer in self.dense),
            "biases that start away from zero": any(layer.bias.mean for layer in self.dense),
            "weights that start at zero": not all(layer.weights.initial for layer in self.dense),
        }
        return next((name for name, found in faults.items() if found), None)

    def trained_by(self, kernel: str) -> Layers:
        """With every layer trained for "ntk", or the readout alone for "ck"."""
        return replace(self, readout_only=True) if kernel == "ck" else self

    def finite_widths(self, purpose: str) -> tuple[int, ...]:
        if self.widths is None:
            raise InputError(
                purpose
                + " needs a finite network: give it a width, such as "
                + named("width", 1024)
                + ".",
                argument="width",
            )
        return self.widths

    def with_bias(self, bias_std: float) -> Layers:
        """With a `Network`'s biases in every layer."""
        dense = tuple(layer._replace(bias=Scale(1.0, bias_std)) for layer in self.dense)
        return replace(self, dense=dense)

    def with_widths(self, widths: tuple[int, ...] | None) -> Layers:
        return replace(self, widths=widths)
