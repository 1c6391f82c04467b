"""A strict stand-in for CuPy, which keeps its arrays in host memory.

It refuses any mixing of host and device arrays, offers only the listed functions, records every
call so that it can be checked against the real CuPy, and counts waits and uploads. Raw kernels
are the real CUDA source, compiled as C++ and run one thread at a time.

As in CuPy 14, only a product of two matrices may round to TF32, a batched product copies any factor
that is not contiguous, and `asarray` leaves a pinned buffer on the host.
"""

import contextlib
import ctypes
import functools
import re
import subprocess
import tempfile
import types
from pathlib import Path

import numpy as np
from scipy import linalg

FUNCTIONS = """ascontiguousarray concatenate empty empty_like fill_diagonal isnan matmul
flatnonzero multiply sqrt square subtract take zeros
linalg.cholesky linalg.eigh linalg.inv linalg.norm linalg.qr linalg.svd""".split()  # noqa: SIM905
METHODS = ("astype", "copy", "diagonal", "fill", "max", "mean", "reshape", "sum", "swapaxes")
SHIM = """
#include <cmath>
#include <cstring>
#define __CUDACC__
#define __device__
#define __global__
#define __forceinline__ inline
#define WL_LANES 1
#define __shfl_down_sync(mask, value, distance) 0
using std::copysign; using std::fabs; using std::sqrt;
struct Dimension { unsigned x; };
static const Dimension blockIdx{0}, threadIdx{0}, blockDim{1}, gridDim{1};
template <class To, class From> To recast(From x) { To y; std::memcpy(&y, &x, sizeof y); return y; }
#define __double_as_longlong recast<long long>
#define __longlong_as_double recast<double>
#define __float_as_uint recast<unsigned>
#define __uint_as_float recast<float>
"""

calls = set()  # of (name, number of positional arguments, keywords)
state = types.SimpleNamespace(
    waits=0,
    uploads=0,
    raising=False,
    free_bytes=8 * 2**30,
    products="tf32",
    largest_copy=0,  # in bytes, as is the next
    largest_pinned=0,
)


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    pass


class CompileException(Exception):
    pass


def _unwrap(value):
    if isinstance(value, DeviceArray):
        return value.data
    if isinstance(value, np.ndarray):
        raise TypeError("a host array was mixed with device arrays")
    return type(value)(map(_unwrap, value)) if type(value) in (list, tuple) else value


def _wrap(value):
    if isinstance(value, tuple):
        return tuple(map(_wrap, value))
    return DeviceArray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def _matmul(left, right, out=None):
    """It starts as under CUPY_TF32=1, which keeps ten bits of each float32 factor."""
    if max(left.ndim, right.ndim) > 2:
        copied = sum(each.nbytes for each in (left, right) if not each.flags.c_contiguous)
        state.largest_copy = max(state.largest_copy, copied)
    elif state.products == "tf32" and left.dtype == right.dtype == np.float32:
        left, right = ((x.view(np.uint32) >> 13 << 13).view(np.float32) for x in (left, right))
    return np.matmul(left, right, out=out)


def _call(name, function, *args, **kwargs):
    calls.add((name, len(args), tuple(kwargs)))
    assert state.raising or name == "linalg.norm" or "linalg" not in name, (
        "cuSOLVER would fail silently"
    )
    return _wrap(function(*_unwrap(args), **{key: _unwrap(value) for key, value in kwargs.items()}))


class DeviceArray:
    __array_ufunc__ = None
    __cuda_array_interface__ = property(lambda self: {})

    def __init__(self, data):
        self.data = data

    def __array__(self, *args, **kwargs):
        raise TypeError("a device array was converted to a host array without get()")

    def __getattr__(self, name):
        if name in METHODS:
            return functools.partial(_call, f"ndarray.{name}", getattr(np.ndarray, name), self)
        if name in (
            "T",
            "dtype",
            "flags",
            "itemsize",
            "nbytes",
            "ndim",
            "shape",
            "size",
            "strides",
        ):
            return _wrap(getattr(self.data, name))
        raise AttributeError(name)

    def __len__(self):
        return len(self.data)

    def get(self):
        state.waits += 1
        return self.data.copy()

    def set(self, array):
        assert self.data.flags.c_contiguous
        assert (array.shape, array.dtype) == (self.shape, self.dtype)
        state.uploads += 1
        self.data[...] = array

    def __bool__(self):
        return bool(self.get())

    def __float__(self):
        return float(self.get())

    def __int__(self):
        return int(self.get())


