"""The writes and commands that a run may make for real: caches, downloads and compilers."""

from __future__ import annotations

import itertools
import os
import shlex
import sys
import tempfile
from collections.abc import Iterator, Sequence
from types import FrameType

CACHE_VARIABLES = """HF_HOME HF_HUB_CACHE HF_DATASETS_CACHE TORCH_HOME TORCH_EXTENSIONS_DIR
    TORCHINDUCTOR_CACHE_DIR TRITON_CACHE_DIR NUMBA_CACHE_DIR CUPY_CACHE_DIR MPLCONFIGDIR
    PYTHONPYCACHEPREFIX"""
IN_USER_CACHE = "huggingface", "torch", "torch_extensions", "numba", "matplotlib"
IN_HOME = ".triton", ".cupy"
DOWNLOADERS = "torchvision.datasets", "torchaudio.datasets", "sklearn.datasets", "torch.hub"
COMPILERS = "torch._inductor", "torch.utils.cpp_extension", "triton", "numba", "cupy"
# These run commands only to ask about the machine.
INQUIRERS = "platform", "ctypes.util", "uuid", "cpuinfo", "matplotlib.font_manager", "joblib"
READING_COMMANDS = """nvidia-smi, rocm-smi, uname, hostname, lscpu, nproc, git rev-parse,
    git describe, git status, git log, git diff, git version"""
SHELL_SYNTAX = frozenset("<>|;&`$\n")


def _variable_folders() -> list[str]:
    return [folder for name in CACHE_VARIABLES.split() if (folder := os.environ.get(name))]


def cache_folders() -> list[str]:
    home = os.path.expanduser("~")
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.join(home, ".cache")
    folders = _variable_folders()
    folders += [os.path.join(user_cache, name) for name in IN_USER_CACHE]
    folders += [os.path.join(home, name) for name in IN_HOME]
    folders = [os.path.realpath(each) for each in folders]
    # People also point such a variable at the folder that holds all their work.
    return [each for each in folders if not is_within(os.getcwd(), each)]


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def is_device(path: str) -> bool:
    return path.startswith(("/dev/", "/proc/", "/sys/")) and not is_within(path, "/dev/shm")


def is_compiled_code(path: str) -> bool:
    """Return whether Python, Numba or `torch.compile` keeps its results here by default."""
    inductor = os.path.join(tempfile.gettempdir(), "torchinductor_")
    return "__pycache__" in path.split(os.sep) or path.startswith(inductor)


def _callers() -> Iterator[FrameType]:
    """Yield this thread's frames, from the innermost out to where widelimit called the program."""
    frame: FrameType | None = sys._getframe()
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if module.startswith("widelimit.") and not module.startswith(str(__package__)):
            return
        yield frame
        frame = frame.f_back


def called_by(packages: Sequence[str]) -> bool:
    prefixes = tuple(f"{name}." for name in packages)
    return any(f"{each.f_globals.get('__name__')}.".startswith(prefixes) for each in _callers())


def library_is_loading() -> bool:
    """Return whether an installed module is being imported. One that is run as a script is not."""
    return any(
        frame.f_code.co_name == "<module>"
        and f"-packages{os.sep}" in frame.f_code.co_filename
        and caller.f_globals.get("__name__") == "importlib._bootstrap"
        for frame, caller in itertools.pairwise(_callers())
    )


def may_run(command: Sequence[str]) -> bool:
    """Return whether a command is known to leave the user's files alone."""
    if called_by(COMPILERS + INQUIRERS) or library_is_loading():
        return True
    if len(command) == 3 and command[1] == "-c" and os.path.basename(command[0]) == "sh":
        if SHELL_SYNTAX & set(command[2]):
            return False
        command = shlex.split(command[2]) or [""]
    words = [os.path.basename(command[0]), *command[1:]]
    if any(word.startswith(("--output", "--filename", "-f")) for word in words):
        return False
    known = (each.split() for each in READING_COMMANDS.split(","))
    return any(words[: len(each)] == each for each in known)
