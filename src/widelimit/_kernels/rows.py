"""The part of the kernel recursion that depends on one row at a time.

It gives each row's scale, which is the standard deviation of its pre-activation, in every layer,
and a table of the other values that the map over pairs of rows reads.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from widelimit import _core
from widelimit._backends import Backend
from widelimit._descriptions.layers import Layers
from widelimit._errors import AccuracyWarning, warn
from widelimit._kernels.series import BYTES_PER_ROW, SeriesLayer, reciprocal
from widelimit._theory.coefficients import out_of_range
from widelimit._types import Array, DeviceArray
from widelimit._wording import named

# The number of values for a row in a layer, and the index of one of them. See `Field` in
# cpp/formulas/kernel_layers.hpp.
FIELDS, NORMALISER = 7, 2
LAYERS_PER_STAGE = 48  # the most layers that one call of the element-wise map goes through
# Kinds of layer: one reads inner products, and the other expectations from a `SeriesLayer`.
INPUT, GIVEN = _core.LAYERS.index("input"), _core.LAYERS.index("given")


def table_bytes(net: Layers, rows: int, dtype: np.dtype[Any]) -> int:
    """The bytes of the table for this many rows, with the coefficients of any series."""
    series_layers = sum(activation.closed_form is None for activation in net.activations)
    layers = net.depth + 1 if keeps_table(net) else LAYERS_PER_STAGE
    return rows * (layers * FIELDS * dtype.itemsize + series_layers * BYTES_PER_ROW)


def keeps_table(net: Layers) -> bool:
    """Whether the table of all the layers is computed once and kept.

    In a very deep network of closed forms, each tile instead recomputes the table for its own rows,
    so that memory does not grow with depth.
    """
    return net.depth < LAYERS_PER_STAGE or any(a.closed_form is None for a in net.activations)


class Stage(NamedTuple):
    """What the element-wise map needs to take a tile through a run of layers."""

    layers: Array  # rows of (kind, parameter, w², a, c), with a and c from `Layer.tangent_terms`
    fields: DeviceArray  # FIELDS rows for each layer, with a column for each sample
    series: SeriesLayer | None  # of the first layer, if that has no closed form
    last: bool


class RowRecursion:
    """Takes each row's diagonal entries of the CK and the NTK through the layers."""

    def __init__(
        self, net: Layers, squared_norms: Array, p: int, dtype: np.dtype[Any], backend: Backend
    ) -> None:
        self._net = net
        self._p = p
        self._dtype = dtype
        self._backend = backend
        self._count = len(squared_norms)
        # A centred network takes its constants from one more row, which has ‖x‖² = p.
        self._scales = np.sqrt(np.append(squared_norms, p) if net.centered else squared_norms)
        self._ntk = np.zeros_like(self._scales)

    @property
    def diagonals(self) -> tuple[Array, Array]:
        """The diagonals of the CK and the NTK, after the stages that have been run so far."""
        return np.square(self._scales[: self._count]), self._ntk[: self._count]

    def stages(self, check_range: bool, length: int = LAYERS_PER_STAGE) -> Iterator[Stage]:
        """Run the recursion, and yield its tables in stages of at most `length` layers.

        A layer with no closed form always starts a stage. With `check_range`, it raises an error at
        the first layer whose kernels overflow or underflow.
        """
        net = self._net
        limits = np.finfo(self._dtype)
        if not self._scales.max() <= math.sqrt(limits.max):
            raise out_of_range(0, True, self._dtype.name)
        # Rows that are all zero give zero kernels until a layer has a bias, without underflow.
        may_vanish = not self._scales[: self._count].any()
        with_series = [place for place, a in enumerate(net.activations, 1) if a.closed_form is None]
        starts = sorted({*range(0, net.depth + 1, length), *with_series, net.depth + 1})
        for first, stop in itertools.pairwise(starts):
            layers = np.array(
                [(0, 0, each.variances[0], *each.tangent_terms) for each in net.dense[first:stop]]
            )
            fields = np.zeros((stop - first, FIELDS, self._count), self._dtype)
            series = None
            if first in with_series:
                series = SeriesLayer(
                    net.activations[first - 1], self._scales, self._dtype, self._backend
                )
            for place, layer, table in zip(range(first, stop), layers, fields, strict=True):
                with np.errstate(over="ignore", invalid="ignore", under="ignore"):
                    layer[:2] = self._add_layer(place, table, series)
                    if check_range and not self._ntk[: self._count].max() <= limits.max:
                        raise out_of_range(place, True, self._dtype.name)
                    may_vanish = may_vanish and not net.dense[place].bias.deviation
                    if check_range and not may_vanish and self.diagonals[0].max() < limits.tiny:
                        raise out_of_range(place, False, self._dtype.name)
            yield Stage(
                layers,
                self._backend.asarray(fields.reshape(-1, self._count)),
                series,
                stop > net.depth,
            )

    def _add_layer(self, place: int, table: Array, series: SeriesLayer | None) -> tuple[int, float]:
        """Fill one layer's fields, and return its kind and parameter."""
        scales, centered = self._scales, self._net.centered
        if place == 0:
            self._record(
                place, table, [0, 0, reciprocal(scales)], scales / math.sqrt(self._p), 0, 0
            )
            return INPUT, 8 + math.sqrt(self._p)  # an inner product's rounding error, in epsilons
        activation = self._net.activations[place - 1]
        if form := activation.closed_form:
            *own, deviation, shift, slope_power = _core.closed_form_rows(*form, scales)
            self._record(
                place,
                table,
                own,
                deviation,
                shift + (-shift[-1] if centered else activation.fn(np.zeros(()))),
                slope_power,
            )
            return form
        assert series is not None
        mean = series.mean - series.mean[-1] if centered else series.mean
        self._record(
            place, table, [series.gain, scales, 0], series.deviation, mean, series.slope_power
        )
        # Centring leaves the rounding error of the mean. Compare it with the largest new scale.
        unit = self._net.dense[place].weights.deviation / (self._scales.max() or 1)
        noise = 2e-16 * abs(series.mean[-1]) * unit
        if centered and noise * (noise + np.abs(mean).max() * unit) > max(
            1e-9, np.finfo(self._dtype).eps
        ):
            warn(
                AccuracyWarning,
                (
                    f"Centring {activation.name!r} in hidden layer {place} cancels all but a "
                    "little of its value, so the kernels may be inaccurate. Raise "
                    + named("weight_std")
                    + " or use fewer layers."
                ),
            )
        return GIVEN, 0

    def _record(
        self,
        place: int,
        table: Array,
        own: list[Any],
        deviation: Array,
        mean: Any,
        slope_power: Any,
    ) -> None:
        """Advance the rows' scales and NTK diagonal through one layer, and fill its `table`.

        `own` holds the first three fields, whose meaning depends on the kind of layer. `deviation`
        and `mean` are those of the activation after any centring, and `slope_power` is E σ′².
        """
        w, b = self._net.dense[place].weights.deviation, self._net.dense[place].bias.deviation
        scales = self._scales = np.hypot(w * np.hypot(deviation, mean), b)
        gain, offset = self._net.dense[place].tangent_terms
        self._ntk = gain * np.square(scales) + offset + w * w * slope_power * self._ntk
        inverse = reciprocal(scales)
        fields = [*own, w * deviation * inverse, w * mean * inverse, b * inverse, scales]
        for row, values in zip(table, fields, strict=True):
            row[:] = values if np.isscalar(values) else values[: self._count]
        # A row whose variance underflows adds nothing, so its normaliser need not overflow.
        table[NORMALISER, np.isinf(table[NORMALISER])] = 0
