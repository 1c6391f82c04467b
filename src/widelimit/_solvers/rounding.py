"""Checks of whether float32 kernels are accurate enough.

Entries between nearly parallel rows lose half of their digits, and training magnifies the error.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from widelimit._descriptions.descent import Clock
from widelimit._errors import AccuracyWarning, warn
from widelimit._kernels.kernel import OWN
from widelimit._solvers.modes import Modes
from widelimit._solvers.problem import Problem
from widelimit._types import Array
from widelimit._wording import named

FLOAT32_RTOL = 1e-4  # the relative error that draws a warning, unless the caller gives an rtol
SAMPLED_ROWS = 64  # the most rows of each kind that are computed again in float64
# Safety factors on the estimated errors, since training spreads the errors that are sampled. They
# cover the worst cases measured on data with 2 to 784 features.
LOSS_MARGIN, PREDICTION_MARGIN = 3, 10
FLOAT32 = np.finfo(np.float32)


class OutputErrors(NamedTuple):
    """The errors that rounding the kernel causes in the outputs."""

    train_rms: float  # the root mean square over the training rows
    test_rms: float  # the same over the test rows
    largest: float  # on any row that was sampled


def _output_errors(problem: Problem, weights: Array) -> OutputErrors:
    """Estimate (Θ in float32 − Θ in float64)·weights, from a sample of the rows."""
    kernel, backend, n = problem.ntk, problem.backend, problem.n
    # The rows with the largest dual weights have close neighbours, so they are the most at risk.
    # They are all taken, and the others are sampled.
    heavy = np.argsort(-np.square(weights).sum(axis=1))[: min(SAMPLED_ROWS, n // 2)]
    others = np.setdiff1d(np.arange(n), heavy)
    own = np.r_[heavy, others[:: -(-len(others) // SAMPLED_ROWS)]]
    rows = backend.host(backend.xp.take(kernel.samples.parts[OWN], backend.asarray(own), axis=0))
    if problem.X_test is not None:
        rows = np.vstack([rows, problem.X_test[:: -(-problem.m // SAMPLED_ROWS)]])
    squares = np.square(kernel.rounding_errors(rows, own, weights)).sum(axis=1)
    of_heavy, of_others, of_new = np.split(squares, [len(heavy), len(own)])
    train_rms = (of_heavy.sum() + len(others) * of_others.mean()) / n
    test_rms = math.sqrt(of_new.sum() / max(len(of_new), 1))
    return OutputErrors(math.sqrt(train_rms), test_rms, math.sqrt(squares.max()))


def _amplification(modes: Modes, gains: Array) -> float:
    """The factor, at least 1, by which Θ*g(Θ) magnifies noise on the training rows.

    It is a root mean square over a sample of the test rows.
    """
    if not modes.test_rows:
        return 1.0
    backend = modes.backend
    rows = modes.test_map[:: -(-modes.test_rows // 512)] * backend.asarray(gains)
    return max(1.0, math.sqrt(float(backend.xp.square(rows).sum()) / len(rows)))


def _loss_error(
    problem: Problem,
    curves: dict[str, Array],
    last: int,
    errors: OutputErrors,
    amplification: float,
) -> float:
    """The worse of the two losses' errors at the step `last`, as a share of its largest value.

    The training rows' errors are taken to add up, and the test rows' own errors to average out.
    """
    test_shift = amplification * errors.train_rms + 2 * errors.test_rms / math.sqrt(problem.m or 1)
    start = float(np.square(problem.targets).sum()) / (2 * problem.n)
    worst = 0.0
    for part, shift in ("train", errors.train_rms), ("test", test_shift):
        if f"{part}_labels" in curves:
            losses = curves[f"{part}_labels"] + curves.get(f"{part}_init", 0)
            error = shift * (math.sqrt(2 * losses[last]) + shift)
            if part == "test" and "test_init" in curves:  # the CK's rounding is magnified twice
                error += (
                    problem.outputs * FLOAT32.eps * problem.ck.diagonal().max() * amplification**2
                )
            worst = max(worst, float(error) / (max(float(losses.max()), 1e-3 * start) or 1.0))
    return LOSS_MARGIN * worst


def check_rounding(
    problem: Problem, modes: Modes, clock: Clock, curves: dict[str, Array] | None
) -> None:
    """Warn if the kernel's rounding moves the `curves`, or without them the predictions."""
    if problem.ntk.dtype != np.float32:
        return
    gains = modes.last_gains(clock)
    errors = _output_errors(problem, modes.dual_weights(gains))
    amplification = _amplification(modes, gains)
    errors = OutputErrors(
        errors.train_rms + modes.dropped_contribution(clock) / amplification, *errors[1:]
    )
    if curves is None:
        largest = max(errors.largest, amplification * errors.train_rms)
        error = PREDICTION_MARGIN * largest / (float(np.abs(problem.targets).max()) or 1.0)
    else:
        error = _loss_error(problem, curves, int(clock.steps.argmax()), errors, amplification)
    if error > (rtol := problem.wanted_rtol or FLOAT32_RTOL):
        warn(
            AccuracyWarning,
            f"Rounding the kernel to float32 may move the result by {error:.0e} of its largest "
            f"value, above rtol={rtol:g}. Nearly parallel rows lose the most. Use "
            + named("dtype", "float64")
            + ", a larger ridge, or fewer steps.",
            "dtype",
        )
