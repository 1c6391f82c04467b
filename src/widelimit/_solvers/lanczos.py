"""Curves at every step and for every output, from block Krylov spaces."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from widelimit._descriptions.curve import Curve
from widelimit._descriptions.descent import Clock
from widelimit._errors import AccuracyWarning, warn
from widelimit._runtime.config import settings
from widelimit._solvers.budget import KrylovBudget, lanczos_bytes
from widelimit._solvers.convergence import Iteration, MonitoredLoss, SlowConvergence
from widelimit._solvers.curves import MeanOfGroups, Scatter, measure
from widelimit._solvers.initial import DEFLATED, PROBES, draw_initial_outputs
from widelimit._solvers.modes import Modes
from widelimit._solvers.problem import Problem
from widelimit._solvers.rounding import check_rounding, float32_serves
from widelimit._types import Array
from widelimit._wording import MEMORY, named

MAX_STDERR = 0.01  # of a curve's largest value
EFFORTS = (1, 4, 16)  # multiples of the number of probes, tried until that holds
USUAL_BLOCKS = 40  # that groups of test rows leave room for
APART_FROM = 1000  # rows, above which it pays to give the probes a space of their own


def _label_start(problem: Problem) -> Array:
    """The labels alone might miss the top eigenvector, which sets max_lr."""
    return np.column_stack([problem.targets, np.random.default_rng(0).standard_normal(problem.n)])


def _labels_of(group: Problem, clock: Clock | None) -> MonitoredLoss:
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


def lanczos_modes(problem: Problem, impatient: bool) -> Modes:
    """The labels' modes, settled on all the problem's test rows together."""
    _check_rtol(problem)
    budget = KrylovBudget(problem.ntk, problem.outputs + 1, problem.m, probed=False)
    with budget.holding(problem.ntk), budget.holding(problem.cross):
        labels = Iteration(problem, problem.ntk, _label_start(problem), budget, impatient)
        return labels.modes(_labels_of(problem, None))


class _CurveEstimate:
    """One estimate of the curves, with `effort` times the usual number of probes, or with none."""

    def __init__(
        self, problem: Problem, rng: np.random.Generator, effort: int, impatient: bool
    ) -> None:
        self._problem, self._rng, self._effort, self._impatient = problem, rng, effort, impatient
        self._block = problem.outputs + ((PROBES + DEFLATED) * effort or 1)
        self._free = problem.backend.memory().free
        per_row = self._bytes(1024, USUAL_BLOCKS) - self._bytes(0, USUAL_BLOCKS)
        self._size = problem.group_size(self._free / 2, per_row / 1024)
        self.clock: Clock | None = None
        self.blocks = 0  # the most that a space has taken

    def _bytes(self, test_rows: int, blocks: int) -> int:
        return lanczos_bytes(self._problem.ntk, self._block, test_rows, blocks)

    def fits(self, blocks: int) -> bool:
        least = self._problem.ntk.product_bytes()[0]
        return least + self._bytes(self._size, blocks) <= self._free

    def _labels(self, group: Problem, modes: Modes, iteration: Iteration) -> tuple[Modes, Clock]:
        labels = modes.of(modes.coordinates[:, : group.outputs])
        self.clock = self.clock or labels.checked_clock(group.descent)
        self.blocks = max(self.blocks, iteration.krylov.iterations)
        return labels, self.clock

    def _together(self) -> Iterator[tuple[Problem, Modes, Scatter]]:
        """Labels and probes in one space, which takes the fewest products and the least memory."""
        for group in self._problem.groups(self._size):
            initial = draw_initial_outputs(group.whole_ck, self._rng, self._effort)
            (n, k), budget = group.targets.shape, KrylovBudget(group.ntk, self._block, group.m)
            start, targets = np.hstack([group.targets, initial.columns[:n]]), group.test_targets
            targets = None if targets is None else np.hstack([targets, initial.columns[n:]])
            weights = np.r_[np.ones(k), k * initial.weights]
            with budget.holding(group.ntk), budget.holding(group.cross):
                both = Iteration(group, group.ntk, start, budget, self._impatient)
                modes = both.modes(
                    MonitoredLoss(group.cross, targets, weights, k, clock=self.clock)
                )
                labels = self._labels(group, modes, both)[0]
                yield group, labels, Scatter(initial, modes.of(modes.coordinates[:, k:]))
            del both, modes, labels

    def _apart(self) -> Iterator[tuple[Problem, Modes, Scatter | None]]:
        """One space for the labels, and one for each group's probes, which need less accuracy."""
        problem, ntk = self._problem, self._problem.ntk
        budget = KrylovBudget(
            ntk, problem.outputs + 1, self._size, 1 / 2 if self._effort else 1, False
        )
        if self._effort:
            ntk.spare_ck()
        with budget.holding(ntk):
            iteration = Iteration(problem, ntk, _label_start(problem), budget, self._impatient)
            for group in problem.groups(self._size):
                if self._effort and group.cross:
                    group.cross.spare_ck()
                with budget.holding(group.cross):
                    modes = iteration.modes(_labels_of(group, self.clock))
                    labels, clock = self._labels(group, modes, iteration)
                    yield group, labels, self._probe(group, labels, clock) if self._effort else None
                del modes, labels

    def _probe(self, group: Problem, labels: Modes, clock: Clock) -> Scatter:
        ck, ntk, cross = group.whole_ck, group.ntk, group.cross
        if float32_serves(group, labels, clock):
            lenders = [ntk] if cross is None else [ntk, cross]
            ck, ntk, cross = (
                ck.rounded(lenders),
                ntk.rounded(lenders),
                cross and cross.rounded(lenders),
            )
        initial = draw_initial_outputs(ck, self._rng, self._effort, share=1 / 4)
        start, targets = np.split(initial.columns, [group.n])
        monitored = MonitoredLoss(cross, targets, initial.weights, 0, initial.probes, clock)
        budget = KrylovBudget(ntk, start.shape[1], group.m, share=1 / 4)
        own = ntk is not group.ntk  # or else they are prepared already
        with budget.holding(ntk if own else None), budget.holding(cross if own else None):
            modes = Iteration(group, ntk, start, budget, self._impatient).modes(monitored)
        return Scatter(initial, modes)

    def _has_room_apart(self) -> bool:
        problem, rows = self._problem, self._problem.n + self._size
        needed = 4 * rows * rows + problem.ntk.product_bytes()[1]
        needed += self._bytes(self._size, 2 * USUAL_BLOCKS)
        local = settings().client is None and problem.backend.name == "cpu"
        return local and problem.n > APART_FROM and needed <= self._free / 4

    def curve(self, method: str) -> Curve:
        mean = MeanOfGroups(self._problem, own_probes=True)
        apart = not self._effort or self._has_room_apart()
        for group, labels, scatter in self._apart() if apart else self._together():
            assert self.clock
            found = measure(group, self.clock, labels, scatter)
            if not mean.measured.values:
                check_rounding(group, labels, self.clock, found.values)
            mean.add(group, found)
            del labels, scatter
        assert self.clock
        return mean.measured.curve(self.clock, method)


def _worst_stderr(curve: Curve, rtol: float) -> float:
    """As a share of its curve, after adding the basis's own error to each."""
    worst = 0.0
    for name, errors in curve.stderr.items():
        largest = float(getattr(curve, name).max())
        errors[:] = np.hypot(errors, rtol * largest)
        # An error rate near zero need not be known to a hundredth of itself.
        worst = max(worst, float(errors.max()) / (max(largest, 0.1 * (name == "test_error")) or 1))
    return worst


def lanczos_curve(problem: Problem, method: str, impatient: bool) -> Curve:
    _check_rtol(problem)
    rng, blocks, remedy = np.random.default_rng(problem.seed), 0, "Use "
    for effort in [0] if problem.descent.subtract_init else EFFORTS:
        run = _CurveEstimate(problem, rng, effort, impatient)
        if blocks and not run.fits(blocks):
            remedy = "Raise " + MEMORY + " for more of them, or use "
            break
        curve, blocks = run.curve(method), run.blocks
        if (worst := _worst_stderr(curve, problem.rtol)) <= max(MAX_STDERR, 2 * problem.rtol):
            return curve
    if impatient:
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
