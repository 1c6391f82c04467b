"""Growing a Krylov space until the curves that it gives have settled."""

from __future__ import annotations

import functools
import math
from collections import deque
from typing import NamedTuple

import numpy as np

from widelimit._descriptions.descent import Clock
from widelimit._kernels.kernel import Kernel
from widelimit._solvers.budget import KrylovBudget
from widelimit._solvers.krylov import Krylov, RitzPairs
from widelimit._solvers.modes import Modes, slices
from widelimit._solvers.problem import Problem
from widelimit._solvers.spectral import grow, ritz_modes, warn_of_full_memory
from widelimit._types import Array, DeviceArray

CHECKED_STEPS = 12
TOP_RTOL = 1e-3  # of the largest eigenvalue, when it only gives max_lr
NOISE_SHARE = 0.5  # of the probes' standard error, that their last change may be
# Runs that beat the dense solver have, at these shares of n in dimension, at most these errors.
# By the first, Lanczos has taken about a sixth of that solver's time.
MILESTONES = (1 / 20, 0.3), (1 / 8, 0.02), (1 / 2, 0.0)


class SlowConvergence(Exception):
    """The dense solver would be done sooner."""


class MonitoredLoss(NamedTuple):
    """A loss Σ weight·‖what is left of a start vector‖², on the training and on the test rows.

    Attributes:
        cross: Θ* for the test rows.
        targets: The start vectors on those, or None if the predictions themselves are wanted.
        labels: How many of the first start vectors are labels, from which the clock is set.
        probes: How many of the last are random probes, if their noise may loosen the tolerance.
        clock: The clock, if that is settled already.
    """

    cross: Kernel | None
    targets: Array | None
    weights: Array
    labels: int
    probes: int = 0
    clock: Clock | None = None

    def noise(self, losses: Array) -> Array:
        """The standard error of the weighted sum of `losses`, of shape (steps, columns)."""
        if not self.probes:
            return np.zeros(len(losses))
        shares = (losses * self.weights)[:, -self.probes :]
        result: Array = shares.std(axis=1, ddof=1) * math.sqrt(self.probes)
        return result


def _checked_steps(steps: Array) -> Array:
    """A few of the steps, evenly spread in their logarithm, with the last among them."""
    steps = np.unique(steps)
    finite = steps[(steps > 0) & (steps < np.inf)]
    if len(finite) <= CHECKED_STEPS:
        return steps
    places = np.searchsorted(finite, np.geomspace(finite[0], finite[-1], CHECKED_STEPS))
    return np.unique(np.r_[steps[0], finite[places.clip(max=len(finite) - 1)], steps[-1]])


def _training_error(
    monitored: MonitoredLoss, old: Modes, new: Modes, clock: Clock, steps: Array
) -> float:
    """How far the loss moved between two bases, and the residual that the new one cannot see."""
    (residuals, gains), weights = new.filter(clock, steps), monitored.weights
    losses = np.square(residuals).T @ np.square(new.coordinates)
    before = np.square(old.filter(clock, steps)[0]).T @ (np.square(old.coordinates) @ weights)
    errors = np.abs(losses @ weights - before)
    if monitored.labels:  # a guard against modes not yet seen, of which random probes miss none
        leaks = (np.square((new.leak * each) @ new.coordinates).sum(axis=0) for each in gains.T)
        errors += [leak @ weights for leak in leaks]
    # A curve that is asked for only where it has nearly vanished is judged against its start.
    size = max((losses @ weights).max(), 1e-3 * np.square(new.coordinates).sum(axis=0) @ weights)
    return float((errors - NOISE_SHARE * monitored.noise(losses)).max() / (size or 1))


def _test_error(
    monitored: MonitoredLoss, old: Modes, new: Modes, clock: Clock, steps: Array
) -> float:
    """The same for the test loss, with its change bounded in a way that cannot cancel by chance."""
    backend, xp = new.backend, new.backend.xp
    gains, old_gains = (backend.asarray(each.filter(clock, steps)[1]) for each in (new, old))
    weights = backend.asarray(monitored.weights)
    targets = None if monitored.targets is None else backend.asarray(monitored.targets)[:, None, :]
    errors, sizes = [], []
    for part in slices(len(steps), len(weights) * max(new.test_rows, len(gains))):
        learned = new.learned(gains[:, part])
        change = learned - old.learned(old_gains[:, part])
        if targets is None:
            errors.append(abs(change).max(axis=0).max(axis=1))
            sizes.append(abs(learned).max(axis=0))
            continue
        misses = learned - targets
        shifts = (2 * misses * change) @ weights
        moved = abs(shifts.sum(axis=0)) + xp.sqrt(xp.square(shifts).sum(axis=0))
        errors.append(moved + xp.square(change).sum(axis=0) @ weights)
        sizes.append(xp.square(misses).sum(axis=0))
    error, size = backend.fetch(xp.concatenate(errors), xp.concatenate(sizes))
    largest = size.max() if targets is None else (size @ monitored.weights).max()
    return float((error - NOISE_SHARE * monitored.noise(size)).max() / (largest or 1))


