import dataclasses
import json
import pickle
import threading

import numpy as np
import pandas as pd
import pytest
from oracles import FUNCTIONS, assert_near
from scipy.integrate import quad

import widelimit as wl
from widelimit._runtime.config import settings

NET, MIXTURE = wl.Network("relu", 2), wl.GaussianMixture(300, 200, 2)
X = np.arange(12.0).reshape(6, 2) / 6
DATA = wl.Dataset(X, X[:, 0])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_bare_callable_matches_its_built_in(name):
    bare, built_in = wl.Activation(FUNCTIONS[name][0]), wl.Activation(name.upper())
    assert getattr(wl.activations, name)() == built_in
    np.testing.assert_allclose(bare.moments(1.7), built_in.moments(1.7), rtol=1e-9, atol=1e-14)
    np.testing.assert_allclose(bare.hermite(30, 0.8), built_in.hermite(30, 0.8), atol=1e-13)
    for options in {"centered": True}, {"bias_std": 0.4, "weight_std": 1.2}:
        found, expected = (
            dataclasses.asdict(wl.coefficients(wl.Network(a, 3, **options)))
            for a in (bare, built_in)
        )
        for key in (key for key, value in expected.items() if isinstance(value, float)):
            assert found[key] == pytest.approx(expected[key], rel=1e-8, abs=1e-14), key


def test_parameters_of_built_ins():
    x = np.linspace(-3, 3, 7)
    np.testing.assert_allclose(wl.activations.softplus(2)(x), np.logaddexp(0, 2 * x) / 2)
    np.testing.assert_allclose(wl.activations.elu(0.3)(x), np.where(x > 0, x, 0.3 * np.expm1(x)))
    assert wl.Network(wl.activations.leaky_relu, 1) == wl.Network("leaky_relu", 1)


def test_descriptions_are_immutable_and_picklable():
    net = wl.Network([np.tanh, "relu"], width=[3, 4])
    wl.coefficients(net)
    for value, field in (
        (net, "depth"),
        (MIXTURE, "n"),
        (net.activation[0], "name"),
        (wl.SignalMeasure(1, 2), "snr"),
    ):
        assert hash(pickle.loads(pickle.dumps(value))) == hash(value)
        with pytest.raises(AttributeError):
            setattr(value, field, 1)
    source = X.copy()
    data = wl.Dataset(source, source[:, 0])
    source[:] = 0
    copy = pickle.loads(pickle.dumps(data))
    assert np.array_equal(copy.X, X)
    assert np.array_equal(copy.y, X[:, 0])
    assert not copy.X.flags.writeable


@pytest.mark.parametrize(
    ("y", "classes", "first"),
    [
        (list("babaab"), ["a", "b"], 1),
        ([True, False] * 3, [False, True], 1),
        ([0.0, 1.0] * 3, [0, 1], -1),
        (np.array([[-1.0], [1.0]] * 3), [-1, 1], -1),
        (pd.Series([7, 3, 5] * 2), [3, 5, 7], [-1 / 3, -1 / 3, 2 / 3]),
        ([1.0] * 6, None, 1),
        ([0.0, 1.0, 2.0] * 2, None, 0),
        (X, None, X[0]),
    ],
)
def test_labels(y, classes, first):
    data = wl.Dataset(X, y)
    assert data.task == ("regression" if classes is None else "classification")
    assert (data.classes if classes is None else data.classes.tolist()) == classes
    np.testing.assert_allclose(data.y[0], first)


def test_split_subset_and_standardize(rng):
    data = wl.Dataset(
        np.c_[np.arange(200), np.full(200, 0.1), 1e200 * rng.random(200)],
        [0] * 150 + [1] * 40 + [2] * 10,
    )
    split = data.split(0.2, seed=1)
    assert np.bincount(split.y_test.argmax(axis=1)).tolist() == [30, 8, 2]
    assert sorted(np.r_[split.X[:, 0], split.X_test[:, 0]]) == list(range(200))
    assert not np.array_equal(split.X, data.split(0.2, seed=2).X)
    assert set(split.subset(3).y.argmax(axis=1)) == {0, 1, 2}
    assert set(split.subset(20).X[:, 0]) < set(split.subset(50).X[:, 0])
    scaled = split.standardized()
    np.testing.assert_allclose(
        [scaled.X.mean(axis=0), scaled.X.std(axis=0)], [[0, 0, 0], [1, 0, 1]], atol=1e-14
    )
    assert_near(
        scaled.X_test[:, 0],
        (split.X_test[:, 0] - split.X[:, 0].mean()) / split.X[:, 0].std(),
        1e-14,
    )


