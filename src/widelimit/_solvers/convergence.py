"""Growing a Krylov space until the curves that it gives have settled."""

from __future__ import annotations

import functools
import math
from collections import deque
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from widelimit._descriptions.descent import Clock
from widelimit._kernels.kernel import Kernel
from widelimit._runtime import log
from widelimit._solvers.budget import KrylovBudget, is_large_with_room
from widelimit._solvers.davidson import MOST_DIMENSIONS, Davidson
from widelimit._solvers.krylov import Krylov, RitzPairs, Subspace
from widelimit._solvers.modes import Modes, SlowConvergence, slices
from widelimit._solvers.neighbours import Neighbours
from widelimit._solvers.problem import Problem
from widelimit._solvers.spectral import grow, report_full_memory, ritz_modes
from widelimit._types import Array, DeviceArray

CHECKED_STEPS = 12  # about how many steps of a curve are checked for convergence
# Davidson's method takes over from this many blocks on, if the error is still this many times the
# tolerance, for up to this many outputs. Its error is less smooth in time, so it checks more steps.
DAVIDSON_FROM, FAR_OFF, MOST_COLUMNS, DAVIDSON_STEPS = 20, 500, 2, 80
TOP_RTOL = 1e-3  # the tolerance of the largest eigenvalue, when it gives max_lr but not lr
NOISE_SHARE = 0.5  # between two checks, a loss may also move by this share of its standard error
# Pairs of (dimension/n, estimated error). A run whose error is still higher at that dimension is
# unlikely to beat the dense solver. By the first, Lanczos has taken about a sixth of that solver's
# time.
MILESTONES = (1 / 20, 0.3), (1 / 8, 0.02), (1 / 2, 0.0)


class _OtherSpace(Exception):
    """An `Iteration` should go on in its other space."""


class MonitoredLoss(NamedTuple):
    """The loss by which convergence is judged, on the training and on the test rows.

    Each start vector is taken as a target, and the loss is the weighted sum of their squared
    errors.

    Attributes:
        cross: Θ* for the test rows.
        targets: The start vectors' values on the test rows, or None to judge the predictions.
        weights: One for each start vector.
        labels: How many of the first start vectors are labels, from which the clock is set.
        probes: How many of the last are random probes, whose noise may loosen the tolerance.
        clock: The clock, if it is already fixed.
    """

    cross: Kernel | None
    targets: Array | None
    weights: Array
    labels: int
    probes: int = 0
    clock: Clock | None = None

    def standard_error(self, losses: Array) -> Array:
        """The standard error of the weighted sum of `losses`, of shape (steps, columns)."""
        if not self.probes:
            return np.zeros(len(losses))
        shares = (losses * self.weights)[:, -self.probes :]
        result: Array = shares.std(axis=1, ddof=1) * math.sqrt(self.probes)
        return result


def _checked_steps(steps: Array, count: int) -> Array:
    """A few of the steps, evenly spread in their logarithm, with the last among them."""
    steps = np.unique(steps)
    finite = steps[(steps > 0) & (steps < np.inf)]
    if len(finite) <= count:
        return steps
    places = np.searchsorted(finite, np.geomspace(finite[0], finite[-1], count))
    return np.unique(np.r_[steps[0], finite[places.clip(max=len(finite) - 1)], steps[-1]])


def _training_loss_error(
    monitored: MonitoredLoss, old: Modes, new: Modes, clock: Clock, steps: Array
) -> float:
    """Estimate the training loss's relative error, at the worst of the steps.

    It is the change from the `old` basis to the `new`, plus the squared residual that lies outside
    the new one.
    """
    (residuals, gains), weights = new.filter(clock, steps), monitored.weights
    losses = np.square(residuals).T @ np.square(new.coordinates)
    before = np.square(old.filter(clock, steps)[0]).T @ (np.square(old.coordinates) @ weights)
    errors = np.abs(losses @ weights - before)
    # The residual guards against modes that the basis has not found yet. Random probes have a
    # component along every mode, so they need no such guard.
    if monitored.labels:
        outside = (
            np.square((new.ritz_residuals * each) @ new.coordinates).sum(axis=0) for each in gains.T
        )
        errors += [squares @ weights for squares in outside]
    # A curve that is asked for only where it has nearly vanished is judged against its start.
    size = max((losses @ weights).max(), 1e-3 * np.square(new.coordinates).sum(axis=0) @ weights)
    return float((errors - NOISE_SHARE * monitored.standard_error(losses)).max() / (size or 1))


