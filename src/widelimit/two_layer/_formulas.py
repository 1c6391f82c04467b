"""The limiting risk of each model."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from widelimit._descriptions.activation import Activation, Moments, as_activation, nonlinearity
from widelimit._descriptions.network import ActivationLike
from widelimit._errors import InputError, NotCoveredError
from widelimit._runtime.config import thread_count
from widelimit._runtime.jit import compiled
from widelimit._runtime.threads import map_in_threads
from widelimit._theory import asymptotic
from widelimit._types import Array
from widelimit._wording import SIMULATE
from widelimit.two_layer import _random_features
from widelimit.two_layer._arguments import (
    FROM_ZERO,
    checked_nonnegative,
    grid_shape,
    training_arguments,
)
from widelimit.two_layer._result import Risk

WORTH_COMPILING = 5000  # points; fewer take less time in Python than importing Numba does
POINTS_PER_CALL = 2**16  # how many points of a grid one thread solves at a time


def _not_covered(model: str, activation: Activation, reason: str) -> InputError:
    return NotCoveredError(
        f"The theory of {model} does not cover {activation.name!r}: {reason}. Use "
        + SIMULATE
        + " to measure its risk.",
        argument="activation",
    )


def rate_from_zero(model: str, activation: Activation) -> float:
    """φ′(0)², the rate at which a network that starts near zero learns the linear part."""
    function = nonlinearity(activation)
    function.require_derivative()
    left, centre, right = function.slope(np.array([-1e-12, 0, 1e-12])).tolist()
    size = math.hypot(*function.slope(np.linspace(-2, 2, 9)).tolist())
    if abs(left - right) > 1e-7 * size:
        if model == "mirrored" and abs(left) <= 1e-9 * size:  # like ReLU, whose odd part is x/2
            return float(right**2 / 4)
        raise _not_covered(model, activation, "it has a kink at 0")
    if abs(centre) <= 1e-9 * size:
        raise _not_covered(model, activation, "its slope at 0 is 0")
    return float(centre**2)


class RiskProblem(NamedTuple):
    """A model and its checked arguments, with the activation's moments at each `init_scale`."""

    model: str
    activation: Activation
    arguments: dict[str, Array]
    moments: Any  # `Moments` of arrays, unless the model starts from zero

    @classmethod
    def checked(
        cls,
        model: str,
        activation: ActivationLike,
        gamma1: Any,
        gamma2: Any,
        signal_var: Any,
        noise_var: Any,
        nonlinear_var: Any,
        ridge: Any,
        init_scale: Any,
        time: Any,
    ) -> RiskProblem:
        arguments = training_arguments(model, ridge, time)
        function = as_activation(activation)
        if gamma2 is None and model == "second_layer":
            raise InputError(
                "second_layer needs gamma2, the number of units per sample.", argument="gamma2"
            )
        ratios = {"gamma1": gamma1} | ({} if gamma2 is None else {"gamma2": gamma2})
        arguments = {
            name: checked_nonnegative(value, name, positive=True) for name, value in ratios.items()
        } | arguments
        variances = {
            "signal_var": signal_var,
            "noise_var": noise_var,
            "nonlinear_var": nonlinear_var,
        }
        arguments |= {name: checked_nonnegative(value, name) for name, value in variances.items()}
        moments = None
        if model not in FROM_ZERO:
            scales = arguments["init_scale"] = checked_nonnegative(
                1 if init_scale is None else init_scale, "init_scale", positive=True
            )
            distinct, places = np.unique(scales, return_inverse=True)
            table = np.array([function.moments(scale) for scale in distinct.tolist()])
            moments = Moments(*(column[places].reshape(scales.shape) for column in table.T))
        elif init_scale is not None and checked_nonnegative(init_scale, "init_scale").any():
            raise InputError(
                f"{model} starts from zero, so leave init_scale out. For a finite scale, use "
                "lazy_paired or lazy_iid.",
                argument="init_scale",
            )
        grid_shape(arguments)
        return cls(model, function, arguments, moments)

    def regression(self) -> tuple[Array, Any, Any]:
        """The ratio γ, ridge ℓ and rate k of the linear regression that the first layer acts as."""
        gamma1 = self.arguments["gamma1"]
        if self.model in FROM_ZERO:
            return (
                gamma1 * (2 if self.model == "mirrored" else 1),
                0.0,
                rate_from_zero(self.model, self.activation),
            )
        nonlinearity(self.activation).require_derivative()
        rate = np.square(self.moments.slope_mean)
        if not rate.all():
            raise _not_covered(
                self.model,
                self.activation,
                "its mean slope is 0, so in the limit it learns nothing",
            )
        return gamma1, gamma1 * self.moments.slope_variance / rate, rate

    def risk(self, **changes: Array) -> tuple[Array, Array]:
        """The bias and the variance, with some arguments replaced."""
        given = self.arguments | changes
        signal, nonlinear = given["signal_var"], given["nonlinear_var"]
        if self.model == "second_layer":
            b, v = _second_layer(
                given["gamma1"],
                given["gamma2"],
                given["ridge"],
                self.moments.linear_variance,
                self.moments.nonlinear_variance,
            )
        else:
            b, v = _first_layer(*self.regression(), given["time"])
        if self.model == "lazy_iid":  # the initial output must be unlearned like a second teacher
            signal, nonlinear = (
                signal + self.moments.linear_variance,
                nonlinear + self.moments.nonlinear_variance,
            )
        shape = grid_shape(given)
        bias = _weighted(signal, b, shape) + _weighted(nonlinear, 1 + v, shape)
        return bias, _weighted(given["noise_var"], v, shape)


