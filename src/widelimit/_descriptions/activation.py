"""An activation function."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from widelimit import _checks
from widelimit._descriptions.functions import BuiltIn, ElementWise
from widelimit._descriptions.nonlinearity import Nonlinearity
from widelimit._errors import AccuracyWarning, InputError, warn
from widelimit._stored import Stored, reduced
from widelimit._types import Array
from widelimit._wording import named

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
MAX_ORDER = 10_000  # the highest Hermite coefficient that `Activation.hermite` computes


class Moments(NamedTuple):
    """Expectations of σ(τξ), for ξ ~ N(0, 1) and τ = `scale`."""

    mean: float  # E σ
    variance: float  # Var σ
    linear_variance: float  # (E ξσ)²
    nonlinear_variance: float  # the rest of the variance
    slope_mean: float  # E σ′
    slope_variance: float  # Var σ′
    curvature_mean: float  # E σ″, in the weak sense at kinks

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced(self, *self)


@dataclass(frozen=True, init=False, repr=False)
class Activation(Stored):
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
                raise InputError(
                    f"The built-in {known!r} has its derivative: leave that out.",
                    argument="derivative",
                )
            fn, name = BUILT_INS[known][0], name or known
            kinks = BUILT_INS[known][1]
        if not callable(fn) or not (derivative is None or callable(derivative)):
            raise InputError(
                "An activation and its derivative must be NumPy functions, or else the activation "
                f"one of {', '.join(BUILT_INS)}; got {derivative if callable(fn) else fn!r}.",
                argument="activation",
            )
        if isinstance(fn, BuiltIn) and not fn.derivative:
            derivative = BuiltIn(fn.formula, fn.parameter, True)
        points = kinks if isinstance(kinks, Iterable) else [kinks]
        vars(self).update(
            fn=fn,
            derivative=derivative,
            kinks=tuple(
                sorted(
                    {
                        _checks.number(kink, "Each of " + named("kinks"), signed=True)
                        for kink in points
                    }
                )
            ),
            name=str(name or getattr(fn, "__name__", "custom")).replace("<lambda>", "custom"),
        )
        if not self._nonlinearity.built_in:
            self._nonlinearity.value.require_element_wise()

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
        return self._nonlinearity.hermite(order, _checks.number(scale, "scale", positive=True))

    def moments(self, scale: float = 1.0) -> Moments:
        """The Gaussian moments of σ(scale·ξ). Those that are only rounding noise are exactly 0.

        >>> round(wl.Activation("relu").moments().variance, 9)
        0.340845057
        """
        scale = _checks.number(scale, "scale", positive=True)
        found = self._nonlinearity.expand(np.array([scale]), 32)
        mean, nonlinear = float(found.mean[0]), float(found.nonlinear_variance[0])
        slope, bend = found.slope_terms[0, :2].tolist()
        linear = (scale * slope) ** 2
        # The nonlinear part is found by subtraction: from σ′ if that is given, and otherwise from
        # σ, whose mean then adds to the rounding error.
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

    @cached_property
    def _nonlinearity(self) -> Nonlinearity:
        return Nonlinearity(self.fn, self.derivative, self.kinks, self.name)


def nonlinearity(activation: Activation) -> Nonlinearity:
    """Return the activation's `Nonlinearity`. It is cached, so kinks are searched for only once."""
    return activation._nonlinearity


def with_parameter(name: str, parameter: float) -> Activation:
    """Return a built-in activation with its parameter set, such as leaky ReLU's slope."""
    default, kinks = BUILT_INS[name]
    label = name if parameter == default.parameter else f"{name}({parameter:g})"
    return Activation(BuiltIn(default.formula, parameter), kinks=kinks, name=label)


def as_activation(value: Any) -> Activation:
    """Convert a name, a function or a factory of `widelimit.activations` to an `Activation`."""
    if isinstance(value, Activation):
        return value
    if getattr(value, "__module__", None) == "widelimit.activations":
        value = value.__name__  # a factory that was not called stands for its defaults
    return Activation(value)
