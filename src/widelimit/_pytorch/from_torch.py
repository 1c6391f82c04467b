"""The arguments of an `MLP` or a `Recipe`, read from PyTorch's objects."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from widelimit._descriptions.activation import Activation, with_parameter
from widelimit._descriptions.optimisers import OPTIMISER_KINDS
from widelimit._errors import InputError, RegimeWarning, warn
from widelimit._pytorch.initial_weights import Linear, read_inits
from widelimit._pytorch.tracing import Link, links, refusal
from widelimit._runtime.extras import import_extra
from widelimit._wording import named

PLAIN = {"ReLU": "relu", "GELU": "gelu", "Tanh": "tanh", "Sigmoid": "sigmoid", "SiLU": "silu"}
PLAIN |= {name: name for name in ("abs", "erf", "sin", "cos")}
WITH_PARAMETER = {
    "LeakyReLU": ("leaky_relu", "negative_slope"),
    "ELU": ("elu", "alpha"),
    "Softplus": ("softplus", "beta"),
}
NORMS = {"LayerNorm": "layer", "BatchNorm1d": "batch"}
SCALE_FREE = ("ReLU", "LeakyReLU", "abs")  # so dropout may come before them or after
HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
KNOWN = {*PLAIN, *WITH_PARAMETER, *NORMS, "Linear", "Dropout", "Reshape", "Identity"}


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


def _check_parameters(module: Any, nn: Any, may_freeze: bool) -> None:
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        raise refusal("it is a wrapper for parallel training", "Pass its .module.")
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
            raise refusal(f"{name or 'it'} has a hook or a parametrisation", "Remove that.")


def _check_links(chain: Sequence[Link]) -> None:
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


def any_chain(module: Any, torch: Any) -> list[Link]:
    """Return the operations of a module that is only to be evaluated.

    Unlike in a module that is to be trained, they may come in any order, and may be frozen.
    """
    _check_parameters(module, torch.nn, may_freeze=True)
    alone = isinstance(module, torch.nn.Linear)
    chain = list(links(torch.nn.Sequential(module) if alone else module, torch))
    _check_links(chain)
    return [link for link in chain if link.kind != "Identity"]


def _checked_chain(module: Any, torch: Any) -> list[Link]:
    if isinstance(module, torch.nn.Linear):
        raise refusal("it has no hidden layer")
    chain = [link for link in links(module, torch) if link.kind != "Identity"]
    while chain and chain[-1].kind == "Reshape":
        chain.pop()
    if chain and chain[-1].kind in ("Softmax", "LogSoftmax", "Sigmoid"):
        remedy = (
            "If your loss is a cross-entropy of those probabilities, leave it out: ours takes "
            "logits, and applies that itself."
        )
        raise refusal(f"it ends in {chain[-1].name}", remedy)
    _check_links(chain)
    while chain and chain[0].kind == "Reshape":
        chain.pop(0)
    if sum(link.kind == "Linear" for link in chain) < 2:
        raise refusal("it has no hidden layer")
    for link, place in (chain[0], "before the first"), (chain[-1], "after the last"):
        if link.kind != "Linear":
            raise refusal(f"it has {link.name} {place} Linear layer")
    return chain


def activation_of(link: Link) -> Activation:
    if getattr(link.module, "approximate", "none") != "none":
        raise refusal(f"{link.name} is approximate", "Use the exact GELU.")
    if getattr(link.module, "threshold", 20) < 20:
        raise refusal(f"{link.name} has a threshold below 20", "Leave that at its default.")
    if link.kind in PLAIN:
        return Activation(PLAIN[link.kind])
    name, attribute = WITH_PARAMETER[link.kind]
    return with_parameter(name, float(getattr(link.module, attribute)))


def _norm(link: Link, after: bool) -> dict[str, Any]:
    module, batch = link.module, link.kind == "BatchNorm1d"
    if module.weight is None or module.bias is None:
        raise refusal(
            f"{link.name} lacks its gain or its shift", "Give it both, as is the default."
        )
    if batch and (module.momentum is None or not module.track_running_stats):
        raise refusal(f"{link.name} keeps no moving average", "Leave that at its default.")
    if (module.weight == module.weight[0]).all() and (module.weight[0] != 1 or module.bias.any()):
        raise refusal(f"{link.name} does not start as the identity", "Leave it as it is built.")
    momentum = module.momentum if batch else 0.1
    return {
        "norm": NORMS[link.kind],
        "norm_after": after,
        "norm_eps": module.eps,
        "norm_momentum": momentum,
    }


def _hidden_layer(between: Sequence[Link]) -> dict[str, Any]:
    """Read a hidden layer's activation, norm and dropout from the links between two Linears."""
    found: dict[str, Any] = {}
    for link in between:
        slot = (
            "norm" if link.kind in NORMS else "dropout" if link.kind == "Dropout" else "activation"
        )
        late = "dropout" in found and link.kind not in SCALE_FREE
        if slot in found or late or link.kind == "Reshape":
            raise refusal(
                f"{link.name} is out of place",
                "A hidden layer has one activation, at most one norm, and then its dropout.",
            )
        if slot == "norm":
            found |= _norm(link, after="activation" in found)
        else:
            found[slot] = link.module.p if slot == "dropout" else activation_of(link)
    usual = {"activation": "linear", "dropout": 0.0, "norm": None, "norm_after": False}
    return usual | {"norm_eps": 1e-5, "norm_momentum": 0.1} | found


