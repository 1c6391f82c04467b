"""Turning a narrow build of the user's model into a copy that trains as the real one would."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import nn

from widelimit._errors import AccuracyWarning, InputError, warn
from widelimit._pytorch.narrow.axes import (
    CONVOLUTIONS,
    EMBEDDINGS,
    Axes,
    Shape,
    Use,
    find_axes,
    uses_in,
)
from widelimit._pytorch.narrow.layers import DROPOUTS, InputOrder, PairedDropout, TiedReadout
from widelimit._pytorch.narrow.pairs import paired_values, repeated_in_pairs, tied_offset
from widelimit._pytorch.narrow.real_model import (
    Build,
    RealModel,
    WidthRejectedError,
    built,
    check_same_layers,
    root_mean_square,
    shapes_of,
)
from widelimit._pytorch.narrow.units import Factor, ParameterUnits, Units

FEWEST_IN_A_GROUP = 4  # channels. A group norm over one pair, at one position, gives zero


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
    for name, module in copy.named_modules():
        if not isinstance(module, nn.GroupNorm):
            continue
        group, weight = module.num_channels // module.num_groups, f"{name}.weight".lstrip(".")
        is_wide = not module.affine or shapes[weight] != real.shapes[weight]
        if is_wide and module.num_groups > 1 and (group < FEWEST_IN_A_GROUP or group % 2):
            raise WidthRejectedError(
                f"At width {to}, GroupNorm {name!r} has {group} channels in a group. A copy needs "
                f"an even number, of at least {FEWEST_IN_A_GROUP}. Choose wider copies.",
                argument="to",
            )


def _warn_of_parametrised(uses: Sequence[Use], axes: Mapping[str, Axes]) -> None:
    """Warn of weights computed by weight norm or spectral norm, which undoes their scaling."""
    for use in uses:
        computed = ".parametrizations." in f".{use.name}" or use.name.endswith(
            ("weight_v", "weight_orig")
        )
        if computed and axes[use.name] != Axes():
            warn(
                AccuracyWarning,
                f"{use.name!r} is behind a parametrisation, such as weight norm, which a copy "
                "cannot scale. The copy may not follow the real model. Use a plain layer there, or "
                "compare with the real model's first reports.",
                "build",
            )
            return


def _units(axes: Axes, shape: Shape, real_shape: Shape) -> Units:
    r_in: Factor = axes.r_in
    if axes.fixed_inputs:
        r_in = torch.full([shape[1], *[1] * (len(shape) - 2)], r_in, dtype=torch.float64)
        r_in[-axes.fixed_inputs :] = 1
    return Units(r_in, axes.r_out, real_shape)


def _first_uses(uses: Sequence[Use]) -> list[Use]:
    """Return one use of each parameter. For tied weights it is the embedding's."""
    first: dict[int, Use] = {}
    for use in sorted(uses, key=lambda use: not isinstance(use.module, EMBEDDINGS)):
        first.setdefault(id(use.parameter), use)
    return list(first.values())


def _set_initial_values(
    copy: nn.Module, uses: Sequence[Use], axes: Mapping[str, Axes], real: RealModel
) -> None:
    """Rescale each parameter from the real one's root mean square, and pair up its units."""
    for name, _, parameter in uses:
        if size := root_mean_square(parameter):
            values = (
                parameter if size == real.sizes[name] else parameter * (real.sizes[name] / size)
            )
            parameter.copy_(paired_values(values, axes[name]))
    for name, buffer in copy.named_buffers():  # such as a table of positions
        wide = [axis for axis, size in enumerate(real.shapes[name]) if buffer.shape[axis] != size]
        if len(wide) == 1 and buffer.is_floating_point():
            buffer.copy_(repeated_in_pairs(buffer, wide[0]))


def _adapt_layers(copy: nn.Module, uses: Sequence[Use], axes: Mapping[str, Axes]) -> None:
    """Adapt tied readouts, dropouts, and layers after a flatten or a concatenation, to pairs."""
    first_names = {id(use.parameter): use.name for use in _first_uses(uses)}
    channels = sorted(
        {
            use.module.out_channels
            for use in uses
            if isinstance(use.module, CONVOLUTIONS) and axes[use.name].fed is not None
        }
    )
    for name, module, parameter in uses:
        own = axes[name]
        if own.summed != 1 or not isinstance(module, (nn.Linear, *CONVOLUTIONS)):
            continue
        if own.is_readout and not axes[first_names[id(parameter)]].is_readout:
            module.forward = TiedReadout(
                module, tied_offset(parameter.detach(), own.r_in), own.r_in
            )
            continue
        wide, spacings = parameter.shape[1] - own.fixed_inputs, {1}
        if isinstance(module, nn.Linear):
            spacings |= {wide // count for count in channels if wide % count == 0}
        if own.fixed_inputs or len(spacings) > 1:
            module.register_forward_pre_hook(InputOrder(module, own.fixed_inputs, sorted(spacings)))
    for module in copy.modules():
        if type(module) in DROPOUTS:
            module.forward = PairedDropout(module, channels)


def narrow_copy(build: Build, real: RealModel, to: int) -> nn.Module:
    """Build the model at width `to`, and scale it to train as the real model would.

    It draws from PyTorch's generator just as `build(to)` does.
    """
    copy = built(build, to)
    uses = list(uses_in(copy))
    if to == real.width:
        axes = {use.name: Axes() for use in uses}
    else:
        check_copy(copy, to, real)
        axes = find_axes(copy, real.shapes)
        _warn_of_parametrised(uses, axes)
        with torch.no_grad():
            _set_initial_values(copy, _first_uses(uses), axes, real)
            _adapt_layers(copy, uses, axes)
    units = {
        name: _units(axes[name], parameter.shape, real.shapes[name])
        for name, _, parameter in _first_uses(uses)
        if parameter.is_floating_point()
    }
    copy.widelimit_units = ParameterUnits(copy, units)
    return copy
