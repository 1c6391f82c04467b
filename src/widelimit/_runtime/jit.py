"""Compiling plain Python functions with Numba, which is imported on first use."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")


@functools.cache
def _make_callable_from_numba(module: Any) -> None:
    from numba.extending import register_jitable

    for _, function in inspect.getmembers(module, inspect.isfunction):
        if function.__module__ == module.__name__:
            register_jitable(error_model="numpy")(function)


@functools.cache
def compiled(function: Callable[..., Result]) -> Callable[..., Result]:
    """`function` as serial machine code that releases the GIL.

    It may call the other functions of its own file, and no others of ours: Numba's cache would
    not notice an edit elsewhere.
    """
    import numba

    _make_callable_from_numba(inspect.getmodule(function))
    result: Callable[..., Result]
    try:
        result = numba.njit(function, nogil=True, error_model="numpy", cache=True)
    except RuntimeError:  # there is nowhere to write the cache
        result = numba.njit(function, nogil=True, error_model="numpy")
    return result
