"""Curves from the full eigendecomposition of the training kernel."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from widelimit._descriptions.descent import Clock
from widelimit._kernels.kernel import Kernel
from widelimit._results.curve import Curve
from widelimit._solvers.curves import CurveParts, InitialModes, MeanOfGroups, curve_parts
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

# Up to this many training and test rows together, one network's error rate is exact and needs no
# random probes.
EXACT_ERROR_ROWS = 700
FEWEST_TEST_ROWS = 32  # the dense solver needs memory for a group of this many


def _test_row_bytes(n: int, outputs: int) -> int:
    """The bytes for one test row: both kernels, their products, probes and working arrays."""
    return 8 * (5 * n + 1024 + CHUNK_ARRAYS * outputs)


def dense_bytes(n: int, m: int = 0, outputs: int = 1) -> int:
    """The bytes that the dense solver needs for n training rows and m test rows.

    LAPACK's eigensolver takes five copies of the matrix, and cuSOLVER has been seen to take six.
    """
    for_tests = min(m, FEWEST_TEST_ROWS) * _test_row_bytes(n, outputs)
    return 8 * (6 * n * n + CHUNK_ARRAYS * chunk_values()) + for_tests


def decompose(kernel: Kernel, start: Array) -> tuple[Modes, DeviceArray]:
    """The kernel's modes for these start vectors, and its eigenvectors on the device."""
    backend = kernel.backend
    values, vectors = backend.eigh(dense64(kernel))
    values, coordinates = backend.fetch(values, vectors.T @ backend.asarray(start))
    return Modes(kernel, values, coordinates, vectors.__matmul__), vectors


def dense_modes(problem: Problem) -> Modes:
    modes, vectors = decompose(problem.ntk, problem.targets)
    cross = problem.cross
    if cross is None:
        return modes
    return modes.with_test_rows(problem.m, lambda: dense64(cross) @ vectors)


class _Decomposed:
    """The training kernel's eigendecomposition, and all else that the groups of test rows share.

    Losses are exact. Initial outputs are needed only for one network's error rate. They are taken
    jointly on all the rows, or if there are `several_groups`, drawn on the training rows and then
    extended to each group.
    """

    def __init__(self, problem: Problem, several_groups: bool) -> None:
        self._problem, rng = problem, np.random.default_rng(problem.seed)
        self._with_init = not problem.descent.subtract_init
        needs_initial_outputs = self._with_init and problem.classification and problem.m > 0
        self._conditioned, self._joint = None, None
        if needs_initial_outputs and several_groups:
            self._conditioned = ConditionedOutputs(problem.ck, rng)
        elif needs_initial_outputs and problem.n + problem.m <= EXACT_ERROR_ROWS:
            self._joint = factor_whole_kernel(problem.whole_ck)
        elif needs_initial_outputs:
            self._joint = draw_initial_outputs(problem.whole_ck, rng)
        self.modes, self._vectors = decompose(problem.ntk, problem.targets)
        self.clock: Clock = self.modes.checked_clock(problem.descent)
        self._variance = InitialVariance(problem.ck, self._vectors)

    def _initial_modes(self, initial: InitialOutputs, modes: Modes) -> InitialModes:
        backend, start = self._problem.backend, initial.columns[: self._problem.n]
        coordinates = backend.host(self._vectors.T @ backend.asarray(start))
        return InitialModes(initial, modes.with_coordinates(coordinates), in_losses=False)

    def _step_batches(self) -> list[Array]:
        """The steps, in batches that fit in a working array."""
        steps = self.clock.steps
        return [steps[part] for part in slices(len(steps), self._problem.n)]

    @cached_property
    def _train_init(self) -> Array:
        """The initial output's share of the training loss at each step, k·tr(r²K)/2n."""
        residuals = (self.modes.filter(self.clock, steps)[0] for steps in self._step_batches())
        sums = [self._variance.along_modes @ np.square(each) for each in residuals]
        return np.asarray(np.concatenate(sums) * self._problem.outputs / (2 * self._problem.n))

    def curve_parts(self, group: Problem) -> tuple[CurveParts, Modes]:
        """The curves on one group of test rows, and the modes with those rows."""
        modes, initial, exact = self.modes, self._joint, {}
        if group.cross is not None and group.X_test is not None:
            ck = group.ck.cross(group.X_test)
            both = group.cross.dense_with(ck) if self._with_init else [group.cross.dense()]
            test_map = both.pop(0).astype(np.float64, copy=False) @ self._vectors
            modes = modes.with_test_rows(group.m, lambda: test_map)
            if self._with_init:
                cross_ck, prior = both.pop().astype(np.float64, copy=False), ck.diagonal()
                if self._conditioned:
                    initial = self._conditioned.on(cross_ck, prior)
                total = self._variance.summed(cross_ck, prior.sum(), test_map, modes.top or 1.0)
                sums = [total(modes.filter(self.clock, steps)[1]) for steps in self._step_batches()]
                exact["test_init"] = np.concatenate(sums) * (group.outputs / 2 / group.m)
        if self._with_init:
            exact["train_init"] = self._train_init
        initial_modes = None if initial is None else self._initial_modes(initial, modes)
        found = curve_parts(group, self.clock, modes, initial_modes)
        found.values.update(exact)
        return found, modes


def dense_curve(problem: Problem, method: str) -> Curve:
    spare = problem.backend.memory().free - dense_bytes(problem.n)
    size = problem.group_size(spare, _test_row_bytes(problem.n, problem.outputs))
    solved, mean = _Decomposed(problem, size < problem.m), MeanOfGroups(problem, own_probes=False)
    for place, group in enumerate(problem.groups(size)):
        found, modes = solved.curve_parts(group)
        mean.add(group, found)
        if not place:
            check_rounding(group, modes, solved.clock, found.values)
        del modes
    return mean.parts.curve(solved.clock, method)