def test_frames_are_matched_by_column_name():
    frame = pd.DataFrame(X, columns=["a", "b"])
    data = wl.Dataset(frame, X[:, 0], frame[["b", "a"]], X[:, 0])
    assert np.array_equal(data.X_test, X)
    assert np.array_equal(wl.predict(NET, data, frame[["b", "a"]]), wl.predict(NET, data, X))


def test_mixture_samples():
    data = wl.GaussianMixture(4000, 10, 9).sample(7, seed=0)
    assert (data.y.sum(), data.X_test.shape) == (0, (7, 10))
    assert np.square(data.y @ data.X / 4000).sum() == pytest.approx(9, abs=0.3)
    assert np.array_equal(data.X, wl.GaussianMixture(4000, 10, 9).sample(seed=0).X)


@pytest.mark.parametrize(
    "measure",
    [
        wl.MarchenkoPastur(0.3),
        wl.MarchenkoPastur(2.5),
        wl.SignalMeasure(0.5, 4),
        wl.SignalMeasure(2, 0.05),
        wl.SignalMeasure(2, 0),
    ],
    ids=repr,
)
def test_measures_agree_with_their_densities(measure):
    low, high = measure.support
    middle, z = (low + high) / 2, 1 + 0.5j
    assert measure.cdf(middle) == pytest.approx(
        quad(measure.pdf, low, middle)[0] + measure.atoms.get(0, 0), rel=1e-8
    )
    assert measure.stieltjes(z) == pytest.approx(measure.expect(lambda x: 1 / (x - z)), rel=1e-11)
    assert measure.stieltjes(middle).imag == pytest.approx(np.pi * measure.pdf(middle))
    assert measure.rvs(20_000, 0).mean() == pytest.approx(measure.expect(lambda x: x), rel=0.03)


@pytest.mark.parametrize(
    ("net", "snr", "names"),
    [
        (wl.Network("sin", 3, centered=True), 0.3, set()),
        (wl.Network("sin", 3, centered=True), 4, {"signal"}),
        (wl.Network("relu", 1, weight_std=1.4), 4, {"signal", "constant"}),
        (wl.Network(lambda x: x + 0.9 * np.abs(x), 2, centered=True), 0, set()),
        (wl.Network("abs", 1, centered=True), 0, {"ones", "norms"}),
    ],
)
def test_spectrum_matches_a_sampled_kernel(net, snr, names):
    mixture = wl.GaussianMixture(1200, 800, snr)
    found = wl.spectrum(net, mixture)
    assert set(found.spikes) == names
    assert found.critical_snr == pytest.approx((2 / 3) ** 0.5)
    values = np.linalg.eigvalsh(wl.equivalent_kernels(net, mixture.sample(seed=0).X).ntk)[::-1]
    np.testing.assert_allclose(
        values[: len(names) + 1],
        [*sorted(found.spikes.values(), reverse=True), found.support[1]],
        rtol=0.08,
    )
    assert wl.forecast(net, mixture, 0).max_lr == pytest.approx(
        2 / max([found.support[1], *found.spikes.values()])
    )
    assert quad(found.pdf, *found.support)[0] + sum(found.atoms.values()) == pytest.approx(1)


def test_curve_fields():
    curve = wl.forecast(NET, MIXTURE, [0, 2.5, 900, np.inf], lr=0.01)
    plain = json.loads(json.dumps(curve.to_dict(), allow_nan=False))
    assert plain["time"] == [0, 0.025, 9, "inf"]
    assert curve.best_step == curve.steps[curve.to_frame()["test_loss"].idxmin()]
    assert 0 < curve.terms["spike"][1] < curve.terms["labels"][1]
    untested = wl.forecast(NET, DATA)
    assert (untested.best_step, untested.test_loss, untested.lr) == (
        None,
        None,
        untested.max_lr / 2,
    )
    assert wl.forecast(NET, MIXTURE).train_loss[-1] < 1e-6


