"""Making the places that a trace found behave, in a copy, as they do at the real width."""

from __future__ import annotations

import functools
import math
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from widelimit._pytorch.narrow.axes import Axes, uses_in
from widelimit._pytorch.narrow.calls import Call, calling_frame, name_of, site_of
from widelimit._pytorch.narrow.layers import Layout, TiedReadout, find_layout, paired_dropout
from widelimit._pytorch.narrow.model import embeddings_of, replace_forward, wide_channels
from widelimit._pytorch.narrow.pairs import group_size, repeated_in_pairs
from widelimit._pytorch.narrow.steps import STEPPING, UNITS, beside
from widelimit._pytorch.trace.operations import FUNCTIONAL_DROPOUTS
from widelimit._pytorch.trace.rules import Corrections, Key, Rule, marks_of
from widelimit._stored import Stored


def _recurrent_by_layers(call: Call) -> tuple[Tensor, ...]:
    """Run a recurrent network one layer at a time, with paired dropout between the layers."""
    x, *rest = call.arguments.values()
    lengths = [] if isinstance(rest[2], bool) else [rest.pop(0)]  # of a packed sequence
    state, weights, has_biases, layers, rate, training, both_ways, *layout = rest
    ways, each_layer, last_states = 1 + both_ways, len(weights) // layers, []
    for layer in range(layers):
        if layer and training:
            x = paired_dropout(x, rate, x.ndim, (x.ndim - 1, 1))
        own = slice(ways * layer, ways * (layer + 1))
        start = state[own] if isinstance(state, Tensor) else [each[own] for each in state]
        own_weights = weights[each_layer * layer : each_layer * (layer + 1)]
        options = has_biases, 1, 0.0, training, both_ways, *layout
        x, *last = call.function(x, *lengths, start, own_weights, *options)
        last_states.append(last)
    return x, *map(torch.cat, zip(*last_states, strict=True))


def _at_real_size(weight: Tensor, to_real_size: float, r_in: float) -> Tensor:
    """Return a weight with the real one's initial size, for a penalty or a norm.

    The gradient is scaled apart, so that a penalty on squares acts just as weight decay does.
    """
    of_gradient = r_in**2 / to_real_size
    return weight * of_gradient + weight.detach() * (to_real_size - of_gradient)


class _Active(threading.local):
    corrector: Corrector | None = None


_ACTIVE = _Active()


class Corrector(Stored):
    """Applies the rules of a program's `Corrections` in one copy."""

    def __init__(
        self,
        copy: nn.Module,
        corrections: Corrections,
        axes: Mapping[str, Axes],
        widths: tuple[int, int],
    ) -> None:
        """`widths` are the copy's and the real one."""
        self._cases, self._widths = dict(corrections.cases), widths
        self.names = {name for name, _ in self._cases}
        rules = {rule for cases in self._cases.values() for case in cases for rule in case.rules}
        uses = list(uses_in(copy))
        names = {rule.parameter for rule in rules if rule.parameter}
        self._scales = {name: (axes[name].to_real_size, axes[name].r_in) for name in names}
        self._parameters = [each for each in copy.parameters() if hasattr(each, UNITS)]
        self._channels = wide_channels(uses, axes)
        self._layouts: dict[tuple[Key, int], Layout] = {}
        self._nearest: dict[tuple[Key, tuple[float, ...]], list[tuple[Rule, ...]]] = {}
        self._turns = Counter[tuple[Key, tuple[float, ...]]]()
        self._readouts = {}
        for name in {rule.parameter for rule in rules if rule.action == "tied"}:
            embeddings = embeddings_of(copy.get_parameter(name), uses)
            holder = copy.get_submodule(name.rpartition(".")[0])
            self._readouts[name] = TiedReadout(holder, axes[name].r_out, embeddings)

    def _rules_for(self, key: Key, call: Call) -> tuple[Rule, ...]:
        """Return the rules of the traced call that is most like this one.

        Traced calls that look alike, but had different rules, take turns in their order.
        """
        cases = self._cases[key]
        if len(cases) == 1:
            return cases[0].rules
        values = call.arguments.values()
        numbers = (each for each in values if isinstance(each, float | int) and math.isfinite(each))
        shapes = (tensor.shape for _, tensor in call.tensors())
        seen = key, tuple(round(each, 2) for each in marks_of(shapes, numbers))
        if seen not in self._nearest:
            log_width, distances = math.log(self._widths[0]), []
            for case in cases:
                expected = [intercept + slope * log_width for intercept, slope in case.marks]
                alike = len(expected) == len(seen[1])
                distances.append(math.dist(expected, seen[1]) if alike else math.inf)
            least = min(distances) + 1e-6
            nearest = zip(cases, distances, strict=True)
            self._nearest[seen] = [case.rules for case, distance in nearest if distance <= least]
        self._turns[seen] += 1
        return self._nearest[seen][(self._turns[seen] - 1) % len(self._nearest[seen])]

    def _factor(self, rule: Rule, operand: Any) -> float:
        factor = 1.0
        for growth, exponent, axis in rule.terms:
            own = math.nan
            if growth.real is not None:
                own = float(operand) if axis is None else operand.shape[axis]
            factor *= growth.ratio(*self._widths, own) ** exponent
        return factor

    def _dropout(self, key: Key, call: Call, x: Tensor) -> Tensor:
        rate = call.get(1, "p")
        if not (rate and x.numel() and call.get(2, "training", call.arguments.get("train"))):
            return x
        if (key, x.ndim) not in self._layouts:
            self._layouts[key, x.ndim] = find_layout(x, self._channels)
        own_axes = FUNCTIONAL_DROPOUTS[call.name] or x.ndim
        dropped = paired_dropout(x, rate, own_axes, self._layouts[key, x.ndim])
        return x.copy_(dropped) if call.arguments.get("inplace") else dropped

    def _clip(self, call: Call) -> object:
        """Clamp each gradient in place. Its entries are 1/√(r_in·r_out) times the real ones."""
        given = call.arguments[0]
        graded = (each for each in self._parameters if each.grad is not None)
        units = {each.grad.data_ptr(): getattr(each, UNITS) for each in graded}
        for gradient in [given] if isinstance(given, Tensor) else given:
            own = units.get(gradient.data_ptr())
            factor = beside((own.r_in * own.r_out) ** 0.5, gradient) if own else 1.0
            call.arguments[0] = gradient if gradient is given else [gradient]
            gradient.mul_(factor)
            call.run()
            gradient.div_(factor)
        return given

    def corrected(self, key: Key, call: Call) -> Any:
        """Make a call, as the real model would have."""
        if key not in self._cases:
            return call.run()
        scale, shifts, run = 1.0, [], call.run
        for rule in self._rules_for(key, call):
            operand = call.arguments[rule.slot]
            factor = self._factor(rule, operand)
            match rule.action:
                case "number" | "operand":
                    call.arguments[rule.slot] = operand * factor
                case "weight":
                    call.arguments[rule.slot] = _at_real_size(
                        operand, *self._scales[rule.parameter]
                    )
                case "table":
                    call.arguments[rule.slot] = repeated_in_pairs(operand, operand.ndim - 1)
                case "result":
                    scale *= factor
                case "direction":
                    scale *= factor / self._scales[rule.parameter][0]
                case "shift":
                    shifts.append(math.log(factor))
                case "tied":
                    shifts.append(self._readouts[rule.parameter].offset_logits(operand))
                case "dropout":
                    run = functools.partial(self._dropout, key, call, operand)
                case "clip":
                    run = functools.partial(self._clip, call)
                case "groups":
                    slot, channels = 1 if 1 in call.arguments else "num_groups", operand.shape[1]
                    real_size = round(channels * factor / call.arguments[slot])
                    call.arguments[slot] = channels // group_size(channels, real_size)
                case "recurrent":
                    run = functools.partial(_recurrent_by_layers, call)
        result = run()
        return sum(shifts, result if scale == 1 else result * scale)

    @contextmanager
    def correcting(self) -> Iterator[None]:
        """Correct the calls that are made inside this, on this thread."""
        outer, _ACTIVE.corrector = _ACTIVE.corrector, self
        try:
            if outer:
                yield
            else:
                with _Correcting():
                    yield
        finally:
            _ACTIVE.corrector = outer


