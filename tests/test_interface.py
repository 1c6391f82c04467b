"""data/interface.txt lists the public names, so that none changes by accident.

After a deliberate change, write it anew with `python tests/test_interface.py`. A change that breaks
a program of the manual also needs its upgrade step in the changelog.
"""

import builtins
import dataclasses
import inspect
from pathlib import Path

import widelimit as wl
from widelimit import estimators
from widelimit._cli.main import _parser

LISTING = Path(__file__).parent / "data/interface.txt"
PUBLIC_BASES = {"WidelimitError", *dir(builtins)} - {"Exception", "BaseException", "object"}


def _signature(function):
    signature = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return str(signature.replace(parameters=parameters, return_annotation=signature.empty))


def _members(name, kind):
    fields = (
        [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    )
    own = [
        key
        for base in kind.__mro__
        if base.__module__.startswith("widelimit")
        for key in vars(base)
    ]
    for key in sorted({*fields, *own}):
        if not key.startswith(("_", "set_")):
            member = getattr(kind, key, None)
            yield f"{name}.{key}{_signature(member) if inspect.isfunction(member) else ''}"


def interface():
    for module in wl, wl.activations, wl.two_layer, wl.pytorch, estimators:
        for key in module.__all__:
            value, name = getattr(module, key), f"{module.__name__}.{key}"
            if inspect.isclass(value) and issubclass(value, Exception):
                bases = [base.__name__ for base in value.__mro__[1:]]
                yield f"{name} < {', '.join(base for base in bases if base in PUBLIC_BASES)}"
            elif callable(value):
                built_by_users = key not in ("Curve", "CurveGrid", "Risk", *wl.pytorch.__all__[:3])
                yield name + (_signature(value) if built_by_users else "")
                yield from _members(name, value) if inspect.isclass(value) else ()
    net = wl.Network("relu", 1, width=1)
    results = (
        wl.coefficients(net),
        wl.spectrum(net, wl.GaussianMixture(1, 1, 1)),
        wl.spectrum(net, wl.Dataset([[1]], [0.5])),
        wl.posterior(net, wl.Dataset([[1]], [0.5], [[1]])),
        wl.kernels(net, [[1]]),
        net.activation[0].moments(),
        net.standard_scales(1, 1)[0],
        wl.Ranking(()),
        wl.Cost(0, {}, 0),
        wl.Candidate(net, None, None),
    )
    for kind in *map(type, results), wl.Assessment, wl.LearningCurve, wl.WidthCurve:
        yield from _members(kind.__name__, kind)
    for command, parser in _parser()._subparsers._group_actions[0].choices.items():
        yield from (f"widelimit {command} {option}" for option in parser._option_string_actions)


def test_public_names_and_signatures():
    assert list(interface()) == LISTING.read_text().splitlines()


if __name__ == "__main__":
    LISTING.write_text("".join(f"{line}\n" for line in interface()))
