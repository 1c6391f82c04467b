"""The few layers that must act differently in a copy, so as to respect its pairs of units.

Each keeps its class. It gains a `forward` or a hook of its own, which is an object and not a
closure, so that `deepcopy` and pickling carry it along.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from widelimit._stored import Stored

# By class, how many leading axes a mask has. The others share one value.
DROPOUTS = {nn.Dropout: None, nn.Dropout1d: 2, nn.Dropout2d: 2, nn.Dropout3d: 2}
SAME = 1e-3  # two units count as a pair if their `_mismatch` is below this
# The names of two buffers. Being buffers, they are saved in the state_dict.
ORDER, OFFSET = "widelimit_input_order", "widelimit_offset"


def _mismatch(first: Tensor, second: Tensor) -> float:
    """Return a relative squared distance: 0 for equal tensors, and about 1 for unrelated ones."""
    total = float(first.square().sum() + second.square().sum())
    return float((first - second).square().sum()) / total if total else 1.0


class PairedDropout(Stored):
    """Dropout in which a pair of units shares its mask.

    The first batch shows on which axis the pairs lie, if on any. Each mask comes from a generator
    of its own, seeded by one draw from PyTorch's. Copies of every width then draw equally many
    numbers, and so get the same batches.

    Args:
        channels: The copy's convolutions' numbers of channels. After a flatten, a pair's units lie
            as far apart as one channel is long.
    """

    def __init__(self, module: nn.Module, channels: Sequence[int]) -> None:
        self.module, self.channels = module, channels
        self.layouts: dict[int, tuple[int, int] | None] = {}  # axis and spacing, by the rank

    def _find_layout(self, x: Tensor) -> tuple[int, int] | None:
        """Return the axis along which `x` holds pairs and their spacing, or None if it has none."""
        last = x.ndim - 1
        layouts = [(axis, 1) for axis in (last, *range(1, last))]
        layouts += [
            (last, x.shape[last] // count) for count in self.channels if x.shape[last] % count == 0
        ]
        for axis, spacing in layouts:
            paired = x.shape[axis] // (2 * spacing) * 2 * spacing
            units = x.detach().float().narrow(axis, 0, paired).unflatten(axis, (-1, 2, spacing))
            if paired and _mismatch(*units.unbind(axis + 1)) < SAME:
                return axis, spacing
        return None

    def __call__(self, x: Tensor) -> Tensor:
        rate = self.module.p
        if not (self.module.training and rate and x.numel()):
            return x
        if x.ndim not in self.layouts:
            self.layouts[x.ndim] = self._find_layout(x)
        own_axes = DROPOUTS[type(self.module)] or x.ndim
        shape = [size if axis < own_axes else 1 for axis, size in enumerate(x.shape)]
        axis, spacing = self.layouts[x.ndim] or (own_axes, 1)
        shared = axis < own_axes
        if shared:
            shape[axis : axis + 1] = -(-shape[axis] // (2 * spacing)), 1, spacing
        generator = torch.Generator(x.device).manual_seed(
            int(torch.randint(2**62, (), device="cpu"))
        )
        kept = torch.rand(shape, generator=generator, device=x.device) >= rate
        mask = kept.to(x.dtype) * (1 / (1 - rate) if rate < 1 else 0)
        if shared:
            mask = (
                torch.cat([mask, mask], axis + 1)
                .flatten(axis, axis + 2)
                .narrow(axis, 0, x.shape[axis])
            )
        return x * mask


class TiedReadout(Stored):
    """x·(E + C)ᵀ/r, for a readout whose weights E are an embedding's."""

    def __init__(self, module: nn.Module, offset: Tensor, ratio: float) -> None:
        self.module, self.ratio = module, ratio
        module.register_buffer(OFFSET, offset)

    def __call__(self, x: Tensor) -> Tensor:
        weights = (self.module.weight + getattr(self.module, OFFSET)) / self.ratio
        return functional.linear(x, weights, self.module.bias)


class InputOrder(Stored):
    """A hook that puts a layer's inputs in the order of its weights: pairs, and then fixed inputs.

    After a flatten, a pair's units lie a channel apart. After a concatenation, fixed inputs may lie
    before the wide ones, or among them. The first batch shows which. Deep copies of the model share
    this object, since a copy that holds averaged weights first runs after the pairs have parted.
    """

    def __init__(self, module: nn.Module, fixed: int, spacings: Sequence[int]) -> None:
        self._size, self._fixed, self._spacings = module.weight.shape[1], fixed, spacings
        self._axis = -1 if isinstance(module, nn.Linear) else 1
        self._order: Tensor | None = None
        module.register_buffer(ORDER, torch.full([self._size], -1, device=module.weight.device))

    def __deepcopy__(self, memo: object) -> InputOrder:
        return self

    def _candidates(self) -> Iterator[Tensor]:
        """Yield the input orders to try, in which the wide or the fixed inputs are contiguous."""
        inputs, wide = torch.arange(self._size), self._size - self._fixed
        splits = [(inputs >= start) & (inputs < start + wide) for start in range(self._fixed + 1)]
        if self._fixed:
            splits += [
                (inputs < start) | (inputs >= start + self._fixed) for start in range(2, wide, 2)
            ]
        for is_wide in splits:
            for spacing in self._spacings:
                paired = wide // (2 * spacing) * 2 * spacing
                pairs = inputs[is_wide][:paired].view(-1, 2, spacing).transpose(1, 2).flatten()
                yield torch.cat([pairs, inputs[is_wide][paired:], inputs[~is_wide]])

    def _find_order(self, x: Tensor) -> Tensor:
        rows = x.detach().movedim(self._axis, -1).reshape(-1, self._size)[:64].float().cpu()
        paired = (self._size - self._fixed) // 2 * 2

        def mismatch(order: Tensor) -> float:
            return _mismatch(rows[:, order[0:paired:2]], rows[:, order[1:paired:2]])

        return min(self._candidates(), key=mismatch)

    def __call__(self, module: nn.Module, arguments: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        order = getattr(module, ORDER)
        if order[0] < 0:  # it was neither found yet, nor loaded with a state_dict
            if self._order is None:
                self._order = self._find_order(arguments[0])
            order.copy_(self._order)
        # The backward pass needs its own copy, since DistributedDataParallel overwrites buffers.
        return arguments[0].index_select(self._axis, order.clone()), *arguments[1:]
