"""A copy that comes without a `train`, and so is traced when it is first called."""

from __future__ import annotations

import copy as copying
from collections.abc import Callable, Mapping, Sequence
from types import MethodType

import torch
from torch import Tensor, nn

from widelimit._errors import InputError
from widelimit._pytorch.narrow.axes import (
    Shape,
    declared_inputs,
    find_axes,
    first_uses,
    uses_in,
)
from widelimit._pytorch.narrow.model import (
    check_own_parameters,
    initial_values,
    leave_unscaled,
    make_copy,
    replace_forward,
    units_of,
)
from widelimit._pytorch.narrow.parting import check_pairs, checksum
from widelimit._pytorch.narrow.real_model import (
    Build,
    RealModel,
    built,
    built_without_values,
    measure_real_model,
)
from widelimit._pytorch.random_state import own_random_state
from widelimit._pytorch.trace.builds import (
    built_like,
    compare,
    moved_call,
    settled_by_two,
    spare_widths,
    trace_without_values,
)
from widelimit._pytorch.trace.corrector import correct
from widelimit._pytorch.trace.recorder import ModelCall, Recorder, Trace
from widelimit._pytorch.trace.rules import Corrections
from widelimit._stored import Stored

TRACED_WIDTHS = 64, 128, 192  # which are tried first for wider copies, being cheaper


class PlainBuilds(Stored):
    """Small plain builds, kept in place of `build`, which may not be fit to pickle.

    Deep copies of the model share them. They are let go after the first call.
    """

    def __init__(self, build: Build, real: RealModel, to: int) -> None:
        self.to, self._real = to, tuple(real)
        self._models: dict[int, nn.Module] = {}
        small = [width for width in TRACED_WIDTHS if width < to]
        with own_random_state(0):
            for width in [*small, to, *spare_widths([to], real.width)]:
                if len(self._models) < 3 and width not in self._models:
                    model = built_like(build, width, real.shapes)
                    self._models |= {} if model is None else {width: model}
            self._hollow = built_without_values(build, real.width)

    def __deepcopy__(self, memo: object) -> PlainBuilds:
        return self

    @property
    def real(self) -> RealModel:
        return RealModel(*self._real)  # type: ignore[arg-type]

    def _trace(self, width: int, call: ModelCall, like: Tensor, again: bool = False) -> Trace:
        model = copying.deepcopy(self._models[width]).to(like.device)
        if like.dtype != next(model.parameters()).dtype:
            model.to(like.dtype)
        with own_random_state(int(again)):
            for parameter in model.parameters() if again else ():  # as if from another seed
                order = torch.randperm(parameter.numel(), device=parameter.device)
                parameter.data = parameter.data.flatten()[order].view_as(parameter)
            recorder = Recorder(model, width)
            errors = [
                recorder.try_replay(moved_call(call, like.device), on) for on in (True, False)
            ]
        # A part's inputs may be wide, and then fit no other build. The model's own must fit all.
        if all(errors) and not call.name:
            raise InputError(
                f"The copy's first call fails on build({width}), with {errors[0]!r}. It is traced "
                "on plain builds of several widths, so its inputs must fit any of them.",
                argument="build",
            ) from errors[0]
        return recorder.trace

    def corrections(self, call: ModelCall, like: Tensor) -> Corrections:
        """Trace a call, with the builds on the device and in the type of the parameter `like`."""
        if len(self._models) < 3:
            raise InputError(
                f"build fails at most widths near {self.to}, and a copy needs plain builds of "
                "three widths, to see what depends on the width. Let it accept multiples of that.",
                argument="build",
            )
        *firsts, last = self._models

        def compared(traces: Sequence[Trace]) -> Corrections:
            return compare(
                traces,
                self.real.shapes,
                lambda width: self._trace(width, call, like, again=True),
                lambda: trace_without_values(self._hollow, call),
            )

        with torch.inference_mode(False):
            first = [self._trace(width, call, like) for width in firsts]
            found = settled_by_two(lambda: compared(first))
            return found or compared([*first, self._trace(last, call, like)])


