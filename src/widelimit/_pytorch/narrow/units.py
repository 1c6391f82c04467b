"""Showing a copy's parameters and gradients to any optimiser in the real model's units.

A copy's gradient entries are 1/r_out times the real ones, and its weights must move 1/r_in times
as far.

1. A hook multiplies each gradient by √(r_out/r_in). Its norm is then the real one's, for clipping.
2. Before a step, the gradient is multiplied by √(r_in·r_out), and the parameter by r_in. Each entry
   then looks like a real one, so an element-wise optimiser takes the real model's step.
3. After the step, both are divided again.

The second and third use PyTorch's hooks for all optimisers, and pass over other models' parameters.
"""

from __future__ import annotations

import functools
import math
import sys
import threading
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from widelimit._errors import AccuracyWarning, warn
from widelimit._stored import Stored, reduced

Factor: TypeAlias = float | Tensor

UNITS = "widelimit_units"  # the attribute of a copy's parameter that holds its `Units`
# Parts of the names of optimisers whose steps depend on a whole tensor's norm or factors.
NOT_ELEMENTWISE = "adafactor", "lamb", "lars", "lbfgs", "shampoo", "soap"


class Units(NamedTuple):
    """The ratios of a copy's parameter to the real one in fan-in and fan-out, and the real shape.

    `r_in` is a tensor for a layer with both wide and fixed inputs, and otherwise a number.
    """

    r_in: Factor
    r_out: float
    real_shape: tuple[int, ...]

    def __reduce__(self) -> tuple[object, ...]:
        return reduced(self, *self)


class _GradientHook:
    __torch_unserializable__ = True  # `ParameterUnits` puts it back, so PyTorch need not warn

    def __init__(self, factor: Factor) -> None:
        self._factor = factor

    def __call__(self, gradient: Tensor | None) -> Tensor | None:
        return None if gradient is None else gradient * _beside(self._factor, gradient)


def _beside(factor: Factor, tensor: Tensor) -> Factor:
    """Return the factor on the tensor's device and in its dtype, if it is a tensor itself."""
    return factor.to(tensor) if isinstance(factor, Tensor) else factor


def _attach(parameter: Tensor, units: Units) -> None:
    _hook_all_optimisers()
    setattr(parameter, UNITS, units)
    factor = (units.r_out / units.r_in) ** 0.5
    if isinstance(factor, Tensor) or factor != 1:
        # A frozen parameter refuses a hook, but will need it if it is thawed later.
        trained = parameter.requires_grad
        parameter.requires_grad_(True).register_hook(_GradientHook(factor))
        parameter.requires_grad_(trained)


class ParameterUnits(Stored):
    """Attaches the units and gradient hooks to a copy's parameters.

    It is stored on the copy so that it can attach them again after `deepcopy` or pickling, which
    drop a parameter's hooks.
    """

    def __init__(self, model: nn.Module, units: dict[str, Units]) -> None:
        self._units, self._parameters = units, dict.fromkeys(units)
        self.attach(model)
        model.register_load_state_dict_post_hook(self.attach)

    def attach(self, model: nn.Module, *_: object) -> None:
        """Attach them to any parameter that is new, as after load_state_dict(assign=True)."""
        for name, units in self._units.items():
            if (parameter := model.get_parameter(name)) is not self._parameters[name]:
                self._parameters[name] = parameter
                _attach(parameter, units)

    def _restore(self, fields: dict[str, Any]) -> None:
        super()._restore(fields)
        for name, units in self._units.items():
            _attach(self._parameters[name], units)


def _muon_factor(parameter: Tensor, units: Units, group: dict[str, object]) -> Factor:
    """Return the factor that converts a parameter for a step of Muon, in place of r_in.

    Muon's step has a spectral norm of lr times a factor for the shape. A copy's should be
    √(r_out/r_in) times the real one's, which for a hidden matrix is the same.
    """

    def for_shape(shape: Sequence[int]) -> float:
        if group.get("adjust_lr_fn") == "match_rms_adamw":
            return math.sqrt(max(shape[:2]))
        return math.sqrt(max(1, shape[0] / shape[1]))

    return (
        for_shape(parameter.shape) / for_shape(units.real_shape) * (units.r_in / units.r_out) ** 0.5
    )


