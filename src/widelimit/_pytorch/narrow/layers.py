"""The few layers that must act differently in a copy, so as to respect its pairs of units.

Each keeps its class. It gains a `forward` or a hook of its own, which is an object and not a
closure, so that `deepcopy` and pickling carry it along.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import torch
from torch import Tensor, nn
from torch.nn import functional

from widelimit._pytorch.narrow.pairs import offset_pattern
from widelimit._stored import Stored

# By class, how many leading axes a mask has. The others share one value.
DROPOUTS = {nn.Dropout: None, nn.Dropout1d: 2, nn.Dropout2d: 2, nn.Dropout3d: 2}
SAME = 1e-3  # two units count as a pair if their `mismatch` is below this
# The names of three buffers. Being buffers, they are saved in the state_dict.
ORDER, OFFSET, PLAIN_SHARES = "widelimit_input_order", "widelimit_offset", "widelimit_plain_shares"
STEEPNESS = 8  # of the power by which a tied readout goes over to the plain one

Layout: TypeAlias = tuple[int, int] | None  # the axis along which pairs lie, and their spacing


def mismatch(first: Tensor, second: Tensor) -> float:
    """Return a relative squared distance: 0 for equal tensors, and about 1 for unrelated ones."""
    total = float(first.square().sum() + second.square().sum())
    return float((first - second).square().sum()) / total if total else 1.0


def find_layout(x: Tensor, channels: Sequence[int]) -> Layout:
    """Return the axis along which `x` holds pairs and their spacing, or None if it has none.

    `channels` are the copy's convolutions' numbers of channels. After a flatten, a pair's units lie
    as far apart as one channel is long.
    """
    last = x.ndim - 1
    layouts = [(axis, 1) for axis in (last, *range(1, last))]
    layouts += [(last, x.shape[last] // count) for count in channels if x.shape[last] % count == 0]
    for axis, spacing in layouts:
        paired = x.shape[axis] // (2 * spacing) * 2 * spacing
        units = x.detach().float().narrow(axis, 0, paired).unflatten(axis, (-1, 2, spacing))
        if paired and mismatch(*units.unbind(axis + 1)) < SAME:
            return axis, spacing
    return None


def paired_dropout(x: Tensor, rate: float, own_axes: int, layout: Layout) -> Tensor:
    """Dropout in which a pair of units shares its mask, which has `own_axes` leading axes.

    Each mask comes from a generator of its own, seeded by one draw from PyTorch's. Copies of every
    width then draw equally many numbers, and so get the same batches.
    """
    shape = [size if axis < own_axes else 1 for axis, size in enumerate(x.shape)]
    axis, spacing = layout or (own_axes, 1)
    shared = axis < own_axes
    if shared:
        shape[axis : axis + 1] = -(-shape[axis] // (2 * spacing)), 1, spacing
    generator = torch.Generator(x.device).manual_seed(int(torch.randint(2**62, (), device="cpu")))
    kept = torch.rand(shape, generator=generator, device=x.device) >= rate
    mask = kept.to(x.dtype) * (1 / (1 - rate) if rate < 1 else 0)
    if shared:
        mask = (
            torch.cat([mask, mask], axis + 1).flatten(axis, axis + 2).narrow(axis, 0, x.shape[axis])
        )
    return x * mask


class PairedDropout(Stored):
    """A dropout layer's `forward`. The first batch shows on which axis the pairs lie, if on any."""

    def __init__(self, module: nn.Module, channels: Sequence[int]) -> None:
        self.module, self.channels = module, channels
        self.layouts: dict[int, Layout] = {}  # by the input's rank

    def __call__(self, x: Tensor) -> Tensor:
        if not (self.module.training and self.module.p and x.numel()):
            return x
        if x.ndim not in self.layouts:
            self.layouts[x.ndim] = find_layout(x, self.channels)
        own_axes = DROPOUTS[type(self.module)] or x.ndim
        return paired_dropout(x, self.module.p, own_axes, self.layouts[x.ndim])


class FirstShares(Stored):
    """What the first batch showed. Deep copies hold the same object, as with `InputOrder`."""

    def __init__(self) -> None:
        self.values: list[float] = []

    def __deepcopy__(self, memo: object) -> FirstShares:
        return self


