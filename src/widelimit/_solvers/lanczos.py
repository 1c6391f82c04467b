"""Curves at every step and for every output, from block Krylov spaces.

The initial output's share of each curve is estimated from probes, which are random draws of it.
With `may_give_up`, the functions here raise `SlowConvergence` if the dense solver would do better.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from widelimit._descriptions.descent import Clock
from widelimit._errors import AccuracyWarning, warn
from widelimit._kernels.kernel import Kernel
from widelimit._results.curve import Curve
from widelimit._runtime.config import settings
from widelimit._solvers.budget import KrylovBudget, lanczos_bytes, spare_vectors
from widelimit._solvers.convergence import Iteration, MonitoredLoss
from widelimit._solvers.curves import InitialModes, MeanOfGroups, curve_parts
from widelimit._solvers.initial import DEFLATED, PROBES, draw_initial_outputs
from widelimit._solvers.modes import Modes, NeedsFloat64, SlowConvergence
from widelimit._solvers.problem import Problem
from widelimit._solvers.rounding import check_rounding
from widelimit._types import Array
from widelimit._wording import MEMORY, named

MAX_STDERR = 0.01  # the standard error to aim for, as a share of a curve's largest value
EFFORTS = (1, 4, 16)  # multiples of the usual number of probes, tried in turn until that is met
USUAL_BLOCKS = 40  # groups of test rows are sized to leave memory for a basis of this many blocks
APART_FROM = 1000  # training rows, above which it pays to give the probes their own Krylov space


def _label_start(problem: Problem) -> Array:
    """The start block for the labels' Krylov space: the labels and at least one random vector.

    The labels alone might miss the top eigenvector, which sets max_lr.
    """
    random = np.random.default_rng(0).standard_normal(problem.n)
    return np.column_stack(
        [problem.targets, random, spare_vectors(problem.ntk, problem.outputs + 1)]
    )


def _label_loss(group: Problem, clock: Clock | None) -> MonitoredLoss:
    """The labels' loss on this group of test rows, by which convergence is judged."""
    k = group.outputs
    return MonitoredLoss(group.cross, group.test_targets, np.ones(k), k, clock=clock)


def _check_rtol(problem: Problem) -> None:
    if problem.rtol < problem.ntk.entry_error:
        warn(
            AccuracyWarning,
            f"rtol={problem.rtol:g} is below the kernel's own error in {problem.ntk.dtype}. "
            "Raise it.",
            "rtol",
        )


def lanczos_modes(problem: Problem, may_give_up: bool) -> Modes:
    """The labels' Ritz pairs, converged on all the problem's test rows together."""
    _check_rtol(problem)
    start = _label_start(problem)
    budget = KrylovBudget(problem.ntk, start.shape[1], problem.m, has_probes=False)
    with budget.holding(problem.ntk), budget.holding(problem.cross):
        labels = Iteration(problem, problem.ntk, start, budget, may_give_up)
        return labels.modes(_label_loss(problem, None))