class _Correcting(TorchFunctionMode):  # type: ignore[misc]
    """Hands calls to the innermost active corrector, so that none is corrected twice."""

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        arguments: Sequence[object] = (),
        keywords: dict[str, object] | None = None,
    ) -> object:
        name, corrector = name_of(function), _ACTIVE.corrector
        if corrector and name in corrector.names and not STEPPING.in_real_units:
            key = name, site_of(calling_frame(sys._getframe()))
            return corrector.corrected(key, Call(function, arguments, keywords))
        if name not in ("backward", "grad"):
            return function(*arguments, **(keywords or {}))
        # The mode is off inside these, so a checkpointed module that runs again must enter its own.
        _ACTIVE.corrector = None
        try:
            return function(*arguments, **(keywords or {}))
        finally:
            _ACTIVE.corrector = corrector


class CorrectedForward(Stored):
    """A module's own `forward`, under a corrector."""

    def __init__(self, module: nn.Module, corrector: Corrector) -> None:
        self.module, self._corrector = module, corrector
        self._replaced = vars(module).get("forward")

    @property
    def __wrapped__(self) -> Callable[..., object]:
        """The module's own, whose signature libraries read."""
        return self._replaced or MethodType(type(self.module).forward, self.module)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(self, *arguments: object, **keywords: object) -> object:
        with self._corrector.correcting():
            return self.__wrapped__(*arguments, **keywords)


def correct(
    copy: nn.Module, corrections: Corrections, axes: Mapping[str, Axes], widths: tuple[int, int]
) -> Corrector | None:
    """Have a copy's modules correct themselves, and return their corrector, if they need one."""
    if not corrections.cases:
        return None
    corrector = Corrector(copy, corrections, axes, widths)
    for name in corrections.owners:
        if name is not None:
            module = copy.get_submodule(name)
            replace_forward(module, CorrectedForward(module, corrector))
    return corrector


@contextmanager
def correcting_a_run(
    copy: nn.Module, corrections: Corrections, axes: Mapping[str, Axes], widths: tuple[int, int]
) -> Iterator[None]:
    """Correct a copy, and if that is needed, all the code that runs inside this.

    It is needed for the loop's own code, and for the model's methods that it may call directly.
    """
    corrector = correct(copy, corrections, axes, widths)
    if corrector and corrections.owners & {None, ""}:
        with torch.compiler.set_stance("force_eager"), corrector.correcting():
            yield
    else:
        yield
