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
    """One operation of a forward pass."""

    name: str  # for messages
    kind: str  # a class of torch.nn, "Reshape", or a function's name
    module: Any = None


def refusal(what: str, remedy: str = "") -> InputError:
    usual = "Only a chain of Linear layers, activations, LayerNorm, BatchNorm1d and Dropout can be."
    return InputError(f"The module cannot be described: {what}. {remedy or usual}", argument="net")


def _trace(module: Any, torch: Any, training: bool) -> Any:
    """Trace the module's forward with torch.fx, marking the nodes made with gradients off."""
    tracer = torch.fx.Tracer()
    create = tracer.create_node

    def create_node(*arguments: Any, **keywords: Any) -> Any:
        node = create(*arguments, **keywords)
        node.meta["frozen"] = not torch.is_grad_enabled()
        return node

    tracer.create_node = create_node
    # Tracing sets the mode, and may set attributes, so it gets a copy of all but the tensors.
    tensors = {id(each): each for each in (*module.parameters(), *module.buffers())}
    try:
        with torch.enable_grad():
            return tracer.trace(copy.deepcopy(module, tensors).train(training))
    except Exception as error:  # whatever the user's forward raises
        raise refusal(
            f"its forward cannot be followed ({str(error).split('. ')[0]})",
            "It must not branch on its input. For the number of rows, write x.size(0), not len(x).",
        ) from error


def _is_shape(node: Any) -> bool:
    """Return whether the node computes only a size, like x.size(0) in x.view(x.size(0), -1)."""
    if node.target == "size" or (node.target is getattr and node.args[1] == "shape"):
        return True
    return bool(node.all_input_nodes) and all(map(_is_shape, node.all_input_nodes))


def _link(node: Any, root: Any, nn: Any) -> Link:
    if node.op == "call_module":
        module = root.get_submodule(node.target)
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


def _check_dropout_stops(module: Any, torch: Any) -> None:
    for node in _trace(module, torch, training=False).nodes:
        if node.target is torch.nn.functional.dropout and _link(node, module, torch.nn).module.p:
            raise refusal("its dropout stays on in evaluation", "Pass training=self.training.")


def links(module: Any, torch: Any) -> Iterator[Link]:
    """Yield the operations of the module's forward in order, and refuse one that branches."""
    current: list[Any] = []  # the nodes that hold the latest value: several, after a step in place
    for node in _trace(module, torch, training=True).nodes:
        inputs = [each for each in node.all_input_nodes if not _is_shape(each)]
        if node.op == "get_attr":
            raise refusal(f"its forward uses the tensor {node.target!r} directly")
        if node.op == "placeholder":
            if current and node.users:
                raise refusal(f"its forward takes a second input, {node.target!r}")
            current = current or [node]
        elif node.op == "output":
            if node.args[0] not in current:
                raise refusal("its forward returns something else than its last layer's output")
        elif not _is_shape(node):
            link = _link(node, module, torch.nn)
            if len(inputs) != 1 or inputs[0] not in current:
                raise refusal(f"it has a skip connection or a branch, at {link.name}")
            if node.meta["frozen"]:
                raise refusal(f"{link.name} is frozen by no_grad", "Take it out of that block.")
            if node.target is torch.nn.functional.dropout:
                _check_dropout_stops(module, torch)
            called = (
                "" if node.op == "call_module" else getattr(node.target, "__name__", node.target)
            )
            in_place = called.endswith("_") or getattr(link.module, "inplace", False)
            current = [*current, node] if in_place else [node]
            yield link
