"""Checks of the arguments that the formulas and the simulator share."""

from __future__ import annotations

from typing import Any

import numpy as np

from widelimit import _checks
from widelimit._errors import InputError
from widelimit._runtime.memory import ledger
from widelimit._types import Array
from widelimit._wording import named

MODELS = ("second_layer", "vanishing", "lazy_paired", "lazy_iid", "mirrored")
FROM_ZERO = ("vanishing", "mirrored")
LARGEST = 1e100  # so that squares and products of arguments stay in range


def amounts(value: Any, name: str, *, positive: bool = False, endless: bool = False) -> Array:
    values = _checks.real_array(value, name)
    valid = (values >= (1 / LARGEST if positive else 0)) & (
        (values <= LARGEST) | (endless & (values == np.inf))
    )
    if not valid.all() or not values.size:
        allowed = ("above 0" if positive else "of at least 0") + (
            ", or inf" if endless else ", and finite"
        )
        raise InputError(
            named(name) + f" must hold numbers {allowed}, not "
            f"{(values[~valid].flat[0] if values.size else value)}."
        )
    return values


def training_arguments(model: str, ridge: Any, time: Any) -> dict[str, Array]:
    """The one of `ridge` and `time` that the model has, after checking that the other is unset."""
    _checks.choice(model, "model", MODELS)
    ridges, times = amounts(ridge, "ridge", endless=True), amounts(time, "time", endless=True)
    if model == "second_layer" and np.isfinite(times).any():
        raise InputError(
            "second_layer is solved exactly, so it has no training time. Leave time out, or use "
            "ridge.",
            argument="time",
        )
    if model != "second_layer" and ridges.any():
        raise InputError(
            f"{model} is trained without a ridge. Leave ridge out, or stop early with time.",
            argument="ridge",
        )
    return {"ridge": ridges, "time": times}


def grid_shape(arguments: dict[str, Array]) -> tuple[int, ...]:
    try:
        shape = np.broadcast_shapes(*(values.shape for values in arguments.values()))
    except ValueError:
        shapes = ", ".join(
            f"{name} {values.shape}" for name, values in arguments.items() if values.ndim
        )
        raise InputError(
            f"The shapes {shapes} do not broadcast. For a grid, give one as a column, x[:, None]."
        ) from None
    ledger().require(
        200 * np.prod(shape, dtype=float), f"A grid of shape {shape}", "Use fewer points"
    )
    return shape
