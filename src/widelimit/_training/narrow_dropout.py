"""Dropout in a narrow copy, with its noise at the output scaled to the real network's.

A copy whose last hidden layer is r times as wide has readout weights 1/r times as large. The noise
N that its masks leave in the output then has 1/r times the real variance. It also regularises 1/r
times too strongly, since the gradient passes back through the same masks.

The real network is like the mean of 1/r copies. Each sees r·N from its own masks, and independent
noise of variance (r − r²)·Var N from those of the others. So the copy trains on

    output without noise + r·N + √(r − r²)·N′

where N′ is the noise of the batch's previous row. The last dropout's share of N is found exactly,
from a second product with the readout. The earlier ones' share is taken from a frozen twin of the
copy at its initial weights, under the same masks. A network with norms has no twin, since its
features soon move so far that the twin would add more noise than it cancels.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from widelimit._backends import Backend
from widelimit._descriptions.layers import Layers
from widelimit._training.model import Block, Perceptron, stages_of
from widelimit._training.optimisers import Parameter
from widelimit._training.stages import Mode
from widelimit._types import Array, DeviceArray


def _frozen(parameter: Parameter) -> Parameter:
    return Parameter(parameter.values.copy(), 0.0)


def _twin(blocks: Sequence[Block]) -> list[Block]:
    """Return a frozen copy of the blocks, without the last dropout or the readout's bias."""
    *early, last, readout = (
        block._replace(weights=_frozen(block.weights), bias=block.bias and _frozen(block.bias))
        for block in blocks
    )
    return [*early, last._replace(dropout=0.0), readout._replace(bias=None)]


class NarrowWithDropout(Perceptron):
    """A narrow copy whose dropout noise is rescaled to the real network's.

    The training rows' offsets must be √r − 1 times the initial random output.
    """

    def __init__(
        self, blocks: Sequence[Block], X: Array, backend: Backend, keys: Array, layers: Layers
    ) -> None:
        super().__init__(blocks, X, backend, keys)
        self._ratio, self._readout = layers.width_ratio, blocks[-1]
        self._last_dropout = self._stages[-2] if blocks[-2].dropout else None
        self._twin = stages_of(_twin(blocks), self._space, keys) if layers.needs_twin else []
        self._noise = self._space.buffer()

    def forward(self, batch: DeviceArray | None = None) -> DeviceArray:
        rows, chosen, r = self.training_rows, slice(None) if batch is None else batch, self._ratio
        inputs, offsets = self._inputs_of(rows, chosen), self._offsets_of(rows, chosen)
        outputs, noise = inputs, 0.0
        for stage in self._stages:
            if stage is self._last_dropout:
                weights, bias = self._readout.weights, self._readout.bias
                quiet = self._noise(*offsets.shape)
                self._backend.dense(outputs, weights.values, bias and bias.values, quiet)
            outputs = stage.forward(outputs, Mode.TRAINING)
        if self._last_dropout:
            noise = outputs - quiet
        if self._twin:
            for stage in self._twin:
                inputs = stage.forward(inputs, Mode.TRAINING)
            noise = noise + inputs - offsets / (math.sqrt(r) - 1)
        independent: DeviceArray = math.sqrt(r - r * r) * noise
        outputs += offsets + (r - 1) * noise
        outputs[:, 1:] += independent[:, :-1]
        outputs[:, :1] += independent[:, -1:]
        return outputs
