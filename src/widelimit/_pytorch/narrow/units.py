"""The units of a copy's parameters, and the hook that gives their gradients the real norm.

A copy's gradient entries are 1/r_out times the real ones, and its weights must move 1/r_in times
as far. A hook multiplies each gradient by √(r_out/r_in). Its norm is then the real one's, for
clipping. steps.py does the rest, around an optimiser's step.
"""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

from torch import Tensor, nn

from widelimit._pytorch.narrow.steps import UNITS, beside, hook_all_optimisers
from widelimit._stored import Stored, reduced

Factor: TypeAlias = float | Tensor


class Units(NamedTuple):
    """The ratios of a copy's parameter to the real one in fan-in and fan-out, and the real shape.

    `r_in` is a tensor for a layer with both wide and fixed inputs, and otherwise a number.
    """

    r_in: Factor
    r_out: float
    real_shape: tuple[int, ...]

    @property
    def of_gradient(self) -> Factor:
        return (self.r_out / self.r_in) ** 0.5

    def __reduce__(self) -> tuple[object, ...]:
        return reduced(self, *self)


class _GradientHook:
    __torch_unserializable__ = True  # `ParameterUnits` puts it back, so PyTorch need not warn

    def __init__(self, factor: Factor) -> None:
        self._factor = factor

    def __call__(self, gradient: Tensor | None) -> Tensor | None:
        return None if gradient is None else gradient * beside(self._factor, gradient)


def _attach(parameter: Tensor, units: Units, hooked: Factor = 1.0) -> None:
    """Give a parameter these units. A hook already multiplies its gradient by `hooked`."""
    hook_all_optimisers()
    setattr(parameter, UNITS, units)
    factor = units.of_gradient / hooked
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

    def change(self, name: str, units: Units) -> None:
        _attach(self._parameters[name], units, self._units[name].of_gradient)
        self._units[name] = units

    def replaced_in(self, model: nn.Module) -> str | None:
        """Return the name of a parameter whose place in the model another has taken, if any."""
        present = {id(each) for each in model.parameters()}
        gone = (name for name, each in self._parameters.items() if id(each) not in present)
        return next(gone, None)

    def _restore(self, fields: dict[str, Any]) -> None:
        super()._restore(fields)
        for name, units in self._units.items():
            _attach(self._parameters[name], units)
