"""The part of the kernel recursion that each row goes through alone."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from widelimit import _core
from widelimit._backends import Backend
from widelimit._descriptions.network import Network
from widelimit._errors import AccuracyWarning, warn
from widelimit._kernels.series import BYTES_PER_ROW, SeriesLayer, reciprocal
from widelimit._theory.coefficients import out_of_range
from widelimit._types import Array

FIELDS = 7  # `Field` in cpp/formulas/kernel_layers.hpp
INPUT, GIVEN = _core.LAYERS.index("input"), _core.LAYERS.index("given")


def table_bytes(net: Network, rows: int, dtype: np.dtype[Any]) -> int:
    series_layers = sum(activation._closed_form is None for activation in net.activation)
    return rows * ((net.depth + 1) * FIELDS * dtype.itemsize + series_layers * BYTES_PER_ROW)


class RowTable:
    """What the element-wise map needs to know of each layer and each row.

    Attributes:
        layers: Rows of (kind, parameter, w²), for the input and then each hidden layer.
        fields: FIELDS rows for each layer, with a column for each sample.
        series: The layers without a closed form, by their place in `layers`.
        diagonals: Of the "ck" and the "ntk".
    """

    def __init__(
        self, net: Network, squared_norms: Array, p: int, dtype: np.dtype[Any], backend: Backend
    ) -> None:
        self._net = net
        self._limits = np.finfo(dtype)
        self._count = len(squared_norms)
        self.layers = np.full((net.depth + 1, 3), net.weight_std * net.weight_std)
        self.fields = np.zeros(((net.depth + 1) * FIELDS, self._count), dtype)
        self.series: dict[int, SeriesLayer] = {}
        self._blank = not (squared_norms.any() or net.bias_std)
        if not squared_norms.max() <= self._limits.max:
            raise out_of_range(0, True, dtype.name)
        # A centred network takes its constants from one more row, which has ‖x‖² = p.
        norms = np.sqrt(np.append(squared_norms, p) if net.centered else squared_norms)
        self._ntk = np.zeros_like(norms)
        self.layers[0, :2] = INPUT, 8 + math.sqrt(p)
        with np.errstate(over="ignore", invalid="ignore", under="ignore"):
            scales = self._add_layer(0, [0, 0, reciprocal(norms)], norms / math.sqrt(p), 0, 0)
            for place in range(1, net.depth + 1):
                scales = self._add_hidden_layer(place, scales, backend)
        self.diagonals = {"ck": np.square(scales[: self._count]), "ntk": self._ntk[: self._count]}

    def _add_hidden_layer(self, place: int, scales: Array, backend: Backend) -> Array:
        activation = self._net.activation[place - 1]
        form = activation._closed_form
        self.layers[place, :2] = form or (GIVEN, 0)
        if form:
            *own, deviation, shift, slope_power = _core.closed_form_rows(*form, scales)
            mean = shift + (-shift[-1] if self._net.centered else activation(0.0))
            return self._add_layer(place, own, deviation, mean, slope_power)
        layer = self.series[place] = SeriesLayer(activation, scales, self.fields.dtype, backend)
        mean = layer.mean - layer.mean[-1] if self._net.centered else layer.mean
        result = self._add_layer(
            place, [layer.gain, scales, 0], layer.deviation, mean, layer.slope_power
        )
        noise = 2e-16 * abs(layer.mean[-1]) * self._net.weight_std / (result.max() or 1)
        mean_share = np.abs(mean).max() * self._net.weight_std / (result.max() or 1)
        if self._net.centered and noise * (noise + mean_share) > max(1e-9, self._limits.eps):
            warn(
                AccuracyWarning,
                f"Centring {activation.name!r} in hidden layer {place} cancels all but a little of "
                "its value, so the kernels may be inaccurate. Raise weight_std or use fewer layers.",
            )
        return result

    def _add_layer(
        self, place: int, own: list[Any], deviation: Array, mean: Any, slope_power: Any
    ) -> Array:
        """Record a layer, and return the standard deviations of the next pre-activations."""
        w, b = self._net.weight_std, self._net.bias_std
        scales: Array = np.hypot(w * np.hypot(deviation, mean), b)
        self._ntk = np.square(scales) + w * w * slope_power * self._ntk
        if not self._ntk[: self._count].max() <= self._limits.max:
            raise out_of_range(place, True, self.fields.dtype.name)
        if scales[: self._count].max() ** 2 < self._limits.tiny and not self._blank:
            raise out_of_range(place, False, self.fields.dtype.name)
        inverse = reciprocal(scales)
        fields = [*own, w * deviation * inverse, w * mean * inverse, b * inverse, scales]
        for row, values in zip(self.fields[place * FIELDS :], fields, strict=False):
            row[:] = values if np.isscalar(values) else values[: self._count]
        # A row whose variance underflows adds nothing, so its normaliser need not overflow.
        normaliser = self.fields[place * FIELDS + 2]
        normaliser[np.isinf(normaliser)] = 0
        return scales
