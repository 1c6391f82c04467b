"""Curves at every step and for every output, from one Krylov space."""

from __future__ import annotations

import math

import numpy as np

from widelimit._descriptions.curve import Curve
from widelimit._descriptions.schedule import Clock
from widelimit._errors import AccuracyWarning, warn
from widelimit._runtime.progress import progress
from widelimit._solvers.budget import share_memory
from widelimit._solvers.curves import Problem, measure
from widelimit._solvers.initial import InitialOutputs, draw_initial_outputs
from widelimit._solvers.krylov import Krylov
from widelimit._solvers.modes import Modes
from widelimit._types import Array

DEFAULT_RTOL = 1e-5
CHECKED_STEPS = 12
MAX_STDERR = 0.01  # of a curve's largest value
EFFORTS = (1, 4, 16)  # multiples of the number of probes, tried until that holds
TOP_RTOL = 1e-3  # of the largest eigenvalue, when it only gives max_lr


class SlowConvergence(Exception):
    """The basis has grown past the size at which the dense solver is faster."""


def _checked_steps(steps: Array) -> Array:
    """A few of the steps, evenly spread in their logarithm, with the last among them."""
    steps = np.unique(steps)
    finite = steps[(steps > 0) & (steps < np.inf)]
    if len(finite) <= CHECKED_STEPS:
        return steps
    places = np.searchsorted(finite, np.geomspace(finite[0], finite[-1], CHECKED_STEPS))
    return np.unique(np.r_[steps[0], finite[places.clip(max=len(finite) - 1)], steps[-1]])


def _error_estimate(
    problem: Problem, initial: InitialOutputs | None, old: Modes, new: Modes, clock: Clock
) -> float:
    """How far the curves moved between two bases, relative to their size.

    The training loss also counts the true residual that the basis cannot see. For the test loss,
    the change is bounded in a way that cannot cancel by chance.
    """
    k, n = problem.outputs, problem.source.n
    weights = np.r_[np.ones(k), [] if initial is None else k * initial.weights]
    columns = len(weights)
    targets = problem.test_targets
    if targets is not None and initial is not None:
        targets = np.hstack([targets, initial.columns[n:]])
    errors, sizes = np.zeros(2), np.zeros(2)
    steps = _checked_steps(clock.steps)
    for part, residuals, gains in new.chunks(clock, steps, columns):
        old_residuals, old_gains = old.filter(clock, steps[part])
        loss = np.square(residuals).T @ (np.square(new.coordinates[:, :columns]) @ weights)
        old_loss = np.square(old_residuals).T @ (np.square(old.coordinates[:, :columns]) @ weights)
        leaked = (
            np.square((new.leak * gains.T[:, None, :]) @ new.coordinates[:, :columns]).sum(axis=1)
            @ weights
        )
        error, size = [(np.abs(loss - old_loss) + leaked).max(), 0.0], [loss.max(), 0.0]
        if problem.source.m:
            learned = new.learned(gains, columns)
            change = learned - old.learned(old_gains, columns)
            if targets is None:  # the predictions themselves are wanted
                error[1], size[1] = np.abs(change).max(), np.abs(learned).max()
            else:
                misses = learned - targets[:, None, :]
                shifts = (2 * misses * change) @ weights
                moved = np.abs(shifts.sum(axis=0)) + np.linalg.norm(shifts, axis=0)
                error[1] = (moved + np.square(change).sum(axis=0) @ weights).max()
                size[1] = (np.square(misses).sum(axis=0) @ weights).max()
        errors, sizes = np.maximum(errors, error), np.maximum(sizes, size)
    # A curve that is asked for only where it has nearly vanished is judged against its start.
    sizes[0] = max(
        sizes[0], 1e-3 * float(np.square(new.coordinates[:, :columns]).sum(axis=0) @ weights)
    )
    return float((errors / np.where(sizes > 0, sizes, 1)).max())


def _blocks_until_check(problem: Problem, krylov: Krylov) -> int:
    """Checks cost an eigendecomposition each, so they are rarer when blocks are cheap beside it."""
    check_cost = 10 * krylov.dimension**3
    block_cost = 2 * problem.source.n**2 * max(krylov.block_size, 16)
    return max(
        2,
        math.ceil(
            krylov.iterations * (0.3 if check_cost > block_cost * krylov.iterations / 8 else 0.12)
        ),
    )


def converge(
    problem: Problem, initial: InitialOutputs | None, give_up_at: int | None = None
) -> Modes:
    """Grow the basis until the curves settle, it is exhausted, or memory runs out."""
    source, backend = problem.source, problem.source.backend
    if problem.rtol < source.entry_error:
        warn(
            AccuracyWarning,
            f"rtol={problem.rtol:g} is below the kernel's own error in {source.dtype}. Raise it.",
        )
    start = problem.start_vectors(initial)
    if initial is None:  # the labels alone might miss the top eigenvector, which sets max_lr
        start = np.column_stack([start, np.random.default_rng(0).standard_normal(source.n)])
    shares = share_memory(source, "ntk", start.shape[1])
    top_rtol = problem.rtol if problem.schedule.lr is None else max(TOP_RTOL, problem.rtol)
    with (
        source.operator("ntk", shares.operator_bytes) as apply,
        progress("Lanczos", None, "blocks") as advance,
    ):
        krylov = Krylov(apply, backend.asarray(start), backend)
        old, error = None, math.inf
        while True:
            for _ in range(_blocks_until_check(problem, krylov)):
                if (
                    krylov.block_size
                    and krylov.dimension + krylov.block_size <= shares.max_dimension
                ):
                    krylov.extend()
                    advance()
            values, vectors, coordinates, leak = krylov.ritz_pairs()
            modes = Modes(source, values, coordinates, krylov.extra_rows() @ vectors, leak)
            clock = modes.clock(problem.schedule, problem.outputs)
            if not krylov.block_size:
                return modes
            if old is not None:
                error = abs(1 - old.top / (modes.top or 1)) * problem.rtol / top_rtol
                if not clock.diverges:
                    error = max(error, _error_estimate(problem, initial, old, modes, clock))
            if error <= problem.rtol:
                return modes
            full = krylov.dimension + krylov.block_size > shares.max_dimension
            if give_up_at is not None and (full or krylov.dimension >= give_up_at):
                raise SlowConvergence
            if full:
                warn(
                    AccuracyWarning,
                    f"Lanczos filled its memory with an estimated error of {error:.1e}, above "
                    f"rtol={problem.rtol:g}. Raise config(memory=...), add a ridge, or use fewer "
                    "steps.",
                )
                return modes
            old = modes


def lanczos_curve(problem: Problem, method: str, give_up_at: int | None = None) -> Curve:
    rng = np.random.default_rng(problem.seed)
    for effort in EFFORTS:
        initial = (
            None
            if problem.schedule.subtract_init
            else draw_initial_outputs(problem.source, rng, effort)
        )
        modes = converge(problem, initial, give_up_at)
        clock = modes.checked_clock(problem.schedule, problem.outputs)
        curve = measure(problem, modes, clock, initial).curve(clock, method)
        worst = 0.0
        for name, errors in curve.stderr.items():
            largest = float(getattr(curve, name).max())
            errors[:] = np.hypot(errors, problem.rtol * largest)  # the basis's own error
            # An error rate near zero need not be known to a hundredth of itself.
            worst = max(
                worst, float(errors.max()) / (max(largest, 0.1 * (name == "test_error")) or 1)
            )
        if worst <= max(MAX_STDERR, 2 * problem.rtol):
            break
    return curve
