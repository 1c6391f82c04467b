"""Whether it is the lack of biases that holds a network's fit back.

Without them a ReLU network has f(cx) = c·f(x), and a tanh network is odd. Whether that matters
depends on the data, so both networks are tried on some of the rows.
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

FEWEST_ROWS, MOST_ROWS = 12, 160
TRIED_BIAS = 1.0
FIX = named("bias_std", TRIED_BIAS)
LEAST_GAIN = 0.25  # in R²
LEAST_RATIO = 1.4  # of the errors
LEAST_EVIDENCE = 3  # standard errors
FAR_FROM_ZERO = 3  # the targets' mean, in standard deviations


def _errors(layers: Layers, X: Rows, targets: Array) -> Array:
    from widelimit._kernels.exact import exact_kernels
    from widelimit._solvers.regression.left_out import least_errors

    with accounting(), CPU.running():
        pair = exact_kernels(layers, X, np.dtype(np.float32), CPU)
        return least_errors(pair.ntk, targets)


def check_bias(layers: Layers, X: Rows, targets: Array, *, classes: bool, fix: str = FIX) -> None:
    """Codes of `classes` cannot be centred, however unequal those are."""
    if layers.has_bias or (n := len(targets)) < FEWEST_ROWS:
        return
    rows = np.random.default_rng(0).choice(n, min(n, MOST_ROWS), replace=False)
    X, targets = X[rows], targets[rows].reshape(len(rows), -1)
    targets = targets / (np.abs(targets).max() or 1)
    variance = float(targets.var(axis=0).sum()) or 1e-4 * float(np.square(targets).mean())
    with suppress(WidelimitError):  # the work itself reports that, if it has the same fault
        without = _errors(layers, X, targets)
        if without.mean() > LEAST_GAIN * variance:
            biased = _errors(layers.with_bias(TRIED_BIAS), X, targets)
            offset = np.square(targets.mean(axis=0)).sum() > FAR_FROM_ZERO**2 * variance
            _judge(
                without / variance,
                biased / variance,
                fix + (", and " + CENTRE_TARGETS if offset and not classes else ""),
            )


def _judge(without: Array, biased: Array, fix: str) -> None:
    gains = without - biased
    clear = gains.mean() > LEAST_EVIDENCE * gains.std() / math.sqrt(len(gains))
    if clear and gains.mean() > LEAST_GAIN and without.mean() > LEAST_RATIO * biased.mean():
        warn(
            RegimeWarning,
            f"The network has no biases, and that holds its fit back: on {len(gains)} of the rows, "
            f"the leave-one-out R² is {1 - without.mean():.2f}, against {1 - biased.mean():.2f} "
            "with them. Use " + fix + ".",
            "bias_std",
        )
