"""Refusing a model whose own code parts a copy's pairs of units before the first step does.

A readout's large weights then no longer cancel, and the copy starts with far too large an output.
Some code parts pairs harmlessly, as rotary attention does, so it is the readouts that are checked.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping

from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook
from torch.utils.hooks import RemovableHandle

from widelimit._pytorch.narrow.axes import CONVOLUTIONS, Axes, uses_in
from widelimit._pytorch.narrow.calls import Place, place_of, refusal
from widelimit._pytorch.narrow.layers import mismatch
from widelimit._pytorch.narrow.real_model import root_mean_square

LAYERS = nn.Linear, *CONVOLUTIONS
PARTED = 0.03  # the `mismatch` between the units of pairs, from which they no longer cancel


def checksum(model: nn.Module) -> float:
    """Return a number that changes when the weights are trained, drawn again or loaded."""
    layers = (each for each in model.modules() if isinstance(each, LAYERS))
    return sum(root_mean_square(each.weight[:1]) for each in layers)


def check_pairs(copy: nn.Module, axes: Mapping[str, Axes], initial: float) -> RemovableHandle:
    """Check the first call of each of a copy's layers, until the returned handle is removed.

    Nothing is refused unless the weights still have their `initial` checksum.
    """
    layers = {
        id(module): (name.rpartition(".")[0], axes[name])
        for name, module, _ in uses_in(copy)
        if axes[name].summed == 1
        and isinstance(module, LAYERS)
        and getattr(module, "groups", 1) == 1
    }
    parted: list[tuple[str, Place]] = []

    def check(module: nn.Module, arguments: tuple[Tensor, ...], _: object) -> None:
        if id(module) not in layers or not arguments or arguments[0].is_nested:
            return
        name, own = layers.pop(id(module))
        x = arguments[0].detach().movedim(1 - module.weight.ndim, -1).float()
        paired = (x.shape[-1] - own.fixed_inputs) // 2 * 2
        if (apart := mismatch(x[..., 0:paired:2], x[..., 1:paired:2])) < PARTED:
            return
        parted.append((name, place_of(sys._getframe())))
        does_harm = own.is_readout and apart > own.r_in and module.weight.any()
        if does_harm and math.isclose(checksum(copy), initial, rel_tol=1e-6):
            raise refusal(
                parted[0][1],
                f"neighbouring wide units are treated differently on their way into "
                f"{parted[0][0]!r}, as by x[..., ::2], maxout or a shuffle of channels",
                "Split a wide axis into blocks instead, as chunk does.",
            )

    # A hook on the model itself would be saved and copied with it.
    return register_module_forward_hook(check)
