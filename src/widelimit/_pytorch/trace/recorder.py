"""Recording every PyTorch call of a plain build, with where each of its tensors came from."""

from __future__ import annotations

import math
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from widelimit._pytorch.narrow.axes import Shape, declared_inputs, first_uses, uses_in
from widelimit._pytorch.narrow.calls import (
    Call,
    Place,
    Slot,
    calling_frame,
    is_ours,
    place_of,
    site_of,
)
from widelimit._pytorch.narrow.draws import RANDOM
from widelimit._pytorch.narrow.real_model import root_mean_square, shapes_of
from widelimit._pytorch.narrow.steps import STEPPING, UNITS
from widelimit._pytorch.trace.operations import ARITHMETIC, SOUND_LAYERS, Summing, summing_of
from widelimit._pytorch.trace.rules import Key

# A result is of the first kind that one of its operands is. Buffers are in pairs already.
Kind: TypeAlias = Literal["activation", "gradient", "weight", "noise", "buffer", "constant"]
KINDS: tuple[Kind, ...] = get_args(Kind)
LIVE = KINDS[:3]
WeightAxes: TypeAlias = tuple[frozenset[tuple[str, int]], ...]
MOST_CALLS = 20_000  # that are recorded at one site
# These take only a shape, a type or a device from their other operands.
OF_THE_FIRST = {"to", "type_as", "expand_as", "view_as", "reshape_as"}
# With those and views, these leave a weight in its own units.
LINEAR = {"add", "sub", "neg", "mul", "div", "clone", "contiguous", "reshape", "flatten", "float"}


class Origin(NamedTuple):
    """Where a tensor came from.

    Attributes:
        event: The place in the trace of the call that gave it.
        parameter: The name of the parameter in which it is linear, if it is.
        axes: For each axis of a weight, the parameters' axes that it runs along.
        is_view: Whether it shares that parameter's memory.
    """

    kind: Kind
    event: int | None = None
    parameter: str | None = None
    axes: WeightAxes = ()
    is_view: bool = False


class Operand(NamedTuple):
    """One of a call's tensors.

    A constant that meets a live tensor has a root mean square `size`.
    """

    slot: Slot
    shape: Shape
    origin: Origin
    size: float | None = None
    is_uniform: bool = False


class Event(NamedTuple):
    """One call.

    Attributes:
        owner: The name and type of the model's innermost module whose `forward` was running.
        numbers: Its arguments that are Python numbers.
        shape: That of its first result.
    """

    key: Key
    place: Place
    owner: tuple[str, type] | None
    operands: tuple[Operand, ...]
    numbers: dict[Slot, float]
    summing: Summing | None
    shape: Shape
    kind: Kind
    has_gradient: bool

    @property
    def name(self) -> str:
        return self.key[0]

    def operand(self, slot: Slot) -> Operand:
        return next(each for each in self.operands if each.slot == slot)


class Trace(NamedTuple):
    """What one plain build did.

    Attributes:
        declared: By name, the parameters' axes that their layers' types say are summed over.
        settings: By a group's first parameter and a setting's name, its latest value but zero,
            and the place of the step.
    """

    width: int
    events: list[Event]
    shapes: dict[str, Shape]
    declared: dict[str, Shape]
    settings: dict[tuple[str, str], tuple[float, Place]]


class ModelCall(NamedTuple):
    """A call to the model, or to the module of this name in it."""

    name: str
    arguments: Sequence[object]
    keywords: dict[str, object]


def _axes_of_view(view: Tensor, source: Tensor, axes: WeightAxes) -> WeightAxes:
    """Match a view's axes to its source's by the strides that each spans."""
    spans = [(step, step * size) for step, size in zip(source.stride(), source.shape, strict=True)]
    return tuple(
        frozenset().union(
            *(
                own
                for own, (low, high) in zip(axes, spans, strict=False)
                if max(low, step) < min(high, step * size)
            )
        )
        for step, size in zip(view.stride(), view.shape, strict=True)
    )


def _is_view(view: Tensor, source: Tensor) -> bool:
    are_dense = view.layout == source.layout == torch.strided
    return are_dense and view.untyped_storage() is source.untyped_storage()


