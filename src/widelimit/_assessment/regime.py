"""Warnings for questions that the theory does not fit. docs/methods.md lists the thresholds."""

from __future__ import annotations

import numpy as np

from widelimit._assessment.missing_bias import check_bias
from widelimit._checks import is_sparse
from widelimit._descriptions.dataset import Dataset
from widelimit._descriptions.described import Described
from widelimit._descriptions.layers import Layers
from widelimit._errors import RegimeWarning, warn
from widelimit._types import Rows
from widelimit._wording import TRAIN, named

MIN_WIDTH_PER_SAMPLE = 10  # the least width/n at which a network counts as infinitely wide
UNIT_SCALE = (0.01, 100)  # the range of the features' mean square that counts as about 1
STANDARDIZE = named("standardized", spelt=", for example with Dataset.standardized()")


def check_width(layers: Layers, n: int, counts_readout: bool = False) -> None:
    """Warn if the network is too narrow for its infinite-width limit to hold on n samples.

    With `counts_readout`, a readout that trains alone has its real number of units.
    """
    widths, message = layers.widths or (), "This is the infinite-width curve"
    remedy = "Check it with " + TRAIN + ", or on a mixture or under a recipe use "
    remedy += named("method", "scale_model") + "."
    if counts_readout and layers.readout_only:
        widths, message = widths[:-1], "The hidden layers before the last count as infinitely wide"
        remedy = "To say so, give each of them a very large width."
    if widths and min(widths) < MIN_WIDTH_PER_SAMPLE * n:
        message += f", but width={min(widths)} is not far above n={n}. "
        warn(RegimeWarning, message + remedy, "width")


def check_scale(X: Rows | Described, remedy: str = STANDARDIZE) -> bool:
    """Return whether the features are near unit scale, and warn if they are not."""
    if isinstance(X, Described):
        power, remedy = max(X.mean_squares), ""
    else:
        values = X.data if is_sparse(X) else X
        power = float(np.vdot(values, values)) / (X.shape[0] * X.shape[1])
    if not UNIT_SCALE[0] <= power <= UNIT_SCALE[1]:
        warn(
            RegimeWarning,
            f"The features have a mean square of {power:.3g}, but the network is initialised for "
            "about 1. Rescale them" + remedy + ".",
            "X",
        )
        return False
    return True


def check_samples(layers: Layers, data: Dataset | Described) -> None:
    """Warn if the features are far from unit scale, or if a `Network` needs biases.

    Biases are checked only if the scale is fine, since a wrong scale may cause a poor fit too.
    """
    if isinstance(data, Described):
        check_scale(data)
    elif check_scale(data.X):
        check_bias(layers, data.X, data.y, classes=data.classes is not None)
