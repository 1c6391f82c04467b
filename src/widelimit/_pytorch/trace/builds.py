"""The plain builds that a trace compares, and the order in which it runs them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

import torch
from torch import Tensor, nn

from widelimit._pytorch.narrow.axes import Shape
from widelimit._pytorch.narrow.calls import CannotFollowError
from widelimit._pytorch.narrow.real_model import Build, WidthRejectedError, built, shapes_of
from widelimit._pytorch.trace.comparison import Comparison
from widelimit._pytorch.trace.findings import corrections_from
from widelimit._pytorch.trace.recorder import ModelCall, Recorder, Trace
from widelimit._pytorch.trace.rules import Corrections


def spare_widths(sound: Sequence[int], real_width: int) -> Iterator[int]:
    """Yield further widths at which `build` may work, given some at which it does."""
    narrowest = min(sound)
    spare = narrowest // 2, 3 * narrowest // 2, 2 * narrowest, 3 * narrowest, 4 * narrowest
    for width in spare:
        if width not in sound and width % 2 == 0 and width < 2 * real_width:
            yield width


def built_like(build: Build, width: int, shapes: Mapping[str, Shape]) -> nn.Module | None:
    """Return a build of a spare width, or None unless it has the same layers, and no empty one."""
    try:
        model = built(build, width)
    except WidthRejectedError:
        return None
    own = shapes_of(model)
    is_alike = own.keys() == shapes.keys() and all(0 not in own[k] or 0 in shapes[k] for k in own)
    return model if is_alike else None


def moved(value: object, device: torch.device | str) -> object:
    """Return a call's arguments with their tensors on a device, and apart from any graph."""
    if isinstance(value, Tensor):
        return value.detach().to(device, copy=True).requires_grad_(value.requires_grad)
    if type(value) is dict:
        return {key: moved(each, device) for key, each in value.items()}
    if type(value) in (list, tuple):
        assert isinstance(value, list | tuple)
        return type(value)(moved(each, device) for each in value)
    with suppress(Exception):  # such as a cache, to which a call would add
        return copy.deepcopy(value)
    return value


def moved_call(call: ModelCall, device: torch.device | str) -> ModelCall:
    return ModelCall(
        call.name,
        [moved(each, device) for each in call.arguments],
        {key: moved(each, device) for key, each in call.keywords.items()},
    )


def trace_without_values(hollow: nn.Module | None, call: ModelCall | None) -> Trace | None:
    """Trace a call to the real model on the `meta` device, as far as it runs there."""
    if hollow is None or call is None:
        return None
    recorder = Recorder(hollow, 0)
    with torch.device("meta"):
        recorder.try_replay(moved_call(call, "meta"), training=True)
    return recorder.trace


def compare(
    traces: Sequence[Trace],
    real_shapes: dict[str, Shape],
    repeat: Callable[[int], Trace],
    trace_real: Callable[[], Trace | None],
) -> Corrections:
    in_order = sorted(traces, key=lambda each: each.width)
    return corrections_from(Comparison(in_order, real_shapes, repeat, trace_real))


def settled_by_two(compare_two: Callable[[], Corrections]) -> Corrections | None:
    """Return what two traces show, unless they differ in a way that needs a third to judge it."""
    try:
        found = compare_two()
    except CannotFollowError:  # sizes that differ by chance look wide, until a third trace is seen
        return None
    return None if found.cases or found.settings else found
