"""Curves from the full eigendecomposition of the training kernel."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from widelimit._descriptions.curve import Curve
from widelimit._descriptions.descent import Clock
from widelimit._kernels.kernel import Kernel
from widelimit._solvers.curves import MeanOfGroups, Measured, Scatter, measure
from widelimit._solvers.initial import (
    ConditionedOutputs,
    InitialOutputs,
    draw_initial_outputs,
    factor_whole_kernel,
)
from widelimit._solvers.modes import CHUNK_ARRAYS, Modes, chunk_values, slices
from widelimit._solvers.problem import Problem
from widelimit._solvers.rounding import check_rounding
from widelimit._solvers.variance import InitialVariance, dense64
from widelimit._types import Array, DeviceArray

EXACT_ERROR_ROWS = 700  # up to here, one network's error rate needs no random probes
LONG_CURVE = 2000  # steps, past which it has a `stderr` all the same, for programs that read one
FEWEST_TEST_ROWS = 32  # in a group


def _test_row_bytes(n: int, outputs: int) -> int:
    """Both kernels and their products, the probes' basis, and one step's working arrays."""
    return 8 * (5 * n + 1024 + CHUNK_ARRAYS * outputs)


def dense_bytes(n: int, m: int = 0, outputs: int = 1) -> int:
    """LAPACK's eigensolver takes five copies of the matrix; cuSOLVER has been seen to take six."""
    for_tests = min(m, FEWEST_TEST_ROWS) * _test_row_bytes(n, outputs)
    return 8 * (6 * n * n + CHUNK_ARRAYS * chunk_values()) + for_tests


def decompose(kernel: Kernel, start: Array) -> tuple[Modes, DeviceArray]:
    """The modes, and the eigenvectors."""
    backend = kernel.backend
    values, vectors = backend.eigh(dense64(kernel))
    values, coordinates = backend.fetch(values, vectors.T @ backend.asarray(start))
    return Modes(kernel, values, coordinates, vectors.__matmul__), vectors


def dense_modes(problem: Problem) -> Modes:
    modes, vectors = decompose(problem.ntk, problem.targets)
    cross = problem.cross
    return modes if cross is None else modes.seen_from(problem.m, lambda: dense64(cross) @ vectors)


class _Decomposed:
    """The training rows' share of the work, for each group of test rows to use."""

    def __init__(self, problem: Problem, streams: bool) -> None:
        self._problem, rng = problem, np.random.default_rng(problem.seed)
        self._with_init = not problem.descent.subtract_init
        scatters = self._with_init and problem.classification and problem.m > 0
        self._conditioned, self._joint = None, None
        if scatters and streams:
            self._conditioned = ConditionedOutputs(problem.ck, rng)
        elif scatters and problem.n + problem.m <= EXACT_ERROR_ROWS:
            self._joint = factor_whole_kernel(problem.whole_ck)
        elif scatters:
            self._joint = draw_initial_outputs(problem.whole_ck, rng)
        self.modes, self._vectors = decompose(problem.ntk, problem.targets)
        self.clock: Clock = self.modes.checked_clock(problem.descent)
        self._variance = InitialVariance(problem.ck, self._vectors)

    def _scatter(self, initial: InitialOutputs, modes: Modes) -> Scatter:
        backend, start = self._problem.backend, initial.columns[: self._problem.n]
        coordinates = backend.host(self._vectors.T @ backend.asarray(start))
        return Scatter(initial, modes.of(coordinates), in_losses=False)

    def _stretches(self) -> list[Array]:
        steps = self.clock.steps
        return [steps[part] for part in slices(len(steps), self._problem.n)]

    @cached_property
    def _train_init(self) -> Array:
        """k·tr(r²K)/2n, exactly."""
        residuals = (self.modes.filter(self.clock, steps)[0] for steps in self._stretches())
        sums = [self._variance.along_modes @ np.square(each) for each in residuals]
        return np.asarray(np.concatenate(sums) * self._problem.outputs / (2 * self._problem.n))

    def measure(self, group: Problem) -> tuple[Measured, Modes]:
        modes, initial, exact = self.modes, self._joint, {}
        if group.cross is not None and group.X_test is not None:
            ck = group.ck.cross(group.X_test)
            both = group.cross.dense_with(ck) if self._with_init else [group.cross.dense()]
            test_map = both.pop(0).astype(np.float64, copy=False) @ self._vectors
            modes = modes.seen_from(group.m, lambda: test_map)
            if self._with_init:
                cross_ck, prior = both.pop().astype(np.float64, copy=False), ck.diagonal()
                if self._conditioned:
                    initial = self._conditioned.on(cross_ck, prior)
                total = self._variance.summed(cross_ck, prior.sum(), test_map, modes.top or 1.0)
                sums = [total(modes.filter(self.clock, steps)[1]) for steps in self._stretches()]
                exact["test_init"] = np.concatenate(sums) * (group.outputs / 2 / group.m)
        if self._with_init:
            exact["train_init"] = self._train_init
        scatter = None if initial is None else self._scatter(initial, modes)
        found = measure(group, self.clock, modes, scatter)
        found.values.update(exact)
        if scatter and len(self.clock.steps) > LONG_CURVE:
            found.stderr.setdefault("test_error", np.zeros(len(self.clock.steps)))
        return found, modes


def dense_curve(problem: Problem, method: str) -> Curve:
    spare = problem.backend.memory().free - dense_bytes(problem.n)
    size = problem.group_size(spare, _test_row_bytes(problem.n, problem.outputs))
    solved, mean = _Decomposed(problem, size < problem.m), MeanOfGroups(problem, own_probes=False)
    for place, group in enumerate(problem.groups(size)):
        found, modes = solved.measure(group)
        mean.add(group, found)
        if not place:
            check_rounding(group, modes, solved.clock, found.values)
        del modes
    return mean.measured.curve(solved.clock, method)
