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
FROM_ZERO = ("vanishing", "mirrored")  # the models whose first layer starts near zero
LARGEST = 1e100  # the bound on finite arguments, so that their squares and products stay in range


def checked_nonnegative(
    value: Any, name: str, *, positive: bool = False, allow_inf: bool = False
) -> Array:
    """`value` as an array of numbers from 0 to `LARGEST`, or from 1/`LARGEST` if `positive`."""
    values = _checks.real_array(value, name)
    valid = (values >= (1 / LARGEST if positive else 0)) & (
        (values <= LARGEST) | (allow_inf & (values == np.inf))
    )
    if not valid.all() or not values.size:
        allowed = ("above 0" if positive else "of at least 0") + (
            ", or inf" if allow_inf else ", and finite"
        )
        raise InputError(
            named(name) + f" must hold numbers {allowed}, not "
            f"{(values[~valid].flat[0] if values.size else value)}."
        )
    return values


def training_arguments(model: str, ridge: Any, time: Any) -> dict[str, Array]:
    """The checked `ridge` and `time` by name. The one that the model lacks must be unset."""
    _checks.choice(model, "model", MODELS)
    ridges, times = (
        checked_nonnegative(ridge, "ridge", allow_inf=True),
        checked_nonnegative(time, "time", allow_inf=True),
    )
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
    """The arguments' broadcast shape, after checking that such a grid fits in memory."""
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
