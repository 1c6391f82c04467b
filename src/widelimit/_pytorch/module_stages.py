"""A chain of PyTorch layers at their present weights, as our own stages."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from widelimit._descriptions.activation import nonlinearity
from widelimit._descriptions.layers import Norm
from widelimit._pytorch.chains import NORMS as NORM_KINDS
from widelimit._pytorch.chains import activation_of
from widelimit._pytorch.tracing import Link, refusal
from widelimit._training.norms import NORMS, BatchNorm
from widelimit._training.optimisers import Parameter
from widelimit._training.stages import Activate, Dense, Stage, Workspace
from widelimit._types import DeviceArray

if TYPE_CHECKING:
    from torch import Tensor


def chain_dtype(chain: Sequence[Link]) -> np.dtype[Any]:
    """Return the type of a chain's first weights."""
    first = next(link.module.weight for link in chain if link.kind == "Linear")
    return np.dtype(str(first.dtype).removeprefix("torch."))


def stages_of_chain(
    chain: Sequence[Link], space: Workspace, input_gradients: bool = False
) -> list[Stage]:
    """Return stages that compute the chain without its dropout. On a CPU they share its weights.

    With `input_gradients`, the backward pass goes on through the first layer.
    """
    units = next(link.module.weight.shape[1] for link in chain if link.kind == "Linear")
    stages: list[Stage] = []
    for link in chain:
        if link.kind == "Linear":
            if link.module.weight.shape[1] != units:
                raise refusal(f"{link.name} does not take {units} features", "Match them.")
            weights, bias = link.module.weight, link.module.bias
            units, own = len(weights), None if bias is None else _parameter(bias, space)
            first = not (stages or input_gradients)
            stages.append(Dense(_parameter(weights, space), own, first, space))
        elif link.kind in NORM_KINDS:
            stages.append(_norm(link, units, space))
        elif link.kind not in ("Reshape", "Dropout"):
            stages.append(Activate(nonlinearity(activation_of(link)), 0.0, space))
    return stages


def _values(tensor: Tensor, space: Workspace) -> DeviceArray:
    """Return a tensor on the back end, with shape (1, fan_in, fan_out) or (1, 1, units)."""
    values = tensor.detach().cpu().contiguous().numpy()
    if not np.isfinite(values).all():
        raise refusal("it holds NaN or infinity", "Build it anew, or train it at a lower rate.")
    return space.backend.asarray(values.reshape(len(values), -1).T[None], space.dtype)


def _parameter(tensor: Tensor, space: Workspace) -> Parameter:
    return Parameter(_values(tensor, space), float(tensor.requires_grad))


def _norm(link: Link, units: int, space: Workspace) -> Stage:
    module = link.module
    if tuple(getattr(module, "normalized_shape", None) or [module.num_features]) != (units,):
        raise refusal(f"{link.name} is not over the {units} units before it", "Match them.")
    stage = NORMS[NORM_KINDS[link.kind]](Norm("", False, module.eps, 0.0), 1, units, space)
    given = zip(stage.parameters, (module.weight, module.bias), strict=True)
    stage.take(
        *(
            Parameter(own.values, 0.0) if new is None else _parameter(new, space)
            for own, new in given
        )
    )
    if isinstance(stage, BatchNorm):
        if module.running_mean is None:
            raise refusal(f"{link.name} keeps no moving average", "Leave that at its default.")
        averages = module.running_mean, module.running_var
        stage.adopt(*(_values(each, space).copy() for each in averages))  # training moves them
    return stage
