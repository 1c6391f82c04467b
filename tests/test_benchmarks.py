"""The benchmark of every call has all the public ones."""

import inspect

import pytest

import widelimit as wl
from widelimit import estimators
from widelimit._cli import main, reproduce


@pytest.fixture
def every_call(bench_module):
    return bench_module("bench_every_call")


def public_functions(module, prefix=""):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from public_functions(value, f"{name}.")
        elif not inspect.isclass(value):
            yield prefix + name, value


def test_every_function_is_timed(every_call):
    timed = {name for name in every_call.FUNCTIONS if ":" not in name}
    assert timed == set(dict(public_functions(wl)))


def test_every_function_with_solvers_is_timed_with_each(every_call):
    for name, function in public_functions(wl):
        if "solver" in inspect.signature(function).parameters:
            assert every_call.FUNCTIONS[name].solver_tolerance, name


def test_every_estimator_command_and_figure_is_timed(every_call):
    assert set(every_call.ESTIMATORS) == set(estimators.__all__)
    # check-gpu needs a device, and is itself a benchmark.
    assert {*every_call.COMMANDS, "reproduce", "check-gpu"} == set(main.COMMANDS)
    assert set(every_call.FIGURES) == set(reproduce.FIGURES)
