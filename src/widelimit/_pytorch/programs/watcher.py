"""Watching the user's loop as it trains one copy, for anything that breaks the copy's scaling."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from widelimit._errors import InputError
from widelimit._pytorch.narrow.units import OPEN_STEPS
from widelimit._pytorch.programs.profile import Call
from widelimit._runtime.threads import stop_if_cancelled

COMPARED_STEPS = 3  # after which the layers' changes are measured
MOST_CALLS = 64  # the most calls to the model that are kept, to be replayed for the profile
SAMPLED_WEIGHTS = 256  # of the largest parameter, by which its values are recognised
RELATED = 0.5  # the cosine between two such samples, below which they are from different models
FUNCTIONAL_DROPOUTS = (
    functional.dropout,
    functional.dropout1d,
    functional.dropout2d,
    functional.dropout3d,
    torch.dropout,
)
PENALTIES = "PowBackward", "AbsBackward", "NormBackward", "LinalgVectorNormBackward", "DotBackward"
RESHAPES = "ViewBackward", "CatBackward", "ReshapeAliasBackward", "ToCopyBackward"


class EnoughSteps(BaseException):
    """Ends a run early. It is no `Exception`, so that the user's loop does not catch it."""


def _penalised(loss: Tensor, names: dict[int, str]) -> str | None:
    """Return the name of a parameter that the loss penalises directly, or None.

    It searches the autograd graph for a power, an absolute value or a norm of a parameter.
    """
    waiting, seen = [(loss.grad_fn, False)], set()
    while waiting:
        node, inside = waiting.pop()
        if node is None or (node, inside) in seen:
            continue
        seen.add((node, inside))
        if inside and id(getattr(node, "variable", None)) in names:
            return names[id(node.variable)]
        kind, inputs = type(node).__name__, [each for each, _ in node.next_functions]
        squares = kind == "MulBackward0" and len(inputs) == 2 and inputs[0] is inputs[1]
        inside = squares or kind.startswith(PENALTIES) or (inside and kind.startswith(RESHAPES))
        waiting += [(each, inside) for each in inputs]
    return None


class _Operations(TorchFunctionMode):  # type: ignore[misc]
    """Looks for functional dropout and weight penalties among the PyTorch calls of one step."""

    def __init__(
        self, wide_names: dict[int, str], wide_sizes: set[int], faults: dict[str, str]
    ) -> None:
        super().__init__()
        self._names, self._sizes, self._faults = wide_names, wide_sizes, faults

    def is_wide(self, parameter: Tensor) -> bool:
        return id(parameter) in self._names

    def __torch_function__(
        self,
        function: Callable[..., Tensor],
        types: object,
        arguments: Sequence[object] = (),
        keywords: dict[str, object] | None = None,
    ) -> object:
        result = function(*arguments, **(keywords or {}))
        if torch.compiler.is_compiling() or not arguments:
            return result
        if function in FUNCTIONAL_DROPOUTS and result is not arguments[0]:
            if self._sizes & set(result.shape[1:]) and not torch.equal(result, arguments[0]):
                self._faults["dropout"] = f"F.{function.__name__}"
        elif function is Tensor.backward and (name := _penalised(arguments[0], self._names)):
            self._faults["penalty"] = name
        return result


