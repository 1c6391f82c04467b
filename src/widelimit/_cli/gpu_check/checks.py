"""What is checked, and how closely. A check runs on whichever back end `config` names."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import widelimit as wl
from widelimit._backends import choose_backend
from widelimit._cli.gpu_check import torch_program
from widelimit._cli.gpu_check.problems import Answers, Size, generated
from widelimit._descriptions.activation import BUILT_INS
from widelimit._errors import BackendError, MissingExtraError
from widelimit._runtime.extras import import_extra

# Tolerances, as shares of an answer's largest value. The back ends draw the same random numbers,
# so they differ only by rounding, and by where rounding makes an iteration stop.
DOUBLE = 1e-10  # sums of thousands of terms in another order
SERIES = 1e-9  # each side cuts each layer's series off at 1e-11 of the diagonal
SOLVED = 1e-7  # rounding, times a condition number or a training run's steps
ERROR_RATES = 1e-6  # the CPU reads chances of error from a table, which is good to 1e-7
CHOSEN = 1e-5  # rounding moves a flat optimum, such as the best ridge, by its square root
ITERATED = 1e-4  # each side may miss by Lanczos's rtol of 1e-5, and a deviation by a few times it
SINGLE_KERNEL = 1e-5  # float32's 1e-7 grown through the layers, but less than TF32 would give
SINGLE = 1e-4  # the same, grown through steps too
EXTRAPOLATED = 1e-3  # the same, grown again by a fit through the widths
TF32 = 1e-2  # each factor of a product keeps three digits

NET = wl.Network("relu", 2, weight_std=1.4, bias_std=0.3)
LOSSES = "train_loss", "test_loss"
SCORES = *LOSSES, "test_error"


class Check(NamedTuple):
    """One row of the report.

    Attributes:
        obstacle: Returns the reason for which it cannot run here, or None.
        alone: Whether it needs a process that has not loaded CuPy's copy of the CUDA libraries.
    """

    name: str
    tolerance: float
    compute: Callable[[Size], Answers]
    obstacle: Callable[[], str | None] | None = None
    alone: bool = False


def _fields(result: object, *names: str, prefix: str = "") -> Answers:
    return {prefix + name: getattr(result, name) for name in names}


def _kernels(size: Size, dtype: str) -> Answers:
    return _fields(wl.kernels(NET, generated(size, size.many).X, dtype=dtype), "ck", "ntk")


def _series_kernels(size: Size, dtype: str) -> Answers:
    net, data = wl.Network("tanh", 3, bias_std=0.2), generated(size, size.rows)
    return {
        "ntk": wl.ntk(net, data.X, dtype=dtype),
        "ck of new rows": wl.ck(net, data.X_test, data.X, dtype=dtype),
    }


def _kernels_of_activations(size: Size) -> Answers:
    X = generated(size, size.few).X.copy()
    X[1], X[2] = X[0], 0  # a repeated row and a zero row take branches of their own
    activations: Answers = {name: name for name in BUILT_INS} | {"a function": np.arctan}
    return {
        name: wl.ntk(wl.Network(each, 2, bias_std=0.2), X) for name, each in activations.items()
    }


def _device_arrays(size: Size) -> Answers:
    backend = choose_backend(None)
    X = backend.asarray(generated(size, size.rows).X)
    return {"ntk": backend.host(wl.ntk(wl.Network("erf", 10), X))}


def _equivalent_kernels(size: Size) -> Answers:
    return _fields(wl.equivalent_kernels(NET, generated(size, size.many).X), "ck", "ntk")


def _empirical_ntk(size: Size) -> Answers:
    net = wl.MLP("gelu", 2, width=size.width, norm=["layer", None])
    data = generated(size, size.rows)
    return {
        "mean": wl.empirical_ntk(net, data.X),
        "full": wl.empirical_ntk(net, data.X_test, outputs="full", k=3),
    }


def _curve(size: Size, solver: str, **options: Any) -> Answers:
    data = generated(size, size.rows if solver == "dense" else size.many, classes=3)
    steps = np.geomspace(1, 1000, 30)
    return _fields(wl.forecast(NET, data, steps, solver=solver, **options), *SCORES)


def _equivalent_curve(size: Size) -> Answers:
    data = wl.GaussianMixture(size.rows, size.rows // 2, snr=4).sample(n_test=size.few, seed=0)
    net = wl.Network("tanh", 2)
    return _fields(wl.forecast(net, data, 100, method="equivalent", solver="dense"), *SCORES)


def _sweep(size: Size) -> Answers:
    nets = [NET, wl.Network("erf", 3, bias_std=0.3)]
    data = generated(size, size.many)
    return _fields(wl.sweep(nets, data, 100, solver="lanczos", subtract_init=True), *LOSSES)


def _predict(size: Size) -> Answers:
    data = generated(size, size.rows)
    return {"predictions": wl.predict(NET, data, np.asarray(data.X_test), 100, solver="dense")}


def _spectrum(size: Size) -> Answers:
    found = wl.spectrum(NET, generated(size, size.rows), solver="dense")
    return _fields(found, "eigenvalues", "alignment")


def _posterior(size: Size, **options: Any) -> Answers:
    found = wl.posterior(NET, generated(size, size.rows), solver="dense", **options)
    return _fields(found, "mean", "std", "noise", "log_marginal_likelihood") | {"cov": found.cov()}


def _lanczos_posterior(size: Size) -> Answers:
    data = generated(size, size.many)
    X = np.asarray(data.X_test)[:8]
    found = wl.posterior(NET, data, X, noise=1.0, prior="network", solver="lanczos")
    return _fields(found, "mean", "std")


def _without_sklearn() -> str | None:
    try:
        import_extra("sklearn", "sklearn", "An estimator")
    except MissingExtraError as error:
        return str(error)
    return None


def _regressor(size: Size, ridge: float | str) -> Answers:
    from widelimit.estimators import NTKRegressor

    data = generated(size, size.rows)
    model = NTKRegressor(ridge=ridge, solver="dense").fit(data.X, data.y)
    mean, std = model.predict(data.X_test, return_std=True)
    return {"predictions": mean, "std": std, "ridge": model.ridge_}


def _lanczos_classifier(size: Size) -> Answers:
    from widelimit.estimators import NTKClassifier

    data = generated(size, size.many, classes=3)
    model = NTKClassifier(ridge=1.0, solver="lanczos").fit(data.X, data.y.argmax(axis=1))
    return {"decisions": model.decision_function(data.X_test)}


def _searching_estimators(size: Size) -> Answers:
    from widelimit.estimators import NTKClassifierCV, NTKRegressorCV

    grid: Answers = {"depths": [1, 3], "bias_stds": [0.5], "solver": "dense"}
    values, classes = generated(size, size.few), generated(size, size.few, classes=3)
    regressor = NTKRegressorCV(**grid).fit(values.X, values.y)
    classifier = NTKClassifierCV(**grid).fit(classes.X, classes.y.argmax(axis=1))
    return {
        "predictions": regressor.predict(values.X_test),
        "probabilities": classifier.predict_proba(classes.X_test),
    }


def _columns(frame: Any) -> Answers:
    return {name: frame[name].to_numpy(float) for name in frame}


def _learning_curve(size: Size) -> Answers:
    return _columns(wl.learning_curve(NET, generated(size, size.rows, 3), ridge=0.1).to_frame())


def _width_curve(size: Size) -> Answers:
    return _columns(wl.width_curve(NET, generated(size, size.rows, 3), ridge=0.1).to_frame())


def _descent(size: Size, dtype: str, tf32: bool = False) -> Answers:
    net = wl.Network("tanh", 2, width=size.width, bias_std=0.3)
    with wl.config(tf32=tf32):
        curve = wl.train(net, generated(size, size.rows), size.steps, ridge=0.1, dtype=dtype)
    return _fields(curve, *LOSSES)


def _descent_of_activations(size: Size) -> Answers:
    data = generated(size, size.few)
    answers: Answers = {}
    for name in BUILT_INS:
        net = wl.Network(name, 2, width=size.width // 4, bias_std=0.3, centered=True)
        curve = wl.train(net, data, size.steps, subtract_init=True, dtype="float64")
        answers |= _fields(curve, *LOSSES, prefix=f"{name} ")
    return answers


def _recipe(size: Size, optimizer: str = "sgd", lr: float = 1e-3, **options: Any) -> wl.Recipe:
    return wl.Recipe(optimizer, lr=lr, epochs=2, batch_size=size.few // 4, **options)


def _trained(size: Size, classes: int, network: Answers, dtype: str, **recipe: Any) -> Answers:
    # A smooth activation, since at a kink rounding would choose the slope.
    net = wl.MLP("gelu", 2, width=size.width, **network)
    data = generated(size, size.rows, classes)
    curve = wl.train(net, data, recipe=_recipe(size, **recipe), repeats=2, dtype=dtype)
    return _fields(curve, *(SCORES if classes else LOSSES))


def _recipe_forecast(size: Size, method: str) -> Answers:
    net, data = wl.MLP("tanh", 2, width=32 * size.width), generated(size, size.rows)
    curve = wl.forecast(net, data, recipe=_recipe(size, lr=1e-4), method=method, rtol=0.5)
    return _fields(curve, *LOSSES)


def _tune(size: Size) -> Answers:
    nets = [wl.MLP(name, 2, width=size.width) for name in ("tanh", "gelu")]
    answers: Answers = {}
    for each in wl.tune(nets, generated(size, size.rows), _recipe(size), rtol=0.5):
        if each.curve is None:  # the search itself goes on past a failure
            raise BackendError(f"{each.net} failed: {each.error or 'it diverged'}")
        answers |= _fields(each.curve, *LOSSES, prefix=f"{each.net} ")
    return answers


def _two_layer(size: Size) -> Answers:
    n, d = size.few, size.features
    simulate = partial(wl.two_layer.simulate, n=n, d=d, h=[n // 2, 2 * n], repeats=2, n_test=n)
    return {
        "second layer": simulate("second_layer", "relu").total,
        "first layer": simulate("lazy_iid", "tanh", time=5).total,
    }


_ADAMW = partial(_trained, classes=3, network={"norm": "batch", "dropout": 0.2}, optimizer="adamw")
_NESTEROV = partial(_trained, classes=0, network={"norm": "layer"}, momentum=0.9, nesterov=True)
_ADAM = partial(_trained, classes=2, network={"outputs": 1}, optimizer="adam", weight_decay=0.01)
_GIVEN_NOISE = partial(_posterior, noise=0.1, prior="network")

CHECKS = (
    Check("kernels, closed form", DOUBLE, partial(_kernels, dtype="float64")),
    Check("kernels, closed form, float32", SINGLE_KERNEL, partial(_kernels, dtype="float32")),
    Check("kernels, series", SERIES, partial(_series_kernels, dtype="float64")),
    Check("kernels, series, float32", SINGLE_KERNEL, partial(_series_kernels, dtype="float32")),
    Check("kernels, every activation", SERIES, _kernels_of_activations),
    Check("kernels, CuPy arrays", DOUBLE, _device_arrays),
    Check("equivalent_kernels", DOUBLE, _equivalent_kernels),
    Check("empirical_ntk", DOUBLE, _empirical_ntk),
    Check("forecast, dense", ERROR_RATES, partial(_curve, solver="dense")),
    Check("forecast, Lanczos", ITERATED, partial(_curve, solver="lanczos")),
    Check(
        "forecast, Lanczos, float32",
        SINGLE,
        partial(_curve, solver="lanczos", dtype="float32", subtract_init=True),
    ),
    Check("forecast, equivalent", ERROR_RATES, _equivalent_curve),
    Check("sweep", ITERATED, _sweep),
    Check("predict", SOLVED, _predict),
    Check("spectrum", SOLVED, _spectrum),
    Check("posterior, given noise", SOLVED, _GIVEN_NOISE),
    Check("posterior, fitted", CHOSEN, _posterior),
    Check("posterior, Lanczos", ITERATED, _lanczos_posterior),
    Check("estimator, given ridge", SOLVED, partial(_regressor, ridge=0.1), _without_sklearn),
    Check("estimator, chosen ridge", CHOSEN, partial(_regressor, ridge="auto"), _without_sklearn),
    Check("estimator, Lanczos", ITERATED, _lanczos_classifier, _without_sklearn),
    Check("estimator, chosen network", CHOSEN, _searching_estimators, _without_sklearn),
    Check("learning_curve", SOLVED, _learning_curve),
    Check("width_curve", SOLVED, _width_curve),
    Check("descent, every activation", SOLVED, _descent_of_activations),
    Check("descent, float32", SINGLE, partial(_descent, dtype="float32")),
    Check("descent, TF32", TF32, partial(_descent, dtype="float32", tf32=True)),
    Check("AdamW, batch norm, dropout", SOLVED, partial(_ADAMW, dtype="float64")),
    Check("Adam, decay, two classes", SOLVED, partial(_ADAM, dtype="float64")),
    Check("Nesterov, layer norm, float32", SINGLE, partial(_NESTEROV, dtype="float32")),
    Check("recipe forecast, kernel", SINGLE, partial(_recipe_forecast, method="kernel")),
    Check("recipe forecast, copies", EXTRAPOLATED, partial(_recipe_forecast, method="scale_model")),
    Check("tune", EXTRAPOLATED, _tune),
    Check("two_layer.simulate", SOLVED, _two_layer),
    Check("pytorch.forecast", EXTRAPOLATED, torch_program.forecast, torch_program.obstacle, True),
)
