"""An activation function, and its expectations under a Gaussian."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from widelimit import _checks, _core
from widelimit._descriptions.functions import BuiltIn, Checked, ElementWise
from widelimit._errors import AccuracyWarning, InputError, warn
from widelimit._runtime.config import thread_count
from widelimit._types import Array

# Each name's formula, with PyTorch's default for its parameter, and its kinks.
BUILT_INS: dict[str, tuple[BuiltIn, tuple[float, ...]]] = {
    "linear": (BuiltIn("linear"), ()),
    "relu": (BuiltIn("leaky_relu", 0.0), (0.0,)),
    "leaky_relu": (BuiltIn("leaky_relu", 0.01), (0.0,)),
    "abs": (BuiltIn("abs"), (0.0,)),
    "erf": (BuiltIn("erf"), ()),
    "gelu": (BuiltIn("gelu"), ()),
    "sin": (BuiltIn("sin"), ()),
    "cos": (BuiltIn("cos"), ()),
    "tanh": (BuiltIn("tanh"), ()),
    "sigmoid": (BuiltIn("sigmoid"), ()),
    "softplus": (BuiltIn("softplus", 1.0), ()),
    "elu": (BuiltIn("elu", 1.0), (0.0,)),
    "silu": (BuiltIn("silu"), ()),
}
MAX_ORDER = 10_000
QUADRATURE_TOLERANCE = 1e-9


class Moments(NamedTuple):
    """Expectations of σ(τξ), for ξ ~ N(0, 1) and τ = `scale`."""

    mean: float  # E σ
    variance: float  # Var σ
    linear_variance: float  # (E ξσ)²
    nonlinear_variance: float  # the rest of the variance
    slope_mean: float  # E σ′
    slope_variance: float  # Var σ′
    curvature_mean: float  # E σ″, in the weak sense at kinks


class Expansion(NamedTuple):
    """Hermite expansions of σ(shift + scale·ξ), with a row for each placement."""

    mean: Array
    nonlinear_variance: Array
    slope_terms: Array  # orthonormal coefficients of σ′; those of σ are τ·slope_terms[k − 1]/√k
    slope_residual: Array  # the mean square of σ′ less its linear fit
    ended: Array  # whether those terms are all that there are


@dataclass(frozen=True, init=False, repr=False)
class Activation:
    """An element-wise activation σ.

    Args:
        fn: A NumPy function, or the name of a built-in activation.
        derivative: σ′. If left out, it is found numerically, to about 1e-11.
        kinks: Where σ or a derivative is not smooth. If left out, they are searched for between
            −64 and 64.
        name: What summaries and legends call it.

    >>> relu6 = wl.Activation(lambda x: np.clip(x, 0, 6), name="relu6")
    >>> round(relu6.moments().slope_mean, 6)
    0.5
    """

    fn: ElementWise
    derivative: ElementWise | None
    kinks: tuple[float, ...]
    name: str

    def __init__(
        self,
        fn: ElementWise | str,
        derivative: ElementWise | None = None,
        *,
        kinks: Iterable[float] = (),
        name: str | None = None,
    ) -> None:
        if isinstance(fn, str):
            known = _checks.choice(fn.strip().lower(), "activation", BUILT_INS)
            if derivative is not None:
                raise InputError(f"The built-in {known!r} has its derivative: leave that out.")
            fn, name = BUILT_INS[known][0], name or known
            kinks = BUILT_INS[known][1]
        if not callable(fn) or not (derivative is None or callable(derivative)):
            raise InputError(
                "An activation and its derivative must be NumPy functions, or else the activation "
                f"one of {', '.join(BUILT_INS)}; got {derivative if callable(fn) else fn!r}."
            )
        if isinstance(fn, BuiltIn) and not fn.derivative:
            derivative = BuiltIn(fn.formula, fn.parameter, True)
        points = kinks if isinstance(kinks, Iterable) else [kinks]
        vars(self).update(
            fn=fn,
            derivative=derivative,
            kinks=tuple(sorted({_checks.number(kink, "A kink", signed=True) for kink in points})),
            name=str(name or getattr(fn, "__name__", "custom")).replace("<lambda>", "custom"),
        )
        if not self._built_in:
            self._value.require_element_wise()

    def __call__(self, x: Any) -> Any:
        return self.fn(x)

    def __repr__(self) -> str:
        return f"Activation({self.name!r})"

    def hermite(self, order: int, scale: float = 1.0) -> Array:
        """The coefficients E[Heₖ(ξ) σ(scale·ξ)]/√k! for k = 0…order, of shape (order + 1,).

        >>> wl.Activation("relu").hermite(3).round(4)
        array([0.3989, 0.5   , 0.2821, 0.    ])
        """
        order = _checks.integer(order, "order", 0, MAX_ORDER)
        scale = _checks.number(scale, "scale", positive=True)
        found = self._expand(np.array([scale]), max(order, 2))
        higher = scale * found.slope_terms[0, :order] / np.sqrt(np.arange(1, order + 1))
        return np.concatenate([found.mean, higher])

    def moments(self, scale: float = 1.0) -> Moments:
        """The Gaussian moments of σ(scale·ξ). Those that are only rounding noise are exactly 0.

        >>> round(wl.Activation("relu").moments().variance, 9)
        0.340845057
        """
        scale = _checks.number(scale, "scale", positive=True)
        found = self._expand(np.array([scale]), 32)
        mean, nonlinear = float(found.mean[0]), float(found.nonlinear_variance[0])
        slope, bend = found.slope_terms[0, :2].tolist()
        linear = (scale * slope) ** 2
        # The nonlinear part is what is left of σ′ after its mean, or of σ if σ′ is not given.
        rounding = 2e-16 * math.sqrt(linear + (mean * mean if self.derivative is None else 0))
        if 0 < 1e-6 * math.sqrt(nonlinear) < rounding:
            warn(
                AccuracyWarning,
                f"{self.name} is so nearly linear at scale {scale:g} that its nonlinear variance "
                f"is good to only about {rounding / math.sqrt(nonlinear):.0e}. Use a larger scale.",
            )
        slope_variance = bend * bend + float(found.slope_residual[0])
        return Moments(
            mean, linear + nonlinear, linear, nonlinear, slope, slope_variance, bend / scale
        )

    @property
    def _built_in(self) -> BuiltIn | None:
        return self.fn if isinstance(self.fn, BuiltIn) and not self.fn.derivative else None

    @cached_property
    def _closed_form(self) -> tuple[int, float] | None:
        return self._built_in.closed_form if self._built_in else None

    @property
    def _value(self) -> Checked:
        return Checked(self.fn, f"The activation {self.name!r}")

    @cached_property
    def _slope(self) -> ElementWise:
        if self.derivative is not None:
            return Checked(self.derivative, f"The activation {self.name!r}'s derivative")
        from widelimit._descriptions.piecewise import NumericalDerivative

        return NumericalDerivative(self._value, self._rough_points[0])

    @cached_property
    def _rough_points(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """All the kinks, given or found, and the jumps."""
        if self._built_in or (self.kinks and self.derivative is not None):
            return self.kinks, ()
        from widelimit._descriptions.piecewise import find_kinks

        found, jumps = find_kinks(self._value)
        new = [x for x in found if all(abs(x - kink) > 1e-4 for kink in self.kinks)]
        return tuple(sorted([*self.kinks, *new])), jumps

    @property
    def _for_core(self) -> tuple[Any, Any, tuple[float, ...]]:
        """The function, its derivative and its kinks, as the compiled core takes them."""
        if self._built_in:
            formula, parameter, _ = self._built_in.code
            return (formula, parameter, False), (formula, parameter, True), self.kinks
        return self._value, self._slope, self._rough_points[0]

    def _require_derivative(self) -> None:
        jumps = self._rough_points[1]
        if jumps:
            raise InputError(
                f"The activation {self.name!r} jumps or has an infinite slope at {jumps[0]:g}, so "
                "its tangent kernel is infinite. Use a continuous one, such as a steep tanh."
            )

    def _integrate(self, function: Any, placements: Array, order: int) -> tuple[Array, Array]:
        """Hermite coefficients of `function`, and the mean square left by its linear fit."""
        found = _core.hermite(function, self._rough_points[0], placements, order, thread_count())
        if not np.isfinite(found).all():
            raise InputError(
                f"The moments of {self.name!r} overflow at scale {placements[:, 1].max():.3g}. "
                "Lower weight_std, the depth or the scale of the inputs."
            )
        self._report_error(found[:, -1].max(initial=0), placements[:, 1].max(initial=0))
        return found[:, :-2], found[:, -2]

    def _report_error(self, error: float, scale: float) -> None:
        if not error <= QUADRATURE_TOLERANCE:
            warn(
                AccuracyWarning,
                f"Expectations of {self.name!r} at scales up to {scale:.3g} are good to only about "
                f"{error:.0e}. Give its derivative and kinks, compute it in float64 without "
                "cancellation, or bring the scale nearer to 1.",
            )

    def _expand(self, scales: Array, order: int, shifts: Array | None = None) -> Expansion:
        """Expand σ′ to `order` terms, at each scale."""
        placements = np.column_stack([np.zeros_like(scales) if shifts is None else shifts, scales])
        function, derivative, _ = self._for_core
        exact = self.derivative is not None
        terms, nonlinear = self._integrate(function, placements, 2 if exact else order)
        # E σ′ Heₖ = E σ Heₖ₊₁/τ also holds at kinks and jumps, but loses digits when τ is small.
        slope_terms = terms[:, 1:] * np.sqrt(np.arange(1, terms.shape[1])) / scales[:, None]
        if exact:
            weak = slope_terms
            slope_terms, residual = self._integrate(derivative, placements, order - 1)
            size = np.sqrt(np.square(terms).sum(axis=1) + nonlinear) + np.abs(placements[:, 0])
            gaps = np.abs(weak - slope_terms[:, :2]).T * scales
            if not self._built_in and np.any(gaps > 1e-6 * size + 1e-150):
                raise InputError(
                    f"The derivative given for {self.name!r} is not the derivative of its "
                    "function. Correct it, or leave it out to have it found numerically."
                )
        elif self._rough_points[1]:
            residual = np.full_like(scales, np.inf)
        else:
            residual = self._integrate(derivative, placements, 1)[1]
        squares = np.square(slope_terms)
        summed = np.square(scales) * (squares[:, 1:] @ (1 / np.arange(2, order + 1)))
        # Last terms of zero do not show an end: those of sin ωx start only near order ω².
        ended = (
            ~slope_terms[:, -4:].any(axis=1)
            & (order >= 16)
            & np.isfinite(residual)
            & (_explains(slope_terms, residual) if exact else _explains(terms, nonlinear))
        )
        # Where the series has ended, its terms are more accurate than a squared residual.
        nonlinear = np.where(ended, summed, nonlinear)
        residual = np.where(ended, squares[:, 2:].sum(axis=1), residual)
        return Expansion(terms[:, 0], nonlinear, slope_terms, residual, ended)


def _explains(terms: Array, residual: Array) -> Array:
    """Whether the Hermite terms from order 2 hold all the residual, but for its rounding error."""
    squares = np.square(terms)
    noise = 1e-14 * np.sqrt(squares.sum(axis=1))
    higher = np.sqrt(squares[:, 2:].sum(axis=1))
    result: Array = np.sqrt(residual) <= higher * (1 + 1e-12) + noise
    return result


def as_activation(value: Any) -> Activation:
    if isinstance(value, Activation):
        return value
    if getattr(value, "__module__", None) == "widelimit.activations":
        value = value.__name__  # a factory that was not called stands for its defaults
    return Activation(value)
