"""Curves from the full eigendecomposition of the training kernel."""

from __future__ import annotations

import numpy as np

from widelimit._descriptions.curve import Curve
from widelimit._descriptions.schedule import Clock
from widelimit._kernels.kernel import Kernel
from widelimit._solvers.curves import measure, start_vectors
from widelimit._solvers.initial import InitialOutputs, draw_initial_outputs, factor_whole_kernel
from widelimit._solvers.modes import CHUNK_ARRAYS, Modes, chunk_values
from widelimit._solvers.problem import Problem
from widelimit._solvers.variance import InitialVariance, dense64
from widelimit._types import Array, DeviceArray

EXACT_ERROR_ROWS = 700  # up to here, one network's error rate needs no random probes
EXACT_ERROR_STEPS = 2000


def dense_bytes(n: int, m: int = 0) -> int:
    """LAPACK's eigensolver takes five copies of the matrix; cuSOLVER has been seen to take six."""
    return 8 * (6 * n * n + 4 * n * m) + 8 * CHUNK_ARRAYS * chunk_values()


def decompose(
    kernel: Kernel, start: Array, cross: Kernel | None = None
) -> tuple[Modes, DeviceArray]:
    """The modes, and the eigenvectors."""
    backend = kernel.backend
    values, vectors = backend.eigh(dense64(kernel))
    coordinates = backend.host(vectors.T @ backend.asarray(start))
    rows = backend.xp.zeros((0, len(kernel)), np.float64) if cross is None else dense64(cross)
    return Modes(kernel, backend.host(values), coordinates, rows @ vectors), vectors


def initial_terms(
    problem: Problem, modes: Modes, vectors: DeviceArray, clock: Clock
) -> dict[str, Array]:
    """k·tr(r²K)/2n, and the same on the test rows, exactly."""
    variance = InitialVariance(problem.ck, vectors)
    along_modes, on_test_rows = variance.along_modes(), None
    terms = {"train_init": np.empty(len(clock.steps))}
    if problem.X_test is not None:
        cross_ck = problem.ck.cross(problem.X_test)
        on_test_rows = variance.summed(cross_ck, modes.test_map, modes.top or 1.0)
        terms["test_init"] = np.empty(len(clock.steps))
    for part, residuals, gains in modes.chunks(clock, clock.steps, 1):
        terms["train_init"][part] = along_modes @ np.square(residuals) / problem.n
        if on_test_rows:
            terms["test_init"][part] = on_test_rows(gains) / problem.m
    return {name: problem.outputs / 2 * values for name, values in terms.items()}


def _outputs_for_error_rate(problem: Problem) -> InitialOutputs | None:
    steps = problem.schedule.steps
    if problem.schedule.subtract_init or not (problem.classification and problem.m):
        return None
    if problem.n + problem.m <= EXACT_ERROR_ROWS and (
        steps is None or len(steps) <= EXACT_ERROR_STEPS
    ):
        return factor_whole_kernel(problem.whole_ck)
    return draw_initial_outputs(problem.whole_ck, np.random.default_rng(problem.seed))


def dense_curve(problem: Problem, method: str) -> Curve:
    initial = _outputs_for_error_rate(problem)
    modes, vectors = decompose(problem.ntk, start_vectors(problem, initial), problem.cross)
    clock = modes.checked_clock(problem.schedule, problem.outputs)
    found = measure(problem, modes, clock, initial)
    if not problem.schedule.subtract_init:
        for name, exact in initial_terms(problem, modes, vectors, clock).items():
            found.values[name] = exact
            found.stderr.pop(name, None)
    return found.curve(clock, method)