def _axes_of_weight(call: Call, result: Tensor, weights: list[tuple[Tensor, Origin]]) -> WeightAxes:
    first, origin = weights[0]
    if _is_view(result, first):
        return _axes_of_view(result, first, origin.axes)
    if call.name in ("matmul", "mm") and len(weights) == 2:
        return origin.axes[:-1] + weights[1][1].axes[-1:]
    if call.name not in ("add", "sub", "cat", "stack"):  # a gain is no part of the matrix it scales
        weights = [max(weights, key=lambda each: each[0].numel())]
    return tuple(
        frozenset().union(
            *(
                origin.axes[axis]
                for tensor, origin in weights
                if len(origin.axes) == tensor.ndim >= -axis
                and (tensor.shape[axis] == result.shape[axis] or call.name == "cat")
            )
        )
        for axis in range(-result.ndim, 0)
    )


def _is_layer(call: Call, result: Tensor, operands: list[tuple[Tensor, Origin]]) -> bool:
    """Whether a call applies weights to data, and does not merely compute with them."""
    weights = [tensor for tensor, origin in operands if origin.kind == "weight"]
    if SOUND_LAYERS.search(call.name) or call.name.startswith(("linear", "conv")):
        return True
    if len(weights) == len(operands) or _is_view(result, weights[0]):
        return False
    if call.name in ("getitem", "index_select"):  # a table of vectors, or else a stack of matrices
        return bool(weights[0].ndim <= 2)
    return bool(summing_of(call)) or result.shape not in [each.shape for each in weights]


def _constant_operand(slot: Slot, tensor: Tensor, origin: Origin) -> Operand:
    operand = Operand(slot, tuple(tensor.shape), origin)
    has_values = tensor.numel() and not tensor.is_meta and tensor.layout == torch.strided
    if not (has_values and (tensor.is_floating_point() or not tensor.ndim)):
        return operand
    size = root_mean_square(tensor.double() if tensor.is_cpu else tensor.float())
    is_uniform = bool(tensor.min() == tensor.max())
    return operand._replace(size=size if math.isfinite(size) else None, is_uniform=is_uniform)


