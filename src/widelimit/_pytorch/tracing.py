"""A PyTorch module's forward pass, as the chain of steps that it applies."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from widelimit._errors import InputError

if TYPE_CHECKING:
    from torch.fx import Graph, Node, Proxy
    from torch.nn import Module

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
RESHAPES = "view", "reshape", "flatten", "squeeze", "unsqueeze"
# These usually change no value. `check_agreement` catches one that does, such as a cast to int.
COPIES_AND_CASTS = "clone", "contiguous", "double", "float", "to", "type", "type_as"
PROPERTIES = "shape", "dtype", "device"


class Link(NamedTuple):
    """One operation of a forward pass."""

    name: str  # for messages
    kind: str  # a class of torch.nn, "Reshape", or a function's name
    module: Module = None


def refusal(what: str, remedy: str = "") -> InputError:
    usual = "Only a chain of Linear layers, activations, LayerNorm, BatchNorm1d and Dropout can be."
    return InputError(f"The module cannot be described: {what}. {remedy or usual}", argument="net")


def _uncompiled(module: Module) -> Module:
    """Take away the wrappers of torch.compile, at any depth. This changes `module`."""
    module = module._modules.get("_orig_mod", module)
    for name, child in module._modules.items():
        module._modules[name] = child if child is None else _uncompiled(child)
    return module


def working_copy(module: Module, training: bool | None) -> Module:
    """Return a copy that shares the module's parameters, in that mode, or for None in its own.

    A forward pass may set attributes and move a batch norm's averages, so it runs on such a copy.
    """
    try:
        found = _uncompiled(copy.deepcopy(module, {id(each): each for each in module.parameters()}))
    except Warning:  # which the user's filters made an error, and is no fault of the module
        raise
    except Exception as error:  # whatever the module's attributes raise
        raise refusal(f"it cannot be copied ({error})", "Pass a newly built one.") from error
    if training is not None:
        found.train(training)
    return found


def other_inputs(module: Module) -> list[str]:
    """Return the names of the arguments that `forward` requires after its first."""
    parameters = list(inspect.signature(module.forward).parameters.values())[1:]
    return [
        each.name
        for each in parameters
        if each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    ]


def _torch_class(module: Module, torch: ModuleType) -> str | None:
    """Return the name of the class of torch.nn whose `forward` the module uses, if there is one."""
    base = next(
        each for each in type(module).__mro__ if getattr(torch.nn, each.__name__, None) is each
    )
    return base.__name__ if type(module).forward is base.forward else None


def _graph(module: Module, torch: ModuleType) -> Graph:
    """Trace the module with torch.fx. Its nodes' `meta` says which were made with gradients off."""
    others, parts = other_inputs(module), set(module.modules())

    class Caller(torch.nn.Module):  # type: ignore[name-defined,misc]
        """Calls the module as a training loop does, so that optional arguments keep defaults."""

        def forward(self, x: Proxy, other: Proxy) -> object:
            return self.model(x, **dict.fromkeys(others, other))

    class Tracer(torch.fx.Tracer):  # type: ignore[name-defined,misc]
        def is_leaf_module(self, part: Module, name: str) -> bool:
            return _torch_class(part, torch) not in (None, "Sequential")

        def call_module(self, part: Module, forward: Callable[..., object], *given: Any) -> object:
            if part in parts:
                return super().call_module(part, forward, *given)
            if next(part.parameters(), None) is not None:
                raise TypeError(f"it calls a {type(part).__name__} that is not one of its own")
            return forward(*given[0], **given[1])  # made on the spot, as in nn.ReLU()(h)

        def create_node(self, *arguments: object, **keywords: object) -> Node:
            node = super().create_node(*arguments, **keywords)
            node.meta["frozen"] = not torch.is_grad_enabled()
            return node

    caller = Caller()
    caller.model = module
    try:
        with torch.enable_grad():
            return Tracer().trace(caller)
    except Warning:  # which the user's filters made an error, and is no fault of the module
        raise
    except Exception as error:  # whatever the user's forward raises
        cause, remedy = str(error).split(". ")[0], ""
        if "control flow" in cause:
            remedy = "It must not branch or assert on its input, nor on that input's shape."
        elif "'len'" in cause:
            remedy = "For the number of rows, write x.size(0), not len(x)."
        raise refusal(f"its forward cannot be followed ({cause})", remedy) from error


