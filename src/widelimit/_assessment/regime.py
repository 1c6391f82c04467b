"""Warnings for questions that the theory does not fit. docs/methods.md lists the thresholds."""

from __future__ import annotations

import numpy as np

from widelimit._assessment.missing_bias import check_bias
from widelimit._checks import is_sparse
from widelimit._descriptions.dataset import Dataset
from widelimit._descriptions.described import Described
from widelimit._descriptions.layers import Layers
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._errors import RegimeWarning, warn
from widelimit._types import Rows
from widelimit._wording import TRAIN, named

MIN_FEATURES = 100  # the least p at which the large-p theory of the mixture is trusted
MAX_SNR_PER_FEATURE = 0.1  # and the largest snr/p
MIN_WIDTH_PER_SAMPLE = 10  # the least width/n at which a network counts as infinitely wide
UNIT_SCALE = (0.01, 100)  # the range of the features' mean square that counts as about 1
STANDARDIZE = named("standardized", spelt=", for example with Dataset.standardized()")


def check_mixture(mixture: GaussianMixture) -> None:
    """Warn if the mixture has too few features, or too strong a signal, for the large-p theory."""
    if mixture.p < MIN_FEATURES or mixture.snr > MAX_SNR_PER_FEATURE * mixture.p:
        warn(
            RegimeWarning,
            (
                f"This method assumes that p is at least {MIN_FEATURES} and far above snr, but "
                f"p={mixture.p} and snr={mixture.snr:g}. "
                + named("method", "kernel")
                + " is exact at any size."
            ),
            "method",
        )


def check_width(layers: Layers, n: int) -> None:
    """Warn if the network is too narrow for its infinite-width limit to hold on n samples."""
    if layers.widths and min(layers.widths) < MIN_WIDTH_PER_SAMPLE * n:
        warn(
            RegimeWarning,
            (
                f"This is the infinite-width curve, but width={min(layers.widths)} is not far "
                f"above n={n}. Check it with "
                + TRAIN
                + ", or on a mixture or under a recipe use "
                + named("method", "scale_model")
                + "."
            ),
            "width",
        )


def check_scale(X: Rows, remedy: str = STANDARDIZE) -> bool:
    """Return whether the features are near unit scale, and warn if they are not."""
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
    """Warn if a data set's features are far from unit scale, or if a `Network` needs biases.

    Biases are checked only if the scale is fine, since a wrong scale may cause a poor fit too.
    """
    if isinstance(data, Dataset) and check_scale(data.X):
        check_bias(layers, data.X, data.y, classes=data.classes is not None)
