"""The mean prediction on new rows: one solve, and then the new rows in batches."""

from __future__ import annotations

import numpy as np

from widelimit._runtime.memory import accounting, ledger
from widelimit._solvers.choice import kernel_modes
from widelimit._solvers.problem import Problem
from widelimit._solvers.rounding import check_rounding
from widelimit._types import Array

WATCHED_ROWS = 512  # Lanczos judges its convergence on a sample of at most this many new rows
# The most new rows in a batch, or four times the training rows if that is more.
STREAMED_ROWS = 2**14
SCRATCH_TILES = 16  # tiles' worth of memory for each thread, which is enough as none is reused


def _dual_weights(problem: Problem, solver: str) -> Array:
    """g(Θ) y at the last step, with its accuracy checked on a sample of the new rows."""
    free = problem.backend.memory().free
    size = problem.group_size(free / 4, 8 * 4 * min(problem.n, 4096), WATCHED_ROWS)
    watched = problem if size >= problem.m else problem.tested_on(problem.group_rows(size)[0])
    modes = kernel_modes(watched, solver)
    modes.require_limit(modes.clock(problem.descent))
    clock = modes.checked_clock(problem.descent)
    check_rounding(watched, modes, clock, None)
    return modes.dual_weights(modes.last_gains(clock))


def mean_prediction(problem: Problem, solver: str) -> Array:
    """Θ* g(Θ) y at the schedule's one step, of shape (m, outputs)."""
    backend, memory, k = problem.backend, problem.backend.memory(), problem.outputs
    ledger().hold(8 * problem.m * k, f"The predictions on {problem.m} rows", "Use fewer at a time")
    with accounting():
        weights = backend.asarray(_dual_weights(problem, solver))
    outputs = np.empty((problem.m, k))
    per_row = 8 * k * (2 + backend.workers())
    size = problem.group_size(memory.free / 4, per_row, max(STREAMED_ROWS, 4 * problem.n))
    scratch = backend.workers() * SCRATCH_TILES * 8 * backend.tile_side**2
    for group, rows in zip(problem.groups(size), problem.group_rows(size), strict=True):
        assert group.cross is not None
        with group.cross.prepared(min(memory.free // 2, scratch)):
            outputs[rows] = backend.host(group.cross.matmul(weights))
    return outputs