class _CurveEstimate:
    """One estimate of the curves, with `effort` times the usual number of probes, or with none."""

    def __init__(
        self, problem: Problem, rng: np.random.Generator, effort: int, may_give_up: bool
    ) -> None:
        self._problem, self._rng, self._effort, self._may_give_up = (
            problem,
            rng,
            effort,
            may_give_up,
        )
        self._block = problem.outputs + ((PROBES + DEFLATED) * effort or 1)
        self._free = problem.backend.memory().free
        per_row = self._bytes(1024, USUAL_BLOCKS) - self._bytes(0, USUAL_BLOCKS)
        self._group_size = problem.group_size(self._free / 2, per_row / 1024)
        self.clock: Clock | None = None
        self.blocks = 0  # the most blocks that a Krylov space with the labels has needed

    def _bytes(self, test_rows: int, blocks: int) -> int:
        return lanczos_bytes(self._problem.ntk, self._block, test_rows, blocks)

    def fits(self, blocks: int) -> bool:
        """Whether a basis of this many blocks fits in memory, with every tile recomputed."""
        least = self._problem.ntk.product_bytes()[0]
        return least + self._bytes(self._group_size, blocks) <= self._free

    def _labels(self, group: Problem, modes: Modes, iteration: Iteration) -> tuple[Modes, Clock]:
        """The labels' part of `modes`, and the clock, which the first group fixes for all."""
        labels = modes.with_coordinates(modes.coordinates[:, : group.outputs])
        self.clock = self.clock or labels.checked_clock(group.descent)
        self.blocks = max(self.blocks, iteration.space.iterations)
        return labels, self.clock

    def _together(self) -> Iterator[tuple[Problem, Modes, InitialModes]]:
        """Yield each group with its modes, from one Krylov space for both labels and probes.

        This takes the fewest products and the least memory.
        """
        for group in self._problem.groups(self._group_size):
            initial = draw_initial_outputs(group.whole_ck, self._rng, self._effort)
            (n, k), budget = group.targets.shape, KrylovBudget(group.ntk, self._block, group.m)
            start, targets = np.hstack([group.targets, initial.columns[:n]]), group.test_targets
            targets = None if targets is None else np.hstack([targets, initial.columns[n:]])
            weights = np.r_[np.ones(k), k * initial.weights]
            with budget.holding(group.ntk), budget.holding(group.cross):
                both = Iteration(group, group.ntk, start, budget, self._may_give_up)
                modes = both.modes(
                    MonitoredLoss(group.cross, targets, weights, k, clock=self.clock)
                )
                labels = self._labels(group, modes, both)[0]
                yield (
                    group,
                    labels,
                    InitialModes(initial, modes.with_coordinates(modes.coordinates[:, k:])),
                )
            del both, modes, labels

    def _apart(self) -> Iterator[tuple[Problem, Modes, InitialModes | None]]:
        """Yield each group with its modes, from one Krylov space that all share for the labels.

        Each group's probes, if there are any, get a space of their own, since they need less
        accuracy.
        """
        problem, ntk, start = self._problem, self._problem.ntk, _label_start(self._problem)
        budget = KrylovBudget(
            ntk, start.shape[1], self._group_size, 1 / 2 if self._effort else 1, False
        )
        if self._effort:
            ntk.keep_ck_tiles()
        with budget.holding(ntk):
            iteration = Iteration(problem, ntk, start, budget, self._may_give_up)
            for group in problem.groups(self._group_size):
                if self._effort and group.cross:
                    group.cross.keep_ck_tiles()
                with budget.holding(group.cross):
                    modes = iteration.modes(_label_loss(group, self.clock))
                    labels, clock = self._labels(group, modes, iteration)
                    yield group, labels, self._probe(group, clock) if self._effort else None
                del modes, labels

    def _probe(self, group: Problem, clock: Clock) -> InitialModes:
        """Draw a group's probes and find their modes, in float32 if that is accurate enough."""
        kernels = ck, ntk, cross = group.whole_ck, group.ntk, group.cross
        lenders = [ntk] if cross is None else [ntk, cross]
        rounded = (
            ck.as_float32(lenders),
            ntk.as_float32(lenders),
            cross and cross.as_float32(lenders),
        )
        try:
            return self._probe_with(*rounded, group, clock)
        except NeedsFloat64:
            pass  # its tiles are let go before the second try
        return self._probe_with(*kernels, group, clock)

    def _probe_with(
        self, ck: Kernel, ntk: Kernel, cross: Kernel | None, group: Problem, clock: Clock
    ) -> InitialModes:
        initial = draw_initial_outputs(ck, self._rng, self._effort, share=1 / 4)
        start, targets = np.split(initial.columns, [group.n])
        monitored = MonitoredLoss(cross, targets, initial.weights, 0, initial.probes, clock)
        budget = KrylovBudget(ntk, start.shape[1], group.m, share=1 / 4)
        with (  # the group's own kernels are prepared already
            budget.holding(None if ntk is group.ntk else ntk),
            budget.holding(None if cross is group.cross else cross),
        ):
            modes = Iteration(group, ntk, start, budget, self._may_give_up).modes(monitored)
        return InitialModes(initial, modes)

    def _has_room_apart(self) -> bool:
        """Whether separate Krylov spaces pay: on a large local CPU problem with memory to spare."""
        problem, rows = self._problem, self._problem.n + self._group_size
        needed = 4 * rows * rows + problem.ntk.product_bytes()[1]
        needed += self._bytes(self._group_size, USUAL_BLOCKS)
        local = settings().client is None and problem.backend.name == "cpu"
        return local and problem.n > APART_FROM and needed <= self._free / 2

    def curve(self, method: str) -> Curve:
        mean = MeanOfGroups(self._problem, own_probes=True)
        apart = not self._effort or self._has_room_apart()
        for group, labels, initial_modes in self._apart() if apart else self._together():
            assert self.clock
            found = curve_parts(group, self.clock, labels, initial_modes)
            if not mean.parts.values:
                check_rounding(group, labels, self.clock, found.values)
            mean.add(group, found)
            del labels, initial_modes
        assert self.clock
        return mean.parts.curve(self.clock, method)


def _worst_stderr(curve: Curve, rtol: float) -> float:
    """The largest standard error of any curve, as a share of that curve's largest value.

    It first adds the Lanczos tolerance to the curve's standard errors, in place and in quadrature.
    """
    worst = 0.0
    for name, errors in curve.stderr.items():
        largest = float(getattr(curve, name).max())
        errors[:] = np.hypot(errors, rtol * largest)
        # An error rate near zero need not be known to a hundredth of itself.
        scale = max(largest, 0.1) if name == "test_error" else largest
        worst = max(worst, float(errors.max()) / (scale or 1))
    return worst


def lanczos_curve(problem: Problem, method: str, may_give_up: bool) -> Curve:
    """The curves, estimated again with more probes until their standard errors are small."""
    _check_rtol(problem)
    rng, blocks, remedy = np.random.default_rng(problem.seed), 0, "Use "
    for effort in [0] if problem.descent.subtract_init else EFFORTS:
        run = _CurveEstimate(problem, rng, effort, may_give_up)
        if blocks and not run.fits(blocks):
            remedy = "Raise " + MEMORY + " for more of them, or use "
            break
        curve, blocks = run.curve(method), run.blocks
        if (worst := _worst_stderr(curve, problem.rtol)) <= max(MAX_STDERR, 2 * problem.rtol):
            return curve
    if may_give_up:
        raise SlowConvergence
    warn(
        AccuracyWarning,
        f"Random probes estimate the initial output's share, and leave a standard error of "
        f"{worst:.1%} of the curve. "
        + remedy
        + named("solver", "dense")
        + " or "
        + named("subtract_init", True)
        + ", which need none.",
        "solver",
    )
    return curve
