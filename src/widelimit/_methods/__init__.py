"""The methods of forecasting, each in a file of its own, and the refusals that they declare."""

from __future__ import annotations

from widelimit._descriptions.dataset import Dataset
from widelimit._descriptions.described import Described
from widelimit._descriptions.layers import Layers
from widelimit._errors import InputError
from widelimit._methods import asymptotic, equivalent, kernel, linearized, sampled, scale_model
from widelimit._methods.method import Data, Method, Request
from widelimit._results.curve import Curve, with_source
from widelimit._runtime import log
from widelimit._runtime.memory import accounting
from widelimit._theory.validity import closed_form_holds, counted_width
from widelimit._training.task import Task
from widelimit._wording import named

METHODS: dict[str, Method] = {
    module.METHOD.name: module.METHOD
    for module in (asymptotic, equivalent, kernel, linearized, scale_model)
}
METHOD_NAMES = ("auto", *METHODS)


def resolve(name: str, layers: Layers, data: Data) -> Method:
    """On described data, "auto" is the formula if that holds, unless samples are quicker."""
    if name != "auto":
        return METHODS[name]
    if isinstance(data, Dataset):
        return kernel.METHOD
    if closed_form_holds(layers, data):
        return asymptotic.METHOD
    from widelimit._solvers.samples import reason_to_sample

    if reason := reason_to_sample(layers, data, data.n, counted_width(layers)):
        log.info("Samples take the formula's place, since %s", reason)
    return sampled.METHOD if reason else asymptotic.METHOD


def takes_infinite_width(name: str) -> bool:
    return name == "auto" or METHODS[name].infinite_width


def _check_seconds(method: Method, request: Request) -> None:
    if request.timer and request.timer.limit is not None and not method.takes_seconds:
        raise InputError(
            named("seconds")
            + " limits the training of copies, and "
            + named("method", method.name)
            + " trains none. Leave it out, or use "
            + named("method", scale_model.METHOD.name)
            + "."
        )


def check_data_support(method: Method, data: Data, request: Request) -> None:
    _check_seconds(method, request)
    if not isinstance(data, method.data):
        (kind,) = method.data
        needs = (
            "described data, such as a GaussianMixture"
            if kind is Described
            else "a " + kind.__name__
        )
        instead = named("method", "kernel" if isinstance(data, Dataset) else "auto")
        raise InputError(
            named("method", method.name)
            + f" needs {needs}. For a {type(data).__name__}, use "
            + instead
            + (", or give a recipe." if method.under_recipe else ".")
        )
    if request.solver != "auto" and not method.kernels:
        raise InputError(
            named("method", method.name)
            + " has no solver to choose. Drop it, or use "
            + named("method", kernel.METHOD.name)
            + ".",
            argument="solver",
        )


def check_support(method: Method, layers: Layers, data: Data, request: Request) -> None:
    """Refuse what the method cannot do."""
    check_data_support(method, data, request)
    if method.limit and not method.limit.holds(layers, request.descent):
        raise InputError(
            named("method", method.name)
            + f" covers {method.limit.covers}. For the others, use "
            + named("method", method.limit.otherwise)
            + "."
        )
    if layers.readout_only and not method.infinite_width:
        raise InputError(
            named("method", method.name)
            + " trains every layer. For "
            + named("kernel", "ck")
            + ", use "
            + named("method", kernel.METHOD.name)
            + ".",
            argument="kernel",
        )
    if fault := method.fault(layers, data):
        raise InputError(
            named("method", method.name)
            + f" does not hold here, since {fault}. Use "
            + named("method", "auto" if method.infinite_width else scale_model.METHOD.name)
            + ", which samples the data."
        )


def run(method: Method, layers: Layers, data: Data, request: Request) -> Curve:
    log.info("Method %r for %s", method.name, layers.label)
    return with_source(method.curve(layers, data, request), layers.label, data)


def for_recipe(name: str, task: Task, request: Request) -> Method:
    """Return the method of this name, or refuse a task that it cannot forecast."""
    method = scale_model.METHOD if name == "auto" else METHODS[name]
    fault = method.recipe_limit(task) if method.under_recipe else "a recipe"
    if fault or not method.under_recipe:
        raise InputError(
            named("method", name)
            + f" cannot forecast {fault}. Use "
            + named("method", scale_model.METHOD.name)
            + "."
        )
    _check_seconds(method, request)
    return method


def run_recipe(method: Method, task: Task, request: Request) -> Curve:
    assert method.under_recipe
    log.info("Method %r for %s", method.name, task.layers.label)
    with accounting():
        return method.under_recipe(task, request)
