"""Turning a narrow build of the user's model into a copy that trains as the real one would."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

import torch
from torch import Tensor, nn

from widelimit._errors import InputError
from widelimit._pytorch.narrow.axes import (
    CONVOLUTIONS,
    Axes,
    Shape,
    Use,
    find_axes,
    first_uses,
    uses_in,
)
from widelimit._pytorch.narrow.layers import DROPOUTS, InputOrder, PairedDropout, TiedReadout
from widelimit._pytorch.narrow.pairs import paired_values, repeated_in_pairs
from widelimit._pytorch.narrow.real_model import (
    RealModel,
    check_same_layers,
    root_mean_square,
    shapes_of,
)
from widelimit._pytorch.narrow.units import Factor, ParameterUnits, Units
from widelimit._stored import Stored


def check_copy(copy: nn.Module, to: int, real: RealModel) -> None:
    """Refuse a build that cannot serve as a copy."""
    shapes = shapes_of(copy)
    check_same_layers(shapes, real.shapes, f"{to} and {real.width}")
    if all(shapes[name] == real.shapes[name] for name in real.sizes):
        raise InputError(
            f"build ignores the width: build({to}) and build({real.width}) have parameters of the "
            "same shapes. Use its argument for the sizes of the hidden layers.",
            argument="build",
        )


def units_of(axes: Axes, shape: Shape, real_shape: Shape) -> Units:
    r_in: Factor = axes.r_in
    if axes.fixed_inputs:
        r_in = torch.full([shape[1], *[1] * (len(shape) - 2)], r_in, dtype=torch.float64)
        r_in[-axes.fixed_inputs :] = 1
    return Units(r_in, axes.r_out, real_shape)


def initial_values(parameter: Tensor, axes: Axes, real_size: float) -> Tensor:
    """Return a plain build's values at the real root mean square, with their units in pairs."""
    size = root_mean_square(parameter)
    if not size:
        return parameter
    return paired_values(parameter if size == real_size else parameter * (real_size / size), axes)


def _set_initial_values(
    copy: nn.Module, uses: Sequence[Use], axes: Mapping[str, Axes], real: RealModel
) -> None:
    for name, _, parameter in uses:
        parameter.copy_(initial_values(parameter, axes[name], real.sizes[name]))
    for name, buffer in copy.named_buffers():  # such as a table of positions
        wide = [axis for axis, size in enumerate(real.shapes[name]) if buffer.shape[axis] != size]
        if len(wide) == 1 and buffer.is_floating_point():
            buffer.copy_(repeated_in_pairs(buffer, wide[0]))


def wide_channels(uses: Sequence[Use], axes: Mapping[str, Axes]) -> list[int]:
    """Return the numbers of channels that the wide convolutions give."""
    convolutions = (use for use in uses if isinstance(use.module, CONVOLUTIONS))
    return sorted(
        {use.module.out_channels for use in convolutions if axes[use.name].fed is not None}
    )


def embeddings_of(parameter: Tensor, uses: Sequence[Use]) -> list[nn.Module]:
    return [
        use.module
        for use in uses
        if use.parameter is parameter and isinstance(use.module, nn.Embedding)
    ]


class NoReplicas(Stored):
    """Refuses `nn.DataParallel`, whose replicas would all run the original's own `forward`."""

    def __call__(self) -> NoReturn:
        raise InputError(
            "nn.DataParallel cannot replicate this narrow copy, since the replicas would compute "
            "with the original's weights. Train it on one device, or use DistributedDataParallel.",
            argument="train",
        )


def replace_forward(module: nn.Module, forward: Callable[..., object]) -> None:
    vars(module).update(forward=forward, _replicate_for_data_parallel=NoReplicas())


def _adapt_layers(copy: nn.Module, uses: Sequence[Use], axes: Mapping[str, Axes]) -> None:
    """Adapt tied readouts, dropouts, and layers after a flatten or a concatenation, to pairs."""
    first_names = {id(use.parameter): use.name for use in first_uses(uses)}
    channels = wide_channels(uses, axes)
    for name, module, parameter in uses:
        own = axes[name]
        if own.summed != 1 or not isinstance(module, (nn.Linear, *CONVOLUTIONS)):
            continue
        if own.is_readout and not axes[first_names[id(parameter)]].is_readout:
            replace_forward(module, TiedReadout(module, own.r_in, embeddings_of(parameter, uses)))
            continue
        wide, spacings = parameter.shape[1] - own.fixed_inputs, {1}
        if isinstance(module, nn.Linear):
            spacings |= {wide // count for count in channels if wide % count == 0}
        if own.fixed_inputs or len(spacings) > 1:
            module.register_forward_pre_hook(InputOrder(module, own.fixed_inputs, sorted(spacings)))
    for module in copy.modules():
        if type(module) in DROPOUTS:
            module.forward = PairedDropout(module, channels)


def attach_units(model: nn.Module, axes: Mapping[str, Axes], shapes: Mapping[str, Shape]) -> None:
    units = {
        name: units_of(axes[name], parameter.shape, shapes[name])
        for name, _, parameter in first_uses(uses_in(model))
        if parameter.is_floating_point()
    }
    model.widelimit_units = ParameterUnits(model, units)


def leave_unscaled(model: nn.Module) -> None:
    """Give a plain build units that change nothing, so that its steps can be watched."""
    attach_units(model, {use.name: Axes() for use in uses_in(model)}, shapes_of(model))


def make_copy(
    plain: nn.Module, to: int, real: RealModel, traced: Mapping[str, Shape]
) -> dict[str, Axes]:
    """Scale a plain build of width `to` in place, to train as the real model would.

    `traced` is as in `find_axes`, whose result is returned.
    """
    check_copy(plain, to, real)
    uses, axes = list(uses_in(plain)), find_axes(plain, real.shapes, traced)
    with torch.no_grad():
        _set_initial_values(plain, first_uses(uses), axes, real)
        _adapt_layers(plain, uses, axes)
    attach_units(plain, axes, real.shapes)
    return axes


def check_own_parameters(copy: nn.Module) -> None:
    """Refuse a copy whose parameters were replaced, since the new ones have no units."""
    if name := copy.widelimit_units.replaced_in(copy):
        raise InputError(
            f"{name!r} was replaced by another parameter after build, as FSDP does, so the copy "
            "has lost its scaling. Make every layer in build, and train copies without sharding.",
            argument="train",
        )
