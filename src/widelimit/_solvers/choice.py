"""Choosing between the dense and the Lanczos solver."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from widelimit._descriptions.curve import Curve
from widelimit._errors import BackendError, MemoryBudgetError
from widelimit._runtime.config import settings
from widelimit._solvers import dense, lanczos
from widelimit._solvers.convergence import SlowConvergence
from widelimit._solvers.initial import DEFLATED, PROBES
from widelimit._solvers.modes import Modes
from widelimit._solvers.problem import Problem
from widelimit._wording import named

ALWAYS_DENSE = 1000  # rows, up to which the exact answer takes well under a second
USUAL_BLOCKS = 25

Result = TypeVar("Result")


def _run(
    problem: Problem,
    solver: str,
    by_dense: Callable[[], Result],
    by_lanczos: Callable[[bool], Result],
) -> Result:
    memory, needed = (
        problem.backend.memory(),
        dense.dense_bytes(problem.n, problem.m, problem.outputs),
    )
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
        return by_lanczos(False)
    block = problem.outputs + (1 if problem.schedule.subtract_init else PROBES + DEFLATED)
    if problem.n > max(ALWAYS_DENSE, 2 * USUAL_BLOCKS * block):
        try:
            return by_lanczos(True)
        except SlowConvergence:
            pass
    try:
        return by_dense()
    except (BackendError, MemoryBudgetError):
        if problem.backend.name == "cpu":
            raise
    return by_lanczos(False)  # the device's eigensolver has limits on size that Lanczos avoids


def kernel_curve(problem: Problem, method: str, solver: str) -> Curve:
    return _run(
        problem,
        solver,
        lambda: dense.dense_curve(problem, method),
        lambda impatient: lanczos.lanczos_curve(problem, method, impatient),
    )


def kernel_modes(problem: Problem, solver: str) -> Modes:
    """The spectral measure that the labels see."""
    return _run(
        problem,
        solver,
        lambda: dense.dense_modes(problem),
        lambda impatient: lanczos.lanczos_modes(problem, impatient),
    )