def _sign_of_training(chain: Sequence[Link], linears: Sequence[Linear]) -> str | None:
    for link in chain:
        if link.kind in NORMS and (link.module.weight != 1).any():
            return f"the gains of {link.name} have moved"
        if link.kind == "Linear" and link.module.weight.grad is not None:
            return f"{link.name} holds a gradient"
    moved = (f"the weights of {each.name} have moved" for each in linears if each.looks_trained())
    return next(moved, None)


def read_module(module: Any) -> dict[str, Any]:
    torch = import_extra("torch", "torch", "MLP.from_torch")
    if not isinstance(module, torch.nn.Module):
        raise InputError(named("module") + f" must be an nn.Module, not {type(module).__name__}.")
    try:
        return _arguments_of(module, torch)
    except InputError as error:
        error.args = (error.args[0] + WAY_ON,)
        raise


def _arguments_of(module: Any, torch: Any) -> dict[str, Any]:
    _check_parameters(module, torch.nn, may_freeze=False)
    chain = _checked_chain(module, torch)
    places = [place for place, link in enumerate(chain) if link.kind == "Linear"]
    linears = [Linear(chain[place]) for place in places]
    for before, after in itertools.pairwise(linears):
        if before.fan_out != after.fan_in:
            raise refusal(f"{after.name} does not take what {before.name} gives", "Match them.")
    hidden = [_hidden_layer(chain[i + 1 : j]) for i, j in itertools.pairwise(places)]
    if sign := _sign_of_training(chain, linears):
        warn(
            RegimeWarning,
            f"The module looks trained: {sign}. Each run starts from new random weights at its "
            "present scales, and does not continue its training. Pass a newly built one.",
            "net",
        )
    return {name: [layer[name] for layer in hidden] for name in hidden[0]} | {
        "width": [each.fan_out for each in linears[:-1]],
        "init": read_inits(linears),
        "bias": [each.bias is not None for each in linears],
        "inputs": linears[0].fan_in,
        "outputs": linears[-1].fan_out,
    }


def read_optimiser(optimiser: Any, has_schedule: bool) -> dict[str, Any]:
    def refuse(what: str) -> InputError:
        return InputError(
            f"The optimiser cannot be described: {what}.{WAY_ON}", argument="optimizer"
        )

    optim = import_extra("torch", "torch", "Recipe.from_torch").optim
    names = {getattr(optim, kind.torch_class): name for name, kind in OPTIMISER_KINDS.items()}
    name = names.get(type(optimiser))
    if name is None:
        raise refuse(f"it is a {type(optimiser).__name__}. Use torch.optim's SGD, Adam or AdamW")
    group, *others = optimiser.param_groups
    if others:
        raise refuse(f"it has {len(others) + 1} parameter groups. Put all the parameters in one")
    for option in "amsgrad", "maximize", "dampening":
        if group.get(option):
            raise refuse(f"it has {option}={group[option]}. Leave that at its default")
    if "max_momentum" in group:
        raise refuse("its scheduler cycles the momentum. Build that with cycle_momentum=False")
    if "initial_lr" in group and not has_schedule:
        raise refuse("a scheduler drives it. Say how, with schedule= or warmup=")
    if group.get("decoupled_weight_decay"):
        name = names[optim.AdamW]
    own = {key: group[key] for key in OPTIMISER_KINDS[name].settings}
    if "betas" in own:  # which may be tensors
        own["betas"] = tuple(map(float, own["betas"]))
    return own | {
        "optimizer": name,
        "lr": float(group.get("max_lr", group.get("initial_lr", group["lr"]))),
        "weight_decay": float(group["weight_decay"]),
    }
