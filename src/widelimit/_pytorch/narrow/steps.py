"""Showing a copy's parameters and gradients to any optimiser in the real model's units.

For a step, the gradient is multiplied by √(r_in·r_out), and the parameter by r_in. Each entry then
looks like a real one, so an element-wise optimiser takes the real model's step. Afterwards both are
divided again, however the step ends. Hooks on the step, and its closure, see the copy's own units.
Other models' parameters are passed over.
"""

from __future__ import annotations

import functools
import math
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from types import CellType, CodeType
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode
from torch.utils.hooks import RemovableHandle

from widelimit._errors import InputError
from widelimit._pytorch.narrow.calls import Call, name_of, place_of, refusal

UNITS = "widelimit_units"  # the attribute of a copy's parameter that holds its `Units`
# By `adjust_lr_fn`, the square of Muon's factor for a matrix of these many rows and columns.
MUON_SCALINGS: dict[object, Callable[[int, int], float]] = {
    None: lambda rows, columns: max(1, rows / columns),
    "original": lambda rows, columns: max(1, rows / columns),
    "spectral_unclamped": lambda rows, columns: rows / columns,
    "match_rms_adamw": max,
}
SIZES = {"norm", "vector_norm", "pow", "square", "abs", "std"}
MATRIX_ALGEBRA = {"matmul", "mm", "bmm", "addmm", "addmm_", "dot", "tensordot", "eigh", "qr", "svd"}


class Observer(Protocol):
    """Is told of each outermost step, in the copy's own units."""

    def before_step(self, optimiser: Optimizer, parameters: Sequence[Tensor]) -> None:
        """`parameters` are those of copies, among the optimiser's. There may be none."""

    def after_step(self) -> None: ...

    def settings_for(self, parameter: Tensor) -> Mapping[str, float]:
        """Return factors, by name, for the settings of the group that starts with `parameter`."""


class _Stepping(threading.local):
    """The steps under way on this thread. One optimiser may call another.

    Attributes:
        taken: The identities of the parameters that those steps convert.
        in_real_units: Whether an optimiser's own code is running, and not its closure.
    """

    def __init__(self) -> None:
        self.taken: frozenset[int] = frozenset()
        self.in_real_units = False
        self.observer: Observer | None = None


STEPPING = _Stepping()


def beside(factor: float | Tensor, tensor: Tensor) -> float | Tensor:
    """Return the factor on the tensor's device and in its dtype, if it is a tensor itself."""
    return factor.to(tensor) if isinstance(factor, Tensor) else factor


def _muon_factor(parameter: Tensor, group: dict[str, object]) -> float | Tensor:
    """Return the factor that converts a parameter for a step of Muon, in place of r_in.

    Muon's step has a spectral norm of lr times a factor for the shape. A copy's should be
    √(r_out/r_in) times the real one's, which for a hidden matrix is the same.
    """
    units, scaling = getattr(parameter, UNITS), group.get("adjust_lr_fn")
    if scaling not in MUON_SCALINGS:
        raise InputError(
            f"A narrow copy cannot follow Muon's adjust_lr_fn={scaling!r}. Use one of "
            f"{list(MUON_SCALINGS)}.",
            argument="train",
        )
    own, real = (MUON_SCALINGS[scaling](*each[:2]) for each in (parameter.shape, units.real_shape))
    return math.sqrt(own / real) / units.of_gradient


def _multiply(tensors: list[Tensor | None], factors: list[float | Tensor], power: int) -> None:
    plain, numbers = [], []
    for tensor, factor in zip(tensors, factors, strict=True):
        if tensor is None:
            continue
        if isinstance(factor, Tensor) or tensor.is_sparse:
            tensor.mul_(beside(factor**power, tensor))
        elif factor != 1:
            # Through `.data`, since a step inside the backward pass must not void saved weights.
            plain.append(tensor.data)
            numbers.append(factor**power)
    if plain:
        torch._foreach_mul_(plain, numbers)


