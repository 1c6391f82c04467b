"""The shapes and initial sizes of the real model's parameters, found without training it."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from widelimit._errors import InputError
from widelimit._pytorch.narrow.axes import Shape
from widelimit._pytorch.narrow.draws import Draws, loaded_weights_error
from widelimit._pytorch.random_state import own_random_state

Build = Callable[[int], nn.Module]
BUILT_WHOLE = 3e7  # parameters, up to which the real model is built to measure them
SIGNIFICANT = 3  # standard errors, by which two sizes must differ to show a trend


class WidthRejectedError(InputError):
    """The model cannot be built, or cannot be copied, at one width."""


class RealModel(NamedTuple):
    """By name, the shapes of its parameters and buffers, and the parameters' root mean squares."""

    width: int
    shapes: dict[str, Shape]
    sizes: dict[str, float]


def built(build: Build, width: int) -> nn.Module:
    try:
        model = build(width)
    except Warning:  # which the user's filters made an error, and is no fault of the width
        raise
    except Exception as error:  # whatever the user's code raises
        if "size mismatch" in str(error):  # load_state_dict's words
            raise loaded_weights_error(f"weights that do not fit at width {width}") from error
        raise WidthRejectedError(
            f"build({width}) failed with {type(error).__name__}: {error}. It must accept the "
            "widths of the copies too. Let whatever divides the width, such as the number of "
            "heads, follow it, or choose widths that it accepts.",
            argument="build",
        ) from error
    if not isinstance(model, torch.nn.Module):
        raise InputError(
            f"build({width}) returned {type(model).__name__}. It must return a new nn.Module.",
            argument="build",
        )
    for name, parameter in model.named_parameters():
        if isinstance(parameter, torch.nn.parameter.UninitializedParameter):
            raise InputError(
                f"{name!r} is lazy, and has no shape yet. Run the model on one batch inside build.",
                argument="build",
            )
    return model


def shapes_of(model: nn.Module) -> dict[str, Shape]:
    tensors = (
        *model.named_parameters(remove_duplicate=False),
        *model.named_buffers(remove_duplicate=False),
    )
    return {name: tuple(tensor.shape) for name, tensor in tensors}


def element_count(shapes: dict[str, Shape]) -> int:
    return sum(map(math.prod, shapes.values()))


def root_mean_square(tensor: Tensor) -> float:
    values = tensor.detach()
    values = values if values.element_size() >= 4 else values.float()
    return float(values.abs().square().mean().sqrt()) if values.numel() else 0.0


def _sizes(model: nn.Module) -> dict[str, float]:
    named = model.named_parameters(remove_duplicate=False)
    return {name: root_mean_square(parameter) for name, parameter in named}


def check_same_layers(one: dict[str, Shape], other: dict[str, Shape], widths: str) -> None:
    odd = sorted(one.keys() ^ other.keys())
    odd = odd or [name for name in one if len(one[name]) != len(other[name])]
    if odd:
        raise InputError(
            f"build gives other layers at the widths {widths}: they differ in {odd[0]!r}. Only the "
            "sizes of the layers may depend on the width, and not their number or kind.",
            argument="build",
        )


def built_without_values(build: Build, width: int) -> nn.Module | None:
    """On the `meta` device, or None for a `build` that needs values or picks its own device."""
    try:
        # Loading weights on that device draws warnings, which are not the user's doing.
        with torch.device("meta"), warnings.catch_warnings(action="ignore"):
            return built(build, width)
    except Exception:  # a real build then shows whether it is the width that is at fault
        return None


def shapes_without_values(build: Build, width: int) -> dict[str, Shape] | None:
    model = built_without_values(build, width)
    return None if model is None else shapes_of(model)


def _on_line(near: tuple[int, float], far: tuple[int, float], width: int) -> float:
    return far[1] + (far[1] - near[1]) * (width - far[0]) / (far[0] - near[0])


def _size_by_trend(
    near: tuple[int, float], far: tuple[int, float], width: int, count: int
) -> float:
    """Extrapolate a parameter's initial root mean square to the real `width`.

    `near` and `far` are (width, size) in a narrower and a wider build. The parameter has `count`
    values in the narrower, which says how much of a difference is noise. In the usual schemes, one
    over the variance is constant or a straight line in the width.
    """
    if not (near[1] and far[1]):
        return far[1]
    change = math.log(far[1] / near[1])
    if abs(change) < SIGNIFICANT / math.sqrt(count):
        return far[1]
    power = change / math.log(far[0] / near[0])
    if -0.6 < power < 0:
        return float(_on_line((near[0], near[1] ** -2), (far[0], far[1] ** -2), width) ** -0.5)
    return float(far[1] * (width / far[0]) ** (round(2 * power) / 2))


def measure_real_model(build: Build, width: int, narrow_width: int) -> RealModel:
    """Find the real model's shapes and initial sizes, leaving the caller's random state alone.

    A small model is built whole. For a large one, the sizes are extrapolated from narrower builds,
    starting at `narrow_width`.
    """
    with own_random_state(0):
        # This comes first so that whatever `build` caches is not made on the `meta` device.
        with Draws() as draws:
            small = built(build, narrow_width)
            hollow = built_without_values(build, width)
        narrow, shapes = shapes_of(small), None if hollow is None else shapes_of(hollow)
        growth = (width / narrow_width) ** 2
        if (element_count(shapes) if shapes else growth * element_count(narrow)) <= BUILT_WHOLE:
            with draws:
                whole = built(build, width)
            draws.refuse_loaded(small, whole)
            return RealModel(width, shapes_of(whole), _sizes(whole))
        if hollow is not None:
            draws.refuse_loaded(small, hollow)
        builds = [(narrow_width, narrow, _sizes(small))]
        while len(builds) < 2 or 4 * element_count(builds[-1][1]) <= BUILT_WHOLE / 2:
            wider = min(2 * builds[-1][0], width)
            model = built(build, wider)
            if wider == width:
                return RealModel(width, shapes_of(model), _sizes(model))
            builds.append((wider, shapes_of(model), _sizes(model)))
    (a, near_shapes, near), (b, far_shapes, far) = builds[-3:][0], builds[-1]
    check_same_layers(near_shapes, far_shapes, f"{a} and {b}")
    shapes = shapes or {
        name: tuple(
            round(_on_line((a, x), (b, y), width))
            for x, y in zip(own, far_shapes[name], strict=True)
        )
        for name, own in near_shapes.items()
    }
    sizes = {
        name: _size_by_trend((a, near[name]), (b, far[name]), width, math.prod(near_shapes[name]))
        for name in near
    }
    return RealModel(width, shapes, sizes)