def test_config_nests_and_belongs_to_its_thread():
    seen = []
    with wl.config(threads=3, memory="1.5 GiB"), wl.config(threads=1):
        assert (settings().threads, settings().memory) == (1, 1.5 * 2**30)
        thread = threading.Thread(target=lambda: seen.append(settings().threads))
        thread.start()
        thread.join()
    assert seen == [settings().threads] == [None]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wl.forecast(NET, wl.GaussianMixture(300, 20, 1)), "p=20"),
        (lambda: wl.forecast(NET, wl.GaussianMixture(300, 200, 90)), "snr=90"),
        (lambda: wl.forecast(wl.Network("relu", 2, width=400), MIXTURE), "width=400"),
        (lambda: wl.forecast(NET, wl.Dataset(255 * X, X[:, 0])), "standardized"),
        (lambda: wl.forecast(NET, DATA, method="equivalent"), "nearly orthogonal"),
    ],
)
def test_regime_warnings(call, message):
    with pytest.warns(wl.RegimeWarning, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wl.Network("rleu", 2), "one of 'linear', 'relu'"),
        (lambda: wl.Network("relu"), "Give depth"),
        (lambda: wl.Network("relu", 10**9), "depth must be a whole number from 1 to 10,000"),
        (lambda: wl.Network(["relu"], 2), "activation lists 1"),
        (lambda: wl.Network("relu", 2, width=[4]), "width lists 1"),
        (lambda: wl.Network("relu", 2, weight_std=np.nan), "weight_std"),
        (lambda: wl.Network(np.sign, 2), "jumps .* at 0"),
        (lambda: wl.Network(np.sum, 2), "element by element"),
        (lambda: wl.Network(np.log, 2), "must be finite"),
        (lambda: wl.Network(lambda x: np.tanh(x.astype("f4")), 2), "too noisy"),
        (lambda: wl.Activation(np.tanh, np.cos).moments(), "not the derivative"),
        (lambda: wl.GaussianMixture(10.5, 3, 1), "n must"),
        (lambda: wl.GaussianMixture(10, 3, -1), "snr must"),
        (lambda: wl.Dataset(np.where(X == 0.5, np.nan, X), X), "X has nan at row 1, column 1"),
        (lambda: wl.Dataset(X, X[:5]), "y must have one entry for each of the 6"),
        (lambda: wl.Dataset(X[:, 0], X), "reshape"),
        (lambda: wl.Dataset(X, ["a", "b", np.nan] * 2), "y has nan at row 2"),
        (lambda: wl.Dataset(np.eye(30), range(30)), "task="),
        (lambda: wl.Dataset(X, [1] * 6), "single class"),
        (lambda: wl.Dataset(X, [0, 1] * 3, X, [0, 1, 2] * 2), "class 2 at row 2"),
        (lambda: wl.Dataset(X, X, X[:, :1], X), "X_test has 1 features"),
        (lambda: wl.Dataset(X * 1j, X), "real numbers"),
        (lambda: wl.Dataset(X, 1e200 * X), "would overflow"),
        (lambda: DATA.split(1.5), "test_fraction"),
        (lambda: DATA.subset(7), "from 1 to 6"),
        (lambda: wl.forecast(NET, (X, X)), "Wrap arrays"),
        (lambda: wl.forecast(NET, DATA, -1), "steps"),
        (lambda: wl.forecast(NET, DATA, [1, np.nan]), "steps"),
        (lambda: wl.forecast(NET, DATA, 10**12), "limit is 1,000,000"),
        (lambda: wl.forecast(NET, DATA, [0.5], discrete=True), "whole steps"),
        (lambda: wl.forecast(NET, DATA, lr=0), "lr"),
        (lambda: wl.forecast(NET, DATA, method="asymptotic"), "method='kernel'"),
        (lambda: wl.forecast(NET, DATA, dtype="float16"), "dtype"),
        (lambda: wl.forecast(NET, DATA, backend="tpu"), "'cpu', 'gpu', 'auto'"),
        (lambda: wl.train(NET, DATA, 3), "give it a width"),
        (
            lambda: wl.train(wl.Network("relu", 1, width=3), DATA, [np.inf]),
            "Real training needs steps",
        ),
        (lambda: wl.sweep([], [DATA]), "nets is empty"),
        (lambda: wl.MarchenkoPastur(2).ppf(1.1), "probabilities"),
        (lambda: wl.MarchenkoPastur(2).stieltjes(0), "pole"),
        (lambda: wl.config(memory="lots").__enter__(), "4GB"),
    ],
)
def test_bad_input_names_the_cause(call, message):
    with pytest.raises(wl.InputError, match=message):
        call()
