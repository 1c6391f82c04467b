"""Where the formulas for described data hold. docs/thresholds.md says how these limits were found."""

from __future__ import annotations

import math

from widelimit._descriptions.layers import Layers


def counted_width(layers: Layers) -> float:
    """The last hidden layer's width if only the readout trains, and otherwise infinity."""
    return layers.widths[-1] if layers.readout_only and layers.widths else math.inf
