"""What PyTorch's operations sum over. An operation that is not here must keep its wide axes."""

from __future__ import annotations

import math
import re
from typing import Any, Literal, NamedTuple

from torch import Tensor

from widelimit._pytorch.narrow.axes import Shape
from widelimit._pytorch.narrow.calls import Call, Slot

MEANS = {"mean", "nanmean", "var", "std", "var_mean", "std_mean"}
MATRIX_PRODUCTS = {"matmul", "mm", "bmm", "mv", "dot", "vdot", "addmm", "baddbmm", "addmv"}
LOSSES = re.compile(r"(mse|l1|huber|poisson_nll|gaussian_nll)_loss$|^binary_cross_entropy|^kl_div")
# Layers whose weights' types say what they sum over, or whose results do not grow with the width.
SOUND_LAYERS = re.compile(
    r"^(embedding|bilinear|lstm|gru|rnn_|multi_head_attention|scaled_dot_product|cosine_)"
    r"|(layer|batch|group|instance|rms)_norm$"
)
RECURRENT = {"lstm", "gru", "rnn_tanh", "rnn_relu"}
# By name, how many leading axes a mask has. The others share one value.
FUNCTIONAL_DROPOUTS = {"dropout": None, "dropout1d": 2, "dropout2d": 2, "dropout3d": 2}
# Those whose whole numbers are values. Elsewhere they are sizes and axes, which must stay.
ARITHMETIC = re.compile(
    r"^(_foreach_)?[ri]?(add|sub|mul|div|truediv|pow|clamp|clip|clamp_m..|addc...|baddbmm|addmm"
    r"|lt|le|gt|ge|where|maximum|minimum)_?$"
)


class Summing(NamedTuple):
    """How an operation sums.

    Attributes:
        axes: For each operand that is summed over, its slot and the axes.
        exponent: The result goes as the number of terms to this power, if they are alike.
    """

    kind: Literal["product", "reduction", "logarithm", "direction"]
    axes: tuple[tuple[Slot, Shape], ...]
    exponent: float = 1.0


def _axes(tensor: Tensor, dim: object) -> Shape:
    """Return the axes that a `dim` argument names, counted from the first."""
    if isinstance(dim, int) and not isinstance(dim, bool):
        dim = [dim]
    if not (isinstance(dim, list | tuple) and dim and tensor.ndim):
        return tuple(range(tensor.ndim))
    return tuple(axis % tensor.ndim for axis in dim)


def _einsum(equation: str, operands: list[tuple[Slot, Tensor]]) -> Summing:
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    if not arrow:
        output = "".join(letter for letter in inputs if inputs.count(letter) == 1)
    found = []
    for letters, (slot, tensor) in zip(inputs.split(","), operands, strict=True):
        spelt = letters.replace("...", "." * (tensor.ndim - len(letters) + 3))
        found.append((slot, tuple(k for k, each in enumerate(spelt) if each not in output + ".")))
    return Summing("product", tuple(found))


def _product(call: Call, operands: list[tuple[Slot, Tensor]]) -> Summing | None:
    name = call.name
    dims: Any = None
    if name == "einsum" and isinstance(call.arguments[0], str):
        return _einsum(call.arguments[0], operands)
    if name in ("addmm", "baddbmm", "addmv"):
        operands = operands[1:]
    elif name == "rmatmul":
        operands = operands[::-1]
    if len(operands) < 2:
        return None
    (left, a), (right, b) = operands[:2]
    if name in MATRIX_PRODUCTS or name == "rmatmul" or "grouped_mm" in name:
        dims = -1, max(0, b.ndim - 2)
    elif name in ("linear", "inner"):
        dims = -1, -1
    elif name == "vecdot":
        dims = (call.get(2, "dim", -1),) * 2
    elif name == "tensordot":
        dims = call.get(2, "dims", 2)
        if isinstance(dims, int):
            dims = (list(range(-dims, 0)), list(range(dims))) if dims else None
    elif re.fullmatch(r"conv\dd", name):
        dims = 1 - b.ndim, 1
    elif name.startswith("conv_transpose") and not 1 < call.get(6, "groups", 1) == len(b):
        dims = 1 - b.ndim, 0
    if dims is None:
        return None
    return Summing("product", ((left, _axes(a, dims[0])), (right, _axes(b, dims[1]))))


def _root(order: object) -> float | None:
    """Return the exponent of a norm of this order, or None if it is no sum of powers."""
    if order in (None, "fro"):
        return 0.5
    if not isinstance(order, int | float) or not 0 <= order < math.inf:
        return None
    return 1 / order if order else 1.0


def _reduction(call: Call, x: Tensor) -> tuple[object, float | None] | None:
    """Return the `dim` that an operation reduces, and the exponent of its `Summing`."""
    name, dim = call.name, call.get(1, "dim", call.arguments.get("axis"))
    if name in ("sum", "nansum", "cumsum", "count_nonzero"):
        return dim, 1
    if name in MEANS:
        return dim, 0
    if name in ("softmax", "softmin"):
        return -1 if dim is None else dim, -1
    if name in ("norm", "vector_norm", "matrix_norm"):
        order = call.get(1, "p", call.arguments.get("ord"))
        dim = call.get(2, "dim", (-2, -1) if name == "matrix_norm" else None)
        of_matrix = name != "vector_norm" and call.function.__name__.startswith("linalg_")
        is_operator_norm = of_matrix and len(_axes(x, dim)) == 2 and order not in (None, "fro")
        return dim, None if is_operator_norm else _root(order)
    if name in ("cdist", "pairwise_distance", "dist"):
        return None if name == "dist" else -1, _root(call.get(2, "p", 2))
    if name == "pdist":
        return -1, _root(call.get(1, "p", 2))
    if LOSSES.search(name):
        reduction = call.arguments.get("reduction", "mean")
        return None if reduction == "none" else (None, float(reduction != "mean"))
    return None


def summing_of(call: Call) -> Summing | None:
    operands = list(call.tensors())
    if not operands:
        return None
    slot, x = operands[0]
    if call.name in ("logsumexp", "log_softmax"):
        axes = _axes(x, call.get(1, "dim", -1))
        return Summing("logarithm", ((slot, axes),), 1 if call.name == "logsumexp" else -1)
    if call.name == "normalize" and (root := _root(call.get(1, "p", 2))):
        return Summing("direction", ((slot, _axes(x, call.get(2, "dim", 1))),), -root)
    if call.name == "_weight_norm":
        axes = tuple(axis for axis in range(x.ndim) if axis != call.get(2, "dim", 0))
        return Summing("direction", ((slot, axes),), -0.5)
    dim, exponent = _reduction(call, x) or (None, None)
    if exponent is not None:
        return Summing("reduction", ((slot, _axes(x, dim)),), exponent)
    return _product(call, operands)