class _WholeTensors(TorchFunctionMode):  # type: ignore[misc]
    """Follows an optimiser that looks at whole tensors, or refuses it.

    Adafactor, LAMB and LARS scale their steps by a weight's size. A converted hidden matrix moves
    as the real one does, but is only √r_in times as large, so its size is corrected.
    """

    def __init__(self, optimiser: Optimizer, parameters: Sequence[Tensor]) -> None:
        super().__init__()
        self._name = type(optimiser).__name__
        self._factors = {
            each.data_ptr(): units.r_in**-0.5
            for each in parameters
            if (units := getattr(each, UNITS)).r_out != 1
        }

    def _at_real_size(self, tensor: Tensor) -> Tensor:
        factor = None if tensor.is_sparse else self._factors.get(tensor.data_ptr())
        return tensor if factor is None else tensor * beside(factor, tensor)

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        arguments: Sequence[Any] = (),
        keywords: dict[str, object] | None = None,
    ) -> object:
        name = name_of(function)
        if not (STEPPING.in_real_units and arguments):
            return function(*arguments, **(keywords or {}))
        if name in SIZES and isinstance(arguments[0], Tensor):
            arguments = self._at_real_size(arguments[0]), *arguments[1:]
        elif name == "_foreach_norm":
            arguments = [self._at_real_size(each) for each in arguments[0]], *arguments[1:]
        elif name in MATRIX_ALGEBRA:
            *_, (_, last) = Call(function, arguments, keywords).tensors()
            if last.shape[-2:][0] > 1:  # an outer product sums over nothing
                raise refusal(
                    place_of(sys._getframe()),
                    f"{self._name} mixes the weights' gradients by {name}",
                    "Use an optimiser such as SGD, Adam, Adafactor, LAMB or Muon.",
                    "train",
                )
        return function(*arguments, **(keywords or {}))


class _Step:
    """One call of an optimiser's `step`, and those of its parameters that it has to convert."""

    def __init__(self, optimiser: Optimizer) -> None:
        self._optimiser, self._converted, self._has_muon = optimiser, False, False
        self.parameters: list[Tensor] = []
        self._of_values: list[float | Tensor] = []
        self._of_gradients: list[float | Tensor] = []
        self._is_narrow = False
        for group in optimiser.param_groups:
            is_muon = group.get("use_muon", "muon" in type(optimiser).__name__.lower())
            self._has_muon |= bool(is_muon)
            for parameter in group["params"]:
                if hasattr(parameter, UNITS) and id(parameter) not in STEPPING.taken:
                    self._add(parameter, group if is_muon and parameter.ndim > 1 else None)

    def _add(self, parameter: Tensor, muon_group: dict[str, object] | None) -> None:
        units = getattr(parameter, UNITS)
        is_narrow = parameter.shape != units.real_shape
        if is_narrow and parameter.element_size() < 4 and parameter.requires_grad:
            raise InputError(
                f"The optimiser steps weights in {parameter.dtype}, which a narrow copy rounds "
                "otherwise than the real model. Keep the weights in float32, and use autocast.",
                argument="train",
            )
        self._is_narrow |= is_narrow
        self.parameters.append(parameter)
        self._of_values.append(_muon_factor(parameter, muon_group) if muon_group else units.r_in)
        self._of_gradients.append((units.r_in * units.r_out) ** 0.5)

    def _convert(self, to_real: bool) -> None:
        """Rescale the parameters and gradients in place, to the real model's units or back."""
        if to_real != self._converted:
            self._converted, power = to_real, 1 if to_real else -1
            with torch.no_grad():
                _multiply(self.parameters, self._of_values, power)
                _multiply([each.grad for each in self.parameters], self._of_gradients, power)
        STEPPING.in_real_units = to_real

    def around(self, closure: Callable[[], object]) -> object:
        """Call an optimiser's closure in the copy's own units, since it runs the model."""
        self._convert(to_real=False)
        loss = closure()
        self._convert(to_real=True)
        return loss

    def _use_real_settings(self, observer: Observer, cleanup: ExitStack) -> None:
        for group in self._optimiser.param_groups:
            if group["params"] and id(group["params"][0]) not in STEPPING.taken:
                for name, factor in observer.settings_for(group["params"][0]).items():
                    if name in group:
                        cleanup.callback(group.update, {name: group[name]})
                        group[name] = group[name] * factor

    @contextmanager
    def in_real_units(self) -> Iterator[None]:
        kind = type(self._optimiser)
        is_known = kind.__module__.startswith("torch.optim.")
        is_elementwise = is_known and kind.__name__ not in ("Adafactor", "LBFGS")
        with ExitStack() as cleanup:
            if STEPPING.observer:
                self._use_real_settings(STEPPING.observer, cleanup)
            cleanup.callback(setattr, STEPPING, "taken", STEPPING.taken)
            cleanup.callback(setattr, STEPPING, "in_real_units", STEPPING.in_real_units)
            cleanup.callback(self._convert, to_real=False)
            STEPPING.taken |= set(map(id, self.parameters))
            self._convert(to_real=True)
            if self._is_narrow and not (is_elementwise or self._has_muon or self._wraps_muon()):
                cleanup.enter_context(_WholeTensors(self._optimiser, self.parameters))
            yield

    def _wraps_muon(self) -> bool:
        """Whether it passes its step on to Muon, whose products are sound."""
        inner = (each for each in vars(self._optimiser).values() if isinstance(each, Optimizer))
        return any("muon" in type(each).__name__.lower() for each in inner)