def _multiply(tensors: list[Tensor | None], factors: list[Factor], power: int) -> None:
    plain, numbers = [], []
    for tensor, factor in zip(tensors, factors, strict=True):
        if tensor is None:
            continue
        if isinstance(factor, Tensor) or tensor.is_sparse:
            tensor.mul_(_beside(factor**power, tensor))
        elif factor != 1:
            plain.append(tensor)
            numbers.append(factor**power)
    if plain:
        torch._foreach_mul_(plain, numbers)


class _Step:
    """One call of an optimiser's `step`, and those of its parameters that it has to convert."""

    def __init__(self, optimiser: Optimizer, frame: FrameType, taken: set[int]) -> None:
        self.frame, self.parameters, self._converted = frame, [], False
        self._of_values: list[Factor] = []
        self._of_gradients: list[Factor] = []
        name = type(optimiser).__name__.lower()
        for group in optimiser.param_groups:
            is_muon = group.get("use_muon", "muon" in name)
            for parameter in group["params"]:
                units = getattr(parameter, UNITS, None)
                if units is None and OPEN_STEPS.other_shapes is not None:
                    OPEN_STEPS.other_shapes.add(tuple(parameter.shape))
                if units is not None and id(parameter) not in taken:
                    self.parameters.append(parameter)
                    by_muon = is_muon and parameter.ndim > 1
                    self._of_values.append(
                        _muon_factor(parameter, units, group) if by_muon else units.r_in
                    )
                    self._of_gradients.append((units.r_in * units.r_out) ** 0.5)
        if (
            self.parameters
            and any(part in name for part in NOT_ELEMENTWISE)
            and not optimiser.state
        ):
            warn(
                AccuracyWarning,
                f"{type(optimiser).__name__} does not step each weight by itself, so a narrow copy "
                "may not follow the real model under it. Compare with the real "
                "model's first steps.",
                "train",
            )

    def convert(self, to_real: bool) -> None:
        """Rescale the parameters and gradients in place, to the real model's units or back."""
        if to_real != self._converted:
            self._converted, power = to_real, 1 if to_real else -1
            with torch.no_grad():
                _multiply(self.parameters, self._of_values, power)
                _multiply([each.grad for each in self.parameters], self._of_gradients, power)

    def around(self, closure: Callable[[], object]) -> object:
        """Call an optimiser's closure in the copy's own units, since it runs the model."""
        self.convert(to_real=False)
        loss = closure()
        self.convert(to_real=True)
        return loss


class _OpenSteps(threading.local):
    """The steps under way on this thread, outermost first. One optimiser may call another.

    Attributes:
        other_shapes: If it is a set, it collects the shapes of stepped parameters of no copy.
        observer: Is called with the parameters before an outermost step, and with None after it.
    """

    def __init__(self) -> None:
        self.steps: list[_Step] = []
        self.other_shapes: set[tuple[int, ...]] | None = None
        self.observer: Callable[[Sequence[Tensor] | None], None] | None = None


OPEN_STEPS = _OpenSteps()


def _close_finished(frame: FrameType | None) -> None:
    """Convert back for the steps that are not among this frame and its callers.

    PyTorch calls no hook after a step that raises an exception, so counting calls would not do.
    """
    steps, callers = OPEN_STEPS.steps, set()
    while steps and frame:
        callers.add(frame)
        frame = frame.f_back
    while steps and steps[-1].frame not in callers:
        steps.pop().convert(to_real=False)


def _before_step(
    optimiser: Optimizer, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[tuple[object, ...], dict[str, object]] | None:
    frame, steps = sys._getframe(1), OPEN_STEPS.steps
    _close_finished(frame)
    step = _Step(optimiser, frame, {id(each) for outer in steps for each in outer.parameters})
    if not step.parameters:
        return None
    if OPEN_STEPS.observer:
        OPEN_STEPS.observer(step.parameters)
    steps.append(step)
    step.convert(to_real=True)
    if callable(keywords.get("closure")):
        return arguments, keywords | {
            "closure": functools.partial(step.around, keywords["closure"])
        }
    if len(arguments) > 1 and callable(arguments[1]):
        return (optimiser, functools.partial(step.around, arguments[1]), *arguments[2:]), keywords
    return None


def _after_step(*_: object) -> None:
    if steps := OPEN_STEPS.steps:
        _close_finished(sys._getframe(2))
        if OPEN_STEPS.observer and not steps:
            OPEN_STEPS.observer(None)


@functools.cache
def _hook_all_optimisers() -> None:
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)
