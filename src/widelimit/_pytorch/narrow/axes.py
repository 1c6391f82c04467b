"""Which axes of each parameter are widths, from its shapes in a copy and in the real model."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from torch import Tensor, nn

Shape = tuple[int, ...]
CONVOLUTIONS = nn.Conv1d, nn.Conv2d, nn.Conv3d
TRANSPOSED_CONVOLUTIONS = nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d
EMBEDDINGS = nn.Embedding, nn.EmbeddingBag
OUTPUTS_FIRST = (
    nn.Linear,
    nn.Bilinear,
    *CONVOLUTIONS,
    nn.MultiheadAttention,
    nn.RNNBase,
    nn.RNNCellBase,
)


class Axes(NamedTuple):
    """How one parameter of a copy is narrower than the real one.

    Attributes:
        summed: The wide axis that its layer sums over, if it has one.
        fed: The wide axis that it feeds, if it has one.
        r_in, r_out: The copy's size over the real one's, along those.
        fixed_inputs: How many entries of the `summed` axis do not depend on the width, as after a
            concatenation. The parameter keeps them last.
    """

    summed: int | None = None
    fed: int | None = None
    r_in: float = 1.0
    r_out: float = 1.0
    fixed_inputs: int = 0

    @property
    def to_real_size(self) -> float:
        """The factor that makes the initial entries as large as the real ones."""
        return self.r_in if self.is_readout else math.sqrt(self.r_in)

    @property
    def is_readout(self) -> bool:
        return self.summed is not None and self.fed is None


class Use(NamedTuple):
    """A parameter, with the module that holds it. A tied parameter has several uses."""

    name: str
    module: nn.Module
    parameter: Tensor


def uses_in(model: nn.Module) -> Iterator[Use]:
    for prefix, module in model.named_modules():
        for name, parameter in module.named_parameters(prefix, recurse=False):
            yield Use(name, module, parameter)


def first_uses(uses: Iterable[Use]) -> list[Use]:
    """Return one use of each parameter. For tied weights it is the embedding's."""
    first: dict[int, Use] = {}
    for use in sorted(uses, key=lambda use: not isinstance(use.module, EMBEDDINGS)):
        first.setdefault(id(use.parameter), use)
    return list(first.values())


def declared_inputs(use: Use) -> Shape | None:
    """Return the parameter's axes that its layer sums over, or None if its type does not say."""
    module, last_name = use.module, use.name.rpartition(".")[2]
    if isinstance(module, EMBEDDINGS):
        return ()
    if use.parameter.ndim < 2 or "weight" not in last_name:
        return None
    if isinstance(module, TRANSPOSED_CONVOLUTIONS):
        is_depthwise = 1 < module.groups == module.in_channels
        return () if is_depthwise else (0,)
    # Hugging Face's Conv1D is a linear layer that keeps its matrix transposed.
    if type(module).__name__ == "Conv1D":
        return (0,)
    return tuple(range(1, use.parameter.ndim)) if isinstance(module, OUTPUTS_FIRST) else None


def _input_axes(use: Use, wide: list[int], traced: Mapping[str, Shape]) -> list[int]:
    """Return the parameter's wide axes that are summed over."""
    inputs = declared_inputs(use)
    if inputs is None:
        # If the trace did not see it in a product, its first wide axis is taken for the output.
        inputs = traced.get(use.name, tuple(wide[1:]))
    return [axis for axis in wide if axis in inputs]


def _with_fixed_inputs(axes: Axes, own: int, real: int, fed_sizes: set[tuple[int, int]]) -> Axes:
    """Detect an input that concatenates a wide layer's output with a fixed number of features.

    If it is one, return the axes with `r_in` and `fixed_inputs` set for that.
    """
    if any(own * full == real * narrow for narrow, full in fed_sizes):
        return axes
    for narrow, full in sorted(fed_sizes, reverse=True):
        times, rest = divmod(real - own, full - narrow)
        if not rest and 0 < times * narrow < own:
            return axes._replace(r_in=narrow / full, fixed_inputs=own - times * narrow)
    return axes


def find_axes(
    copy: nn.Module, real_shapes: Mapping[str, Shape], traced: Mapping[str, Shape]
) -> dict[str, Axes]:
    """Return the `Axes` of every parameter by name. A tied one appears under each of its names.

    `traced` has the axes of bare parameters that the model was seen to sum over.
    """
    found, uses = {}, list(uses_in(copy))
    for use in uses:
        own, real = use.parameter.shape, real_shapes[use.name]
        wide = [axis for axis in range(len(real)) if own[axis] != real[axis]]
        summed = _input_axes(use, wide, traced)
        fed = [axis for axis in wide if axis not in summed]
        ratios = (math.prod(own[axis] / real[axis] for axis in each) for each in (summed, fed))
        found[use.name] = Axes(next(iter(summed), None), next(iter(fed), None), *ratios)
    fed_sizes = {
        (use.parameter.shape[axis], real_shapes[use.name][axis])
        for use in uses
        if (axis := found[use.name].fed) is not None
    }
    for use in uses:
        if found[use.name].summed == 1 and isinstance(use.module, (nn.Linear, *CONVOLUTIONS)):
            sizes = use.parameter.shape[1], real_shapes[use.name][1]
            found[use.name] = _with_fixed_inputs(found[use.name], *sizes, fed_sizes)
    return found
