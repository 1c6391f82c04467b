"""The `widelimit` command."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import widelimit
from widelimit._cli import check_gpu, forecast, info, reproduce, risk, scaling, train, tune
from widelimit._cli.spelling import options_of, spelt
from widelimit._errors import (
    AccuracyWarning,
    BackendError,
    InputError,
    RegimeWarning,
    WidelimitError,
)
from widelimit._runtime.config import config
from widelimit._runtime.extras import import_extra
from widelimit._runtime.log import shown_on_stderr
from widelimit._runtime.memory import accounting
from widelimit._runtime.notices import without_notices
from widelimit._wording import printable

COMMANDS: dict[str, Any] = {
    "forecast": forecast,
    "train": train,
    "tune": tune,
    "scaling": scaling,
    "risk": risk,
    "reproduce": reproduce,
    "info": info,
    "check-gpu": check_gpu,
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


def _tell(kind: str, problem: object, options: dict[str, str]) -> None:
    print(printable(f"widelimit: {kind}: {spelt(problem, options)}"), file=sys.stderr)


def _connect(address: str) -> Any:
    distributed = import_extra("distributed", "dask", "--scheduler")
    try:
        return distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BackendError(
            f"No Dask scheduler answers at {address} ({error}). Check --scheduler."
        ) from None


def _run(args: argparse.Namespace, options: dict[str, str]) -> int:
    told = set()

    def show(message: object, *_: object, **__: object) -> None:
        if str(message) not in told:
            told.add(str(message))
            _tell("warning", message, options)

    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        stack.enter_context(without_notices())
        warnings.showwarning = show
        for category in AccuracyWarning, RegimeWarning:
            warnings.simplefilter("always", category)
        given = vars(args)
        if given.get("verbose"):
            stack.enter_context(shown_on_stderr())
        client = stack.enter_context(_connect(args.scheduler)) if given.get("scheduler") else None
        stack.enter_context(
            config(
                backend=given.get("backend"),
                threads=given.get("threads"),
                memory=given.get("memory"),
                client=client,
            )
        )
        if given.get("memory"):  # which then covers the table too
            stack.enter_context(accounting())
        status: int | None = COMMANDS[args.command].run(args)
        sys.stdout.flush()
    return status or 0


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status.

    That is 0, 1 for a failed check, 2 for anything that the user must change, or 130 for Ctrl-C.
    """
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")  # for consoles that lack ± and ×
    options: dict[str, str] = {}
    try:
        args = _parser().parse_args(arguments)
        options = options_of(args) | getattr(COMMANDS[args.command], "OPTIONS_FOR", {})
        return _run(args, options)
    except WidelimitError as error:
        _tell("error", error, options)
        return 2
    except MemoryError as error:
        _tell(
            "error", f"Out of memory ({error}). Pass a smaller --memory, or use less data.", options
        )
        return 2
    except KeyboardInterrupt:
        print("widelimit: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
