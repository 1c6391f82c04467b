"""The initialisation schemes of an ordinary linear layer."""

from __future__ import annotations

import functools
import math
import numbers
from typing import Any

from widelimit import _checks
from widelimit._errors import InputError
from widelimit._wording import named

SCHEMES = ("torch", "he", "lecun", "glorot")
# A scheme's name, or a tuple like the result of `initial_scales`, whose third entry is optional.
Init = str | tuple[Any, ...]


def is_one_init(value: Any) -> bool:
    """Return whether `value` is a single initialisation, and not a list with one for each layer."""
    return not isinstance(value, list | tuple) or any(isinstance(x, numbers.Real) for x in value)


def checked_init(value: Any) -> Init:
    if not isinstance(value, list | tuple):
        return _checks.choice(value, "init", SCHEMES)
    if len(value) not in (2, 3):
        raise InputError(
            named("init") + " must be a name, or (√fan_in × the weights' deviation, the biases' "
            f"deviation) with their mean as an optional third, not {value!r}."
        )
    if value[1] is None:
        raise InputError(named("init") + " has None for the biases' deviation. Give 0.")
    signed = functools.partial(_checks.number, name="init", signed=True)
    means = (tuple(map(signed, x)) if isinstance(x, list | tuple) else signed(x) for x in value[2:])
    return *(_checks.number(x, "init") for x in value[:2]), *means


def initial_scales(init: Init, fan_in: int, fan_out: int) -> tuple[Any, ...]:
    """Return (√fan_in × the weights' standard deviation, the biases' deviation, their mean)."""
    if not isinstance(init, str):
        return (*init, 0.0)[:3]
    variance = {"torch": 1 / 3, "he": 2, "lecun": 1, "glorot": 2 * fan_in / (fan_in + fan_out)}
    bias_deviation = 1 / math.sqrt(3 * fan_in) if init == "torch" else 0.0
    return math.sqrt(variance[init]), bias_deviation, 0.0
