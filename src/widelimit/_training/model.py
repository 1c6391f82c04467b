"""A finite multilayer perceptron z = W h + b, with its forward and backward passes.

Every buffer is allocated once, and no pass waits for the device.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from widelimit._backends import Backend
from widelimit._descriptions.layers import Layers, Scale
from widelimit._descriptions.nonlinearity import Nonlinearity
from widelimit._theory.coefficients import centres
from widelimit._training.optimisers import Parameter
from widelimit._types import Array, DeviceArray


class Block(NamedTuple):
    """A `Layer`, with values drawn."""

    weights: Parameter  # (fan_out, fan_in)
    bias: Parameter | None = None
    activation: Nonlinearity | None = None  # None for the readout
    centre: float = 0.0  # subtracted from the activation


def draw_blocks(
    layers: Layers, sizes: Sequence[int], rng: np.random.Generator, dtype: Any, backend: Backend
) -> list[Block]:
    """Initial values for these sizes, from input to output. The host draws, for any back end."""

    def normal(scale: Scale, shape: tuple[int, ...], fan_in: int = 1) -> Parameter:
        values = rng.standard_normal(shape)
        values *= scale.deviation / math.sqrt(fan_in)
        return Parameter(backend.asarray(values, dtype), scale.multiplier / math.sqrt(fan_in))

    return [
        Block(
            normal(layer.weights, (fan_out, fan_in), fan_in),
            normal(layer.bias, (fan_out,)) if layer.bias.multiplier else None,
            layer.activation,
            centre,
        )
        for layer, (fan_in, fan_out), centre in zip(
            layers.dense, itertools.pairwise(sizes), [*centres(layers), 0.0], strict=True
        )
    ]


def training_bytes(sizes: Sequence[int], n: int, m: int, itemsize: int) -> int:
    """For layers of these sizes, from the input to the output, and n + m rows."""
    weights = [fan_in * fan_out for fan_in, fan_out in itertools.pairwise(sizes)]
    rows = (n + m) * sizes[0] + (3 * n + 2 * m) * sum(sizes[1:])
    return itemsize * (2 * sum(weights) + max(weights) + rows) + 8 * max(weights)


class Pass:
    """The network's values on some rows."""

    def __init__(
        self, blocks: Sequence[Block], X: Array, backend: Backend, subtract_init: bool = False
    ) -> None:
        dtype = blocks[0].weights.values.dtype
        self._blocks, self._backend = blocks, backend
        self._values = [backend.asarray(X, dtype)]
        self._values += [backend.xp.empty((len(X), len(b.weights.values)), dtype) for b in blocks]
        self._slopes = [backend.xp.empty_like(values) for values in self._values[1:-1]]
        self.subtracted = None
        if subtract_init:
            self.subtracted = self.forward().copy()

    def forward(self, rows: None = None) -> DeviceArray:
        """The outputs, of shape (rows, outputs), in a buffer that the next call overwrites."""
        for place, block in enumerate(self._blocks):
            values = self._values[place + 1]
            self._backend.xp.matmul(self._values[place], block.weights.values.T, out=values)
            if block.bias is not None:
                values += block.bias.values
            if block.activation is not None:
                self._backend.activate(block.activation, values, self._slopes[place])
            if block.centre:
                values -= block.centre
        if self.subtracted is not None:
            values -= self.subtracted
        return values


class Perceptron(Pass):
    """The pass over the training rows, as a model for the loop."""

    def __init__(
        self, blocks: Sequence[Block], X: Array, backend: Backend, subtract_init: bool = False
    ) -> None:
        super().__init__(blocks, X, backend, subtract_init)
        xp = backend.xp
        self.parameters = [p for block in blocks for p in block[:2] if p and p.multiplier]
        self._errors = [xp.empty_like(values) for values in self._values[1:-1]]
        size = max(parameter.values.size for parameter in self.parameters)
        self._scratch = xp.empty(size, self._values[0].dtype)

    def _backpropagate(
        self, errors: DeviceArray
    ) -> Iterator[tuple[Block, DeviceArray, DeviceArray]]:
        """Each block with its inputs and errors, once its weights are no longer needed."""
        for place, block in reversed(list(enumerate(self._blocks))):
            if place:
                earlier = self._errors[place - 1]
                self._backend.xp.matmul(errors, block.weights.values, out=earlier)
                earlier *= self._slopes[place - 1]
            yield block, self._values[place], errors
            errors = self._errors[place - 1]

    def gradients(self, errors: DeviceArray) -> Iterator[tuple[Parameter, DeviceArray]]:
        xp = self._backend.xp
        for block, inputs, own in self._backpropagate(errors):
            weights, bias = block.weights, block.bias
            if bias is not None:
                yield bias, xp.sum(own, axis=0, out=self._scratch[: bias.values.size])
            if weights.multiplier:
                gradient = self._scratch[: weights.values.size].reshape(weights.values.shape)
                yield weights, xp.matmul(own.T, inputs, out=gradient)

    def tangent_kernel(self, lr: float = 1.0) -> DeviceArray:
        """lr·Θ of a network with one output, at the parameters of the last `forward`."""
        ones = self._backend.xp.empty_like(self._values[-1])
        ones.fill(1)
        return sum(
            (errors @ errors.T)
            * (
                block.weights.rate(lr) * (inputs @ inputs.T)
                + (block.bias.rate(lr) if block.bias else 0)
            )
            for block, inputs, errors in self._backpropagate(ones)
        )
