"""Choosing between the dense and the Lanczos solver."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from widelimit._descriptions.curve import Curve
from widelimit._errors import BackendError, MemoryBudgetError
from widelimit._runtime.config import settings
from widelimit._solvers import dense, lanczos
from widelimit._solvers.initial import DEFLATED, PROBES
from widelimit._solvers.modes import Modes
from widelimit._solvers.problem import Problem
from widelimit._types import Array
from widelimit._wording import named

ALWAYS_DENSE = 1000  # rows, up to which the exact answer takes well under a second
USUAL_BLOCKS = 25

Result = TypeVar("Result")


def _run(
    problem: Problem,
    solver: str,
    by_dense: Callable[[], Result],
    by_lanczos: Callable[[int | None], Result],
) -> Result:
    memory, needed = problem.backend.memory(), dense.dense_bytes(problem.n, problem.m)
    if solver == "dense":
        memory.require(
            needed, f"The dense solver on {problem.n} rows", ("Use " + named("solver", "lanczos"))
        )
        try:
            return by_dense()
        except (BackendError, MemoryBudgetError) as error:
            error.args = (error.args[0] + " Or try " + named("solver", "lanczos") + ".",)
            raise
    if solver == "lanczos" or settings().client is not None or needed > memory.free:
        return by_lanczos(None)
    block = problem.outputs + (1 if problem.schedule.subtract_init else PROBES + DEFLATED)
    if problem.n > max(ALWAYS_DENSE, 2 * USUAL_BLOCKS * block):
        try:
            return by_lanczos(problem.n // 2)
        except lanczos.SlowConvergence:
            pass
    try:
        return by_dense()
    except (BackendError, MemoryBudgetError):
        if problem.backend.name == "cpu":
            raise
    return by_lanczos(None)  # the device's eigensolver has limits on size that Lanczos avoids


def kernel_curve(problem: Problem, method: str, solver: str) -> Curve:
    return _run(
        problem,
        solver,
        lambda: dense.dense_curve(problem, method),
        lambda limit: lanczos.lanczos_curve(problem, method, limit),
    )


def kernel_modes(problem: Problem, solver: str) -> Modes:
    """The spectral measure that the labels see."""
    return _run(
        problem,
        solver,
        lambda: dense.decompose(problem.ntk, problem.targets, problem.cross)[0],
        lambda limit: lanczos.converge(problem, None, limit),
    )


def mean_prediction(problem: Problem, solver: str) -> Array:
    """Θ* g(Θ) y at the schedule's one step, of shape (m, outputs)."""
    modes = kernel_modes(problem, solver)
    clock = modes.checked_clock(problem.schedule, problem.outputs)
    return modes.learned(modes.filter(clock, clock.steps)[1], problem.outputs)[:, 0]
