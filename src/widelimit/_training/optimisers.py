"""Optimisers: `init` makes a parameter's state, and `update` steps the parameter in place.

Each works out the settings of one fused pass, whose formulas are in cpp/formulas/optimisers.hpp.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from widelimit._backends.cpu import Backend, Gradient, Step
from widelimit._descriptions.recipe import Recipe, optimiser_of, rate_at
from widelimit._types import DeviceArray


@dataclass(frozen=True, eq=False)
class Parameter:
    """A trainable array, stored as the forward pass uses it.

    The optimiser acts as if on values/multiplier, and sees the gradient times `gradient_scale`.
    """

    values: DeviceArray  # (copies, rows, columns)
    multiplier: float  # 0 freezes it
    gradient_scale: float = 1.0

    def rate(self, lr: float) -> float:
        """The rate at which plain descent moves `values`."""
        return lr * self.multiplier * self.multiplier * self.gradient_scale


class Optimiser(Protocol):
    def init(self, parameter: Parameter, backend: Backend) -> Sequence[DeviceArray]: ...

    def step(self, parameter: Parameter, number: int) -> Step:
        """The settings of a step, counted from 0."""

    def update(
        self,
        parameter: Parameter,
        gradient: Gradient,
        state: Sequence[DeviceArray],
        number: int,
        backend: Backend,
    ) -> None:
        backend.update(self.step(parameter, number), parameter.values, state, gradient)


class GradientDescent(Optimiser):
    """θ ← θ − lr·(gradient + ridge·(θ − θ₀))."""

    def __init__(self, lr: float, ridge: float = 0.0) -> None:
        self.lr, self.ridge = lr, ridge

    def init(self, parameter: Parameter, backend: Backend) -> Sequence[DeviceArray]:
        return [self.lr * self.ridge * parameter.values] if self.ridge else []

    def step(self, parameter: Parameter, number: int) -> Step:
        rule = "anchored" if self.ridge else "descent"
        return Step(rule, parameter.rate(self.lr), shrink=1 - self.lr * self.ridge)


class _FromRecipe(Optimiser):
    arrays = 0  # of state

    def __init__(self, recipe: Recipe, steps: int) -> None:
        self._recipe = recipe
        self._lr: Callable[[int], float] = functools.lru_cache(1)(
            lambda number: rate_at(recipe, number, steps)
        )

    def init(self, parameter: Parameter, backend: Backend) -> Sequence[DeviceArray]:
        values = parameter.values
        return [backend.xp.zeros(values.shape, values.dtype) for _ in range(self.arrays)]

    def _scaled(self, parameter: Parameter, number: int) -> tuple[float, float, float]:
        """The rate, the gradient's scale and the weight decay, for `values` as they are kept."""
        unit = parameter.multiplier
        decay = self._recipe.weight_decay / unit
        return self._lr(number) * unit, unit * parameter.gradient_scale, decay


class SGD(_FromRecipe):
    def __init__(self, recipe: Recipe, steps: int) -> None:
        super().__init__(recipe, steps)
        self.arrays = int(recipe.momentum > 0)
        self._rule = "nesterov" if recipe.nesterov else "momentum" if self.arrays else "descent"

    def step(self, parameter: Parameter, number: int) -> Step:
        return Step(self._rule, *self._scaled(parameter, number), beta1=self._recipe.momentum)


class Adam(_FromRecipe):
    arrays = 2

    def step(self, parameter: Parameter, number: int) -> Step:
        recipe, shrink = self._recipe, 1.0
        rate, scale, decay = self._scaled(parameter, number)
        if optimiser_of(recipe).decoupled_decay:
            shrink, decay = 1 - rate * decay, 0.0
        # Both corrections for the state's start at zero fold into the rate and ε.
        beta1, beta2 = recipe.betas
        root = math.sqrt(1 - beta2 ** (number + 1))
        rate *= root / (1 - beta1 ** (number + 1))
        return Step("adam", rate, scale, decay, shrink, beta1, beta2, recipe.eps * root)


OPTIMISERS: dict[str, type[SGD | Adam]] = {"sgd": SGD, "adam": Adam, "adamw": Adam}


def optimiser_for(recipe: Recipe, steps: int) -> SGD | Adam:
    return OPTIMISERS[recipe.optimizer](recipe, steps)