class FirstCall(Stored):
    """The `forward` of a copy and of its outermost parts, until one of them is first called.

    Args:
        name: That of the part, or "" for the copy itself.
        plain_values: The bare parameters before they were scaled by a guess at their axes.
        initial: The `checksum` of the copy's initial weights.
    """

    def __init__(
        self,
        copy: nn.Module,
        name: str,
        builds: PlainBuilds,
        plain_values: Mapping[str, Tensor],
        initial: float,
    ) -> None:
        self._copy, self._name = copy, name
        self._builds, self._plain_values, self._initial = builds, plain_values, initial

    @property
    def __wrapped__(self) -> Callable[..., object]:
        """The module's own `forward`, whose signature libraries read."""
        module = self._copy.get_submodule(self._name)
        return MethodType(type(module).forward, module)

    def _rescale(self, summed: Mapping[str, Shape]) -> None:
        """Scale the bare parameters again, where the guess at their axes was wrong."""
        real = self._builds.real
        guessed, found = (find_axes(self._copy, real.shapes, each) for each in ({}, summed))
        for name in summed.keys() & self._plain_values.keys():
            if found[name] == guessed[name]:
                continue
            parameter = self._copy.get_parameter(name)
            plain, size = self._plain_values[name].to(parameter), real.sizes[name]
            if torch.allclose(parameter, initial_values(plain, guessed[name], size)):  # not loaded
                parameter.data.copy_(initial_values(plain, found[name], size))
            units = units_of(found[name], parameter.shape, real.shapes[name])
            self._copy.widelimit_units.change(name, units)

    def _stand_down(self) -> None:
        """Give the part that was called its own `forward` back, or if that is the copy, all."""
        for module in self._copy.get_submodule(self._name).modules():
            if isinstance(vars(module).get("forward"), FirstCall):
                del vars(module)["forward"], vars(module)["_replicate_for_data_parallel"]

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(self, *arguments: object, **keywords: object) -> object:
        copy, real = self._copy, self._builds.real
        if all(isinstance(each, nn.Parameter) for each in copy.parameters()):
            check_own_parameters(copy)  # otherwise, torch.func has swapped them for this call
        call = ModelCall(self._name, arguments, keywords)
        found = self._builds.corrections(call, next(copy.parameters()))
        self._stand_down()
        with torch.inference_mode(False), torch.no_grad():
            self._rescale(found.summed)
            axes = find_axes(copy, real.shapes, found.summed)
            correct(copy, found, axes, (self._builds.to, real.width))
        with check_pairs(copy, axes, self._initial):
            return copy.get_submodule(self._name).forward(*arguments, **keywords)


def _entrances(module: nn.Module, prefix: str = "") -> Sequence[str]:
    """Return the names of a model's outermost parts, which a loop may call in place of it."""
    found: list[str] = []
    for name, part in module.named_children():
        if isinstance(part, nn.ModuleList | nn.ModuleDict):
            found += _entrances(part, f"{prefix}{name}.")
        elif "forward" not in vars(part) and not isinstance(part, torch.jit.ScriptModule):
            found.append(prefix + name)
    return found


def narrow_copy(build: Build, width: int, to: int) -> nn.Module:
    """Return a copy that corrects itself. It draws from PyTorch's generator as `build(to)` does."""
    real = measure_real_model(build, width, to)
    copy = built(build, to)
    if to == width:
        leave_unscaled(copy)
        return copy
    plain_values = {
        use.name: use.parameter.detach().clone()
        for use in first_uses(uses_in(copy))
        if declared_inputs(use) is None
    }
    make_copy(copy, to, real, {})
    builds, initial = PlainBuilds(build, real, to), checksum(copy)
    for name in [""] * ("forward" not in vars(copy)) + list(_entrances(copy)):
        replace_forward(
            copy.get_submodule(name), FirstCall(copy, name, builds, plain_values, initial)
        )
    return copy
