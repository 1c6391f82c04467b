"""What the algorithms need of an activation: checked values, slopes, kinks and expansions."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from widelimit import _core
from widelimit._descriptions.functions import BuiltIn, Checked, ElementWise
from widelimit._errors import InputError, report_inaccuracy
from widelimit._runtime.config import thread_count
from widelimit._types import Array
from widelimit._wording import named

QUADRATURE_TOLERANCE = 1e-9  # an expectation with a larger relative error draws a warning


class Expansion(NamedTuple):
    """Hermite expansions of σ(shift + scale·ξ) for ξ ~ N(0, 1), with a row for each scale.

    Attributes:
        mean: E σ.
        nonlinear_variance: The variance of σ that a linear function of ξ does not explain.
        slope_terms: The orthonormal Hermite coefficients of σ′. Coefficient k of σ itself is
            scale·slope_terms[k − 1]/√k.
        slope_residual: The mean square of what is left of σ′ after its best linear fit.
        ended: Whether the series has ended, so that all later coefficients are zero.
    """

    mean: Array
    nonlinear_variance: Array
    slope_terms: Array
    slope_residual: Array
    ended: Array


@dataclass(frozen=True)
class Nonlinearity:
    """The numerical work on an activation, with cached results. The fields are `Activation`'s."""

    fn: ElementWise
    derivative: ElementWise | None
    kinks: tuple[float, ...]
    name: str

    @cached_property
    def built_in(self) -> BuiltIn | None:
        """The compiled formula, or None for a user's function."""
        return self.fn if isinstance(self.fn, BuiltIn) and not self.fn.derivative else None

    @cached_property
    def closed_form(self) -> tuple[int, float] | None:
        return self.built_in.closed_form if self.built_in else None

    @property
    def value(self) -> Checked:
        """σ, with its results checked."""
        return Checked(self.fn, f"The activation {self.name!r}")

    @cached_property
    def slope(self) -> ElementWise:
        """σ′: the given derivative with its results checked, or else a numerical one."""
        if self.derivative is not None:
            label = f"The activation {self.name!r}'s derivative"
            return Checked(self.derivative, label, may_be_constant=True)
        from widelimit._descriptions.piecewise import NumericalDerivative

        return NumericalDerivative(self.value, self.breakpoints)

    @cached_property
    def rough_points(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """The pair (kinks, jumps): where σ is not smooth, given or found, and where it jumps."""
        if self.built_in or (self.kinks and self.derivative is not None):
            return self.kinks, ()
        from widelimit._descriptions.piecewise import find_kinks

        found, jumps = find_kinks(self.value)
        new = [x for x in found if all(abs(x - kink) > 1e-4 for kink in self.kinks)]
        return tuple(sorted([*self.kinks, *new])), jumps

    @property
    def jumps(self) -> tuple[float, ...]:
        return self.rough_points[1]

    @cached_property
    def breakpoints(self) -> tuple[float, ...]:
        """The points at which quadrature splits its range.

        They are the kinks, and points around any bend so narrow that the nodes could miss it.
        """
        kinks = self.rough_points[0]
        if self.built_in:
            return kinks
        from widelimit._descriptions.piecewise import find_steep_points

        try:
            return tuple(sorted({*kinks, *find_steep_points(self.value, kinks)}))
        except InputError:  # it is too noisy to search, and `expand` will report what that costs
            return kinks

    @property
    def for_core(self) -> tuple[Any, Any, tuple[float, ...]]:
        """The function, its derivative and its breakpoints, as the compiled core takes them."""
        if self.built_in:
            formula, parameter, _ = self.built_in.code
            return (formula, parameter, False), (formula, parameter, True), self.kinks
        return self.value, np.zeros_like if self.jumps else self.slope, self.breakpoints

    def require_derivative(self) -> None:
        """Raise if σ jumps, since it then has no tangent kernel and cannot be trained."""
        if jumps := self.jumps:
            raise InputError(
                f"The activation {self.name!r} jumps or has an infinite slope at {jumps[0]:g}, so "
                "its tangent kernel is infinite. Use a continuous one, such as a steep tanh, or "
                "the conjugate kernel alone.",
                argument="activation",
            )

    def _integrate(self, function: Any, placements: Array, order: int) -> tuple[Array, Array]:
        """Return the Hermite coefficients of `function`, and its linear fit's mean squared error.

        Both have an entry for each row (shift, scale) of `placements`.
        """
        found = _core.hermite(function, self.breakpoints, placements, order, thread_count())
        if not np.isfinite(found).all():
            raise InputError(
                f"The moments of {self.name!r} overflow at scale {placements[:, 1].max():.3g}. "
                "Lower " + named("weight_std") + ", the depth or the scale of the inputs.",
                argument="weight_std",
            )
        self.report_error(found[:, -1].max(initial=0), placements[:, 1].max(initial=0))
        return found[:, :-2], found[:, -2]

    def report_error(self, error: float, scale: float) -> None:
        """Report quadrature's relative `error`, at scales up to `scale`, if it is too large."""
        if not error <= QUADRATURE_TOLERANCE:
            report_inaccuracy(
                error,
                f"Expectations of {self.name!r} at scales up to {scale:.3g} are good to only about "
                f"{error:.0e}. Give its derivative and kinks, compute it in float64 without "
                "cancellation, or bring the scale nearer to 1.",
            )

    def _report_mismatch(self, error: float, scale: float) -> None:
        """Report that the expansions of σ and of σ′ disagree.

        A derivative that the user gave is then wrong, and a numerical one is inaccurate.
        """
        if self.derivative is None:
            return self.report_error(error, scale)
        raise InputError(
            f"The derivative given for {self.name!r} is not the derivative of its function. "
            "Correct it, or leave it out to have it found numerically.",
            argument="derivative",
        )

    def expand(self, scales: Array, order: int, shifts: Array | None = None) -> Expansion:
        """Return the expansion at each scale and shift, with `order` coefficients of σ′."""
        placements = np.column_stack([np.zeros_like(scales) if shifts is None else shifts, scales])
        function, derivative, _ = self.for_core
        exact = self.derivative is not None and not self.jumps
        terms, nonlinear = self._integrate(function, placements, 2 if exact else order)
        # E σ′ Heₖ = E σ Heₖ₊₁/τ also holds at kinks and jumps, but loses digits when τ is small.
        slope_terms = terms[:, 1:] * np.sqrt(np.arange(1, terms.shape[1])) / scales[:, None]
        residual = np.full_like(scales, np.inf)
        if not self.jumps:
            direct, residual = self._integrate(derivative, placements, order - 1 if exact else 1)
            size = np.sqrt(np.square(terms).sum(axis=1) + nonlinear) + np.abs(placements[:, 0])
            gaps = np.abs(slope_terms[:, :2] - direct[:, :2]).T * scales
            if not self.built_in and np.any(gaps > 1e-6 * size + 1e-150):
                self._report_mismatch(float(np.max(gaps / (size + 1e-150))), scales.max())
            slope_terms = direct if exact else slope_terms
        squares = np.square(slope_terms)
        summed = np.square(scales) * (squares[:, 1:] @ (1 / np.arange(2, order + 1)))
        # Trailing zeros alone do not show that the series has ended: the terms of sin ωx start only
        # near order ω². So the terms must also account for the whole residual.
        ended = (
            ~slope_terms[:, -4:].any(axis=1)
            & (order >= 16)
            & np.isfinite(residual)
            & (
                _terms_cover_residual(slope_terms, residual)
                if exact
                else _terms_cover_residual(terms, nonlinear)
            )
        )
        # Where the series has ended, its terms are more accurate than a squared residual.
        nonlinear = np.where(ended, summed, nonlinear)
        residual = np.where(ended, squares[:, 2:].sum(axis=1), residual)
        return Expansion(terms[:, 0], nonlinear, slope_terms, residual, ended)

    def hermite(self, order: int, scale: float) -> Array:
        """Return the orthonormal Hermite coefficients of σ(scale·ξ), from 0 to `order`."""
        found = self.expand(np.array([scale]), max(order, 2))
        higher = scale * found.slope_terms[0, :order] / np.sqrt(np.arange(1, order + 1))
        return np.concatenate([found.mean, higher])


def _terms_cover_residual(terms: Array, residual: Array) -> Array:
    """Return whether the Hermite terms from order 2 account for the residual, up to rounding."""
    squares = np.square(terms)
    noise = 1e-14 * np.sqrt(squares.sum(axis=1))
    higher = np.sqrt(squares[:, 2:].sum(axis=1))
    result: Array = np.sqrt(residual) <= higher * (1 + 1e-12) + noise
    return result