def _path(node: Node) -> str:
    """Return the name that a node's module or tensor has in the user's module."""
    return str(node.target).partition(".")[2]


def _reads_property(node: Node) -> bool:
    return node.target == "size" or (node.target is getattr and node.args[1] in PROPERTIES)


def _holds_no_data(node: Node) -> bool:
    """Return whether the node serves only a size or a type, like x.size(0) or weight.dtype."""
    if node.op == "get_attr":
        return all(map(_reads_property, node.users))
    inputs = node.all_input_nodes
    return _reads_property(node) or (bool(inputs) and all(map(_holds_no_data, inputs)))


def _is_unused(node: Node) -> bool:
    """Return whether the node only keeps a value aside, as self.features = h.detach() does."""
    aside = node.op == "call_method" and node.target in ("clone", "cpu", "detach", "numpy")
    return aside and all(map(_is_unused, node.users))


def _link(node: Node, root: Module, torch: ModuleType) -> Link:
    if node.op == "call_module":
        module = root.get_submodule(_path(node))
        kind = _torch_class(module, torch)
        name = f"{type(module).__name__} {_path(node)!r}"
        link = Link(name, "Reshape" if kind == "Flatten" else str(kind), module)
    else:
        link = _function_link(node, torch.nn)
    if link.kind.startswith("Dropout") and not link.module.p:
        return link._replace(kind="Identity")
    return link


def _function_link(node: Node, nn: ModuleType) -> Link:
    name = getattr(node.target, "__name__", node.target).rstrip("_")
    if name in RESHAPES or name in COPIES_AND_CASTS:
        return Link(name, "Reshape" if name in RESHAPES else "Identity")
    if node.target is nn.functional.dropout:
        given = inspect.signature(nn.functional.dropout).bind(*node.args, **node.kwargs)
        given.apply_defaults()
        return Link(name, "Dropout", nn.Dropout(given.arguments["p"] * given.arguments["training"]))
    if name in MODULES and "softmax" not in name:
        return Link(name, MODULES[name], getattr(nn, MODULES[name])(*node.args[1:], **node.kwargs))
    return Link(name, MODULES.get(name, name))


def links(module: Module, torch: ModuleType, training: bool | None) -> Iterator[Link]:
    """Yield the operations of the module's forward in order, and refuse one that branches.

    `training` is the mode to follow it in, or None for the one that it is in.
    """
    module = working_copy(module, training)
    first, other, *nodes = _graph(module, torch).nodes
    if other.users:
        raise refusal(f"its forward takes a second input, {other_inputs(module)[0]!r}")
    current = [first]  # the nodes that hold the latest value: several, after a step in place
    for node in nodes:
        if node.op == "output":
            if node.args[0] not in current:
                raise refusal("its forward returns something else than its last layer's output")
        elif not (_holds_no_data(node) or _is_unused(node)):
            if node.op == "get_attr":
                raise refusal(
                    f"its forward uses the tensor {_path(node) or 'made in it'!r} directly"
                )
            link = _link(node, module, torch)
            inputs = [each for each in node.all_input_nodes if not _holds_no_data(each)]
            if link.name == "type_as":  # whose argument gives only a type
                inputs = inputs[:1]
            if len(inputs) != 1 or inputs[0] not in current:
                raise refusal(f"it has a skip connection or a branch, at {link.name}")
            if node.meta["frozen"]:
                raise refusal(f"{link.name} is frozen by no_grad", "Take it out of that block.")
            called = (
                "" if node.op == "call_module" else getattr(node.target, "__name__", node.target)
            )
            in_place = called.endswith("_") or getattr(link.module, "inplace", False)
            current = [*current, node] if in_place else [node]
            if link.kind != "Identity":
                yield link
