"""A PyTorch module that is only to be evaluated, in the mode and at the weights that it has."""

from __future__ import annotations

from typing import TYPE_CHECKING

from widelimit._pytorch.agreement import check_agreement
from widelimit._pytorch.chains import check_links, check_parameters
from widelimit._pytorch.module_stages import chain_dtype, stages_of_chain
from widelimit._pytorch.tracing import links, refusal
from widelimit._runtime.extras import import_extra
from widelimit._training.stages import Stage, Workspace

if TYPE_CHECKING:
    from torch.nn import Module


class ModuleAtItsWeights:
    """A module's chain of layers, checked so that our own stages can evaluate it.

    Unlike in a module that is to be trained, they may come in any order, and may be frozen.

    Attributes:
        sizes: Of its input, and of each Linear layer's output.
        flattens: Whether it reshapes its input first.
    """

    def __init__(self, module: Module) -> None:
        torch = import_extra("torch", "torch", "empirical_ntk")
        check_parameters(module, torch.nn, may_freeze=True)
        chain = self._chain = list(links(module, torch, training=None))
        check_links(chain)
        linears = [place for place, link in enumerate(chain) if link.kind == "Linear"]
        if not linears:
            raise refusal("it has no Linear layer")
        for link in chain[linears[0] : linears[-1]]:
            if link.kind == "Reshape":
                raise refusal(f"it has {link.name} between its Linear layers")
        for link in chain:
            # A function has no mode, so the module's own says whether .eval() would help.
            owner = module if link.name == "dropout" else link.module
            if link.kind in ("Dropout", "BatchNorm1d") and owner.training:
                raise refusal(
                    f"{link.name} is in training mode, where a row has no output of its own",
                    "Call .eval() on the module first.",
                )
        types = {str(each.dtype).removeprefix("torch.") for each in module.parameters()}
        if types not in ({"float32"}, {"float64"}):
            raise refusal(f"it is in {' and '.join(sorted(types))}", "Use .float() or .double().")
        check_agreement(module, chain, torch, training=None)
        self.dtype, self.flattens = chain_dtype(chain), chain[0].kind == "Reshape"
        shapes = [chain[place].module.weight.shape for place in linears]
        self.sizes = [shapes[0][1], *(shape[0] for shape in shapes)]

    def stages(self, space: Workspace) -> list[Stage]:
        return stages_of_chain(self._chain, space)
