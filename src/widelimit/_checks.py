"""Checks of arguments. Each returns the clean value, or raises an error that names the argument."""

from __future__ import annotations

import math
import numbers
import sys
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar

import numpy as np

from widelimit._errors import InputError
from widelimit._types import Array
from widelimit._wording import named

T = TypeVar("T")
LARGEST = 2.0**1023  # numbers of this size count as infinite, since float() could overflow
LARGEST_SEED = 2**128
PRECISIONS = np.dtype(np.float64), np.dtype(np.float32)


def number(value: Any, name: str, *, positive: bool = False, signed: bool = False) -> float:
    """Return a finite float. It must be at least 0 unless `signed`, and above 0 if `positive`."""
    if type(value) in (float, int) or (
        isinstance(value, numbers.Real) and not isinstance(value, bool)
    ):
        result = float(value) if abs(value) < LARGEST else math.inf
        if math.isfinite(result) and (signed or result > 0 or (result == 0 and not positive)):
            return result
    if signed:
        bound = ""
    elif positive:
        bound = " above 0"
    else:
        bound = " of at least 0"
    raise InputError(named(name) + f" must be a finite number{bound}, not {value!r}.")


def share(value: Any, name: str) -> float:
    """Return a fraction that is at least 0 and below 1."""
    result = number(value, name)
    if result >= 1:
        raise InputError(named(name) + f" must be from 0 to below 1, not {value!r}.")
    return result


def integer(value: Any, name: str, minimum: int = 1, maximum: int = 10**15) -> int:
    if type(value) is int or (isinstance(value, numbers.Real) and not isinstance(value, bool)):
        whole: Any = value
        if minimum <= whole <= maximum and whole == int(whole):
            return int(whole)
    too_large = isinstance(value, numbers.Real) and value > maximum  # type: ignore[operator]
    bounded = too_large or maximum < 10**15
    span = f"from {minimum} to {maximum:,}" if bounded else f"of at least {minimum}"
    raise InputError(named(name) + f" must be a whole number {span}, not {value!r}.")


def flag(value: Any, name: str) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    raise InputError(named(name) + f" must be True or False, not {value!r}.")


def choice(value: Any, name: str, allowed: Collection[str]) -> str:
    if isinstance(value, str) and value in allowed:
        return value
    raise InputError(
        named(name) + f" must be one of {', '.join(map(repr, allowed))}, not {value!r}."
    )


def instance(value: Any, name: str, kind: type[T]) -> T:
    if isinstance(value, kind):
        return value
    raise InputError(named(name) + f" must be a {kind.__name__}, not {type(value).__name__}.")


def tolerance(value: Any, default: float) -> float:
    """Return the argument `rtol`, which must be between 0 and 1, or `default` if it is None."""
    if value is None:
        return default
    rtol = number(value, "rtol", positive=True)
    if rtol >= 1:
        raise InputError(named("rtol") + f" must be below 1, not {value!r}.")
    return rtol


def seed(value: Any) -> int | None:
    return None if value is None else integer(value, "seed", 0, LARGEST_SEED)


def precision(value: Any) -> np.dtype[Any]:
    """Return the argument `dtype` as NumPy's float32 or float64."""
    try:
        dtype: np.dtype[Any] = np.dtype(value)
    except TypeError:
        dtype = np.dtype(object)
    if dtype not in PRECISIONS:
        raise InputError(named("dtype") + f" must be 'float32' or 'float64', not {value!r}.")
    return dtype


def is_sparse(value: Any) -> bool:
    return hasattr(value, "toarray")


def is_cupy_array(value: Any) -> bool:
    """Return whether it is CuPy's. Other libraries' arrays have `__cuda_array_interface__` too."""
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(value, cupy.ndarray)


def any_array(value: Any, name: str) -> Array:
    """Return a dense NumPy array of any dtype, from a list, tensor, sparse matrix or GPU array."""
    if hasattr(type(value), "standardized"):  # a Dataset, which this module cannot import
        raise InputError(named(name) + " must be an array, not a Dataset. Pass data.X, say.")
    if is_sparse(value):
        value = value.toarray()
    elif hasattr(value, "requires_grad"):  # a PyTorch tensor, on any device
        value = value.detach().cpu().to_dense()
        value = value.double() if value.is_floating_point() else value
    elif is_cupy_array(value):
        value = value.get()
    elif getattr(value, "mask", None) is not None and np.ma.is_masked(value):
        raise InputError(named(name) + " has masked values. Fill them in, or drop those rows.")
    try:
        return np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(
            named(name) + f" must be an array with rows of equal length: {error}"
        ) from None


def real_array(value: Any, name: str) -> Array:
    """Return a contiguous float64 array, which may share memory with `value`."""
    array = any_array(value, name)
    if array.dtype.kind in "cmM":
        raise InputError(
            named(name) + f" must hold real numbers, not {array.dtype}. Convert it first."
        )
    try:
        return np.require(array, np.float64, ["C", "A", "E"])
    except (TypeError, ValueError, OverflowError):
        place = next((at for at in np.ndindex(array.shape) if not _is_real(array[at])), ())
        raise InputError(
            named(name)
            + f" must hold numbers only, but has {str(array[place])[:40]!r}{_position(place)}. "
            "Encode or drop the rest."
        ) from None


def _is_real(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError, OverflowError):
        return False
    return True


def _position(place: Any) -> str:
    """Return an index in words, such as " at row 3 (counting from 0)", or "" for a scalar."""
    axes = ", ".join(f"{axis} {i}" for axis, i in zip(("row", "column"), place, strict=False))
    return f" at {axes} (counting from 0)" if axes else ""


def finite(array: Array, name: str) -> Array:
    with np.errstate(all="ignore"):  # a sum reveals NaN and infinity without a large temporary
        suspect = not math.isfinite(array.sum())
    if suspect and not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(array))[0]
        raise InputError(
            named(name)
            + f" has {array[tuple(place)]}{_position(place)}. Drop that row or fill the value in."
        )
    return array


def rows(value: Any, name: str, features: int | None = None) -> Array:
    """Return a finite float64 matrix with a sample in each row, and `features` columns if given."""
    array = real_array(value, name)
    if array.ndim != 2 or array.size == 0:
        raise InputError(
            named(name) + " must have shape (samples, features) with at least one of each, not "
            f"{array.shape}. Use .reshape(-1, 1) for one feature, or .reshape(n, -1) for "
            "images."
        )
    if features is not None and array.shape[1] != features:
        raise InputError(
            named(name) + f" has {array.shape[1]} features, but must have {features} to match."
        )
    return finite(array, name)


def read_only(array: Array) -> Array:
    array.setflags(write=False)
    return array


def listed(values: Any, name: str, check: Callable[[Any], Any]) -> tuple[Any, ...]:
    """Return one value, or an iterable of them, as a non-empty tuple of `check`'s results."""
    # A PyTorch module iterates over its layers, but is one network.
    several = isinstance(values, Iterable) and not hasattr(values, "forward")
    items = tuple(map(check, values if several else [values]))
    if not items:
        raise InputError(named(name) + " is empty. Give at least one.")
    return items
