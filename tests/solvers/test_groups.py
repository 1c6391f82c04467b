"""Test rows in groups, and probes apart from the labels, against the exact dense solver."""

import numpy as np
import pytest
from oracles import assert_near, random_data

import widelimit as wl
from widelimit._solvers import lanczos, problem

NET = wl.Network("relu", 3, weight_std=2**0.5, bias_std=0.1)
STEPS = [0, 3, 30, 300, np.inf]


@pytest.fixture
def small_groups(monkeypatch):
    return lambda: monkeypatch.setattr(problem, "GROUP_ROWS", 1)


def assert_within_stderr(curve, exact):
    for name in "train_loss", "test_loss", "test_error", "ensemble_error", "ensemble_loss":
        expected = getattr(exact, name)
        allowed = 4 * curve.stderr.get(name, 0) + 1e-5 * expected.max()
        assert np.all(np.abs(getattr(curve, name) - expected) <= allowed), name


@pytest.mark.parametrize("subtract_init", [False, True])
@pytest.mark.parametrize("solver", ["dense", "lanczos", "lanczos apart"])
@pytest.mark.parametrize("method", ["kernel", "equivalent"])
def test_groups_give_the_same_curve(method, solver, subtract_init, small_groups, monkeypatch, rng):
    data = random_data(rng, n=150, m=500, p=200, classes=3)
    options = {"method": method, "subtract_init": subtract_init}
    exact = wl.forecast(NET, data, STEPS, solver="dense", **options)
    assert not exact.stderr
    small_groups()
    monkeypatch.setattr(lanczos, "APART_FROM", 0 if "apart" in solver else 1000)
    found = wl.forecast(NET, data, STEPS, solver=solver.split()[0], **options)
    assert_within_stderr(found, exact)
    if solver == "dense":
        assert_near(found.test_loss, exact.test_loss, 1e-12)


@pytest.mark.parametrize("p", [1, 3, 30])
@pytest.mark.parametrize("solver", ["dense", "lanczos"])
def test_standard_errors_of_groups_are_honest(solver, p, small_groups, rng):
    data = random_data(rng, n=100, m=400, p=p, classes=2)
    options = {"steps": [10, 1000], "solver": solver, "ridge": 0.01, "rtol": 0.02}
    exact = wl.forecast(NET, data, **options | {"solver": "dense"}).test_error
    small_groups()
    options["rtol"] = 1e-5
    curves = [wl.forecast(NET, data, **options, seed=seed) for seed in range(12)]
    scores = [(c.test_error - exact) / (c.stderr["test_error"] + 1e-7) for c in curves]
    assert 0.2 < np.sqrt(np.mean(np.square(scores))) < 1.6


@pytest.mark.parametrize(("p", "bias_std"), [(40, 0.1), (2, 1.0)])  # in float32, and not
def test_probes_apart_move_far_less_than_their_error(p, bias_std, monkeypatch, rng):
    net, data = wl.Network("relu", 2, bias_std=bias_std), random_data(rng, 400, 150, p, classes=3)
    together = wl.forecast(net, data, STEPS, solver="lanczos")
    monkeypatch.setattr(lanczos, "APART_FROM", 0)
    apart = wl.forecast(net, data, STEPS, solver="lanczos")
    for name, stderr in together.stderr.items():
        assert np.all(np.abs(getattr(apart, name) - getattr(together, name)) < stderr), name


@pytest.mark.parametrize("discrete", [False, True])
def test_the_exact_error_rate_does_not_depend_on_the_number_of_steps(discrete, rng):
    data = random_data(rng, n=120, m=60, classes=3)
    options = {"discrete": discrete, "lr": 0.95 * wl.forecast(NET, data, 0).max_lr}
    some = np.array([0, 1, 2, 7, 100, 1999, 4500])
    long, short = (wl.forecast(NET, data, steps, **options) for steps in (5000, some))
    assert_near(long.test_error[some], short.test_error, 1e-7)
    assert "test_error" not in long.stderr


@pytest.mark.parametrize("memory", ["30MB", None])
def test_probes_that_stay_noisy_give_the_curve_and_a_warning(memory, monkeypatch, rng):
    net, data = wl.Network("relu", 3, weight_std=2, centered=True), random_data(rng, 800, 5, 10)
    if memory is None:
        monkeypatch.setattr(lanczos, "EFFORTS", (1,))
    with (
        wl.config(memory=memory),
        pytest.warns(wl.AccuracyWarning, match="Random probes") as caught,
    ):
        found = wl.forecast(net, data, 100, solver="lanczos")
    assert ("config(memory=" in str(caught[0].message)) == bool(memory)
    exact = wl.forecast(net, data, 100, solver="dense")
    assert np.all(np.abs(found.test_loss - exact.test_loss) < 4 * found.stderr["test_loss"])
