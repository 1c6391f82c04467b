"""The options that describe an ordinary network and its recipe."""

from __future__ import annotations

import argparse
from typing import Any

from widelimit._cli import options
from widelimit._cli.spelling import flag
from widelimit._descriptions.initial_scales import SCHEMES
from widelimit._descriptions.mlp import MLP, NORMS
from widelimit._descriptions.optimisers import OPTIMISER_KINDS
from widelimit._descriptions.recipe import LOSSES, SCHEDULES, Recipe
from widelimit._errors import InputError

DEFAULTS: dict[str, Any] = {"optimizer": "adam", "lr": 1e-3, "epochs": 20, "batch_size": 128}
DEFAULT_WIDTH = "1024"


def _batch_size(text: str) -> int | str:
    if text.lower() == "full" or text.isdecimal():
        return int(text) if text.isdecimal() else "full"
    raise argparse.ArgumentTypeError("give a whole number, or 'full'")


def _words(choices: Any) -> dict[str, Any]:
    return {"choices": tuple(choices), "type": str.lower}


OF_RECIPE: dict[str, dict[str, Any]] = {
    "optimizer": _words(OPTIMISER_KINDS) | {"help": "(default: adam)"},
    "epochs": {"type": int, "help": "(default: 20)"},
    "batch_size": {"type": _batch_size, "metavar": "ROWS", "help": "or 'full' (default: 128)"},
    "momentum": {"type": float},
    "eps": {"type": float},
    "weight_decay": {"type": float},
    "schedule": _words(SCHEDULES),
    "warmup": {"type": int, "metavar": "STEPS"},
}
OF_NETWORK: dict[str, dict[str, Any]] = {
    "init": _words(SCHEMES),
    "norm": _words(("none", *NORMS)),
    "dropout": {"type": float},
}
SINGLE: dict[str, dict[str, Any]] = {  # never an axis of a grid
    "nesterov": {"action": "store_true", "default": None},
    "betas": {"type": float, "nargs": 2, "metavar": ("B1", "B2")},
    "loss": _words(LOSSES),
    "no_bias": {"action": "store_true", "default": None},
}


def add_options(parser: argparse.ArgumentParser, title: str, axes: bool = False) -> None:
    add = parser.add_argument_group(title).add_argument
    for name, settings in (OF_RECIPE | OF_NETWORK | SINGLE).items():
        several = options.SEVERAL if axes and name not in SINGLE else {}
        add(flag(name), **settings, **several)


def add_choice(parser: argparse.ArgumentParser) -> None:
    add_options(parser, "an ordinary MLP under a recipe, which --optimizer or --epochs selects")


def given(args: argparse.Namespace, names: Any) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def selected(args: argparse.Namespace) -> bool:
    """Whether the options ask for a recipe, after refusing those that would be ignored."""
    if args.optimizer is None and args.epochs is None:
        for name in given(args, OF_RECIPE | OF_NETWORK | SINGLE):
            raise InputError(f"{flag(name)} is for a recipe. Add --optimizer or --epochs.")
        return False
    for name in options.scales(args):
        raise InputError(f"{flag(name)} does not go with a recipe. Use --init or --no-bias.")
    return True


def recipe(settings: dict[str, Any]) -> Recipe:
    settings = DEFAULTS | settings
    if settings["batch_size"] == "full":
        settings["batch_size"] = None
    return Recipe(**settings)


def mlp(shape: options.Shape, settings: dict[str, Any], no_bias: bool | None) -> MLP:
    settings = settings | ({"norm": None} if settings.get("norm") == "none" else {})
    return MLP(shape.activation, shape.depth, width=shape.width, bias=not no_bias, **settings)


def chosen(args: argparse.Namespace) -> tuple[list[Any], dict[str, Any]]:
    """The networks, and the keywords of `forecast` and `train`, with or without a recipe."""
    if not selected(args):
        return options.networks(args), options.training(args)
    args.width = args.width or [DEFAULT_WIDTH]
    nets = [mlp(shape, given(args, OF_NETWORK), args.no_bias) for shape in options.shapes(args)]
    settings = given(args, [*OF_RECIPE, "lr", "nesterov", "betas", "loss"])
    return nets, options.training(args) | {"lr": None, "recipe": recipe(settings)}
