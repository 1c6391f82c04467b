"""The arguments of an `MLP`, read from a PyTorch module."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

from widelimit._errors import InputError
from widelimit._pytorch.agreement import check_agreement
from widelimit._pytorch.chains import NORMS, WAY_ON, activation_of, check_links, check_parameters
from widelimit._pytorch.initial_weights import Linear, read_inits
from widelimit._pytorch.tracing import Link, links, refusal
from widelimit._pytorch.trained_weights import signs_of_training
from widelimit._runtime.extras import import_extra
from widelimit._wording import named

if TYPE_CHECKING:
    from torch.nn import Module

SCALE_FREE = "ReLU", "LeakyReLU", "abs"  # so dropout may come before them or after


def _checked_chain(module: Module, torch: ModuleType) -> list[Link]:
    chain = list(links(module, torch, training=True))
    while chain and chain[-1].kind == "Reshape":
        chain.pop()
    if chain and chain[-1].kind in ("Softmax", "LogSoftmax", "Sigmoid"):
        remedy = (
            "Our own loop ends in a Linear layer. Only under a cross-entropy of those "
            "probabilities is it the same to leave that out, since ours takes logits."
        )
        raise refusal(f"it ends in {chain[-1].name}", remedy)
    check_links(chain)
    while chain and chain[0].kind == "Reshape":
        chain.pop(0)
    if sum(link.kind == "Linear" for link in chain) < 2:
        raise refusal("it has no hidden layer")
    for link, place in (chain[0], "before the first"), (chain[-1], "after the last"):
        if link.kind != "Linear":
            raise refusal(f"it has {link.name} {place} Linear layer")
    return chain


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


def read_module(module: Module, new_weights: bool) -> dict[str, Any]:
    torch = import_extra("torch", "torch", "MLP.from_torch")
    if not isinstance(module, torch.nn.Module):
        raise InputError(named("module") + f" must be an nn.Module, not {type(module).__name__}.")
    try:
        check_parameters(module, torch.nn, may_freeze=False)
        chain = _checked_chain(module, torch)
        arguments = _arguments_of(module, chain, torch)
    except InputError as error:
        error.args = (error.args[0] + WAY_ON,)
        raise
    if not new_weights and (sign := next(signs_of_training(chain), None)):
        raise InputError(
            f"The module looks trained: {sign}. Its training cannot be continued, since each run "
            "starts from new random weights. Pass a newly built one, or for new weights at its "
            "present scales, MLP.from_torch(module, new_weights=True).",
            argument="net",
        )
    return arguments


def _arguments_of(module: Module, chain: Sequence[Link], torch: ModuleType) -> dict[str, Any]:
    places = [place for place, link in enumerate(chain) if link.kind == "Linear"]
    linears = [Linear(chain[place]) for place in places]
    for before, after in itertools.pairwise(linears):
        if before.fan_out != after.fan_in:
            raise refusal(f"{after.name} does not take what {before.name} gives", "Match them.")
    hidden = [_hidden_layer(chain[i + 1 : j]) for i, j in itertools.pairwise(places)]
    for training in True, False:
        check_agreement(module, chain, torch, training)
    return {name: [layer[name] for layer in hidden] for name in hidden[0]} | {
        "width": [each.fan_out for each in linears[:-1]],
        "init": read_inits(linears),
        "bias": [each.bias is not None for each in linears],
        "inputs": linears[0].fan_in,
        "outputs": linears[-1].fan_out,
    }
