"""Every public function that takes rows, under a small budget: many rows, classes and steps."""

import contextlib
import functools
import inspect

import numpy as np
import pytest
from helpers import traced_peak
from oracles import assert_near, random_data

import widelimit as wl
from widelimit._backends import Backend
from widelimit._descriptions.network import lower
from widelimit._kernels.exact import exact_kernel
from widelimit._solvers.budget import FEWEST_BLOCKS, KrylovBudget
from widelimit.estimators import NTKClassifier, NTKClassifierCV, NTKRegressor

pytestmark = pytest.mark.filterwarnings("ignore::widelimit.RegimeWarning")

BUDGET = 40e6
NET = wl.Network("relu", 2, width=32, bias_std=0.1)
ADAM = wl.Recipe("adam", lr=1e-3, epochs=2, batch_size=100)


@functools.cache
def table(n, m, classes=0):
    n += 20 * classes
    data = random_data(np.random.default_rng(0), n, m, 20, outputs=1)
    if not classes:
        return data
    labels = np.arange(n + m) % classes
    return wl.Dataset(data.X, labels[:n], data.X_test, labels[n:], task="classification")


def estimated(kind, data, **options):
    y = data.y.argmax(axis=1) if data.classes is not None else data.y
    return (
        (kind(depths=[1]) if kind is NTKClassifierCV else kind(bias_std=0.1))
        .fit(data.X, y)
        .predict(data.X_test, **options)
    )


def simulated(model, n, **options):
    return wl.two_layer.simulate(model, "relu", n, 10, 10, repeats=2, n_test=50, **options)


# By function: the data's sizes, and the work. The first kind must run, and the second be refused.
FITS = {
    "forecast dense": ((500, 20_000), lambda d: wl.forecast(NET, d, solver="dense")),
    "forecast classes": ((300, 10_000, 5), lambda d: wl.forecast(NET, d, 10)),
    "forecast 30 classes": ((800, 3000, 30), lambda d: wl.forecast(NET, d, 3, subtract_init=True)),
    "forecast long": ((100, 100, 3), lambda d: wl.forecast(NET, d, 20_000)),
    "forecast probes": ((1200, 3000), lambda d: wl.forecast(NET, d, 20)),
    "forecast tiles": ((3000, 10_000), lambda d: wl.forecast(NET, d, 20, subtract_init=True)),
    "forecast equivalent": ((1200, 6000), lambda d: wl.forecast(NET, d, 5, method="equivalent")),
    "forecast float32": ((500, 20_000), lambda d: wl.forecast(NET, d, 9, dtype="float32")),
    "forecast recipe": ((0, 5000, 100), lambda d: wl.forecast(wl.MLP(width=[64]), d, recipe=ADAM)),
    "predict dense": ((600, 100_000), lambda d: wl.predict(NET, d, d.X_test)),
    "predict lanczos": ((1500, 30_000), lambda d: wl.predict(NET, d, d.X_test)),
    "sweep": ((50, 50), lambda d: wl.sweep([NET] * 10, d, 10_000)),
    "train": ((0, 10_000, 100), lambda d: wl.train(NET, d, 12, lr=1e-4)),
    "train long": ((50, 50, 3), lambda d: wl.train(NET, d, 3000)),
    "train recipe": ((0, 10_000, 100), lambda d: wl.train(wl.MLP(width=[64]), d, recipe=ADAM)),
    "tune": ((200, 20_000, 3), lambda d: wl.tune([wl.MLP(width=[w]) for w in (8, 32)], d, ADAM)),
    "kernels": ((100, 10_000), lambda d: wl.kernels(NET, d.X_test, d.X)),
    "ck": ((100, 30_000), lambda d: wl.ck(NET, d.X_test, d.X)),
    "ntk": ((1800, 1), lambda d: wl.ntk(NET, d.X)),
    "equivalent_kernels": ((1300, 1), lambda d: wl.equivalent_kernels(NET, d.X)),
    "NTKRegressor": ((600, 30_000), lambda d: estimated(NTKRegressor, d, return_std=True)),
    "NTKClassifier": ((300, 60_000, 10), lambda d: estimated(NTKClassifier, d)),
    "NTKRegressor tiles": ((2000, 20), lambda d: estimated(NTKRegressor, d, return_std=True)),
    "NTKClassifierCV": ((1500, 100, 3), lambda d: estimated(NTKClassifierCV, d)),
    "posterior dense": ((600, 30_000), lambda d: wl.posterior(NET, d)),
    "posterior tiles": ((1500, 30), lambda d: wl.posterior(NET, d, kernel="ntk", noise=1)),
    "posterior covariance": ((500, 1500), lambda d: wl.posterior(NET, d).cov()),
    "learning_curve": ((600, 10_000, 5), lambda d: wl.learning_curve(NET, d, orders=1)),
    "learning_curve tiles": ((2000, 200), lambda d: wl.learning_curve(NET, d, ridge=1, orders=1)),
    "width_curve": ((500, 10_000, 5), lambda d: wl.width_curve(NET, d, [50, 2000])),
    "assess": ((300, 20_000, 2), lambda d: wl.assess(wl.forecast(NET, d, 3), d)),
    "spectrum": ((1500, 1), lambda d: wl.spectrum(NET, d)),
    "empirical_ntk": ((50, 30_000), lambda d: wl.empirical_ntk(NET, d.X_test, d.X, k=10)),
    "empirical_ntk full": ((170, 1), lambda d: wl.empirical_ntk(NET, d.X, k=10, outputs="full")),
    "simulate second": ((2, 1), lambda d: simulated("second_layer", 20_000)),
    "simulate first": ((2, 1), lambda d: simulated("lazy_iid", 4000, time=1)),
}
TOO_LARGE = {
    "forecast": ((100, 100, 3), lambda d: wl.forecast(NET, d, 900_000)),
    "sweep": ((50, 50), lambda d: wl.sweep([NET] * 50, d, 100_000)),
    "train": ((0, 10_000, 100), lambda d: wl.train(NET, d, 500, lr=1e-4, repeats=2)),
    "kernels": ((3000, 1), lambda d: wl.kernels(NET, d.X)),
    "NTKRegressor": ((3000, 1), lambda d: NTKRegressor(solver="dense").fit(d.X, d.y)),
    "posterior": ((100, 3000), lambda d: wl.posterior(NET, d).cov()),
    "empirical_ntk": ((3000, 1), lambda d: wl.empirical_ntk(NET, d.X)),
}


