"""Warning when a network fits poorly because it has no biases.

Without them a ReLU network has f(cx) = c·f(x), and a tanh network is odd. Whether that matters
depends on the data, so the network is tried with and without biases on a sample of the rows.
"""

from __future__ import annotations

import math
from contextlib import suppress

import numpy as np

from widelimit._backends import CPU
from widelimit._descriptions.layers import Layers
from widelimit._errors import RegimeWarning, WidelimitError, warn
from widelimit._runtime.memory import accounting
from widelimit._types import Array, Rows
from widelimit._wording import named

CENTRE_TARGETS = named("centre_target", spelt="subtract the targets' mean")

MIN_ROWS = 12  # with fewer rows, nothing is checked
MAX_ROWS = 160  # the size of the sample
TRIED_BIAS = 1.0  # the bias_std of the network that is tried in comparison
FIX = named("bias_std", TRIED_BIAS)
# The warning needs all three of these.
MIN_R2_GAIN = 0.25  # biases raise the leave-one-out R² by more than this
MIN_ERROR_RATIO = 1.4  # they divide the mean squared error by more than this
MIN_STANDARD_ERRORS = 3  # and the gain is more than this many standard errors
# If the targets' mean is more standard deviations than this from 0, it also advises centring them.
FAR_FROM_ZERO = 3


def _left_out_errors(layers: Layers, X: Rows, targets: Array) -> Array:
    """Return each row's squared leave-one-out error, under NTK regression at its best ridge."""
    from widelimit._kernels.exact import exact_kernels
    from widelimit._solvers.regression.left_out import least_errors

    with accounting(), CPU.running():
        pair = exact_kernels(layers, X, np.dtype(np.float32), CPU)
        return least_errors(pair.ntk, targets)


def check_bias(layers: Layers, X: Rows, targets: Array, *, classes: bool, fix: str = FIX) -> None:
    """Warn if the network has no biases, and would fit these rows clearly better with them.

    `fix` is the remedy that the warning gives. `classes` says that the targets encode classes, in
    which case centring them is never advised.
    """
    if layers.has_bias or (n := len(targets)) < MIN_ROWS:
        return
    rows = np.random.default_rng(0).choice(n, min(n, MAX_ROWS), replace=False)
    X, targets = X[rows], targets[rows].reshape(len(rows), -1)
    targets = targets / (np.abs(targets).max() or 1)
    variance = float(targets.var(axis=0).sum()) or 1e-4 * float(np.square(targets).mean())
    with suppress(WidelimitError):  # the caller's own work reports any error that affects it too
        without = _left_out_errors(layers, X, targets)
        if without.mean() > MIN_R2_GAIN * variance:
            biased = _left_out_errors(layers.with_bias(TRIED_BIAS), X, targets)
            off_centre = np.square(targets.mean(axis=0)).sum() > FAR_FROM_ZERO**2 * variance
            if off_centre and not classes:
                fix += ", and " + CENTRE_TARGETS
            _warn_if_biases_help(without / variance, biased / variance, fix)


def _warn_if_biases_help(without: Array, biased: Array, fix: str) -> None:
    """Compare the rows' errors without and with biases, in units of the targets' variance."""
    gains = without - biased
    clear = gains.mean() > MIN_STANDARD_ERRORS * gains.std() / math.sqrt(len(gains))
    if clear and gains.mean() > MIN_R2_GAIN and without.mean() > MIN_ERROR_RATIO * biased.mean():
        warn(
            RegimeWarning,
            f"The network has no biases, and that holds its fit back: on {len(gains)} of the rows, "
            f"the leave-one-out R² is {1 - without.mean():.2f}, against {1 - biased.mean():.2f} "
            "with them. Use " + fix + ".",
            "bias_std",
        )