class TiedReadout(Stored):
    """x·(E + C)ᵀ/r, for a readout whose weights E are an embedding's.

    C cancels the random part of x·E/r. But the logit of the input's own token is not random where
    its embedding is still in x, so that logit gets a share of the plain x·E/r.

    Args:
        module: Holds E as its `weight`. If it is the readout, this object becomes its `forward`.
        embeddings: The layers that look tokens up in E.
    """

    def __init__(self, module: nn.Module, ratio: float, embeddings: Sequence[nn.Module]) -> None:
        self.module, self.ratio = module, ratio
        self._tokens: Tensor | None = None
        self._first = FirstShares()
        module.register_buffer(
            OFFSET, module.weight.detach() * offset_pattern(module.weight, self._shared)
        )
        module.register_buffer(PLAIN_SHARES, module.weight.new_full([2], -1))
        for each in embeddings:
            each.register_forward_pre_hook(self.note_tokens)

    @property
    def _shared(self) -> float:
        return math.sqrt(self.ratio / 2)

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"_tokens": None}

    def note_tokens(self, _: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        self._tokens = arguments[0] if arguments else None

    def _own_tokens(self, x: Tensor) -> Tensor | None:
        """Return the token that each row of `x` came from, or None if the shapes do not tell."""
        tokens, rows = self._tokens, x.shape[:-1]
        if tokens is not None and tokens.numel() != rows.numel() and tokens.ndim == 2:
            tokens = tokens[:, -1] if rows.numel() == len(tokens) else None  # the last position
        if tokens is None or tokens.numel() != rows.numel():
            return None
        return tokens.reshape(*rows, 1).long()

    def _own_part(self, x: Tensor, tokens: Tensor) -> Tensor:
        """Return the part of `x` that lies along its own token's initial embedding."""
        own = getattr(self.module, OFFSET)[tokens[..., 0]] / offset_pattern(x, self._shared)
        lengths = own.square().sum(-1, keepdim=True).clamp(min=torch.finfo(own.dtype).tiny)
        return own * ((x * own).sum(-1, keepdim=True) / lengths)

    def _first_shares(self, x: Tensor, tokens: Tensor) -> list[float]:
        """Return how much of the plain x·E/r goes to the own token, and to the rest of `x`.

        The first is m²/(m² + v), where the own logits' mean is m, and the others' variance is v.
        The second is near 1 only if `x` is all its own embedding, so that no rest needs cancelling.
        """
        plain = functional.linear(x, self.module.weight.to(x)).float()
        own = plain.gather(-1, tokens)
        others = (plain.square().sum() - own.square().sum()) / max(1, plain.numel() - own.numel())
        signal = own.mean().square()
        of_own = self._own_part(x, tokens).square().sum() / x.square().sum()
        return [
            float(each.nan_to_num()) for each in (signal / (signal + others), of_own**STEEPNESS)
        ]

    def offset_logits(self, x: Tensor) -> Tensor:
        """Return what is added to x·Eᵀ/r."""
        offset = getattr(self.module, OFFSET)
        if (tokens := self._own_tokens(x)) is None:
            return functional.linear(x, offset) / self.ratio
        shares = getattr(self.module, PLAIN_SHARES)
        if shares[0] < 0:  # they were neither found yet, nor loaded with a state_dict
            with torch.no_grad():
                self._first.values = self._first.values or self._first_shares(x, tokens)
                shares.copy_(shares.new_tensor(self._first.values))
        to_own, to_rest = shares.tolist()
        if to_rest > self._shared:
            own_part = self._own_part(x, tokens)
            of_rest = offset_pattern(x, min(to_rest, 1)) / offset_pattern(x, self._shared)
            x = own_part + (x - own_part) * of_rest
        logits = functional.linear(x, offset) / self.ratio
        return logits.scatter(-1, tokens, (1 - to_own) * logits.gather(-1, tokens))

    def __call__(self, x: Tensor) -> Tensor:
        plain = functional.linear(x / self.ratio, self.module.weight, self.module.bias)
        return plain + self.offset_logits(x)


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
        inputs, wide = torch.arange(self._size, device="cpu"), self._size - self._fixed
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

        def apart(order: Tensor) -> float:
            return mismatch(rows[:, order[0:paired:2]], rows[:, order[1:paired:2]])

        return min(self._candidates(), key=apart)

    def __call__(self, module: nn.Module, arguments: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        order = getattr(module, ORDER)
        if order[0] < 0:  # it was neither found yet, nor loaded with a state_dict
            if self._order is None:
                self._order = self._find_order(arguments[0])
            order.copy_(self._order)
        # The backward pass needs its own copy, since DistributedDataParallel overwrites buffers.
        return arguments[0].index_select(self._axis, order.clone()), *arguments[1:]
