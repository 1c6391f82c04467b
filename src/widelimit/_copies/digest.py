"""A hash of code together with the values that it refers to, which is the same in any process."""

from __future__ import annotations

import functools
import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType, SimpleNamespace

import numpy as np

LENGTH = 16  # in hexadecimal digits


def _is_users(module_name: object) -> bool:
    name = str(module_name)
    package, path = name.partition(".")[0], getattr(sys.modules.get(name), "__file__", None) or ""
    is_library = package in sys.stdlib_module_names or f"-packages{os.sep}" in path
    return not is_library and package != "widelimit"


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _names_in(each)


def _parts_of_function(function: FunctionType) -> object:
    names, scope = sorted(set(_names_in(function.__code__))), function.__globals__
    used = [scope[name] for name in names if name in scope]
    modules = [each for each in used if isinstance(each, ModuleType) and _is_users(each.__name__)]
    used += [vars(each)[name] for each in modules for name in names if name in vars(each)]
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return function.__code__, function.__defaults__, function.__kwdefaults__, cells, used


def _parts_of_class(kind: type) -> object:
    members = [each for name, each in vars(kind).items() if not name.startswith("_abc")]
    parts = [getattr(each, "__func__", getattr(each, "fget", each)) for each in members]
    plain = FunctionType, int, float, str, tuple, list
    return kind.__bases__, [each for each in parts if isinstance(each, plain)]


class _Hasher(pickle.Pickler):
    """Pickles into a hash, with the user's functions and classes by their content."""

    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        super().__init__(SimpleNamespace(write=self.hash.update), protocol=5)
        self._seen: set[object] = set()

    def persistent_id(self, value: object) -> object:
        if isinstance(value, str) and os.path.isfile(value):  # it may hold the data
            status = os.stat(value)
            return [os.fsencode(value), status.st_size, status.st_mtime_ns]
        if isinstance(value, os.PathLike):
            return [os.fspath(value)]
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, CodeType):
            names = (each for each in value.co_consts if isinstance(each, str) and each.isupper())
            variables = [os.environ.get(name) for name in names if name.isidentifier()]
            return [value.co_code, value.co_consts, value.co_names, *filter(None, variables)]
        if isinstance(value, ModuleType):
            return [value.__name__]
        if isinstance(value, FunctionType | type):
            return self._definition(value)
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            values = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
            return [str(value.dtype), tuple(value.shape), values]
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            content = hashlib.sha256(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
            return [value.dtype.str, value.shape, content.digest()]
        return None

    def _definition(self, value: FunctionType | type) -> object:
        if value in self._seen or not _is_users(value.__module__):
            return [value.__qualname__]
        self._seen.add(value)
        return [_parts_of_class(value) if isinstance(value, type) else _parts_of_function(value)]


def digest(*values: object) -> str:
    """Hash these values. Where some part cannot be read, the result equals no other."""
    hasher = _Hasher()
    try:
        hasher.dump(values)
    except Exception:  # such as an open file or a lock, or whatever the user's __reduce__ raises
        return uuid.uuid4().hex[:LENGTH]
    return hasher.hash.hexdigest()[:LENGTH]


def name_of(function: object) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)