def _weighted(variance: Array, unit: Array, shape: tuple[int, ...]) -> Array:
    """variance × unit, which is 0 for a variance of 0 even where the unit risk is infinite."""
    result: Array = np.multiply(variance, unit, out=np.zeros(shape), where=variance > 0)
    return result


def _second_layer(*arguments: Array) -> tuple[Array, Array]:
    """The unit bias and variance of random features, for arrays of `unit_risk`'s arguments."""
    shape = np.broadcast_shapes(*(argument.shape for argument in arguments))
    columns = [np.broadcast_to(argument, shape).flatten() for argument in arguments]
    results = np.empty((2, math.prod(shape)))
    solve = (
        _random_features.unit_risks
        if results.shape[1] < WORTH_COMPILING
        else compiled(_random_features.unit_risks)
    )

    def solve_part(start: int) -> None:
        solve(*(column[start : start + POINTS_PER_CALL] for column in (*columns, *results)))

    list(map_in_threads(solve_part, range(0, results.shape[1], POINTS_PER_CALL), thread_count()))
    return results[0].reshape(shape), results[1].reshape(shape)


def _first_layer(ratio: Array, ridge: Any, rate: Any, time: Array) -> tuple[Array, Array]:
    """The unit bias and variance of linear ridge regression, after gradient flow for `time`.

    Infinite times have a closed form, and finite ones are integrals against Marchenko–Pastur.
    """
    gamma, ell, scaled_time = np.broadcast_arrays(ratio, ridge, rate * time)
    with np.errstate(divide="ignore", invalid="ignore"):
        root = np.hypot(1 - gamma, np.sqrt(ell) * np.sqrt(2 + 2 * gamma + ell))
        v = np.array(2 * gamma / root / (1 + gamma + ell + root))
        excess = (gamma - 1) + ell
        kappa = np.where(excess < 0, 2 * ell / (root - excess), (excess + root) / 2)
        b = np.where(kappa > 0, np.square(kappa / (1 + kappa)) * (1 + v), 0)
    finite = np.isfinite(scaled_time)
    if finite.any():
        # These are the deep network's integrals, for Θ = XXᵀ/n, no signal and a single step.
        problems = asymptotic.problem_rows(
            (0, 0, 0, 0, 0, 1), gamma[finite], 1, 0, scaled_time[finite], ell[finite], True
        )
        found = asymptotic.Outputs(
            *asymptotic.integrate(problems, np.ones(1), False, asymptotic.DEFAULT_RTOL)[..., 0]
        )
        b[finite], v[finite] = 2 * found.labels, found.spread
    return b, v


def risk(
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
) -> Risk:
    """The limiting risk, broadcast over all the numeric arguments.

    Labels are β·x + F⊥(x) + ε, and the loss is ‖y − f(X)‖²/2n + (ridge/2)‖a‖². Each model has a
    unit bias b and a unit variance v (docs/formulas.md), and

        bias = signal_var·b + nonlinear_var·(1 + v)        variance = noise_var·v

    Args:
        model: "second_layer" fits a to random features. The others fix aᵢ = ±1/√h and train the
            wᵢ by gradient flow: "vanishing" from near zero, "mirrored" the same on data that
            holds −x with each x, "lazy_paired" from pairs of units whose outputs cancel, and
            "lazy_iid" from independent units.
        gamma1, gamma2: d/n and h/n. Only "second_layer" depends on gamma2.
        signal_var, noise_var, nonlinear_var: ‖β‖², Var ε and Var F⊥.
        ridge: For "second_layer" alone.
        init_scale: The standard deviation of an initial pre-activation; 1 by default.
        time: Step size × steps, for the models that train the first layer.

    >>> found = wl.two_layer.risk("lazy_paired", "relu", gamma1=0.5)
    >>> print(f"{found.bias:.4f} {found.variance:.4f}")
    0.2071 0.2071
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
    bias, variance = problem.risk()
    return Risk(
        bias[()], variance[()], (bias + variance)[()], model=model, arguments=problem.arguments
    )
