"""Whether float32 kernels are good enough. Nearly parallel rows lose half of their digits."""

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

FLOAT32_RTOL = 1e-4  # unless another is asked for
SAMPLED_ROWS = 64
# Training spreads the sampled errors. These cover the most that it did on 2 to 784 features.
LOSS_MARGIN, PREDICTION_MARGIN = 3, 10
SINGLE = np.finfo(np.float32)


def float32_serves(problem: Problem, modes: Modes, clock: Clock) -> bool:
    """For probes, which need a hundredth: whether training magnifies no rounding to that."""
    diagonals = problem.ntk.diagonal(), problem.whole_ck.diagonal()
    if not all(1e-20 < each.max() < 1e20 for each in diagonals):
        return False
    noise = 8 * float(SINGLE.eps) * math.sqrt(diagonals[0].max() * diagonals[0].sum())
    return bool(noise * np.abs(modes.last_gains(clock)).max() < 1e-2)


class Errors(NamedTuple):
    """Of the outputs: root mean squares over the training and the test rows, and the largest."""

    in_training: float
    on_new: float
    largest: float


def _output_errors(problem: Problem, weights: Array) -> Errors:
    """‖(Θ in float32 − Θ in float64)·weights‖, from a sample of the rows."""
    kernel, backend, n = problem.ntk, problem.backend, problem.n
    # The rows that training leans on most are those with close neighbours, and the most at risk.
    heavy = np.argsort(-np.square(weights).sum(axis=1))[: min(SAMPLED_ROWS, n // 2)]
    others = np.setdiff1d(np.arange(n), heavy)
    own = np.r_[heavy, others[:: -(-len(others) // SAMPLED_ROWS)]]
    rows = backend.host(backend.xp.take(kernel.samples.parts[OWN], backend.asarray(own), axis=0))
    if problem.X_test is not None:
        rows = np.vstack([rows, problem.X_test[:: -(-problem.m // SAMPLED_ROWS)]])
    squares = np.square(kernel.rounding(rows, own, weights)).sum(axis=1)
    of_heavy, of_others, of_new = np.split(squares, [len(heavy), len(own)])
    in_training = (of_heavy.sum() + len(others) * of_others.mean()) / n
    on_new = math.sqrt(of_new.sum() / max(len(of_new), 1))
    return Errors(math.sqrt(in_training), on_new, math.sqrt(squares.max()))


def _leverage(modes: Modes, gains: Array) -> float:
    """How much Θ*g(Θ) magnifies noise on the training rows, as a root mean square, or 1."""
    if not modes.test_rows:
        return 1.0
    backend = modes.backend
    rows = modes.test_map[:: -(-modes.test_rows // 512)] * backend.asarray(gains)
    return max(1.0, math.sqrt(float(backend.xp.square(rows).sum()) / len(rows)))


def _loss_error(
    problem: Problem, curves: dict[str, Array], last: int, errors: Errors, leverage: float
) -> float:
    """As a share of its curve's largest value. Training rows' errors add up; new ones cancel."""
    on_new = leverage * errors.in_training + 2 * errors.on_new / math.sqrt(problem.m or 1)
    start = float(np.square(problem.targets).sum()) / (2 * problem.n)
    worst = 0.0
    for part, shift in ("train", errors.in_training), ("test", on_new):
        if f"{part}_labels" in curves:
            losses = curves[f"{part}_labels"] + curves.get(f"{part}_init", 0)
            error = shift * (math.sqrt(2 * losses[last]) + shift)
            if part == "test" and "test_init" in curves:  # the CK's rounding is magnified twice
                error += problem.outputs * SINGLE.eps * problem.ck.diagonal().max() * leverage**2
            worst = max(worst, float(error) / (max(float(losses.max()), 1e-3 * start) or 1.0))
    return LOSS_MARGIN * worst


def check_rounding(
    problem: Problem, modes: Modes, clock: Clock, curves: dict[str, Array] | None
) -> None:
    """Warn if the kernel's rounding moves the `curves`, or without them the predictions."""
    if problem.ntk.dtype != np.float32:
        return
    gains = modes.last_gains(clock)
    errors, leverage = _output_errors(problem, modes.dual_weights(gains)), _leverage(modes, gains)
    errors = Errors(errors.in_training + modes.left_out(clock) / leverage, *errors[1:])
    if curves is None:
        largest = max(errors.largest, leverage * errors.in_training)
        error = PREDICTION_MARGIN * largest / (float(np.abs(problem.targets).max()) or 1.0)
    else:
        error = _loss_error(problem, curves, int(clock.steps.argmax()), errors, leverage)
    if error > (rtol := problem.wanted_rtol or FLOAT32_RTOL):
        warn(
            AccuracyWarning,
            f"Rounding the kernel to float32 may move the result by {error:.0e} of its largest "
            f"value, above rtol={rtol:g}. Nearly parallel rows lose the most. Use "
            + named("dtype", "float64")
            + ", a larger ridge, or fewer steps.",
            "dtype",
        )