class Watcher:
    """A context manager that watches one run, through hooks on the model and the optimisers.

    Attributes:
        steps: How many optimiser steps were taken.
        calls: The calls to the model or its parts before the first step, to be replayed.
        initial, later: The model's state before training, and after its first steps.
        faults: By kind, the name of a function or a parameter that is at fault.
    """

    def __init__(self, model: nn.Module, wide_names: Sequence[str], wide_sizes: set[int]) -> None:
        self._model, self._parameters = model, dict(model.named_parameters())
        self.steps, self._depth = 0, 0
        self.calls: list[Call] = []
        self.faults: dict[str, str] = {}
        self.initial = self.later = self._state()
        names = {
            id(self._parameters[name]): name for name in wide_names if name in self._parameters
        }
        self._operations = _Operations(names, wide_sizes, self.faults)
        self._largest = max(
            names.values() or self._parameters, key=lambda name: self._parameters[name].numel()
        )
        self._samples, self._check_due = [self._sample()], False
        self._stepped: set[int] = set()
        self.other_shapes: set[tuple[int, ...]] = set()
        self._leader, self._counts = 0, False
        self.enough: Callable[[int], bool] = lambda _: False
        self._first_step, self._second_step = ExitStack(), ExitStack()

    def _state(self) -> dict[str, Tensor]:
        state = self._model.state_dict()
        return {
            name: each.clone() if isinstance(each, Tensor) else each for name, each in state.items()
        }

    def _sample(self) -> Tensor:
        """Return evenly spaced entries of the largest parameter, to recognise the weights by."""
        values = self._parameters[self._largest].detach().flatten()
        return values[:: len(values) // SAMPLED_WEIGHTS | 1][:SAMPLED_WEIGHTS].to(
            torch.float32, copy=True
        )

    def __enter__(self) -> Watcher:
        names = {module: name for name, module in self._model.named_modules()}

        def entering(
            module: nn.Module, arguments: tuple[object, ...], keywords: dict[str, object]
        ) -> None:
            wanted = (
                not self._depth and not self.steps and torch.is_grad_enabled() and module in names
            )
            if wanted and len(self.calls) < MOST_CALLS:
                self.calls.append(Call(names[module], arguments, keywords))
            self._depth += 1

        def leaving(*_: object) -> None:
            self._depth -= 1

        for module in names:
            for handle in (
                module.register_forward_pre_hook(entering, prepend=True, with_kwargs=True),
                module.register_forward_hook(leaving, always_call=True),
            ):
                self._first_step.callback(handle.remove)
        OPEN_STEPS.observer, OPEN_STEPS.other_shapes = self._observe, self.other_shapes
        return self

    def __exit__(self, *_: object) -> None:
        OPEN_STEPS.observer = OPEN_STEPS.other_shapes = None
        self._first_step.close()
        self._second_step.close()

    def _observe(self, parameters: Sequence[Tensor] | None) -> None:
        """Handle an optimiser's step. It gets the parameters before the step, and None after it."""
        if parameters is not None:
            stop_if_cancelled()
            # A loop may have several optimisers. Only the first one's steps are counted.
            self._leader = self._leader or id(parameters[0])
            self._counts = any(id(each) == self._leader for each in parameters)
            self._stepped.update(map(id, parameters))
            if not self.steps:
                self._check_untouched()
            elif self._check_due or self.steps <= COMPARED_STEPS:
                self._check_own_weights(exactly=True)
            self._check_due = False
            return
        self._samples.append(self._sample())
        if not self._counts:
            return
        self.steps += 1
        if self.steps == 1:
            self._first_step.close()
            self._second_step.enter_context(self._operations)
        elif self.steps == 2:
            self._second_step.close()
        if self.steps <= COMPARED_STEPS:
            self.later = self._state()
        if self.enough(self.steps):
            raise EnoughSteps

    def _changed(self) -> list[str]:
        return [
            name
            for name, parameter in self._parameters.items()
            if name in self.initial
            and not torch.equal(parameter.detach(), self.initial[name].to(parameter))
        ]

    def _check_untouched(self) -> None:
        """Refuse a loop that changed a parameter with a wide axis before its first step."""
        # A loop may well set a bias of a fixed size, such as the readout's to the targets' mean.
        if changed := [
            name for name in self._changed() if self._operations.is_wide(self._parameters[name])
        ]:
            raise InputError(
                f"train draws or loads {changed[0]!r} again before its first step, which undoes "
                "the copy's scaling. Set all the initial weights in build.",
                argument="train",
            )

    def _check_own_weights(self, exactly: bool) -> None:
        """Refuse weights that are unrelated to those after every earlier step of this run.

        Restoring one of the run's own checkpoints therefore passes. With `exactly`, weights that
        are related but equal to none of those are recorded as changed by hand.
        """
        now = self._sample()
        if torch.equal(now, self._samples[-1].to(now)):
            return
        earlier = torch.stack([each.to(now) for each in self._samples])
        if functional.cosine_similarity(earlier, now[None]).max() < RELATED:
            raise InputError(
                f"train draws {self._largest!r} again, or loads another model's weights, after "
                f"step {self.steps}. A copy must keep its own. Restoring its own "
                "checkpoint is fine.",
                argument="train",
            )
        if exactly and not (earlier == now).all(dim=1).any():
            self.faults["by hand"] = self._largest

    def after_report(self) -> None:
        if not self.steps:
            return
        # A loop may score an average of its weights, and put the last ones back before it goes on.
        self._check_own_weights(exactly=False)
        self._check_due = True

    def check_stepped(self) -> None:
        """After training, refuse a loop that moved weights without an optimiser, or moved none."""
        if not self.steps:
            raise InputError(
                "train never stepped a torch.optim optimiser on the model that it was given. "
                "Copies are scaled inside optimizer.step(), so make an optimiser of "
                "model.parameters() in train. One of your own must subclass torch.optim.Optimizer.",
                argument="train",
            )
        for name in itertools.filterfalse(
            lambda name: id(self._parameters[name]) in self._stepped, self._changed()
        ):
            if (
                self._operations.is_wide(self._parameters[name])
                and self._parameters[name].requires_grad
            ):
                self.faults["by hand"] = name
