"""The true error never passes its tolerance without a warning, and ordinary inputs draw none."""

import warnings
from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st
from oracles import assert_near, random_data
from scipy.special import erf

import widelimit as wl
from widelimit._runtime.notices import without_notices

seeds = st.integers(0, 2**32)
dimensions = st.sampled_from([1, 2, 3, 5, 20])
networks = st.builds(
    wl.Network,
    st.sampled_from(["relu", "abs", "erf", "sin"]),
    st.integers(1, 3),
    bias_std=st.sampled_from([0, 0.1, 1]),
)
times = st.lists(st.sampled_from([0, 0.3, 1, 2.5, 40, 300, np.inf]), min_size=2, max_size=3)


@contextmanager
def accuracy_warnings():
    with warnings.catch_warnings(record=True) as caught, without_notices():
        warnings.simplefilter("always", wl.AccuracyWarning)
        warnings.simplefilter("ignore", wl.RegimeWarning)
        yield caught
    assert all(each.category is wl.AccuracyWarning for each in caught)


@given(st.floats(0, 5), st.floats(0.2, 3), st.floats(-1, 1))
def test_steepness(log_gain, x, cosine):
    """erf(gx) as a plain function, against its closed form."""
    gain, X = 10**log_gain, np.array([[x, 0], [cosine, np.sqrt(1 - cosine**2)]])
    with accuracy_warnings() as caught:
        found = wl.ntk(wl.Network(lambda z: erf(gain * z), 1), X)
    covariance = X @ X.T / 2 * gain**2
    variances = np.diag(covariance)
    crossed = (gain**2 / 2 * x) ** 2 * (1 - cosine) * (1 + cosine) * (1 - np.eye(2))
    root = np.sqrt(1 + 2 * np.add.outer(variances, variances) + 4 * crossed)
    expected = 2 / np.pi * np.arctan2(2 * covariance, root) + 4 / np.pi * covariance / root
    assert not caught or gain > 1000
    if not caught:
        assert_near(found, expected, 1e-7)


@given(networks, dimensions, st.integers(5, 60), st.sampled_from([0, 1e-3, 0.1]), times, seeds)
@example(wl.Network("sin", 1, bias_std=1), 3, 25, 0, [np.inf], 1642894)
@example(wl.Network("sin", 1), 1, 16, 1e-3, [np.inf], 2)
@example(wl.Network("sin", 1), 1, 5, 1e-3, [np.inf], 1)
@example(wl.Network("erf", 1, bias_std=1), 2, 37, 0, [np.inf], 397804)
@example(wl.Network("relu", 3, bias_std=0.1), 1, 30, 0, [np.inf], 941113)
def test_float32_kernels(net, p, n, ridge, steps, seed):
    data = random_data(np.random.default_rng(seed), n, 20, p, outputs=1)
    steps = [0, *steps]
    for answer in (
        lambda **dtype: wl.forecast(net, data, steps, ridge=ridge, **dtype).test_loss,
        lambda **dtype: wl.predict(net, data, data.X_test, steps[-1], ridge=ridge, **dtype),
    ):
        with accuracy_warnings() as caught:
            single, double = answer(dtype="float32"), answer()
        assert not caught or p < 20
        if not caught:
            assert np.abs(single - double).max() <= 1e-4 * max(abs(double).max(), abs(data.y).max())


@given(networks, dimensions, st.integers(5, 80), st.sampled_from([0, 1e-3, 0.1]), times, seeds)
@example(wl.Network("erf", 1), 1, 5, 0, [np.inf], 0)
def test_lanczos_in_few_dimensions(net, p, n, ridge, steps, seed):
    data = random_data(np.random.default_rng(seed), n, 20, p, outputs=1)
    options = {"steps": [0, *steps], "ridge": ridge, "subtract_init": True}
    with accuracy_warnings() as caught:
        found, exact = (wl.forecast(net, data, solver=s, **options) for s in ("lanczos", "dense"))
    assert not caught or p < 20
    for name in () if caught else ("train_loss", "test_loss"):
        assert_near(getattr(found, name), getattr(exact, name), 1e-5)


@given(st.floats(-8, -1), st.sampled_from(["relu", "tanh"]), seeds)
def test_float32_training(log_rate, activation, seed):
    net = wl.Network(activation, 2, width=48, bias_std=0.1)
    data, options = random_data(np.random.default_rng(seed), 10, 1), {"lr": 10**log_rate / 10}
    with accuracy_warnings() as caught:
        single, double = (
            wl.train(net, data, [0, 20], dtype=dtype, seed=seed, **options).train_loss
            for dtype in ("float32", "float64")
        )
    assert not caught or log_rate < -3
    if not caught:  # float32 shows a loss to a few millionths
        assert np.diff(single) == pytest.approx(np.diff(double), rel=0.05, abs=3e-6 * double[0])


@given(st.sampled_from(["vanishing", "lazy_paired", "lazy_iid", "mirrored"]), times, seeds)
def test_a_simulated_time_does_not_depend_on_the_others(model, asked, seed):
    def total(time):
        sizes = {"repeats": 1, "n_test": 5, "seed": seed, "max_steps": 1000}
        return wl.two_layer.simulate(model, "tanh", 6, 2, 4, time=time, **sizes).total

    asked = [min(time, 40) if time < np.inf else time for time in asked]
    try:
        together = total(asked)
    except wl.InputError as error:
        assume(error.argument != "max_steps" or np.inf not in asked)  # it may not converge so soon
        raise
    assert together[0] == pytest.approx(total(asked[0]), rel=1e-12)


@given(networks, dimensions, times, st.sampled_from(["dense", "lanczos"]), seeds)
def test_a_forecast_step_does_not_depend_on_the_others(net, p, steps, solver, seed):
    data = random_data(np.random.default_rng(seed), 25, 10, p)
    with accuracy_warnings() as caught:
        among, alone = (
            wl.forecast(net, data, [0, *some], solver=solver, subtract_init=True).test_loss
            for some in (steps, steps[:1])
        )
    if not caught:
        assert abs(among[1] - alone[1]) <= 2e-5 * among.max()
