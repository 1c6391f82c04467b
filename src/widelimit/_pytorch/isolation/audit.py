"""Stopping the changes that no redirect caught, before they happen, by Python's audit events."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

from widelimit._errors import InputError
from widelimit._pytorch.isolation.exemptions import is_device, is_within, may_run
from widelimit._pytorch.isolation.overlay import CURRENT, Overlay, viewing
from widelimit._pytorch.isolation.redirects import WRITING_FLAGS

# By event, the places among its arguments of the paths that it changes.
CHANGES = {
    **dict.fromkeys(("open", "sqlite3.connect", "os.mkdir", "os.remove", "os.rmdir"), (0,)),
    **dict.fromkeys(("os.truncate", "os.chmod", "os.chown", "os.utime"), (0,)),
    **dict.fromkeys(("os.rename", "os.link"), (0, 1)),
    "os.symlink": (1,),
}
COMMANDS = "subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"
TEMPORARY = "tempfile.mkstemp", "tempfile.mkdtemp"
ENVIRONMENT = "os.putenv", "os.unsetenv"
EVENTS = frozenset((*CHANGES, *COMMANDS, *TEMPORARY, *ENVIRONMENT))


def _is_harmless(event: str, arguments: tuple[Any, ...], name: str) -> bool:
    if event == "open":
        return not arguments[2] & WRITING_FLAGS or os.path.isdir(name)
    if event == "sqlite3.connect":
        return name in ("", ":memory:") or any(x in name for x in ("mode=ro", "mode=memory"))
    return False


def _check_change(overlay: Overlay, event: str, arguments: tuple[Any, ...]) -> None:
    for place in CHANGES[event]:
        if isinstance(arguments[place], int):  # a descriptor, which was checked when it was opened
            continue
        name = os.fsdecode(arguments[place])
        if _is_harmless(event, arguments, name) or is_device(os.path.abspath(name)):
            continue
        folder, last = os.path.split(name)
        path = os.path.join(os.path.realpath(folder), last)
        is_pipe = event == "open" and os.path.exists(path) and not os.path.isfile(path)
        if is_pipe or is_within(path, overlay.root) or overlay.is_exempt(os.path.realpath(path)):
            continue
        how = "after its run has ended" if overlay.closed else "in a way that cannot be redirected"
        raise InputError(
            f"The program would change {path} ({event}) {how}, so it was stopped first. Write it "
            "with open() or torch.save before train ends, or leave that out of a forecast.",
            argument="train",
        )


def _check_command(event: str, arguments: tuple[Any, ...]) -> None:
    given = ["sh", "-c", arguments[0]] if event == "os.system" else arguments[1]
    command = [
        os.fsdecode(each) for each in (given if isinstance(given, list | tuple) else [given])
    ]
    if not may_run(command):
        raise InputError(
            f"The program would run the command {' '.join(command)!r}, whose writes cannot be "
            "redirected, so it was stopped first. Run it before the forecast, or leave it out.",
            argument="train",
        )


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in EVENTS or (overlay := CURRENT.overlay) is None:
        return
    with viewing(None):
        if event in CHANGES:
            _check_change(overlay, event, arguments)
        elif event in COMMANDS:
            _check_command(event, arguments)
        elif event in TEMPORARY:
            overlay.adopt(os.fsdecode(arguments[0]))
        else:
            name = os.fsdecode(arguments[0])
            overlay.environment.setdefault(name, os.environ.get(name))


@functools.cache
def watch_for_escapes() -> None:
    """Add the hook. Python cannot remove one, so it does nothing on a thread without an overlay."""
    sys.addaudithook(_audit)
