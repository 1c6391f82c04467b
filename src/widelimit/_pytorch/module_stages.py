"""A PyTorch module at its present weights, as our own stages."""

from __future__ import annotations

from typing import Any

import numpy as np

from widelimit._descriptions.activation import nonlinearity
from widelimit._descriptions.layers import Norm
from widelimit._pytorch.from_torch import NORMS as NORM_KINDS
from widelimit._pytorch.from_torch import activation_of, any_chain
from widelimit._pytorch.tracing import Link, refusal
from widelimit._runtime.extras import import_extra
from widelimit._training.norms import NORMS, BatchNorm
from widelimit._training.optimisers import Parameter
from widelimit._training.stages import Activate, Dense, Stage, Workspace
from widelimit._types import DeviceArray


class ModuleAtItsWeights:
    """A module's chain of layers, checked so that our own stages can evaluate it.

    Attributes:
        sizes: Of its input, and of each Linear layer's output.
        flattens: Whether it reshapes its input first.
    """

    def __init__(self, module: Any) -> None:
        chain = any_chain(module, import_extra("torch", "torch", "empirical_ntk"))
        linears = [place for place, link in enumerate(chain) if link.kind == "Linear"]
        if not linears:
            raise refusal("it has no Linear layer")
        for link in chain[linears[0] : linears[-1]]:
            if link.kind == "Reshape":
                raise refusal(f"it has {link.name} between its Linear layers")
        for link in chain:
            random = link.kind == "Dropout" and link.module.p
            owner = module if link.name == "dropout" else link.module  # a function has no mode
            if (random or link.kind == "BatchNorm1d") and owner.training:
                raise refusal(
                    f"{link.name} is in training mode, where a row has no output of its own",
                    "Call .eval() on the module first.",
                )
        types = {str(each.dtype).removeprefix("torch.") for each in module.parameters()}
        if types not in ({"float32"}, {"float64"}):
            raise refusal(f"it is in {' and '.join(sorted(types))}", "Use .float() or .double().")
        self.dtype, self.flattens = np.dtype(types.pop()), chain[0].kind == "Reshape"
        self._chain = [link for link in chain if link.kind not in ("Reshape", "Dropout")]
        shapes = [chain[place].module.weight.shape for place in linears]
        self.sizes = [shapes[0][1], *(shape[0] for shape in shapes)]

    def stages(self, space: Workspace) -> list[Stage]:
        units, stages = self.sizes[0], []
        for place, link in enumerate(self._chain):
            stage: Stage
            if link.kind == "Linear":
                if link.module.weight.shape[1] != units:
                    raise refusal(f"{link.name} does not take {units} features", "Match them.")
                weights, bias = link.module.weight, link.module.bias
                units, own = len(weights), None if bias is None else _parameter(bias, space)
                stage = Dense(_parameter(weights, space), own, not place, space)
            elif link.kind in NORM_KINDS:
                stage = _norm(link, units, space)
            else:
                stage = Activate(nonlinearity(activation_of(link)), 0.0, space)
            stages.append(stage)
        return stages


def _values(tensor: Any, space: Workspace) -> DeviceArray:
    """Copy a tensor to the back end, with shape (1, fan_in, fan_out) or (1, 1, units)."""
    values = tensor.detach().cpu().numpy()
    if not np.isfinite(values).all():
        raise refusal("it holds NaN or infinity", "Build it anew, or train it at a lower rate.")
    return space.backend.asarray(np.ascontiguousarray(values.reshape(len(values), -1).T)[None])


def _parameter(tensor: Any, space: Workspace) -> Parameter:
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
        stage.adopt(_values(module.running_mean, space), _values(module.running_var, space))
    return stage
