"""The tangent kernel of one finite network."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from widelimit import _checks
from widelimit._backends import backend_name, choose_backend
from widelimit._descriptions.dataset import column_names, in_column_order
from widelimit._descriptions.layers import Scale
from widelimit._descriptions.mlp import MLP, as_network, check_inputs, is_module, lower_sized
from widelimit._errors import InputError
from widelimit._runtime.memory import accounting, ledger
from widelimit._types import Array
from widelimit._wording import named

if TYPE_CHECKING:
    from widelimit._training.stages import Stage, Workspace


class _Finite(NamedTuple):
    sizes: list[int]
    dtype: np.dtype[Any]
    stages: Callable[[Workspace], list[Stage]]
    compiled: bool = True  # whether its activations are all built in


def _drawn(net: Any, p: int, k: int | None, seed: int | None) -> _Finite:
    from widelimit._training.model import draw_blocks, stages_of

    if isinstance(net := as_network(net), MLP):
        check_inputs(net.inputs, p)
        k = _outputs(k, net.outputs)
    layers, rng = lower_sized(net, p, k or 1), np.random.default_rng(seed)
    sizes = [p, *layers.finite_widths("empirical_ntk"), k or 1]

    def draw(place: int, scale: Scale, shape: tuple[int, int]) -> Array:
        bound, size = math.sqrt(3), (1, *shape)
        return rng.uniform(-bound, bound, size) if scale.uniform else rng.standard_normal(size)

    def stages(space: Workspace) -> list[Stage]:
        return stages_of(
            draw_blocks(layers, sizes, (draw, draw), space.dtype, space.backend), space
        )

    return _Finite(sizes, np.dtype(np.float64), stages, all(a.built_in for a in layers.activations))


def _outputs(k: int | None, own: int | None) -> int | None:
    if None not in (k, own) and k != own:
        raise InputError(named("k", k) + f" was given, but the network has {own} outputs. Drop it.")
    return own or k


def empirical_ntk(
    net: Any,
    X: Any,
    Y: Any = None,
    *,
    outputs: str = "mean",
    k: int | None = None,
    seed: int | None = 0,
    backend: str | None = None,
) -> Array:
    """The tangent kernel Θᶜᵈ(x, y) = ∇f_c(x)·∇f_d(y) of one finite network.

    With H a layer's input and Δᶜ the derivative of output c by its z, each layer adds

        (Δᶜ Δᵈᵀ) ∘ (rate of W · H Hᵀ + rate of b)

    The rates are 1 for a module or an `MLP`, and `standard_scales` for a `Network`, whose kernel
    tends to `ntk` as it widens. Frozen parameters add nothing. Dropout is off, and a batch norm
    uses its moving averages, so a module that has either must be in evaluation mode.

    Args:
        net: A PyTorch module at its present weights, in whose type the work is done; or a `Network`
            with a width or an `MLP`, which is drawn in float64.
        X, Y: Samples in rows, n and m of them. Y defaults to X.
        outputs: "mean" for the mean of Θᶜᶜ, of shape (n, m), or "full" for shape (n, k, m, k).
        k, seed: The number of outputs of a drawn network (by default one), and its seed.

    >>> wl.empirical_ntk(wl.Network("relu", 1, width=100_000), [[1, 1], [1, -1]]).round(1)
    array([[1. , 0.2],
           [0.2, 1. ]])
    """
    from widelimit._pytorch.present_weights import ModuleAtItsWeights
    from widelimit._training.stages import Workspace
    from widelimit._training.tangent import TangentKernel

    full = _checks.choice(outputs, "outputs", ("mean", "full")) == "full"
    k, seed = None if k is None else _checks.integer(k, "k"), _checks.seed(seed)
    module = ModuleAtItsWeights(net) if is_module(net) else None

    def as_rows(value: Any, name: str, features: int | None = None) -> Array:
        array = _checks.any_array(value, name)
        flat = module and module.flattens and array.ndim > 2
        return _checks.rows(array.reshape(len(array), -1) if flat else array, name, features)

    rows = as_rows(X, "X")
    if Y is not None:
        Y = (
            None
            if Y is X
            else as_rows(in_column_order(Y, column_names(X), "Y"), "Y", rows.shape[1])
        )
    if module and seed != 0:
        raise InputError(named("seed") + " draws a description. A module has its weights: drop it.")
    if module:
        check_inputs(module.sizes[0], rows.shape[1])
        _outputs(k, module.sizes[-1])
        finite = _Finite(module.sizes, module.dtype, module.stages)
    else:
        finite = _drawn(net, rows.shape[1], k, seed)
    (n, m), k = (len(rows), len(rows if Y is None else Y)), finite.sizes[-1]
    shape, weights = (
        (n, k, m, k) if full else (n, m),
        list(map(math.prod, itertools.pairwise(finite.sizes))),
    )
    flops = finite.compiled * (math.prod(shape) * sum(finite.sizes) + (n + m) * k * sum(weights))
    place = choose_backend(backend_name(backend), flops)
    with accounting(), place.running(), np.errstate(over="ignore", invalid="ignore"):
        work, size = f"The kernel of shape {shape}", finite.dtype.itemsize
        remedy = "Use fewer rows" + (" or " + named("outputs", "mean") if full else "")
        ledger().hold(size * math.prod(shape), work, remedy)
        place.memory().hold(size * (sum(weights) + max(weights)), "The network", "Lower its width")
        space, out = Workspace(place, finite.dtype), np.empty(shape, finite.dtype)
        TangentKernel(finite.stages(space), finite.sizes, space).fill(out, rows, Y)
        if not np.isfinite([out.min(), out.max()]).all():
            raise InputError(
                f"The kernel overflows {finite.dtype}. Bring the rows and the weights nearer to 1.",
                argument="X",
            )
    return out
