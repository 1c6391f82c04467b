"""Curves at every step and for every output, from one Krylov space."""

from __future__ import annotations

import math

import numpy as np

from widelimit._descriptions.curve import Curve
from widelimit._descriptions.schedule import Clock
from widelimit._errors import AccuracyWarning, warn
from widelimit._solvers.budget import ready_for_lanczos
from widelimit._solvers.curves import measure, start_vectors
from widelimit._solvers.initial import InitialOutputs, draw_initial_outputs
from widelimit._solvers.krylov import Krylov, RitzPairs
from widelimit._solvers.modes import Modes
from widelimit._solvers.problem import Problem
from widelimit._solvers.spectral import grow
from widelimit._types import Array, DeviceArray
from widelimit._wording import MEMORY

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
    k, n = problem.outputs, problem.n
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
        if problem.m:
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


class _Filter:
    """The modes behind the problem's curves, as a `SpectralFunction`."""

    modes: Modes

    def __init__(
        self, problem: Problem, initial: InitialOutputs | None, give_up_at: int | None
    ) -> None:
        self._problem, self._initial, self._give_up_at = problem, initial, give_up_at
        self._old: Modes | None = None
        self._images = problem.backend.xp.zeros((problem.m, 0), np.float64)  # Θ*Q
        self.error = math.inf

    def blocks_until_check(self, krylov: Krylov) -> int:
        """Checks cost an eigendecomposition each, so they are rarer when blocks are cheap."""
        check_cost = 10 * krylov.dimension**3
        block_cost = 2 * self._problem.n**2 * max(krylov.block_size, 16)
        growth = 0.3 if check_cost > block_cost * krylov.iterations / 8 else 0.12
        return max(2, math.ceil(krylov.iterations * growth))

    def _test_map(self, krylov: Krylov, pairs: RitzPairs) -> DeviceArray:
        xp, cross = self._problem.backend.xp, self._problem.cross
        if cross is None:
            return xp.zeros((0, krylov.dimension), np.float64)
        new = map(cross.matmul, krylov.vectors_from(self._images.shape[1]))
        self._images = xp.concatenate([self._images, *new], axis=1)
        return self._images @ pairs.vectors

    def settled(self, krylov: Krylov, pairs: RitzPairs) -> bool:
        problem, old, test_map = self._problem, self._old, self._test_map(krylov, pairs)
        modes = Modes(problem.ntk, pairs.values, pairs.coordinates, test_map, pairs.leak)
        self.modes = self._old = modes
        clock = modes.clock(problem.schedule, problem.outputs)
        if not krylov.block_size:
            return True
        if old is not None:
            top_rtol = problem.rtol if problem.schedule.lr is None else max(TOP_RTOL, problem.rtol)
            self.error = abs(1 - old.top / (modes.top or 1)) * problem.rtol / top_rtol
            if not clock.diverges:
                moved = _error_estimate(problem, self._initial, old, modes, clock)
                self.error = max(self.error, moved)
        if self.error <= problem.rtol:
            return True
        if self._give_up_at is not None and krylov.dimension >= self._give_up_at:
            raise SlowConvergence
        return False


def converge(
    problem: Problem, initial: InitialOutputs | None, give_up_at: int | None = None
) -> Modes:
    """Grow the basis until the curves settle, it is exhausted, or memory runs out."""
    ntk = problem.ntk
    if problem.rtol < ntk.entry_error:
        warn(
            AccuracyWarning,
            f"rtol={problem.rtol:g} is below the kernel's own error in {ntk.dtype}. Raise it.",
            "rtol",
        )
    start = start_vectors(problem, initial)
    if initial is None:  # the labels alone might miss the top eigenvector, which sets max_lr
        start = np.column_stack([start, np.random.default_rng(0).standard_normal(problem.n)])
    curves = _Filter(problem, initial, give_up_at)
    with ready_for_lanczos(ntk, start.shape[1], problem.cross) as max_dimension:
        if grow(Krylov(ntk, ntk.backend.asarray(start)), curves, max_dimension, "Lanczos"):
            return curves.modes
    if give_up_at is not None:
        raise SlowConvergence
    warn(
        AccuracyWarning,
        (
            f"Lanczos filled its memory with an estimated error of {curves.error:.1e}, "
            f"above rtol={problem.rtol:g}. Raise " + MEMORY + ", add a ridge, or use fewer steps."
        ),
        "memory",
    )
    return curves.modes


def lanczos_curve(problem: Problem, method: str, give_up_at: int | None = None) -> Curve:
    rng = np.random.default_rng(problem.seed)
    for effort in EFFORTS:
        initial = (
            None
            if problem.schedule.subtract_init
            else draw_initial_outputs(problem.whole_ck, rng, effort)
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
