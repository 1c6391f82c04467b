"""The `widelimit` command."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import widelimit
from widelimit._cli import forecast, info, reproduce, risk, train
from widelimit._errors import (
    AccuracyWarning,
    BackendError,
    InputError,
    RegimeWarning,
    WidelimitError,
)
from widelimit._runtime.config import config
from widelimit._runtime.extras import import_extra

COMMANDS: dict[str, Any] = {
    "forecast": forecast,
    "train": train,
    "risk": risk,
    "reproduce": reproduce,
    "info": info,
}
# The library's advice names Python arguments; here it names the options of the same meaning.
AS_OPTIONS = {
    r"config\(memory=\.\.\.\)": "--memory",
    r"\b(method|solver|dtype|task|backend)='(\w+)'": r"--\1 \2",
    r"subtract_init=True": "--subtract-init",
    r"\b(weight|bias)_std\b": r"--\1-std",
    r"such as width=": "such as --width ",
    r", for example with Dataset\.standardized\(\)": ", or leave out --no-standardize",
    r"\btrain\(\)": "widelimit train",
    r"such as np\.geomspace\(.*\)\.round\(\)": "such as --steps 0 10 1000 100000",
    r"two_layer\.simulate": "--simulate",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="widelimit", description=(widelimit.__doc__ or "").split("\n")[0])
    parser.add_argument("--version", action="version", version=f"widelimit {widelimit.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        # Abbreviations would stop working whenever a similar option was added.
        module.add_options(
            commands.add_parser(
                name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
            )
        )
    return parser


def _tell(kind: str, message: object) -> None:
    text = str(message)
    for pattern, option in AS_OPTIONS.items():
        text = re.sub(pattern, option, text)
    print(f"widelimit: {kind}: {text}", file=sys.stderr)


def _connect(address: str) -> Any:
    distributed = import_extra("distributed", "dask", "--scheduler")
    try:
        return distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BackendError(
            f"No Dask scheduler answers at {address} ({error}). Check --scheduler."
        ) from None


def _run(arguments: Sequence[str] | None) -> None:
    args = _parser().parse_args(arguments)
    told = set()

    def show(message: object, *_: object, **__: object) -> None:
        if str(message) not in told:
            told.add(str(message))
            _tell("warning", message)

    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = show
        for category in AccuracyWarning, RegimeWarning:
            warnings.simplefilter("always", category)
        given = vars(args)
        client = stack.enter_context(_connect(args.scheduler)) if given.get("scheduler") else None
        stack.enter_context(
            config(
                backend=given.get("backend"),
                threads=given.get("threads"),
                memory=given.get("memory"),
                client=client,
            )
        )
        COMMANDS[args.command].run(args)
        sys.stdout.flush()


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0, 2 for anything that the user must change, or 130 for Ctrl-C."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")  # for consoles that lack ± and ×
    try:
        _run(arguments)
    except WidelimitError as error:
        _tell("error", error)
        return 2
    except MemoryError as error:
        _tell("error", f"Out of memory ({error}). Pass a smaller --memory, or use less data.")
        return 2
    except KeyboardInterrupt:
        print("widelimit: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
