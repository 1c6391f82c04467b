"""Full-batch gradient descent on ½ Σ‖f(x) − y‖², for a multilayer perceptron z = W h + b.

Every buffer is allocated once, and a step never waits for the device.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from widelimit._backends import Backend
from widelimit._descriptions.activation import Activation
from widelimit._types import Array, DeviceArray


class Layer(NamedTuple):
    weights: DeviceArray  # (fan_out, fan_in)
    weight_lr: float  # 0 freezes the layer
    bias: DeviceArray | None = None
    bias_lr: float = 0.0
    activation: Activation | None = None  # None for the readout
    centre: float = 0.0  # subtracted from the activation


def descent_bytes(sizes: Sequence[int], n: int, m: int, itemsize: int) -> int:
    """For layers of these sizes, from the input to the output, and n + m rows."""
    weights = [fan_in * fan_out for fan_in, fan_out in itertools.pairwise(sizes)]
    rows = (n + m) * sizes[0] + (3 * n + 2 * m) * sum(sizes[1:])
    return itemsize * (2 * sum(weights) + max(weights) + rows) + 8 * max(weights)


class Pass:
    """The network's values on some rows."""

    def __init__(
        self, layers: Sequence[Layer], X: Array, backend: Backend, subtract_init: bool
    ) -> None:
        dtype = layers[0].weights.dtype
        self._layers = layers
        self._backend = backend
        self.values = [backend.asarray(X, dtype)]
        self.values += [backend.xp.empty((len(X), len(layer.weights)), dtype) for layer in layers]
        self.slopes = [backend.xp.empty_like(values) for values in self.values[1:-1]]
        self.subtracted = None
        if subtract_init:
            self.subtracted = self.run().copy()

    def run(self) -> DeviceArray:
        """The outputs, of shape (rows, outputs), in a buffer that the next call overwrites."""
        for place, layer in enumerate(self._layers):
            values = self.values[place + 1]
            self._backend.xp.matmul(self.values[place], layer.weights.T, out=values)
            if layer.bias is not None:
                values += layer.bias
            if layer.activation is not None:
                self._backend.activate(layer.activation, values, self.slopes[place])
            if layer.centre:
                values -= layer.centre
        if self.subtracted is not None:
            values -= self.subtracted
        return values


class Descent:
    """Updates the layers in place. Call `residuals`, then `step`.

    Args:
        decay: lr × ridge: the share of the way back to their start that parameters go each step.
        mean_weight: How much more the loss weighs the mean residual than the rest.
    """

    def __init__(
        self,
        layers: Sequence[Layer],
        X: Array,
        targets: Array,
        backend: Backend,
        *,
        subtract_init: bool = False,
        decay: float = 0.0,
        mean_weight: float = 1.0,
    ) -> None:
        xp, dtype = backend.xp, layers[0].weights.dtype
        self._xp = xp
        self._layers = layers
        self._pass = Pass(layers, X, backend, subtract_init)
        self._targets = backend.asarray(targets, dtype)
        self._errors = [xp.empty_like(values) for values in self._pass.values[1:]]
        scratch = xp.empty(max(layer.weights.size for layer in layers), dtype)
        self._changes = [
            scratch[: layer.weights.size].reshape(layer.weights.shape) for layer in layers
        ]
        self._bias_changes = [xp.empty(len(layer.weights), dtype) for layer in layers]
        self._decay = decay
        self._mean_weight = mean_weight
        parameters = [
            array for layer in layers for array in (layer.weights, layer.bias) if array is not None
        ]
        self._anchors = [(array, -decay * array) for array in parameters] if decay else []

    @property
    def subtracted_power(self) -> float:
        """The mean square of the initial output, if that is subtracted, and otherwise 0."""
        outputs = self._pass.subtracted
        return 0.0 if outputs is None else float(self._xp.square(outputs.astype(float)).mean())

    def residuals(self) -> DeviceArray:
        """f(X) − y at the current parameters."""
        return self._xp.subtract(self._pass.run(), self._targets, out=self._errors[-1])

    def _backpropagate(self) -> None:
        errors = self._errors
        for place in range(len(self._layers) - 1, 0, -1):
            self._xp.matmul(errors[place], self._layers[place].weights, out=errors[place - 1])
            errors[place - 1] *= self._pass.slopes[place - 1]

    def tangent_kernel(self) -> DeviceArray:
        """lr·Θ of the finite network with one output, at the parameters of the last `residuals`."""
        self._errors[-1][...] = 1
        self._backpropagate()
        return sum(
            (errors @ errors.T) * (layer.weight_lr * (inputs @ inputs.T) + layer.bias_lr)
            for layer, errors, inputs in zip(
                self._layers, self._errors, self._pass.values, strict=False
            )
        )

    def step(self) -> None:
        xp, errors = self._xp, self._errors
        if self._mean_weight != 1:
            errors[-1] += (self._mean_weight - 1) * errors[-1].mean(axis=0)
        self._backpropagate()
        for array, anchor in self._anchors:
            xp.multiply(array, 1 - self._decay, out=array)
            xp.subtract(array, anchor, out=array)
        for place, layer in enumerate(self._layers):
            if layer.bias is not None:
                change = xp.sum(errors[place], axis=0, out=self._bias_changes[place])
                xp.subtract(
                    layer.bias, xp.multiply(change, layer.bias_lr, out=change), out=layer.bias
                )
            if layer.weight_lr:
                errors[place] *= layer.weight_lr
                change = xp.matmul(
                    errors[place].T, self._pass.values[place], out=self._changes[place]
                )
                xp.subtract(layer.weights, change, out=layer.weights)