def test_the_walk_covers_every_function_that_takes_rows():
    functions = {name: getattr(wl, name) for name in wl.__all__}
    with_rows = {
        name
        for name, function in functions.items()
        if inspect.isfunction(function)
        and {"data", "X"} & set(inspect.signature(function).parameters)
    }
    assert with_rows <= {name.split()[0] for name in FITS}


@pytest.mark.parametrize("name", FITS)
def test_work_that_can_fit_runs_within_the_budget(name):
    sizes, work = FITS[name]
    data = table(*sizes)
    with wl.config(memory=int(BUDGET)):
        assert traced_peak(lambda: work(data))[1] < BUDGET


@pytest.mark.parametrize("name", TOO_LARGE)
def test_work_that_cannot_is_refused_before_it_starts(name):
    sizes, work = TOO_LARGE[name]
    data = table(*sizes)

    def refused():
        with pytest.raises(wl.MemoryBudgetError, match="raise the budget"):
            work(data)

    with wl.config(memory=int(BUDGET)):
        assert traced_peak(refused)[1] < BUDGET / 2


@pytest.mark.parametrize("solver", ["dense", "lanczos"])
def test_the_number_of_new_rows_does_not_change_a_prediction(solver):
    data = table(600, 30_000)
    with wl.config(memory=int(BUDGET)):
        many = wl.predict(NET, data, data.X_test, solver=solver)
    assert_near(many[-300:], wl.predict(NET, data, data.X_test[-300:], solver="dense"), 1e-5)


def test_a_share_of_the_smallest_budget_that_is_accepted_still_holds_a_basis():
    kernel = exact_kernel(lower(NET), "ntk", table(600, 1).X, Backend())
    for memory in range(1_000_000, 40_000_000, 500_000):
        with wl.config(memory=memory), contextlib.suppress(wl.MemoryBudgetError):
            assert KrylovBudget(kernel, 32, share=3 / 4).max_dimension >= FEWEST_BLOCKS * 32
    with wl.config(memory=memory):
        assert KrylovBudget(kernel, 32, share=3 / 4).max_dimension > FEWEST_BLOCKS * 32
