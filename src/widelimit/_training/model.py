"""Finite multilayer perceptrons, as a model for the loop."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from widelimit._backends.cpu import Backend, Gradient
from widelimit._descriptions.layers import Layers, Norm, Scale
from widelimit._descriptions.nonlinearity import Nonlinearity
from widelimit._theory.coefficients import centres
from widelimit._training.norms import NORMS
from widelimit._training.optimisers import Parameter
from widelimit._training.stages import Activate, Dense, Dropout, Mode, Stage, Workspace
from widelimit._types import Array, DeviceArray

EVALUATED_ROWS = 256  # at a time on a CPU, unless a batch has more, so that they stay in cache
CALIBRATION_ROWS = 2048
# From a layer's place, a scale and (rows, columns): unit-variance values for each copy.
Draw = Callable[[int, Scale, tuple[int, int]], Array]


class Block(NamedTuple):
    """A `Layer`, with values drawn."""

    weights: Parameter
    bias: Parameter | None = None
    activation: Nonlinearity | None = None  # None for the readout
    centre: float = 0.0  # subtracted from the activation
    norm: Norm | None = None
    dropout: float = 0.0


def draw_blocks(
    layers: Layers, sizes: Sequence[int], draws: tuple[Draw, Draw], dtype: Any, backend: Backend
) -> list[Block]:
    """Initial values for these sizes, from input to output, by a draw of weights and one of biases.

    The host draws, for any back end.
    """

    def parameter(values: Array, scale: Scale, fan_in: int = 1) -> Parameter:
        values *= scale.deviation / math.sqrt(fan_in)
        if scale.mean:
            values += scale.mean
        kept = backend.asarray(np.ascontiguousarray(values, dtype))
        return Parameter(kept, scale.multiplier / math.sqrt(fan_in), scale.gradient_scale)

    blocks, constants = [], [*centres(layers), 0.0]
    for place, shape in enumerate(itertools.pairwise(sizes)):
        layer, bias = layers.dense[place], None
        backend.require_on_host(12 * math.prod(shape), "A layer's first draw", "Lower the width")
        weights = parameter(draws[0](place, layer.weights, shape), layer.weights, shape[0])
        if layer.bias.multiplier:
            bias = parameter(draws[1](place, layer.bias, (1, shape[1])), layer.bias)
        blocks.append(
            Block(weights, bias, layer.activation, constants[place], layer.norm, layer.dropout)
        )
    return blocks


def stages_of(blocks: Sequence[Block], space: Workspace, keys: Array | None = None) -> list[Stage]:
    """Return the stages of a pass through these blocks. Dropout is left out without `keys`."""
    stages: list[Stage] = []
    for place, block in enumerate(blocks):
        own: list[Stage] = []
        if block.activation:
            own.append(Activate(block.activation, block.centre, space))
        if norm := block.norm:
            copies, _, units = block.weights.values.shape
            own.insert(norm.after, NORMS[norm.kind](norm, copies, units, space))
        if block.dropout and keys is not None:
            own.append(Dropout(block.dropout, space.backend.asarray(keys + place), space))
        stages += [Dense(block.weights, block.bias, not place, space), *own]
    return stages


def training_bytes(
    sizes: Sequence[int], batch: int, itemsize: int, states: int = 1, norms: bool = False
) -> int:
    """Return the memory to train one copy, where the optimiser keeps `states` arrays a weight."""
    weights = [fan_in * fan_out for fan_in, fan_out in itertools.pairwise(sizes)]
    rows = max(batch, EVALUATED_ROWS) * (sizes[0] + (6 if norms else 3) * sum(sizes[1:]))
    return itemsize * ((1 + states) * sum(weights) + max(weights) + rows) + 8 * max(weights)


class Rows:
    """Inputs on the device, and what is added to each copy's output on each of them."""

    def __init__(self, X: Array, dtype: Any, backend: Backend) -> None:
        self.X = backend.asarray(X, dtype)
        self.offsets: DeviceArray | None = None  # (copies, rows, outputs)


