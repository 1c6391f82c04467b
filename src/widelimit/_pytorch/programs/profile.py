"""The work of a training step, estimated from what each layer gave in one step of a small build."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypedDict

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook

from widelimit._pytorch.narrow.axes import CONVOLUTIONS, EMBEDDINGS, TRANSPOSED_CONVOLUTIONS, Shape

# Arithmetic that stands for other work, in the units of `_training/arithmetic.py`.
PER_CALL, PER_PARAMETER_TENSOR, PER_OUTPUT_VALUE, PER_UPDATE = 8e6, 8e6, 250, 150
SCORING = 1.15  # the usual share that evaluation adds


class Layer(TypedDict):
    """What one module gave, summed over its calls in one step.

    Attributes:
        rows: How many vectors its matrices multiplied.
    """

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


@contextmanager
def profiling(model: nn.Module, in_first_step: Callable[[], bool]) -> Iterator[dict[str, Layer]]:
    """Yield the model's layers by name, which fill in as it is called with gradients on."""
    layers: dict[str, Layer] = {}
    names = {id(module): name for name, module in model.named_modules()}

    def count(module: nn.Module, _: object, output: object) -> None:
        wanted = id(module) in names and torch.is_grad_enabled() and in_first_step()
        if wanted and (tensor := _first_tensor(output)) is not None and not tensor.is_nested:
            layer = layers.setdefault(names[id(module)], Layer(values=0, rows=0, calls=0))
            channels_first = isinstance(module, (*CONVOLUTIONS, *TRANSPOSED_CONVOLUTIONS))
            layer["values"] += tensor.numel()
            layer["calls"] += 1
            if not isinstance(module, EMBEDDINGS):
                layer["rows"] += tensor.numel() // tensor.shape[1 if channels_first else -1]

    # A hook on the model itself would be saved and copied with it.
    with register_module_forward_hook(count):
        yield layers


def widened(layers: Mapping[str, Layer], growth: float) -> dict[str, Layer]:
    """Return the layers of a model that is `growth` times as wide."""
    return {
        name: each | {"values": round(each["values"] * growth)} for name, each in layers.items()
    }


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