def _operator(name):
    return lambda *args: _wrap(getattr(np.ndarray, name)(*_unwrap(args)))


for _name in [
    f"__{p}{op}__" for op in ("add", "sub", "mul", "truediv", "matmul") for p in ("", "r", "i")
]:
    setattr(DeviceArray, _name, _operator(_name))
DeviceArray.__matmul__ = lambda *args: _wrap(_matmul(*_unwrap(args)))
for _name in "__abs__", "__getitem__", "__setitem__":
    setattr(DeviceArray, _name, _operator(_name))


@functools.cache
def _compile(code):
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "kernels.so"
        command = ["c++", "-std=c++17", "-O1", "-shared", "-fPIC", "-x", "c++", "-", "-o", library]
        subprocess.run(command, input=(SHIM + code).encode(), check=True)
        return ctypes.CDLL(str(library))


class RawModule:
    def __init__(self, *, code, options):
        self.code = code

    def get_function(self, name):
        declared = re.search(rf"__global__ void {name}\((.*?)\)", self.code, re.S)[1].split(",")
        real = re.search(r"using Real = (\w+)", self.code)[1]
        dtypes = {
            "Index": np.int64,
            "double": np.float64,
            "Real": np.float32 if real == "float" else np.float64,
        }

        def convert(declaration, argument):
            kind = declaration.replace("const", "").split()[0]
            assert argument.dtype == dtypes[kind.rstrip("*")], declaration
            assert isinstance(argument, DeviceArray) == kind.endswith("*"), declaration
            if not kind.endswith("*"):
                return np.ctypeslib.as_ctypes_type(argument.dtype)(argument)
            assert argument.shape[-1] == 1 or argument.strides[-1] == argument.itemsize
            return ctypes.c_void_p(argument.data.ctypes.data)

        def launch(grid, block, arguments):
            assert min(grid + block) > 0
            getattr(_compile(self.code), name)(
                *(convert(*pair) for pair in zip(declared, arguments, strict=True))
            )

        return launch


@contextlib.contextmanager
def errstate(*, linalg):
    before, state.raising = state.raising, linalg == "raise"
    try:
        yield
    finally:
        state.raising = before


def asarray(array, dtype=None, order=None):
    calls.add(("asarray", 1, ("dtype", "order")))
    if isinstance(array, DeviceArray):
        return DeviceArray(np.asarray(array.data, dtype, order))
    state.uploads += 1
    uploaded = np.array(array, dtype, order=order)
    state.largest_pinned = max(state.largest_pinned, uploaded.nbytes)
    return DeviceArray(uploaded)


def modules():
    """Stand-ins for the modules cupy and cupyx."""
    space = types.SimpleNamespace
    runtime = space(
        memGetInfo=lambda: (state.free_bytes, 2**40),
        getDevice=lambda: 0,
        getDeviceCount=lambda: 1,
        CUDARuntimeError=CUDARuntimeError,
        getDeviceProperties=lambda device: {"name": b"stand-in", "major": 9, "minor": 0},
        driverGetVersion=lambda: 13_000,
        runtimeGetVersion=lambda: 13_000,
    )
    pool = space(free_bytes=int, used_bytes=int, get_limit=int)
    products = space(
        COMPUTE_TYPE_DEFAULT="whole",
        COMPUTE_TYPE_TF32="tf32",
        get_compute_type=lambda dtype: state.products if dtype == np.float32 else "whole",
        set_compute_type=lambda dtype, kind: setattr(state, "products", kind),
    )
    cupy = space(
        __version__="0",
        asarray=asarray,
        ndarray=DeviceArray,
        RawModule=RawModule,
        linalg=space(),
        get_default_memory_pool=lambda: pool,
        cuda=space(
            runtime=runtime,
            memory=space(OutOfMemoryError=OutOfMemoryError),
            compiler=space(CompileException=CompileException),
        ),
        _core=space(_routines_linalg=products),
    )
    for name in FUNCTIONS:
        owner, source = (cupy.linalg, np.linalg) if "." in name else (cupy, np)
        short = name.split(".")[-1]
        setattr(owner, short, functools.partial(_call, name, getattr(source, short)))
    cupy.matmul = functools.partial(_call, "matmul", _matmul)
    solve = functools.partial(_call, "solve_triangular", linalg.solve_triangular)
    return {
        "cupy": cupy,
        "cupyx": space(errstate=errstate),
        "cupyx.scipy.linalg": space(solve_triangular=solve),
    }