class _ConvertingStep:
    """An optimiser class's own `step`, run in the real model's units if it has a copy's weights."""

    def __init__(self, step: Callable[..., object]) -> None:
        self._step = step

    def __call__(self, optimiser: Optimizer, *arguments: Any, **keywords: Any) -> object:
        step, observer = _Step(optimiser), None if STEPPING.taken else STEPPING.observer
        if observer:
            observer.before_step(optimiser, step.parameters)
        if not step.parameters:
            return self._step(optimiser, *arguments, **keywords)
        if callable(keywords.get("closure")):
            keywords["closure"] = functools.partial(step.around, keywords["closure"])
        elif arguments and callable(arguments[0]):
            arguments = functools.partial(step.around, arguments[0]), *arguments[1:]
        with step.in_real_units():
            result = self._step(optimiser, *arguments, **keywords)
        if observer:
            observer.after_step()
        return result


def _cells_of_steps(kind: type, wrapper: CodeType) -> Iterator[CellType]:
    """Yield the variables in which PyTorch's wrappers hold the `step`s of a class and its bases."""
    for base in kind.__mro__:
        step = vars(base).get("step")
        while step is not None:
            if getattr(step, "__code__", None) is wrapper:
                yield step.__closure__[wrapper.co_freevars.index("func")]
            step = getattr(step, "__wrapped__", None)


def _wrap_step(optimiser: Optimizer, *_: object) -> None:
    """Put `_ConvertingStep` inside the wrapper with which PyTorch calls this hook and the user's.

    Hooks alone would not do: ours would run outside the user's, and none runs after an exception.
    """
    parameters = (each for group in optimiser.param_groups for each in group["params"])
    if STEPPING.observer or any(hasattr(each, UNITS) for each in parameters):
        for cell in _cells_of_steps(type(optimiser), sys._getframe(1).f_code):
            if not isinstance(cell.cell_contents, _ConvertingStep):
                cell.cell_contents = _ConvertingStep(cell.cell_contents)


_HOOKS: list[RemovableHandle] = []


def hook_all_optimisers() -> None:
    """Register the one hook, unless it is still there."""
    if not any(each.id in each.hooks_dict_ref() for each in _HOOKS):
        _HOOKS[:] = [register_optimizer_step_pre_hook(_wrap_step)]
