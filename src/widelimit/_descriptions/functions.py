"""The two kinds of element-wise function: compiled formulas and users' callables."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from widelimit import _checks, _core
from widelimit._errors import InputError
from widelimit._stored import Stored
from widelimit._types import Array

ElementWise = Callable[[Array], Any]


@dataclass(frozen=True)
class BuiltIn(Stored):
    """A formula of cpp/formulas/activations.hpp, or its derivative."""

    formula: str
    parameter: float = 0.0
    derivative: bool = False

    @property
    def code(self) -> tuple[int, float, bool]:
        """The triple (formula's index, parameter, derivative) that the compiled core takes."""
        return _core.ACTIVATIONS.index(self.formula), self.parameter, self.derivative

    @property
    def closed_form(self) -> tuple[int, float] | None:
        """The index in `_core.LAYERS` and the parameter of its closed-form kernel, or None."""
        if self.formula in ("leaky_relu", "abs"):
            return _core.LAYERS.index("hinge"), -1.0 if self.formula == "abs" else self.parameter
        return (_core.LAYERS.index(self.formula), 0.0) if self.formula in _core.LAYERS else None

    def __call__(self, points: Any) -> Array:
        values = _checks.real_array(points, "An activation's argument").copy()
        slopes = np.empty_like(values)
        _core.activate(*self.code[:2], values, slopes, 1)
        return slopes if self.derivative else values


class Checked:
    """Wraps a user's function, and raises unless it returns one finite number for each point.

    `label` is what messages call the function. With `may_be_constant`, as for a slope, one
    number stands for all the points.
    """

    def __init__(self, function: ElementWise, label: str, may_be_constant: bool = False) -> None:
        self.function = function
        self.label = label
        self.may_be_constant = may_be_constant

    def require_element_wise(self) -> None:
        """Raise if the function gives other values when the same points come in two arrays."""
        points = np.linspace(-2, 2, 8)
        together, apart = self(points), np.concatenate([self(points[:3]), self(points[3:])])
        if np.abs(together - apart).max() > 1e-5 * np.abs(together).max():
            raise InputError(
                f"{self.label} depends on the other values in its array, or on chance. It must "
                "work element by element, like np.tanh.",
                argument="activation",
            )

    def __call__(self, points: Array) -> Array:
        try:
            with np.errstate(all="ignore"):  # np.where evaluates both of its branches
                returned = self.function(points.copy())  # it may work in place
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{self.label} failed on a NumPy array ({error}). It must work element by "
                "element, like np.tanh.",
                argument="activation",
            ) from error
        values = _checks.real_array(returned, f"The result of {self.label}")
        if values.ndim == 0 and self.may_be_constant:
            values = np.full(points.shape, values)
        if values.shape != points.shape:
            raise InputError(
                f"{self.label} returned shape {values.shape} for an input of shape "
                f"{points.shape}. It must work element by element, like np.tanh.",
                argument="activation",
            )
        if not np.isfinite(values).all():
            bad = np.flatnonzero(~np.isfinite(values))
            first = bad[np.argmin(np.abs(points[bad]))]
            raise InputError(
                f"{self.label} gave {values[first]} at {points[first]:.6g}. It must be finite at "
                "any real input: write it so that it cannot overflow (np.logaddexp, say).",
                argument="activation",
            )
        return values
