"""The ridge and the stopping time with the least risk."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from widelimit._descriptions.network import ActivationLike
from widelimit._errors import InputError
from widelimit._types import Array
from widelimit.two_layer._arguments import grid_shape
from widelimit.two_layer._formulas import RiskProblem

DECADES = np.arange(-14, 14.1, 0.5)  # powers of ten around the natural scale, for the first scan
GOLDEN = (math.sqrt(5) - 1) / 2


def _minimise(problem: RiskProblem, name: str, unit: Array, ends: tuple[float, float]) -> Any:
    """The value of the argument `name` with the least total risk, at every point of the grid.

    It scans multiples of `unit`, and refines the best by golden-section search. One of the range's
    `ends` is returned if nothing beats it by more than rounding, and the second if both qualify.
    """
    shape = grid_shape(problem.arguments)

    def total(values: Any) -> Array:
        result: Array = np.add(*problem.risk(**{name: np.broadcast_to(values, shape)}))
        return result

    def at(decades: Any) -> Array:
        return total(unit * 10.0**decades)

    best, least = np.zeros(shape), np.full(shape, np.inf)
    for decade in DECADES:
        found = at(decade)
        best, least = np.where(found < least, decade, best), np.minimum(found, least)
    # `far` is the end of the bracket that is further from the best point so far.
    near, far = best - 0.5, best + 0.5
    best = far + GOLDEN * (near - far)
    least = at(best)
    for _ in range(36):
        trial = near + GOLDEN * (far - near)
        found = at(trial)
        better = found < least
        near, far = np.where(better, best, trial), np.where(better, far, near)
        best, least = np.where(better, trial, best), np.minimum(found, least)
    result = unit * 10.0**best
    for end in ends:
        result = np.where(total(end) <= least * (1 + 1e-11), end, result)
    return result[()]


def best_ridge(
    model: str,
    activation: ActivationLike,
    gamma1: Any,
    gamma2: Any = None,
    *,
    signal_var: Any = 1.0,
    noise_var: Any = 1.0,
    nonlinear_var: Any = 0.0,
    ridge: Any = 0.0,
    init_scale: Any = None,
    time: Any = math.inf,
) -> Any:
    """The `ridge` from 0 to inf that minimises `risk` for "second_layer", to about six digits.

    >>> round(float(wl.two_layer.best_ridge("second_layer", "relu", 0.5, 2)), 3)
    0.633
    """
    problem = RiskProblem.checked(
        model,
        activation,
        gamma1,
        gamma2,
        signal_var,
        noise_var,
        nonlinear_var,
        ridge,
        init_scale,
        time,
    )
    if model != "second_layer" or problem.arguments["ridge"].any():
        raise InputError(
            "best_ridge finds the ridge of second_layer, so leave ridge out. For the other "
            "models, use best_time.",
            argument="ridge",
        )
    return _minimise(
        problem,
        "ridge",
        problem.moments.variance * (1 + problem.arguments["gamma2"]),
        (math.inf, 0),
    )


def best_time(
    model: str,
    activation: ActivationLike,
    gamma1: Any,
    gamma2: Any = None,
    *,
    signal_var: Any = 1.0,
    noise_var: Any = 1.0,
    nonlinear_var: Any = 0.0,
    ridge: Any = 0.0,
    init_scale: Any = None,
    time: Any = math.inf,
) -> Any:
    """The `time` from 0 to inf that minimises `risk` for a first layer, to about five digits.

    >>> round(float(wl.two_layer.best_time("vanishing", "linear", gamma1=1)), 2)
    0.68
    """
    problem = RiskProblem.checked(
        model,
        activation,
        gamma1,
        gamma2,
        signal_var,
        noise_var,
        nonlinear_var,
        ridge,
        init_scale,
        time,
    )
    if model == "second_layer" or np.isfinite(problem.arguments["time"]).any():
        raise InputError(
            "best_time finds when to stop training a first layer, so leave time out. For "
            "second_layer, use best_ridge.",
            argument="time",
        )
    ratio, ridge, rate = problem.regression()
    return _minimise(problem, "time", 1 / (rate * (1 + ratio + ridge)), (0, math.inf))