class Recorder(TorchFunctionMode):  # type: ignore[misc]
    """While it is entered, it adds the calls that are made outside optimisers to its `trace`.

    Attributes:
        first_call: The first call to the model, or failing that, to a part of it.
        only_scoring: Whether to pass over the calls that are made with gradients on.
    """

    def __init__(self, model: nn.Module, width: int) -> None:
        super().__init__()
        self._model, self._origins, self._counts = model, WeakIdKeyDictionary(), Counter[Key]()
        self._modules = {id(module): name for name, module in model.named_modules()}
        self.first_call: ModelCall | None = None
        self.only_scoring = False
        declared = {}
        for use in first_uses(uses_in(model)):
            axes = tuple(frozenset([(use.name, axis)]) for axis in range(use.parameter.ndim))
            self._origins[use.parameter] = Origin("weight", None, use.name, axes, is_view=True)
            if (inputs := declared_inputs(use)) is not None:
                declared[use.name] = inputs
        for buffer in model.buffers():
            self._origins[buffer] = Origin("buffer")
        self.trace = Trace(width, [], shapes_of(model), declared, {})

    def _origin(self, tensor: Tensor) -> Origin:
        known: Origin | None = self._origins.get(tensor)
        if known:
            return known
        if isinstance(tensor, nn.Parameter):  # of another model, or of a deep copy of this one
            return Origin("weight", parameter="" if hasattr(tensor, UNITS) else None)
        return Origin("activation" if tensor.grad_fn else "constant")

    def _owner(self, frame: FrameType | None) -> tuple[str, type] | None:
        while frame:
            if frame.f_code.co_name == "forward":
                module = frame.f_locals.get("self")
                if id(module) in self._modules:
                    return self._modules[id(module)], type(module)
            frame = frame.f_back
        return None

    def _note_first_call(self, frame: FrameType | None) -> None:
        """Read it from the stack, since a hook would be saved and copied with the model."""
        outermost = None
        while frame:
            if frame.f_code.co_name == "_call_impl":
                own = frame.f_locals
                if (name := self._modules.get(id(own["self"]))) is not None:
                    outermost = ModelCall(name, own["args"], own["kwargs"])
            frame = frame.f_back
        if outermost and not (self.first_call and outermost.name):
            self.first_call = outermost

    def _origin_of_result(self, call: Call, result: Tensor) -> Origin:
        operands = [(tensor, self._origin(tensor)) for _, tensor in call.tensors()]
        event, name = len(self.trace.events), call.name
        if RANDOM.search(name):
            return Origin("noise", event)
        if name.startswith("new_") or name.endswith("_like"):
            return Origin("constant", event)
        operands = operands[:1] if name in OF_THE_FIRST else operands
        weights = [each for each in operands if each[1].kind == "weight"]
        if name == "grad" and weights:
            return Origin("gradient", event)
        kind = KINDS[min((KINDS.index(origin.kind) for _, origin in operands), default=-1)]
        if kind != "weight":
            return Origin(kind, event)
        if _is_layer(call, result, operands):
            return Origin("activation", event)
        is_square = name in ("mul", "div") and len(weights) > 1
        is_linear = name in LINEAR or name in OF_THE_FIRST or _is_view(result, weights[0][0])
        parameter = weights[0][1].parameter if is_linear and not is_square else None
        is_view = weights[0][1].is_view and _is_view(result, weights[0][0])
        return Origin("weight", event, parameter, _axes_of_weight(call, result, weights), is_view)

    def _record(self, call: Call, results: list[Tensor], frame: FrameType) -> None:
        key = call.name, site_of(frame)
        self._counts[key] += 1
        if self._counts[key] > MOST_CALLS:
            return
        origins = [self._origin_of_result(call, each) for each in results]
        operands = []
        for slot, tensor in call.tensors():
            origin = self._origin(tensor)
            is_constant = origin.kind not in LIVE and call.arguments[slot] is tensor
            if is_constant and origins[0].kind in LIVE and call.name not in OF_THE_FIRST:
                operands.append(_constant_operand(slot, tensor, origin))
            else:
                operands.append(Operand(slot, tuple(tensor.shape), origin))
        numbers = {
            slot: value
            for slot, value in call.arguments.items()
            if isinstance(value, float | int) and math.isfinite(value)
        }
        first, owner = results[0], self._owner(frame)
        if owner and (not self.first_call or self.first_call.name):
            self._note_first_call(frame)
        self.trace.events.append(
            Event(
                key,
                place_of(frame),
                owner,
                tuple(operands),
                numbers,
                summing_of(call),
                tuple(first.shape),
                origins[0].kind,
                first.requires_grad,
            )
        )
        for result, origin in zip(results, origins, strict=True):
            if not isinstance(result, nn.Parameter):
                self._origins[result] = origin

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        arguments: Sequence[Any] = (),
        keywords: dict[str, object] | None = None,
    ) -> object:
        result = function(*arguments, **(keywords or {}))
        if STEPPING.in_real_units or (self.only_scoring and torch.is_grad_enabled()):
            return result
        call = Call(function, arguments, keywords)
        # These return nothing, and act on their first argument.
        in_place = call.name in ("backward", "setitem") or ARITHMETIC.search(call.name)
        given = arguments[0] if result is None and in_place else result
        listed = given if isinstance(given, list | tuple) else [given]
        results = [each for each in listed if isinstance(each, Tensor) and not each.is_nested]
        if results and not is_ours(frame := calling_frame(sys._getframe())):
            self._record(call, results, frame)
        return result

    def note_settings(self, optimiser: Optimizer) -> None:
        place = place_of(sys._getframe())
        for group in optimiser.param_groups:
            first = group["params"] and self._origin(group["params"][0]).parameter
            if not first:
                continue
            for name in optimiser.defaults.keys() & group.keys():
                value = group[name]
                is_number = isinstance(value, float | int) or getattr(value, "shape", None) == ()
                if is_number and value:
                    self.trace.settings[first, name] = float(value), place

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Enter the mode, with compiled code run as plain Python."""
        with torch.compiler.set_stance("force_eager"), self:
            yield

    def replay(self, call: ModelCall, training: bool) -> None:
        """Record a call to the model, in training or in evaluation."""
        module = self._model.train(training).get_submodule(call.name)
        with torch.set_grad_enabled(training), self.recording():
            module(*call.arguments, **call.keywords)

    def try_replay(self, call: ModelCall, training: bool) -> Exception | None:
        """Record as much of a call as runs, and return its error. It may need the other mode."""
        try:
            self.replay(call, training)
        except Exception as error:  # whatever the user's code raises
            return error
        return None
