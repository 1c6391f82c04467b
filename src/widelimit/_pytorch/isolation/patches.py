"""Putting the redirects in place while a run lasts. Other threads get the original functions."""

from __future__ import annotations

import functools
import inspect
import os
import pkgutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib.machinery import SourceFileLoader
from multiprocessing.process import BaseProcess
from threading import Thread
from types import MethodType, ModuleType
from typing import Any

from widelimit._pytorch.isolation.audit import watch_for_escapes
from widelimit._pytorch.isolation.overlay import CURRENT, Overlay, viewing
from widelimit._pytorch.isolation.redirects import REDIRECTS, Function, Redirect

UNPATCHED = "posix", "_io", "_sqlite3", "torch._C", "pyarrow.lib", "safetensors._safetensors_rust"
CAPABILITIES = os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks
_ABSENT = object()


class StandIn:
    """Calls a redirect on a thread that has an overlay, and the original function on any other."""

    def __init__(self, original: Function, redirect: Redirect, is_method: bool = False) -> None:
        functools.update_wrapper(self, original, updated=())
        self.original, self._redirect, self._is_method = original, redirect, is_method

    def __call__(self, /, *given: Any, **named: Any) -> Any:
        if (overlay := CURRENT.overlay) is None:
            return self.original(*given, **named)
        return self._redirect(overlay, self.original, *given, **named)

    def __get__(self, instance: object, owner: type | None = None) -> Function:
        return MethodType(self, instance) if self._is_method and instance is not None else self

    # A class that it stands for may be tested for, subclassed, or named in an annotation.

    def __instancecheck__(self, instance: object) -> bool:
        return inspect.isclass(self.original) and isinstance(instance, self.original)

    def __mro_entries__(self, _: object) -> tuple[Function]:
        return (self.original,)

    def __or__(self, other: Any) -> Any:
        return other | self.original

    __ror__ = __or__

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"{self.__module__}:{self.original.__qualname__}",)


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Set an attribute of a module, a class or an object, and then put back what it had."""
    before = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if before is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, before)


def _call_viewing(overlay: Overlay, function: Function, /, *given: Any, **named: Any) -> Any:
    with viewing(overlay):
        return function(*given, **named)


def _run_process(overlay: Overlay, process: BaseProcess) -> None:
    # A forked process has the patches already, and a spawned one has not.
    with ExitStack() as stack:
        if CURRENT.overlay is None:
            stack.enter_context(redirecting(overlay))
        type(process).run(process)


def _start_process(overlay: Overlay, start: Function, process: BaseProcess) -> None:
    with replaced(process, "run", functools.partial(_run_process, overlay, process)):
        start(process)


def _submit(
    overlay: Overlay, submit: Function, pool: object, job: Function, /, *given: Any, **named: Any
) -> Any:
    """Give the overlay to the job and not to the pool's thread, which may later serve others."""
    with viewing(None):
        return submit(pool, _call_viewing, overlay, job, *given, **named)


class _Aliases:
    """Finds the names that modules have for some functions, as after `from os import remove`."""

    def __init__(self) -> None:
        self._sought: set[int] = set()
        self._names: dict[ModuleType, tuple[int, list[str]]] = {}  # with the namespace's size

    def of(self, sought: set[int]) -> Iterator[tuple[ModuleType, str]]:
        if not sought <= self._sought:
            self._sought, self._names = self._sought | sought, {}
        for title, module in list(sys.modules.items()):
            if not issubclass(type(module), ModuleType) or title in UNPATCHED:
                continue
            namespace = object.__getattribute__(module, "__dict__")  # which wakes no lazy module
            size, names = self._names.get(module, (-1, []))
            if size != len(namespace):
                names = [
                    name
                    for name, value in list(namespace.items())
                    if id(value) in self._sought or type(value) is StandIn
                ]
                self._names[module] = len(namespace), names
            for name in names:
                if id(namespace.get(name)) in sought:
                    yield module, name


_ALIASES = _Aliases()


def _patch_modules(titles: list[str], undo: ExitStack) -> None:
    stand_ins = {}
    for title in titles:
        for path, redirect in REDIRECTS[title].items():
            *owners, name = path.split(".")
            owner: object = sys.modules[title]
            for part in owners:
                owner = getattr(owner, part, None)
            original = getattr(owner, name, None)
            if owner is None or original is None or isinstance(original, StandIn):
                continue
            if owners:
                is_method = inspect.isclass(owner) and name != "from_file"
                undo.enter_context(replaced(owner, name, StandIn(original, redirect, is_method)))
            else:
                stand_ins[id(original)] = StandIn(original, redirect)
    for module, name in list(_ALIASES.of(set(stand_ins))):
        if stand_in := stand_ins.get(id(vars(module)[name])):
            undo.enter_context(replaced(module, name, stand_in))
    for functions in CAPABILITIES:
        able = {each for each in stand_ins.values() if each.original in functions}
        functions.update(able)
        undo.callback(functions.difference_update, able)


def _patch_temporary_files(undo: ExitStack) -> None:
    """A named temporary file is removed by an `os.unlink` that was bound as a default argument."""
    for method in vars(vars(tempfile)["_TemporaryFileCloser"]).values():
        if defaults := getattr(method, "__defaults__", None):
            undo.callback(setattr, method, "__defaults__", defaults)
            method.__defaults__ = tuple(os.unlink if callable(each) else each for each in defaults)


@contextmanager
def redirecting(overlay: Overlay) -> Iterator[list[Thread]]:
    """Have this thread, and the threads and processes that it starts, see files through `overlay`.

    Yields the list of those threads. Only one thread of a process may be in this block at a time.
    """
    threads: list[Thread] = []

    def start_thread(own: Overlay, start: Function, thread: Thread) -> None:
        vars(thread)["run"] = functools.partial(_call_viewing, own, thread.run)
        start(thread)
        threads.append(thread)

    def load_module(_: Overlay, load: Function, loader: object, module: ModuleType) -> None:
        load(loader, module)
        if module.__name__ in REDIRECTS:
            _patch_modules([module.__name__], undo)

    methods: list[tuple[type, str, Callable[..., object]]] = [
        (Thread, "start", start_thread),
        (BaseProcess, "start", _start_process),
        (ThreadPoolExecutor, "submit", _submit),
        (SourceFileLoader, "exec_module", load_module),
    ]
    watch_for_escapes()
    with ExitStack() as undo:
        _patch_modules([title for title in REDIRECTS if title in sys.modules], undo)
        _patch_temporary_files(undo)
        for owner, name, redirect in methods:
            undo.enter_context(replaced(owner, name, StandIn(getattr(owner, name), redirect, True)))
        with viewing(overlay):
            yield threads
