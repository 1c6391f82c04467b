"""The parts that a chain of PyTorch layers may have, and the refusal of all others."""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING

from widelimit._descriptions.activation import Activation, with_parameter
from widelimit._pytorch.tracing import Link, refusal

if TYPE_CHECKING:
    from torch.nn import Module

PLAIN = {"ReLU": "relu", "GELU": "gelu", "Tanh": "tanh", "Sigmoid": "sigmoid", "SiLU": "silu"}
PLAIN |= {name: name for name in ("abs", "erf", "sin", "cos")}
WITH_PARAMETER = {
    "LeakyReLU": ("leaky_relu", "negative_slope"),
    "ELU": ("elu", "alpha"),
    "Softplus": ("softplus", "beta"),
}
NORMS = {"LayerNorm": "layer", "BatchNorm1d": "batch"}
HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
KNOWN = {*PLAIN, *WITH_PARAMETER, *NORMS, "Linear", "Dropout", "Reshape"}

WAY_ON = """
Or forecast it as it is, under your own training loop:

    def build(width):
        return ...  # your model, with hidden layers of this width

    def train(model):
        optimizer = ...  # yours, on model.parameters()
        for epoch in range(epochs):
            ...  # your loop, unchanged
            yield {"test_loss": loss}

    wl.pytorch.forecast(build, train, width=4096)"""


def check_parameters(module: Module, nn: ModuleType, may_freeze: bool) -> None:
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        raise refusal("it is a wrapper for parallel training", "Pass its .module.")
    if any(type(each).__module__.startswith("torch.jit") for each in module.modules()):
        raise refusal("it is TorchScript", "Pass the module that it was made from.")
    owners: dict[int, str] = {}
    for name, parameter in module.named_parameters(remove_duplicate=False):
        if owners.setdefault(id(parameter), name) != name:
            raise refusal(f"{name!r} is tied to {owners[id(parameter)]!r}", "Untie the weights.")
        if isinstance(parameter, nn.parameter.UninitializedParameter) or parameter.is_meta:
            raise refusal(f"{name!r} has no values yet", "Initialise it, or run it once if lazy.")
        if not (may_freeze or parameter.requires_grad):
            raise refusal(f"{name!r} is frozen", "Every parameter must be trained.")
        if getattr(parameter, "_backward_hooks", None):
            raise refusal(f"{name!r} has a hook on its gradient", "Remove that.")
        if parameter.element_size() < 4:
            raise refusal(f"{name!r} is in {parameter.dtype}", "Convert it with .float().")
    for name, part in module.named_modules():
        hooks = [vars(part)[each] for each in HOOKS]
        if any(hooks) or hasattr(part, "parametrizations"):
            raise refusal(
                f"{repr(name) if name else 'it'} has a hook or a parametrisation", "Remove that."
            )


def check_links(chain: Sequence[Link]) -> None:
    seen = set()
    for link in chain:
        if link.kind == "getitem":
            raise refusal("it indexes a tensor", "To drop the output's last axis, use squeeze(-1).")
        if link.kind not in KNOWN and type(link.module).__module__.endswith(".activation"):
            known = ", ".join(kind for kind in (*PLAIN, *WITH_PARAMETER) if kind[0].isupper())
            raise refusal(f"it has {link.name}", f"The activations that can be are {known}.")
        if link.kind not in KNOWN:
            raise refusal(
                f"it has {'a convolution, ' if link.kind.startswith('Conv') else ''}{link.name}"
            )
        if link.kind in ("Linear", *NORMS) and link.module in seen:
            raise refusal(f"{link.name} is applied twice, so its weights are tied", "Untie them.")
        seen.add(link.module)


def activation_of(link: Link) -> Activation:
    if getattr(link.module, "approximate", "none") != "none":
        raise refusal(f"{link.name} is approximate", "Use the exact GELU.")
    if getattr(link.module, "threshold", 20) < 20:
        raise refusal(f"{link.name} has a threshold below 20", "Leave that at its default.")
    if link.kind in PLAIN:
        return Activation(PLAIN[link.kind])
    name, attribute = WITH_PARAMETER[link.kind]
    return with_parameter(name, float(getattr(link.module, attribute)))
