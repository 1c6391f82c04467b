"""A copy's layers on its first batch: their outputs, how those change in training, and their work.

In a right copy, neither the size of a layer's output nor that of its change over the first steps
depends on the copy's width. In a wrong one, some layer's grows or shrinks as a power of it. That is
the coordinate check of the maximal-update parameterisation.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, TypedDict

import numpy as np
import torch
from torch import Tensor, nn

from widelimit._pytorch.narrow.axes import CONVOLUTIONS, EMBEDDINGS, TRANSPOSED_CONVOLUTIONS, Shape
from widelimit._pytorch.narrow.real_model import root_mean_square
from widelimit._pytorch.random_state import own_random_state

# A measure is at fault if it changes with the width by more than this power and this factor. An
# output of a fixed size, and any change, rest on fewer random numbers and so are allowed more.
LIMITS = {"wide output": (0.4, 1.5), "fixed output": (0.4, 1.9), "change": (0.7, 2.5)}
# Arithmetic that stands for other work, in the units of `_training/arithmetic.py`.
PER_CALL, PER_PARAMETER_TENSOR, PER_OUTPUT_VALUE, PER_UPDATE = 8e6, 8e6, 250, 150
SCORING = 1.15  # the usual share that evaluation adds


class Call(NamedTuple):
    """A call that the user's loop made to the model, or directly to one of its parts."""

    name: str
    arguments: tuple[object, ...]
    keywords: dict[str, object]


class Layer(TypedDict):
    """What one module gave, summed over its calls in one step.

    Attributes:
        size, change: Root mean squares of its first output, and of that output's change. They are 0
            where they are not finite.
        rows: How many vectors its matrices multiplied.
    """

    kind: str
    size: float
    change: float
    values: int
    rows: int
    calls: int


def _first_tensor(output: object) -> Tensor | None:
    """The output itself, or the first tensor with several values in a tuple or a dict."""
    if isinstance(output, torch.Tensor):
        return output if output.is_floating_point() and output.numel() > 1 else None
    if isinstance(output, Mapping):
        output = list(output.values())
    found = map(_first_tensor, output if isinstance(output, list | tuple) else ())
    return next((each for each in found if each is not None), None)


def _outputs(
    model: nn.Module, state: Mapping[str, Tensor], calls: Sequence[Call]
) -> dict[str, list[Tensor]]:
    """Each module's outputs in these calls, in the order in which they finish."""
    outputs: dict[str, list[Tensor]] = {}
    names = {module: name for name, module in model.named_modules()}

    def keep(module: nn.Module, _: object, output: object) -> None:
        if (tensor := _first_tensor(output)) is not None:
            outputs.setdefault(names[module], []).append(tensor.detach().float().clone())

    model.load_state_dict(state)
    handles = [module.register_forward_hook(keep) for module in names]
    try:
        with own_random_state(0), torch.no_grad():  # so that dropout has the same masks each time
            for name, arguments, keywords in calls:
                model.get_submodule(name)(*arguments, **keywords)
    finally:
        for handle in handles:
            handle.remove()
    return outputs


def _finite_size(tensor: Tensor) -> float:
    size = root_mean_square(tensor)
    return size if math.isfinite(size) else 0.0


def profile(
    model: nn.Module,
    calls: Sequence[Call],
    initial: Mapping[str, Tensor],
    later: Mapping[str, Tensor],
) -> dict[str, Layer]:
    """Measure each module's output at the `initial` state, and its change by the `later` one.

    It replays the calls with each state loaded. That overwrites the weights, so training must be
    over.
    """
    model.train().to(next(iter(later.values())).device)
    before, after, layers = _outputs(model, initial, calls), _outputs(model, later, calls), {}
    for name, own in before.items():
        module, first = model.get_submodule(name), own[0]
        moved = after.get(name, own)[0]
        channels_first = isinstance(module, (*CONVOLUTIONS, *TRANSPOSED_CONVOLUTIONS))
        values = sum(each.numel() for each in own)
        channels = first.shape[1 if channels_first else -1]
        layers[name] = Layer(
            kind=type(module).__name__,
            # The part that all rows share rests on too few random numbers to compare.
            size=_finite_size(first - first.mean(0) if len(first) > 1 else first),
            change=_finite_size(moved - first) if moved.shape == first.shape else 0.0,
            values=values,
            rows=0 if isinstance(module, EMBEDDINGS) else values // channels,
            calls=len(own),
        )
    return layers


def _faults(
    narrow: Sequence[dict[str, Layer]], wide: Sequence[dict[str, Layer]], ratio: float
) -> Iterator[str]:
    """Yield a description of each layer whose output or change depends too much on the width."""
    for name, layer in narrow[0].items():
        if not all(name in each for each in (*narrow, *wide)):
            continue
        is_wide = layer["values"] != wide[0][name]["values"]
        measures: dict[Literal["size", "change"], tuple[str, tuple[float, float]]] = {
            "size": ("the output of {}", LIMITS["wide output" if is_wide else "fixed output"]),
            "change": ("the first steps' change in {}", LIMITS["change"]),
        }
        for field, (what, limits) in measures.items():
            low, high = (np.mean([each[name][field] for each in runs]) for runs in (narrow, wide))
            if not (low and high):
                continue
            if max(high / low, low / high) > max(ratio ** limits[0], limits[1]):
                place = f"{layer['kind']} {name!r}" if name else "the model itself"
                yield f"{what.format(place)} is {high / low:.2g} times as large"


def first_fault(profiles: Mapping[int, Sequence[dict[str, Layer]]]) -> str | None:
    """Describe the first layer that scales wrongly, or return None. `profiles` is by width."""
    if len(profiles) < 2:
        return None
    narrowest, widest = min(profiles), max(profiles)
    fault = next(_faults(profiles[narrowest], profiles[widest], widest / narrowest), None)
    return fault and f"At width {widest}, {fault} as at width {narrowest}"


def step_arithmetic(
    layers: Mapping[str, Layer], shapes: Mapping[str, Shape], growth: float
) -> float:
    """Estimate the arithmetic of one training step, for a model with these parameter shapes.

    That model is `growth` times as wide as the one on which `layers` was measured.
    """
    total = 0.0
    for name, shape in shapes.items():
        owner = name.rpartition(".")[0]
        # Attention uses its submodules' weights without calling them, so look for a parent.
        while owner and owner not in layers:
            owner = owner.rpartition(".")[0]
        rows = layers[owner]["rows"] if owner in layers and len(shape) > 1 else 0
        total += PER_PARAMETER_TENSOR + math.prod(shape) * (6 * rows + PER_UPDATE)
    parents = {name[:end] for name in layers for end, mark in enumerate(name) if mark == "."}
    leaves = [layer for name, layer in layers.items() if name and name not in parents]
    total += sum(
        PER_CALL * each["calls"] + PER_OUTPUT_VALUE * growth * each["values"] for each in leaves
    )
    return SCORING * total