class Images:
    """Θ*Q, for as much of the basis as has been asked for."""

    def __init__(self, krylov: Krylov, cross: Kernel) -> None:
        self._krylov, self._cross = krylov, cross
        self._images = krylov.backend.xp.zeros((len(cross), 0), np.float64)

    def times(self, vectors: DeviceArray) -> DeviceArray:
        if len(vectors) > (known := self._images.shape[1]):
            new = map(self._cross.matmul, self._krylov.vectors_from(known))
            self._images = self._krylov.backend.xp.concatenate([self._images, *new], axis=1)
        return self._images[:, : len(vectors)] @ vectors


class Iteration:
    """A Krylov space of the prepared `kernel`, which grows as far as each group of test rows needs.

    Raises:
        SlowConvergence: If it is `impatient`, and not worth going on with.
    """

    def __init__(
        self, problem: Problem, kernel: Kernel, start: Array, budget: KrylovBudget, impatient: bool
    ) -> None:
        self._problem, self._budget = problem, budget
        self._impatient = impatient
        self.krylov = Krylov(kernel, start)
        self._pairs: deque[RitzPairs] = deque(maxlen=2)
        self._error = math.inf

    def modes(self, monitored: MonitoredLoss) -> Modes:
        krylov, budget, self._monitored = self.krylov, self._budget, monitored
        self._images = None if monitored.cross is None else Images(krylov, monitored.cross)
        self._modes = deque(map(self._modes_of, self._pairs), maxlen=2)
        settled = bool(self._pairs) and self._is_good()
        if not (settled or grow(krylov, self, budget.max_dimension, "Lanczos", budget.make_for)):
            if self._impatient:
                raise SlowConvergence
            warn_of_full_memory(self._error, self._problem.rtol, "add a ridge, or use fewer steps")
        found, self._images = self._modes.pop(), None
        self._modes.clear()
        return found

    def _modes_of(self, pairs: RitzPairs) -> Modes:
        coordinates, images = pairs.coordinates[:, : len(self._monitored.weights)], self._images
        modes = ritz_modes(self.krylov, pairs).of(coordinates)
        if images is None or self._monitored.cross is None:
            return modes
        test_map = functools.cache(functools.partial(images.times, pairs.vectors))
        return modes.seen_from(len(self._monitored.cross), test_map)

    def blocks_until_check(self, krylov: Krylov) -> int:
        """Checks cost an eigendecomposition each, so they are rarer when blocks are cheap."""
        check_cost = 10 * krylov.dimension**3
        block_cost = 2 * self._problem.n**2 * max(krylov.block_size, 16)
        growth = 0.3 if check_cost > block_cost * krylov.iterations / 8 else 0.12
        return max(2, math.ceil(krylov.iterations * growth))

    def _is_good(self) -> bool:
        problem, monitored, (*older, new) = self._problem, self._monitored, self._modes
        if not (self.krylov.block_size and older):
            return not self.krylov.block_size
        old, clock, self._error = older[0], monitored.clock, 0.0
        if clock is None:
            clock = new.of(new.coordinates[:, : monitored.labels]).clock(problem.descent)
            top_rtol = problem.rtol if problem.descent.lr is None else max(TOP_RTOL, problem.rtol)
            self._error = abs(1 - old.top / (new.top or 1)) * problem.rtol / top_rtol
        steps = _checked_steps(clock.steps)
        if not clock.diverges:
            self._error = max(self._error, _training_error(monitored, old, new, clock, steps))
            if self._error <= problem.rtol and monitored.cross is not None:  # which costs far more
                self._error = max(self._error, _test_error(monitored, old, new, clock, steps))
        return self._error <= problem.rtol

    def _is_behind(self) -> bool:
        share, early = self.krylov.dimension / self._problem.n, self.krylov.iterations < 10
        milestones = MILESTONES[-1:] if early else MILESTONES
        return any(share >= reached and self._error > most for reached, most in milestones)

    def settled(self, krylov: Krylov, pairs: RitzPairs) -> bool:
        self._pairs.append(pairs)
        self._modes.append(self._modes_of(pairs))
        if self._is_good():
            return True
        if self._impatient and self._is_behind():
            raise SlowConvergence
        return False
