"""A PyTorch module's forward pass, as the chain of steps that it applies."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

from widelimit._errors import InputError

# The module that each function or method stands for.
MODULES = {
    "relu": "ReLU",
    "leaky_relu": "LeakyReLU",
    "elu": "ELU",
    "gelu": "GELU",
    "silu": "SiLU",
    "softplus": "Softplus",
    "tanh": "Tanh",
    "sigmoid": "Sigmoid",
    "softmax": "Softmax",
    "log_softmax": "LogSoftmax",
}
RESHAPES = ("view", "reshape", "flatten", "squeeze", "contiguous", "float", "double")


class Link(NamedTuple):
    name: str  # for messages
    kind: str  # a class of torch.nn, "Reshape", or a function's name
    module: Any = None


def refusal(what: str, remedy: str = "") -> InputError:
    usual = "Only a chain of Linear layers, activations, LayerNorm, BatchNorm1d and Dropout can be."
    return InputError(f"The module cannot be described: {what}. {remedy or usual}", argument="net")


def _trace(module: Any, torch: Any) -> Any:
    # Tracing must see training mode, and may set attributes, so it gets a copy of all but tensors.
    tensors = {id(each): each for each in (*module.parameters(), *module.buffers())}
    try:
        return torch.fx.symbolic_trace(copy.deepcopy(module, tensors).train())
    except Exception as error:  # whatever the user's forward raises
        raise refusal(f"its forward cannot be followed ({error})") from error


def _is_shape(node: Any) -> bool:
    """Whether it is only a size, as in x.view(x.size(0), -1)."""
    if node.target == "size" or (node.target is getattr and node.args[1] == "shape"):
        return True
    return bool(node.all_input_nodes) and all(map(_is_shape, node.all_input_nodes))


def _link(node: Any, traced: Any, nn: Any) -> Link:
    if node.op == "call_module":
        module = traced.get_submodule(node.target)
        kind = type(module).__name__
        reshapes = kind == "Flatten"
        return Link(f"{kind} {node.target!r}", "Reshape" if reshapes else kind, module)
    name = getattr(node.target, "__name__", node.target).rstrip("_")
    if name in RESHAPES:
        return Link(name, "Reshape")
    if name == "dropout":
        given = inspect.signature(nn.functional.dropout).bind(*node.args, **node.kwargs)
        given.apply_defaults()
        return Link(name, "Dropout", nn.Dropout(given.arguments["p"] * given.arguments["training"]))
    if name in MODULES and "softmax" not in name:
        return Link(name, MODULES[name], getattr(nn, MODULES[name])(*node.args[1:], **node.kwargs))
    return Link(name, MODULES.get(name, name))


def links(module: Any, torch: Any) -> Iterator[Link]:
    traced, previous = _trace(module, torch), None
    for node in traced.graph.nodes:
        inputs = [each for each in node.all_input_nodes if not _is_shape(each)]
        if node.op == "get_attr":
            raise refusal(f"its forward uses the tensor {node.target!r} directly")
        if node.op == "placeholder":
            if previous is not None and node.users:
                raise refusal(f"its forward takes a second input, {node.target!r}")
            previous = previous or node
        elif node.op == "output":
            if node.args[0] is not previous:
                raise refusal("its forward returns something else than its last layer's output")
        elif not _is_shape(node):
            link = _link(node, traced, torch.nn)
            if inputs != [previous]:
                raise refusal(f"it has a skip connection or a branch, at {link.name}")
            previous = node
            yield link
