"""Layers as PyTorch code, and as the module that this code builds."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING

from widelimit._descriptions.layers import Layer, Layers, Scale
from widelimit._descriptions.losses import LossKind
from widelimit._descriptions.nonlinearity import Nonlinearity
from widelimit._descriptions.recipe import AFTER_WARMUP, Recipe, optimiser_of
from widelimit._errors import InputError
from widelimit._runtime.extras import import_extra
from widelimit._runtime.memory import ledger

if TYPE_CHECKING:
    from torch.nn import Sequential

PLAIN = {"linear": "Identity", "gelu": "GELU", "tanh": "Tanh", "sigmoid": "Sigmoid", "silu": "SiLU"}
WITH_PARAMETER = {"leaky_relu": "LeakyReLU", "elu": "ELU", "softplus": "Softplus"}
SCHEDULES = {"cosine": "(1 + math.cos(math.pi * {share})) / 2", "linear": "(1 - {share})"}


def _activation(activation: Nonlinearity) -> str:
    if activation.built_in is None:
        raise InputError(
            f"The activation {activation.name!r} is a NumPy function, which PyTorch cannot run. "
            "Use a built-in one.",
            argument="activation",
        )
    formula, parameter = activation.built_in.formula, activation.built_in.parameter
    if formula in WITH_PARAMETER:
        relu = formula == "leaky_relu" and not parameter
        return "nn.ReLU()" if relu else f"nn.{WITH_PARAMETER[formula]}({parameter!r})"
    if formula in PLAIN:
        return f"nn.{PLAIN[formula]}()"
    return f"torch.fx.symbolic_trace(lambda x: x.{formula}())"  # PyTorch has no module for it


def _parts(layer: Layer, fan_in: int, fan_out: int) -> list[str]:
    parts = [_activation(layer.activation)] if layer.activation else []
    if norm := layer.norm:
        options = f", eps={norm.eps!r}" if norm.eps != 1e-5 else ""
        if norm.kind == "batch" and norm.momentum != 0.1:
            options += f", momentum={norm.momentum!r}"
        kind = "LayerNorm" if norm.kind == "layer" else "BatchNorm1d"
        parts.insert(norm.after, f"nn.{kind}({fan_out}{options})")
    linear = f"nn.Linear({fan_in}, {fan_out}{'' if layer.bias.multiplier else ', bias=False'})"
    if layer.dropout:
        parts.append(f"nn.Dropout({layer.dropout!r})")
    return [linear, *parts]


def _start(parameter: str, scale: Scale, fan_in: int = 1) -> list[str]:
    """Return the lines of code that initialise a parameter, if PyTorch's default will not do."""
    if scale.uniform or not scale.multiplier:
        return []  # nn.Linear's own, or absent
    if isinstance(scale.mean, tuple):
        drawn = _start(parameter, scale._replace(mean=0.0))
        return [*drawn, f"{parameter}.data += torch.tensor({list(scale.mean)!r})"]
    if not scale.deviation:
        return [f"nn.init.constant_({parameter}, {scale.mean!r})"]
    return [
        f"nn.init.normal_({parameter}, {scale.mean!r}, {scale.deviation / math.sqrt(fan_in):.6g})"
    ]


def model_code(layers: Layers, p: int, k: int) -> str:
    """Statements that set `model` to an MLP's layers, given the names `torch` and `nn`."""
    lines, starts, place = [], [], 0
    sizes = itertools.pairwise([p, *layers.finite_widths("PyTorch"), k])
    for layer, (fan_in, fan_out) in zip(layers.dense, sizes, strict=True):
        starts += _start(f"model[{place}].weight", layer.weights, fan_in)
        starts += _start(f"model[{place}].bias", layer.bias)
        parts = _parts(layer, fan_in, fan_out)
        lines.append(f"    {', '.join(parts)},")
        place += len(parts)
    return "\n".join(["model = nn.Sequential(", *lines, ")", *starts])


def build(layers: Layers, p: int, k: int) -> Sequential:
    torch = import_extra("torch", "torch", "MLP.to_torch")
    sizes = [p, *layers.finite_widths("PyTorch"), k]
    weights = sum(map(math.prod, itertools.pairwise(sizes)))
    needed = weights * torch.get_default_dtype().itemsize
    if torch.get_default_device().type == "cpu":
        ledger().require(needed, f"A module with {weights:,} weights", "Lower its width")
    names = {"torch": torch, "nn": torch.nn}
    exec(model_code(layers, p, k), names)  # it holds our own words and checked numbers alone
    return names["model"]


def _schedule_code(recipe: Recipe) -> list[str]:
    """Return the factors of the rate, as expressions in the step `t` and the total `steps`."""
    name, warmup = str(recipe.schedule), recipe.warmup
    late = warmup and name.endswith(AFTER_WARMUP)
    share = f"max(0, t - {warmup}) / max(1, steps - {warmup})" if late else "t / steps"
    formula = SCHEDULES.get(name.removesuffix(AFTER_WARMUP))
    factors = [formula.format(share=share)] if formula else []
    return [*factors, f"min(1, (t + 1) / {warmup})"] if warmup else factors


def training_code(recipe: Recipe, loss: LossKind, n: int, epochs: int) -> str:
    """Return the code that follows `model_code`, and defines train(X, y) for n rows.

    That stops after `epochs`, while the schedule spans all of the recipe's.
    The recipe's schedule must be a named one, and not a function.
    """
    optimiser = optimiser_of(recipe)
    changed = [name for name, usual in optimiser.settings.items() if getattr(recipe, name) != usual]
    names = ["lr", *changed]
    if recipe.weight_decay or optimiser.weight_decay:
        names.append("weight_decay")
    options = ", ".join(f"{name}={getattr(recipe, name)!r}" for name in names)
    size = recipe.batch_size or n
    factors = _schedule_code(recipe)
    scheduler = [
        f"steps = {recipe.epochs * -(-n // size)}",
        "scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda t: "
        f"{' * '.join(factors)})",
    ]
    lines = [
        f"optimizer = torch.optim.{optimiser.torch_class}(model.parameters(), {options})",
        *(scheduler if factors else []),
        f"loss_fn = nn.{loss.torch_class}()",
        "",
        "",
        f"def train(X, y, epochs={epochs}):",
        "    model.train()",
        "    for _ in range(epochs):",
        f"        for rows in torch.randperm(len(X)).split({size}):",
        "            optimizer.zero_grad()",
        "            loss_fn(model(X[rows]), y[rows]).backward()",
        "            optimizer.step()",
        *(["            scheduler.step()"] if factors else []),
    ]
    return "\n".join(lines)