class Perceptron:
    """Copies of a network, in training on the rows X. `keys` seed their dropout."""

    def __init__(
        self, blocks: Sequence[Block], X: Array, backend: Backend, keys: Array | None = None
    ) -> None:
        first, last = blocks[0].weights.values, blocks[-1].weights.values
        space = self._space = Workspace(backend, first.dtype)
        self._backend, self._copies, self._outputs = backend, len(first), last.shape[2]
        self._readout_bias = blocks[-1].bias
        self.hidden_matrices = [block.weights.values for block in blocks[1:-1]]
        self._stages = stages_of(blocks, space, keys)
        self.parameters = [each for stage in self._stages for each in stage.parameters]
        self.training_rows = self.rows(X)
        self._inputs, self._offsets = space.buffer(), space.buffer()
        self._starts = backend.asarray(len(X) * np.arange(self._copies)[:, None])
        self.chunk = EVALUATED_ROWS * backend.rows_at_once

    def rows(self, X: Array) -> Rows:
        return Rows(X, self._space.dtype, self._backend)

    def _inputs_of(self, rows: Rows, chosen: DeviceArray | slice) -> DeviceArray:
        """Return the `chosen` inputs: one slice for all copies, or a row of indices for each."""
        if isinstance(chosen, slice):
            return rows.X[None, chosen]
        return self._backend.take(rows.X, chosen, self._inputs(*chosen.shape, rows.X.shape[1]))

    def _offsets_of(self, rows: Rows, chosen: DeviceArray | slice) -> DeviceArray:
        assert rows.offsets is not None
        if isinstance(chosen, slice):
            return rows.offsets[:, chosen]
        flat, out = rows.offsets.reshape(-1, self._outputs), self._offsets
        return self._backend.take(flat, chosen + self._starts, out(*chosen.shape, self._outputs))

    def _pass(self, rows: Rows, chosen: DeviceArray | slice, mode: Mode) -> DeviceArray:
        values = self._inputs_of(rows, chosen)
        for stage in self._stages:
            values = stage.forward(values, mode)
        if rows.offsets is not None:
            values += self._offsets_of(rows, chosen)
        return values

    def forward(self, batch: DeviceArray | None = None) -> DeviceArray:
        """Outputs of shape (copies, rows, outputs), in a buffer that the next pass overwrites."""
        return self._pass(
            self.training_rows, slice(None) if batch is None else batch, Mode.TRAINING
        )

    def evaluate(self, rows: Rows, chosen: DeviceArray | None = None) -> DeviceArray:
        """The outputs on all the rows or those `chosen`, which stream through the buffers."""
        count = len(rows.X) if chosen is None else chosen.shape[1]
        outputs = self._backend.xp.empty((self._copies, count, self._outputs), self._space.dtype)
        for part in (slice(start, start + self.chunk) for start in range(0, count, self.chunk)):
            some = part if chosen is None else chosen[:, part]
            outputs[:, part] = self._pass(rows, some, Mode.EVALUATION)
        return outputs

    def scaled_outputs(self, rows: Rows, factor: float) -> tuple[DeviceArray, DeviceArray]:
        """The outputs, and `factor` times their part that is not the readout's bias."""
        outputs = self.evaluate(rows)
        random = outputs - self._readout_bias.values if self._readout_bias else outputs
        return outputs, factor * random

    @contextmanager
    def calibrated(self) -> Iterator[None]:
        """Evaluate with the training rows' statistics in any batch norm."""
        stride = -(-len(self.training_rows.X) // CALIBRATION_ROWS)
        self._pass(self.training_rows, slice(None, None, stride), Mode.CALIBRATION)
        yield
        for stage in self._stages:
            stage.reset()

    def gradients(self, errors: DeviceArray) -> Iterator[tuple[Parameter, Gradient]]:
        for stage in reversed(self._stages):
            errors, found = stage.backward(errors)
            yield from found

    def _output_gradients(self) -> Iterator[tuple[Parameter, Gradient]]:
        """Backpropagate from the single output itself, rather than from a loss."""
        ones = self._backend.xp.empty((1, len(self.training_rows.X), 1), self._space.dtype)
        ones.fill(1)
        return self.gradients(ones)

    def tangent_kernel(self, lr: float = 1.0) -> DeviceArray:
        """lr·Θ of one network with one output, at the parameters of the last `forward`."""
        return sum(
            (errors[0] @ errors[0].T) * (parameter.rate(lr) * (inputs[0].T @ inputs[0]))
            for parameter, (inputs, errors, _) in self._output_gradients()
        )

    def top_curvature(self, lr: float) -> float:
        """The largest eigenvalue of `tangent_kernel`, from the smaller of JJᵀ and JᵀJ."""
        xp, n = self._backend.xp, len(self.training_rows.X)
        if sum(each.values.size for each in self.parameters if each.multiplier) >= n:
            gram = self.tangent_kernel(lr)
        else:
            parts = [
                math.sqrt(parameter.rate(lr)) * (inputs[0][:, None, :] * errors[0].T).reshape(-1, n)
                for parameter, (inputs, errors, _) in self._output_gradients()
                if parameter.multiplier
            ]
            jacobian = xp.concatenate(parts)
            gram = jacobian @ jacobian.T
        return float(np.linalg.eigvalsh(self._backend.host(gram))[-1])
