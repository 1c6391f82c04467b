"""Kernel matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from widelimit import _checks
from widelimit._backends import backend_name, choose_backend
from widelimit._descriptions.dataset import column_names, in_column_order
from widelimit._descriptions.mlp import lower_for_kernels
from widelimit._descriptions.network import Network
from widelimit._methods import METHODS
from widelimit._runtime.memory import accounting
from widelimit._stored import reduced
from widelimit._types import DeviceArray
from widelimit._wording import named


class Kernels(NamedTuple):
    ck: DeviceArray
    ntk: DeviceArray

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced(self, *self)


def _matrices(
    method: str, which: Sequence[str], net: Any, X: Any, Y: Any, dtype: Any, backend: str | None
) -> list[DeviceArray]:
    make = METHODS[method].kernels
    assert make
    precision = _checks.precision(dtype)
    on_device = _checks.is_cupy_array(X)
    rows = _checks.rows(X, "X")
    if method != "kernel":
        _checks.instance(net, "net", Network)
    layers = lower_for_kernels(net, rows.shape[1], None, tangent="ntk" in which)
    symmetric = Y is None or (Y is X and method == "kernel")
    Y = in_column_order(Y, column_names(X), "Y")
    columns = None if symmetric else _checks.rows(Y, "Y", rows.shape[1])
    shape = len(rows), len(rows if columns is None else columns)
    if on_device and (backend is None or backend_name(backend) == "auto"):
        backend = "gpu"
    chosen = choose_backend(backend, shape[0] * shape[1] * (rows.shape[1] + 50 * layers.depth))
    needed = len(which) * shape[0] * shape[1] * precision.itemsize
    work = f"The {shape[0]} × {shape[1]} {' and '.join(which)}"
    remedy = (
        "Use fewer rows or " + named("dtype", "float32") + " (forecast() needs no whole matrix)"
    )
    with accounting(), chosen.running():
        chosen.memory().hold(needed, work, remedy)
        if not on_device:
            chosen.require_on_host(needed, work, remedy)
        pair = make(layers, rows if columns is None else columns, precision, chosen)
        first, *second = (getattr(pair, name) for name in which)
        if columns is not None:
            first, *second = (kernel.cross(rows) for kernel in (first, *second))
        found = first.dense_with(*second) if second else [first.dense()]
        if on_device:
            return [choose_backend("gpu").asarray(matrix) for matrix in found]
        return [chosen.host(matrix) for matrix in found]


def kernels(
    net: Any, X: Any, Y: Any = None, *, dtype: Any = "float64", backend: str | None = None
) -> Kernels:
    """The conjugate kernel (CK, or NNGP) and the neural tangent kernel, at infinite width.

    From K = Θ = w² XYᵀ/p + b², each hidden layer gives, for (u, v) with the covariances in K,

        K ← w² E σ(u)σ(v) + b²        Θ ← K + w² E σ′(u)σ′(v) ∘ Θ

    An `MLP`'s parameters share one rate, so with F = E σ(u)σ(v), or XYᵀ/p at the input, its own
    layer adds fan_in·F, and 1 for a bias, to Θ in place of K. Its weights count as normal.

    Args:
        net: A `Network`, or an `MLP` or PyTorch module without norms or dropout.
        X, Y: Samples in rows, of shapes (n, p) and (m, p). Y defaults to X.
        dtype: "float64" or "float32".

    Returns:
        `.ck` and `.ntk`, of shape (n, m). They are CuPy arrays if X is one.

    >>> wl.kernels(wl.Network("relu", depth=1), [[1, 1], [1, -1]]).ntk.round(4)
    array([[1.    , 0.1592],
           [0.1592, 1.    ]])
    """
    return Kernels(*_matrices("kernel", Kernels._fields, net, X, Y, dtype, backend))


def ck(
    net: Any, X: Any, Y: Any = None, *, dtype: Any = "float64", backend: str | None = None
) -> DeviceArray:
    """The conjugate kernel alone; see `kernels`."""
    return _matrices("kernel", ["ck"], net, X, Y, dtype, backend)[0]


def ntk(
    net: Any, X: Any, Y: Any = None, *, dtype: Any = "float64", backend: str | None = None
) -> DeviceArray:
    """The neural tangent kernel alone; see `kernels`."""
    return _matrices("kernel", ["ntk"], net, X, Y, dtype, backend)[0]


def equivalent_kernels(
    net: Network, X: Any, Y: Any = None, *, dtype: Any = "float64", backend: str | None = None
) -> Kernels:
    """The kernels as `Coefficients` approximates them, for nearly orthogonal rows with ‖x‖² ≈ p.

    Shapes are as in `kernels`. Rows of Y count as other samples than those of X, so the identity
    term is present only when Y is left out.

    >>> wl.equivalent_kernels(wl.Network("linear", depth=1), [[1, 1], [1, -1]]).ntk
    array([[2., 0.],
           [0., 2.]])
    """
    return Kernels(*_matrices("equivalent", Kernels._fields, net, X, Y, dtype, backend))
