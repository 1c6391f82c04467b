"""The options of full-batch descent, and the steps at which its curve is given."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from widelimit import _checks, _core
from widelimit._errors import DivergenceError, InputError, RegimeWarning, warn
from widelimit._types import Array
from widelimit._wording import named

MAX_STEPS = 1_000_000  # the most steps at which a curve is reported, besides step 0
MAX_REAL_STEPS = 100_000_000  # the most steps that real training takes
POINTS_PER_DECADE = 10  # in the default, logarithmic grid of steps
CONVERGED = 1e-6  # the default grid ends when this share of the loss that can be fitted is left


def check_steps(steps: Any, discrete: bool, name: str = "steps") -> Array | None:
    """Return the steps at which to report a curve. A single number n stands for 0, 1, …, n."""
    if steps is None:
        return None
    if type(steps) is int and 0 <= steps <= MAX_STEPS:
        return np.arange(steps + 1)
    values = _checks.real_array(steps, name)
    if values.ndim == 0 and values != np.inf:
        if values > MAX_STEPS:
            raise InputError(
                named(name)
                + f"={steps} asks for every step from 0, and the limit is {MAX_STEPS:,}. List the "
                "steps wanted instead, such as "
                + named("sparse_steps", spelt=f"np.geomspace(1, {steps}, 100).round()")
                + ".",
                argument=name,
            )
        count = steps[()] if isinstance(steps, np.ndarray) else steps
        return np.arange(_checks.integer(count, named(name) + ", unless it is a list,", 0) + 1)
    values = np.array(values, ndmin=1)
    if values.ndim != 1 or not 0 < len(values) <= MAX_STEPS + 1:
        raise InputError(
            named(name) + f" must list from 1 to {MAX_STEPS:,} steps, not shape {values.shape}."
        )
    if not values.min() >= 0:
        raise InputError(named(name) + f" must be at least 0, but has {values[~(values >= 0)][0]}.")
    whole = values == np.floor(values)
    if discrete and not whole.all():
        raise InputError(
            f"Discrete descent takes whole steps, but {name} has {values[~whole][0]}. Round them, "
            "or forecast gradient flow with discrete=False.",
            argument="steps",
        )
    return values.astype(np.int64) if whole.all() and values.max() < 2**53 else values


class Clock(NamedTuple):
    """The steps and rates of descent, once the data has settled the defaults of `DescentOptions`.

    Attributes:
        steps: The steps at which the curve is reported.
        lr, max_lr: The learning rate, and the one from which discrete descent diverges.
        discrete: Whether it is gradient descent, as opposed to gradient flow.
        rate, penalty: The learning rate and the ridge that have the same effect on the summed loss.
            They are lr/n and n·ridge if the loss is a mean.
    """

    steps: Array
    lr: float
    max_lr: float
    discrete: bool
    rate: float
    penalty: float

    @property
    def diverges(self) -> bool:
        return self.discrete and self.lr >= self.max_lr

    def filter(self, eigenvalues: Array, steps: Array) -> tuple[Array, Array]:
        """Return the filter's residual r and gain g, each of shape (eigenvalues, steps).

        r is the share of an eigenvector's target that is not yet fitted, and r = 1 − λg. See
        docs/formulas.md.
        """
        return _core.filter(eigenvalues, steps, self.rate, self.penalty, self.discrete)


def check_stability(lr: float, max_lr: float, discrete: bool) -> None:
    """If `lr` is not below `max_lr`, raise for discrete descent, and warn for gradient flow."""
    if lr < max_lr:
        return
    advice = (
        f"lr={lr:g} is not below max_lr={max_lr:.4g}. Use a smaller one, such as {max_lr / 2:.3g}."
    )
    if discrete:
        raise DivergenceError(f"Gradient descent diverges: {advice}", argument="lr", lr=lr)
    warn(RegimeWarning, f"This is gradient flow, but real descent would diverge: {advice}", "lr")


class DescentOptions(NamedTuple):
    """The arguments of `forecast` that describe descent. None stands for a default."""

    steps: Array | None
    lr: float | None
    discrete: bool
    mean: bool  # whether the loss is divided by n
    ridge: float
    subtract_init: bool

    @classmethod
    def checked(
        cls, steps: Any, lr: Any, discrete: Any, reduction: Any, ridge: Any, subtract_init: Any
    ) -> DescentOptions:
        return cls(
            check_steps(steps, _checks.flag(discrete, "discrete")),
            None if lr is None else _checks.number(lr, "lr", positive=True),
            bool(discrete),
            _checks.choice(reduction, "reduction", ("sum", "mean")) == "mean",
            _checks.number(ridge, "ridge"),
            _checks.flag(subtract_init, "subtract_init"),
        )

    def for_real_descent(self) -> DescentOptions:
        """Return the options for training a real network, which needs given, whole steps."""
        steps = self.steps
        if steps is None or steps.max() > MAX_REAL_STEPS or (steps % 1).any():
            raise InputError(
                f"Real training needs steps that are whole and at most {MAX_REAL_STEPS:,}. "
                "Pass steps=100, say.",
                argument="steps",
            )
        return self._replace(steps=steps.astype(np.int64), discrete=True)

    def rates(self, n: Any, top: Any) -> tuple[Any, Any, Any, Any]:
        """Return (lr, max_lr, rate, penalty), as `Clock` defines them.

        `top` is the largest eigenvalue of the kernel of the n samples. Both may be arrays.
        """
        divisor = n if self.mean else 1
        penalty = self.ridge * divisor
        max_lr = 2 * divisor / (top + penalty)
        lr = self.lr or max_lr / 2
        in_range = (max_lr > 0) & (lr / divisor > 0) & (lr < math.inf)
        if not (in_range is True or np.all(in_range)):
            raise InputError(
                "The kernel's largest eigenvalue or the learning rate overflows or underflows. "
                "Bring "
                + named("weight_std")
                + ", the inputs and lr nearer to 1, or use fewer layers.",
                argument="weight_std",
            )
        return lr, max_lr, lr / divisor, penalty

    def default_steps(self, headroom: float, last: float) -> Array:
        """Return step 0, and then logarithmically spaced steps that reach at least `last`.

        `headroom` is max_lr/lr. Steps are powers of 10^(1/POINTS_PER_DECADE), rounded if descent is
        discrete, so that different curves share them.
        """
        if self.discrete and 1 < headroom < 2:  # the top mode overshoots, and may be the slowest
            last = max(last, math.log(CONVERGED) / 2 / math.log1p(2 / headroom - 2))
        low = math.floor(math.log10(min(max(0.06 * headroom, 1e-300), 1)))
        high = math.ceil(POINTS_PER_DECADE * math.log10(min(max(last, 10 ** (low + 2)), 1e300)))
        grid = np.append(
            0, 10 ** (np.arange(POINTS_PER_DECADE * low, high + 1) / POINTS_PER_DECADE)
        )
        return np.unique(grid.round()) if self.discrete else grid

    def clock_without_limit(self, n: int) -> Clock:
        """Return a clock for given steps and `lr`. Its max_lr is not known, and so is infinite."""
        assert self.steps is not None
        lr, _, rate, penalty = self.rates(n, 1.0)
        return Clock(self.steps, lr, math.inf, self.discrete, rate, penalty)

    def clock(self, n: int, top: float, horizon: Callable[[float], float]) -> Clock:
        """Return the clock for n samples whose kernel has the largest eigenvalue `top`.

        `horizon` takes the penalty, and returns the time at which gradient flow has converged. It
        is called only if the steps are left to their default.
        """
        frozen = top + self.ridge == 0  # a kernel of zeros learns nothing, at any rate
        lr, max_lr, rate, penalty = self.rates(n, 1.0 if frozen else top)
        steps = self.steps
        if steps is None:
            steps = self.default_steps(max_lr / lr, horizon(penalty) / rate)
        return Clock(steps, lr, math.inf if frozen else max_lr, self.discrete, rate, penalty)
