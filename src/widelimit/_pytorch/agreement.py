"""The check that a chain which was read from a module computes what the module does.

Tracing sees one path through `forward`, and trusts each layer's class. So the module itself is run
on a few random rows, beside our own stages at its weights.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from widelimit._backends import CPU
from widelimit._pytorch.module_stages import chain_dtype, stages_of_chain
from widelimit._pytorch.tracing import Link, other_inputs, refusal, working_copy
from widelimit._training.stages import Mode, Stage, Workspace
from widelimit._types import Array

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module

ROWS = 9
# The relative gaps that are allowed in the outputs and in the gradients. A GPU may multiply in
# TF32, and is allowed ten times as much.
TOLERANCES = 1e-3, 1e-2
ROUNDING = 1e-6  # a change of the rows by this share shows how far the network magnifies rounding


class Pass(NamedTuple):
    """The outputs on some rows, and the gradient of their weighted sum with respect to the rows."""

    outputs: Array
    gradients: Array


def _our_pass(stages: Sequence[Stage], rows: Array, weights: Array, mode: Mode) -> Pass:
    values, errors = rows[None].copy(), weights[None].copy()
    for stage in stages:
        values = stage.forward(values, mode)
    outputs = values[0].copy()
    for stage in reversed(stages):
        errors = stage.backward(errors)[0]
    return Pass(outputs, errors[0].copy())


def _call_without_dropout(
    module: Module, inputs: Tensor, torch: ModuleType
) -> tuple[Tensor, list[float]]:
    """Return the module's output with every dropout skipped, and the rates that they had."""
    dropout, rates = torch.nn.functional.dropout, []

    class SkipDropout(torch.overrides.TorchFunctionMode):  # type: ignore[name-defined,misc]
        def __torch_function__(
            self,
            function: Callable[..., object],
            types: object,
            arguments: Sequence[object] = (),
            keywords: dict[str, object] | None = None,
        ) -> object:
            if function is not dropout:
                return function(*arguments, **(keywords or {}))
            given = inspect.signature(dropout).bind(*arguments, **(keywords or {}))
            given.apply_defaults()
            if rate := given.arguments["p"] * given.arguments["training"]:
                rates.append(rate)
            return given.arguments["input"]

    with SkipDropout():
        return module(inputs, **dict.fromkeys(other_inputs(module))), rates


def _their_pass(
    module: Module, rows: Array, weights: Array, torch: ModuleType
) -> tuple[Pass, list[float]]:
    """Run the module itself. Also returns its rates of dropout."""
    device = next(module.parameters()).device
    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng(devices=[]):
        inputs = torch.tensor(rows, device=device, requires_grad=True)
        try:
            outputs, rates = _call_without_dropout(module, inputs.clone(), torch)
        except IndexError:  # it flattens axes that plain rows lack, as x.flatten(-3) does
            outputs, rates = _call_without_dropout(module, inputs[:, None, None].clone(), torch)
        outputs = outputs.reshape(weights.shape)
        total = (outputs * torch.tensor(weights, device=device)).sum()
        gradients = torch.autograd.grad(total, inputs)[0]
    return Pass(outputs.detach().cpu().numpy(), gradients.cpu().numpy()), rates


def _gap(one: Array, other: Array) -> float:
    """Return the relative gap of a typical row. Rounding may flip a unit at its kink in a few."""
    gaps = np.abs(one - other).max(axis=1).astype(float)
    return float(np.median(gaps) / (max(np.abs(one).max(), np.abs(other).max()) or 1))


def check_agreement(
    module: Module, chain: Sequence[Link], torch: ModuleType, training: bool | None
) -> None:
    """Refuse a module whose outputs, gradients or dropout differ from those of `chain`.

    `training` is the mode to compare them in, or None for the one that the module is in.
    """
    linears = [link.module.weight for link in chain if link.kind == "Linear"]
    dtype, rng = chain_dtype(chain), np.random.default_rng(0)
    rows = rng.standard_normal((ROWS, linears[0].shape[1])).astype(dtype)
    weights = rng.standard_normal((ROWS, len(linears[-1]))).astype(dtype)
    where = {True: " in training mode", False: " in evaluation mode", None: ""}[training]
    stages = stages_of_chain(chain, Workspace(CPU, dtype), input_gradients=True)
    with np.errstate(all="ignore"):
        mode = Mode.TRAINING if training else Mode.EVALUATION
        ours = _our_pass(stages, rows, weights, mode)
        nearby = _our_pass(stages, rows * dtype.type(1 + ROUNDING), weights, mode)
    try:
        theirs, rates = _their_pass(working_copy(module, training), rows, weights, torch)
    except Warning:  # which the user's filters made an error, and is no fault of the module
        raise
    except Exception as error:  # whatever the user's forward raises
        raise refusal(
            f"{ROWS} rows of {rows.shape[1]} features do not pass through it{where} ({error})"
        ) from error
    if rates and not training:
        raise refusal("its dropout stays on in evaluation", "Pass training=self.training.")
    if training and rates != [link.module.p for link in chain if link.kind == "Dropout"]:
        raise refusal(f"it drops out at the rates {rates}, which are not those of its layers")
    slack = 1 if linears[0].device.type == "cpu" else 10
    with np.errstate(all="ignore"):
        for what, own, near, other, tolerance in zip(
            Pass._fields, ours, nearby, theirs, TOLERANCES, strict=True
        ):
            allowed = slack * (tolerance + 10 * _gap(own, near))
            if np.isfinite(own).all() and not (gap := _gap(own, other)) <= allowed:
                steps = ", ".join(link.kind for link in chain)
                raise refusal(
                    f"it was read as {steps}, but its own {what}{where} differ from that by "
                    f"{gap:.1%}",
                    "Look for a branch on the mode or on a type, a cast, or a layer that was "
                    "changed.",
                )
