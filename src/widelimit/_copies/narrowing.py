"""A narrow copy of a network, scaled so that its features move as far as the real one's do.

That is the maximal-update family that passes through the real network (docs/formulas.md).
"""

from __future__ import annotations

import math
from dataclasses import replace

from widelimit._descriptions.layers import Layers, Scale


def copy_widths(widths: tuple[int, ...], widest: int) -> tuple[int, ...]:
    """Return the hidden widths of a copy whose widest layer has `widest` units.

    The same amount is added to every 1/width. Narrow layers then shrink less than wide ones, and
    none becomes a bottleneck.
    """
    added = 1 / widest - 1 / max(widths)
    return tuple(max(1, round(1 / (1 / width + added))) for width in widths)


def narrowed(layers: Layers, widest: int) -> Layers:
    """Return the layers of a copy whose widest hidden layer has `widest` units."""
    real = layers.finite_widths("A narrow copy")
    widths = copy_widths(real, widest)
    ratios = [1.0, *(own / full for own, full in zip(widths, real, strict=True)), 1.0]
    dense = []
    for place, layer in enumerate(layers.dense):
        r_in, r_out = ratios[place : place + 2]
        # Each step is 1/r_in times as long, from a gradient r_out times as large. A `Scale` is in
        # units of 1/√fan_in, and the readout alone starts 1/√r_in larger than that makes it.
        weights: Scale = layer.weights._replace(
            initial=layer.weights.initial * (math.sqrt(r_in) if place < layers.depth else 1),
            multiplier=layer.weights.multiplier / math.sqrt(r_in),
            gradient_scale=r_in * r_out,
        )
        bias = layer.bias._replace(gradient_scale=r_out)
        norm = layer.norm and layer.norm._replace(gradient_scale=r_out)
        dense.append(layer._replace(weights=weights, bias=bias, norm=norm))
    label = f"a copy of width {widest} of {layers.label}"
    return replace(layers, dense=tuple(dense), widths=widths, label=label, width_ratio=ratios[-2])
