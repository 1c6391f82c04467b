"""The settings of the process that a program may change, and their return afterwards."""

from __future__ import annotations

import functools
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

Setting = tuple[Callable[[], Any], Callable[[Any], object]]  # how to read it, and how to set it
AUTOCAST_DEVICES = "cpu", "cuda"


def _attribute(owner: object, name: str) -> Setting:
    return functools.partial(getattr, owner, name), functools.partial(setattr, owner, name)


def _determinism() -> tuple[bool, bool]:
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    return torch.are_deterministic_algorithms_enabled(), warn_only


def _set_default_device(device: torch.device) -> None:
    torch.set_default_device(None if device.type == "cpu" else device)


def _settings() -> Iterator[Setting]:
    yield os.getcwd, os.chdir
    yield torch.get_default_dtype, torch.set_default_dtype
    yield torch.get_default_device, _set_default_device
    yield torch.get_num_threads, torch.set_num_threads
    yield torch.is_anomaly_enabled, torch.set_anomaly_enabled
    yield torch.get_float32_matmul_precision, torch.set_float32_matmul_precision
    yield _determinism, lambda was: torch.use_deterministic_algorithms(was[0], warn_only=was[1])
    for name in "enabled", "benchmark", "deterministic", "allow_tf32":
        yield _attribute(torch.backends.cudnn, name)
    for name in "stdout", "stderr", "excepthook":
        yield _attribute(sys, name)
    for device in AUTOCAST_DEVICES:
        yield (
            functools.partial(torch.is_autocast_enabled, device),
            functools.partial(torch.set_autocast_enabled, device),
        )
    if threading.current_thread() is threading.main_thread():
        for number in signal.valid_signals():
            yield (
                functools.partial(signal.getsignal, number),
                functools.partial(signal.signal, number),
            )


def _read(get: Callable[[], object]) -> object:
    try:
        return get()
    except (RuntimeError, FileNotFoundError):  # TF32 set in two ways, or a folder that is gone
        return None


def _restore_setting(setting: Setting, before: object) -> None:
    get, put = setting
    if before is not None and _read(get) != before:
        put(before)


def _global_hooks() -> list[dict[int, object]]:
    """Return PyTorch's tables of the hooks that apply to every module or every optimiser."""
    return [
        table
        for module in ("torch.nn.modules.module", "torch.optim.optimizer")
        for name, table in vars(sys.modules[module]).items()
        if name.startswith("_global_") and isinstance(table, dict)
    ]


def _restore_hooks(table: dict[int, object], before: Mapping[int, object]) -> None:
    for key in table.keys() - before.keys():
        # Ours are registered once, with the first copy, and serve every later one.
        if not str(getattr(table[key], "__module__", "")).startswith("widelimit."):
            del table[key]
    table.update(before)


def restore_environment(before: Mapping[str, str | None]) -> None:
    for name, value in list(before.items()):
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _allow_children(undo: ExitStack) -> None:
    """Let a Dask worker start a DataLoader's workers as the user's own process would.

    It is a daemon, which may start none. And it was spawned, so it would spawn them too, which
    fails for the classes of the user's script.
    """
    options = vars(multiprocessing.current_process())["_config"]
    undo.callback(options.update, daemon=True)
    options["daemon"] = False
    method = multiprocessing.get_start_method(allow_none=True)
    undo.callback(multiprocessing.set_start_method, method, force=True)
    multiprocessing.set_start_method(None, force=True)


@contextmanager
def own_process_state() -> Iterator[None]:
    """Start with gradients on, and afterwards put back every setting that has changed."""
    with ExitStack() as undo:
        for setting in _settings():
            undo.callback(_restore_setting, setting, _read(setting[0]))
        for table in _global_hooks():
            undo.callback(_restore_hooks, table, dict(table))
        if multiprocessing.current_process().daemon:
            _allow_children(undo)
        with torch.inference_mode(False), torch.enable_grad():
            yield
