"""Optimisers: `init` makes a parameter's state, and `update` steps the parameter in place."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from widelimit._backends import Backend
from widelimit._types import DeviceArray


@dataclass(frozen=True, eq=False)
class Parameter:
    """The optimiser steps values/multiplier, but the forward pass's product is what is kept."""

    values: DeviceArray
    multiplier: float  # 0 freezes it

    def rate(self, lr: float) -> float:
        """The rate at which plain descent moves `values`."""
        return lr * self.multiplier * self.multiplier


class Optimiser(Protocol):
    def init(self, parameter: Parameter, backend: Backend) -> Any: ...

    def update(
        self, parameter: Parameter, gradient: DeviceArray, state: Any, step: int, backend: Backend
    ) -> None:
        """`gradient` is by `parameter.values`, and may be overwritten. Steps count from 0."""


class GradientDescent(NamedTuple):
    """θ ← θ − lr·(gradient + ridge·(θ − θ₀))."""

    lr: float
    ridge: float = 0.0

    def init(self, parameter: Parameter, backend: Backend) -> DeviceArray | None:
        return self.lr * self.ridge * parameter.values if self.ridge else None

    def update(
        self, parameter: Parameter, gradient: DeviceArray, state: Any, step: int, backend: Backend
    ) -> None:
        values = parameter.values
        if self.ridge:
            values *= 1 - self.lr * self.ridge
            values += state
        gradient *= parameter.rate(self.lr)
        values -= gradient
