"""A copy's initial values, in which units 2i and 2i + 1 of every wide axis are identical.

A copy's readout weights are 1/r times the real ones, so its random initial output would be 1/√r
too large. A pair's two readout weights are therefore s + a and s − a. The large part a cancels in
the output, but not in the gradient, so the first step parts the two units.
"""

from __future__ import annotations

import functools
import math

import torch
from torch import Tensor

from widelimit._pytorch.narrow.axes import Axes


def repeated_in_pairs(values: Tensor, axis: int) -> Tensor:
    """Each pair takes the value of one of its two units. An odd last unit keeps its own."""
    size = values.shape[axis]
    pair = torch.arange(size, device=values.device) // 2
    # Taking the first and the second by turns keeps both the sines and the cosines of a table.
    return values.index_select(axis, (2 * pair + pair % 2).clamp(max=size - 1))


@functools.lru_cache(256)
def group_size(channels: int, real_size: int) -> int:
    """Return how many of a copy's channels a group norm should take together.

    What a unit feels of its norm depends on the size of its group, and not on the number of groups.
    A group must not part a pair. Pairs count as one unit at first and as two later, so it aims
    between the real size and twice that.
    """
    if real_size == 1:
        return 1
    sizes = [size for size in range(4, channels, 2) if channels % size == 0] + [channels]
    return min(sizes, key=lambda size: abs(math.log(size / real_size / math.sqrt(2))))


def _along(vector: Tensor, axis: int, dimensions: int) -> Tensor:
    return vector.reshape([-1 if each == axis else 1 for each in range(dimensions)])


def _parity(values: Tensor, axis: int) -> Tensor:
    return _along(torch.arange(values.shape[axis], device=values.device) % 2, axis, values.ndim)


def _paired_readout(values: Tensor, axis: int, ratio: float) -> Tensor:
    """Return readout weights s + a and s − a for each pair, from values of the real magnitude."""
    first, second = values.unflatten(axis, (-1, 2)).unbind(axis + 1)
    shared, opposed = math.sqrt(ratio / 2) * first, math.sqrt(1 - ratio / 2) * second
    return (
        torch.stack([shared + opposed, shared - opposed], axis + 1).flatten(axis, axis + 1) / ratio
    )


def _paired_hidden(values: Tensor, axes: Axes) -> Tensor:
    """A ⊗ I₂: the first unit of each pair feeds first units, and the second feeds second ones."""
    assert axes.summed is not None
    assert axes.fed is not None
    matching = _parity(values, axes.summed) == _parity(values, axes.fed)
    return repeated_in_pairs(values, axes.summed) * matching * math.sqrt(2 / axes.r_in)


def paired_values(values: Tensor, axes: Axes) -> Tensor:
    """A copy's parameter, from `values` of its shape that are as large as the real parameter's."""
    if axes.fed is not None:
        values = repeated_in_pairs(values, axes.fed)
    if axes.summed is None:
        return values
    size = values.shape[axes.summed]
    paired = (size - axes.fixed_inputs) // 2 * 2
    # Inputs without a partner have nothing to cancel against, and keep the real size.
    wide, rest = values.split([paired, size - paired], axes.summed)
    if axes.is_readout:
        return torch.cat([_paired_readout(wide, axes.summed, axes.r_in), rest], axes.summed)
    return torch.cat([_paired_hidden(wide, axes), rest], axes.summed)


def offset_pattern(like: Tensor, shared: float) -> Tensor:
    """Return c, such that E∘(1 + c) has the columns s + a and s − a, for a paired embedding E.

    s is `shared` times E, and together they are as large as E. Its length is `like`'s last axis.
    """
    sign = 1 - 2 * (torch.arange(like.shape[-1], device=like.device) % 2)
    return (sign * math.sqrt(1 - shared**2) + shared - 1).to(like)
