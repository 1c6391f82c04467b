"""The library's messages, with the options that stand for the arguments that they mention."""

from __future__ import annotations

import argparse
import shlex
from collections.abc import Mapping
from typing import Any

from widelimit._wording import parts_of

# Advice that takes other words here than an option's name.
PHRASES = {
    "train": "widelimit train",
    "standardized": ", or leave out --no-standardize",
    "standardize_target": "rescale them to about 1 (--standardize-target)",
    "biases": "biases, by leaving out --no-bias",
    "centre_target": "subtract the targets' mean (--standardize-target)",
    "sparse_steps": "--steps 0 10 1000 100000",
}
RENAMED = {"common": "--common-scale", "targets": "--standardize-target"}


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def options_of(args: argparse.Namespace) -> dict[str, str]:
    """A command's option for each of the library's arguments."""
    return {name: flag(name) for name in vars(args)} | RENAMED


def spelt(problem: object, options: Mapping[str, str]) -> str:
    """An error's or a warning's text. `options` maps arguments to the command's own options."""

    def mention(name: str, value: Any, in_python: str) -> str:
        if name in PHRASES or name not in options:
            return PHRASES.get(name, in_python)
        if name in ("header", "total_row") and value is not None:
            value = "yes" if value else "no"
        if value is None or value is True:
            return options[name]
        if isinstance(value, list):
            return " ".join(mention(name, each, in_python) for each in value)
        joint = "=" if str(value).startswith("-") else " "  # or it would be taken for an option
        return options[name] + joint + shlex.quote(str(value))

    parts = parts_of(problem.args[0] if isinstance(problem, Exception) else problem)
    return "".join(part if isinstance(part, str) else mention(*part) for part in parts)