def _test_loss_error(
    monitored: MonitoredLoss, old: Modes, new: Modes, clock: Clock, steps: Array
) -> float:
    """Estimate the test loss's relative error, or without targets that of the predictions.

    It is the change from the `old` basis to the `new`. The rows' changes are also added in
    quadrature, so that they cannot cancel by chance.
    """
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
    return float((error - NOISE_SHARE * monitored.standard_error(size)).max() / (largest or 1))


class CrossTimesBasis:
    """The product Θ*Q of the test kernel and the Krylov basis, extended as the basis grows."""

    def __init__(self, krylov: Subspace, cross: Kernel) -> None:
        self._krylov, self._cross = krylov, cross
        self._product = krylov.backend.xp.zeros((len(cross), 0), np.float64)

    def times(self, vectors: DeviceArray) -> DeviceArray:
        """Θ*Q @ vectors, over as many of the first columns of Q as `vectors` has rows."""
        if len(vectors) > (known := self._product.shape[1]):
            new = map(self._cross.matmul, self._krylov.vectors_from(known))
            self._product = self._krylov.backend.xp.concatenate([self._product, *new], axis=1)
        return self._product[:, : len(vectors)] @ vectors


class Iteration:
    """A Krylov space of the prepared `kernel`, which grows as far as each group of test rows needs.

    It is the `SpectralFunction` that it passes to `grow`, and compares the last two checks.

    Raises:
        SlowConvergence: If it `may_give_up`, and converges slowly or fills its memory.
    """

    def __init__(
        self,
        problem: Problem,
        kernel: Kernel,
        start: Array,
        budget: KrylovBudget,
        may_give_up: bool,
    ) -> None:
        self._problem, self._budget = problem, budget
        self._may_give_up = may_give_up
        self._krylov = Krylov(kernel, start)
        self.space: Subspace = self._krylov
        self._may_precondition = is_large_with_room(kernel)
        self._pairs: deque[RitzPairs] = deque(maxlen=2)
        self._modes: deque[Modes] = deque(maxlen=2)
        self._cross_basis: CrossTimesBasis | None = None
        self._error = self._earlier_error = math.inf

    def modes(self, monitored: MonitoredLoss) -> Modes:
        """Grow the space until the `monitored` loss has converged, and return its modes."""
        self._monitored = monitored
        self._watch(self.space)
        if not ((bool(self._pairs) and self._has_converged()) or self._grow()):
            if self._may_give_up:
                raise SlowConvergence
            report_full_memory(self._error, self._problem.rtol, "add a ridge, or use fewer steps")
        found, self._cross_basis = self._modes.pop(), None
        self._modes.clear()
        return found

    def _watch(self, space: Subspace) -> None:
        if space is not self.space:
            self._pairs.clear()
        cross, self.space = self._monitored.cross, space
        self._cross_basis = None if cross is None else CrossTimesBasis(space, cross)
        self._modes = deque(map(self._modes_of, self._pairs), maxlen=2)

    def _grow(self) -> bool:
        """Return whether it settled. Where Davidson's method does not, Lanczos takes over again."""
        budget, krylov = self._budget, self._krylov
        if self.space is krylov:
            with suppress(_OtherSpace):
                return grow(krylov, self, budget.max_dimension, "Lanczos", budget.make_room_for)
            log.info("Lanczos converges slowly here, so near neighbours precondition it")
            store, self._may_precondition = krylov.kernel.whole_store(), False
            assert store
            neighbours = Neighbours(store, krylov.kernel.diagonal())
            self._watch(Davidson(krylov, neighbours, self._monitored.labels))
        with suppress(_OtherSpace):
            if grow(self.space, self, MOST_DIMENSIONS, "Davidson"):
                return True
        self._watch(krylov)
        return self._grow()

    def _modes_of(self, pairs: RitzPairs) -> Modes:
        coordinates, cross_basis = (
            pairs.coordinates[:, : len(self._monitored.weights)],
            self._cross_basis,
        )
        modes = ritz_modes(self.space, pairs).with_coordinates(coordinates)
        if cross_basis is None or self._monitored.cross is None:
            return modes
        test_map = functools.cache(functools.partial(cross_basis.times, pairs.vectors))
        return modes.with_test_rows(len(self._monitored.cross), test_map)

    def blocks_until_check(self, krylov: Subspace) -> int:
        """How many blocks to add next: more when they are cheap beside a check's `eigh`."""
        if isinstance(krylov, Davidson):
            krylov.aim_at(*self._aim)
            return 3
        check_cost = 10 * krylov.dimension**3
        block_cost = 2 * self._problem.n**2 * max(krylov.block_size, 16)
        growth = 0.3 if check_cost > block_cost * krylov.iterations / 8 else 0.12
        return max(2, math.ceil(krylov.iterations * growth))

    def _has_converged(self) -> bool:
        """Update the estimated error, and say whether it is within the tolerance."""
        problem, monitored, (*older, new) = self._problem, self._monitored, self._modes
        if not (self.space.block_size and older):
            return not self.space.block_size
        old, clock, self._error = older[0], monitored.clock, 0.0
        if clock is None:
            clock = new.with_coordinates(new.coordinates[:, : monitored.labels]).clock(
                problem.descent
            )
            top_rtol = problem.rtol if problem.descent.lr is None else max(TOP_RTOL, problem.rtol)
            self._error = abs(1 - old.top / (new.top or 1)) * problem.rtol / top_rtol
        count = CHECKED_STEPS if self.space is self._krylov else DAVIDSON_STEPS
        steps = _checked_steps(clock.steps, count)
        self._aim = clock, _checked_steps(clock.steps, DAVIDSON_STEPS)
        if self.space is not self._krylov and not new.resolves(clock):
            return False  # the eigenvalue of repeated rows may still be on its way to zero
        if not clock.diverges:
            self._error = max(self._error, _training_loss_error(monitored, old, new, clock, steps))
            # The test rows cost far more to check, so they wait for the training loss.
            if self._error <= problem.rtol and monitored.cross is not None:
                self._error = max(self._error, _test_loss_error(monitored, old, new, clock, steps))
        return self._error <= problem.rtol

    def _is_behind(self) -> bool:
        """Whether the error has missed a milestone. Before ten blocks, only the last counts."""
        share, early = self.space.dimension / self._problem.n, self.space.iterations < 10
        milestones = MILESTONES[-1:] if early else MILESTONES
        # An error that falls quickly is judged by where it will be two checks later.
        error = self._error
        if error < self._earlier_error < math.inf:
            error *= (error / self._earlier_error) ** 2
        return any(share >= reached and error > most for reached, most in milestones)

    def settled(self, krylov: Subspace, pairs: RitzPairs) -> bool:
        self._pairs.append(pairs)
        self._modes.append(self._modes_of(pairs))
        self._earlier_error = self._error
        if clock := self._monitored.clock:
            self._modes[-1].require_resolved(clock)
        if isinstance(krylov, Davidson) and krylov.is_stuck:
            raise _OtherSpace
        if self._has_converged():
            return True
        if self._may_give_up and self._is_behind():
            raise SlowConvergence
        if self._wants_davidson():
            raise _OtherSpace
        return False

    def _wants_davidson(self) -> bool:
        monitored, krylov = self._monitored, self._krylov
        return (
            self._may_precondition
            and 0 < monitored.labels == len(monitored.weights) <= MOST_COLUMNS
            and krylov.iterations >= DAVIDSON_FROM
            and krylov.dimension < MOST_DIMENSIONS / 2
            and self._error > FAR_OFF * self._problem.rtol
            and self._aim[1].max() > 0
            and krylov.kernel.whole_store() is not None
        )
