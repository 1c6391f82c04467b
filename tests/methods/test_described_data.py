"""Described data in every call, and the choice between the formula and samples."""

import numpy as np
import pytest

import widelimit as wl

RELU, VERY_WIDE = wl.Network("relu", 2, bias_std=0.3), 10**9
CUBIC = wl.Network(lambda x: 0.8 * x + 0.245 * (x**3 - 3 * x), 2)
SPHERE = wl.Sphere(200, 25, [0, 0.6, 0.4], 0.1)
CLASSES = wl.GaussianClasses(150, 2 * np.eye(3, 60))
REGRESSION = wl.GaussianRegression(120, np.linspace(0.5, 1.5, 60), np.full(60, 0.1), 0.1)
FEW_FEATURES = wl.GaussianMixture(100, 5, 2)
BEYOND = [
    (RELU, FEW_FEATURES, "ntk", "effective dimensions, and it needs 40"),
    (RELU, wl.Sphere(100, 5, [0, 1]), "ntk", "and it needs 20"),
    (RELU, wl.GaussianMixture(600, 45, 1), "ntk", "600 rows"),
    (RELU, wl.GaussianClasses(100, np.eye(2, 90), 1, [0.95, 0.05]), "ntk", "a class has 5 rows"),
    (CUBIC, wl.GaussianMixture(60, 100, 2), "ntk", "steeply"),
    (wl.Network("sin", 1, weight_std=1.8), wl.GaussianMixture(200, 200, 13), "ntk", "far apart"),
    (wl.Network("relu", 3, width=[VERY_WIDE, VERY_WIDE, 40]), REGRESSION, "ck", "activity"),
]


@pytest.mark.parametrize(("net", "data", "kernel", "reason"), BEYOND, ids=[c[-1] for c in BEYOND])
def test_beyond_its_limits_the_formula_is_refused_and_auto_samples(net, data, kernel, reason):
    options = {"kernel": kernel, "subtract_init": True, "discrete": True}
    with pytest.raises(wl.InputError, match=reason):
        wl.forecast(net, data, [0, 30], method="asymptotic", **options)
    curve = wl.forecast(net, data, [0, 30], **options)
    assert curve.method == "kernel"
    assert curve.lr == pytest.approx(curve.max_lr / 2)
    assert 0 < curve.stderr["test_loss"][1] < curve.error_bar["test_loss"][1]


@pytest.mark.parametrize(("net", "data", "kernel", "reason"), [BEYOND[0], BEYOND[-1]])
def test_sampled_curves_hold_the_truth_in_their_bars(net, data, kernel, reason, bench_module):
    options = {"kernel": kernel, "subtract_init": True}
    curve = wl.forecast(net, data, [3, 30, 300], **options)
    truth = bench_module("described_cases").simulated(net, data, curve.time, options, 150, 200)
    for name in "train_loss", "test_loss":
        mean, error = truth[name]
        assert (np.abs(getattr(curve, name) - mean) < curve.error_bar[name] + 3 * error).all()


@pytest.mark.parametrize("net", [wl.Network("erf", 1, weight_std=2), wl.Network("sin", 2)], ids=str)
def test_a_saturating_network_cannot_fit_all_of_a_linear_teacher(net, bench_module):
    data = wl.GaussianRegression(300, np.ones(50), np.full(50, 50**-0.5))
    options = {"kernel": "ntk", "subtract_init": True}
    curve = wl.forecast(net, data, [0, 1e5], method="asymptotic", **options)
    truth = bench_module("described_cases").simulated(net, data, curve.time, options, 20, 500)
    assert curve.test_loss == pytest.approx(truth["test_loss"][0], rel=0.1)


def test_a_sweep_does_not_take_the_closed_form_where_it_saturates():
    net, mixture = wl.Network("sin", 1, weight_std=1.8), wl.GaussianMixture(60, 200, 13)
    alone = wl.forecast(net, mixture, [50], subtract_init=True)
    grid = wl.sweep([net], [mixture], [50], subtract_init=True)
    assert alone.method == "kernel"
    assert grid.test_loss.ravel() == pytest.approx(alone.test_loss)


def test_the_initial_output_fades_rightly_along_the_means_of_few_features(bench_module):
    net, data = wl.Network("linear", 1, weight_std=2), wl.GaussianClasses(600, 2 * np.eye(3, 8))
    curve = wl.forecast(net, data, [0.3, 1, 3, 10], method="asymptotic")
    options = {"kernel": "ntk", "subtract_init": False, "ridge": 0}
    truth = bench_module("described_cases").simulated(net, data, curve.time, options, 30, 300)
    assert curve.train_loss == pytest.approx(truth["train_loss"][0], rel=0.04)


def test_samples_follow_the_seed():
    first, again, other = (
        wl.forecast(RELU, FEW_FEATURES, [9], subtract_init=True, seed=seed).test_loss
        for seed in (1, 1, 2)
    )
    assert first == again != other


def test_samples_warn_only_once():
    with pytest.warns(wl.RegimeWarning, match="would diverge") as caught:
        wl.forecast(RELU, FEW_FEATURES, [1], lr=100, subtract_init=True)
    assert len(caught) == 1


def test_very_many_rows_are_not_sampled_unasked():
    huge = wl.GaussianMixture(10**7, 50, 2)
    for call in wl.forecast, wl.learning_curve, wl.width_curve, wl.spectrum:
        with pytest.raises(wl.InputError, match="only up to 50,000 rows"):
            call(RELU, huge)


def test_a_mixture_beyond_its_closed_form_takes_the_general_formula():
    net, mixture = wl.Network("cos", 2), wl.GaussianMixture(500, 50, 2)
    curve = wl.forecast(net, mixture, [1e6], subtract_init=True)
    same = wl.GaussianClasses(500, 2**0.5 * np.outer([-1, 1], np.eye(50)[0]))
    assert curve.test_loss == pytest.approx(
        wl.forecast(net, same, [1e6], subtract_init=True).test_loss, rel=1e-6
    )


def test_the_linearised_formula_is_refused_beyond_the_closed_form():
    net = wl.Network("relu", 2, width=500, centered=True)
    with pytest.raises(wl.InputError, match=r"snr ≤ 0.07·p.*scale_model"):
        wl.forecast(net, wl.GaussianMixture(200, 200, 15), method="linearized")


@pytest.mark.parametrize("data", [wl.GaussianMixture(600, 300, 2), CLASSES], ids=repr)
def test_the_readout_of_an_activation_that_jumps(data):
    net, steps = wl.Network(np.sign, 2), [0, 3, 30, 1000]
    curve = wl.forecast(net, data, steps, kernel="ck")
    options = {"kernel": "ck", "method": "kernel", "lr": curve.lr}
    exact = [wl.forecast(net, data, steps, seed=seed, **options).test_loss for seed in range(3)]
    assert curve.method == "asymptotic"
    assert curve.test_loss == pytest.approx(np.mean(exact, axis=0), rel=0.05)


def test_a_sweep_mixes_the_formula_and_samples():
    data, options = [SPHERE, CLASSES, FEW_FEATURES], {"steps": [0, 10], "subtract_init": True}
    grid = wl.sweep(RELU, data, **options)
    assert grid.method == "asymptotic, kernel"
    for place, each in enumerate(data):
        assert (grid[0, place].test_loss == wl.forecast(RELU, each, **options).test_loss).all()


@pytest.mark.parametrize("data", [SPHERE, CLASSES, REGRESSION], ids=repr)
def test_real_training_follows_the_formula(data):
    curve = wl.forecast(wl.Network("erf", 1), data, [0, 5, 40], discrete=True)
    real = wl.train(wl.Network("erf", 1, width=4096), data, [0, 5, 40], repeats=12)
    assert real.lr == curve.lr
    for name in "train_loss", "test_loss":
        gaps = np.abs(getattr(real, name) - getattr(curve, name))
        assert (gaps < np.maximum(0.06 * getattr(curve, name), 0.003) + 3 * real.stderr[name]).all()


@pytest.mark.parametrize("data", [SPHERE, CLASSES, REGRESSION], ids=repr)
def test_the_sampled_calls_take_described_data(data):
    rows, steps = data.sample(data.n, seed=0), [0, 20]
    sampled = wl.forecast(RELU, data, steps, method="kernel")
    assert (sampled.test_loss == wl.forecast(RELU, rows, steps).test_loss).all()
    assert (
        wl.predict(RELU, data, rows.X_test) == wl.predict(RELU, rows, rows.X_test, np.inf)
    ).all()
    recipe = wl.Recipe("adam", lr=0.01, epochs=5)
    trained = wl.train(wl.MLP("relu", 1, width=32), data, recipe=recipe)
    assert trained.train_loss[-1] < trained.train_loss[0]
    metric = "test_loss" if data.classes is None else "test_error"
    assert wl.assess(wl.forecast(RELU, data), data).metric == metric


def test_only_earlier_layers_are_warned_of_when_the_readout_trains_alone():
    with pytest.warns(wl.RegimeWarning, match="before the last"):
        narrow = wl.forecast(wl.Network("erf", 2, width=50), SPHERE, [99], kernel="ck")
    wide = wl.forecast(wl.Network("erf", 2, width=[VERY_WIDE, 50]), SPHERE, [99], kernel="ck")
    assert narrow.test_loss == wide.test_loss


def ridge_losses(net, data, rows, ridge, kernel=wl.ntk):
    """The mean test loss of plain solves on a few samples."""
    found = []
    for seed in range(8):
        own = data.sample(1000, seed)
        X, y = own.X[:rows], own.y[:rows]
        outputs = kernel(net, own.X_test, X) @ np.linalg.solve(
            kernel(net, X) + ridge * np.eye(rows), y
        )
        found.append(np.square(outputs - own.y_test).sum() / 2000)
    return np.mean(found)


@pytest.mark.parametrize(
    ("data", "method"),
    [
        (wl.Sphere(800, 25, [0, 0.6, 0.4], 0.1), "asymptotic"),
        (wl.GaussianMixture(800, 50, 2), "asymptotic, kernel"),
        (wl.GaussianMixture(800, 5, 2), "kernel"),
    ],
    ids=repr,
)
def test_the_learning_curve_agrees_with_plain_solves(data, method):
    curve = wl.learning_curve(RELU, data, [800, 200], ridge=0.1)
    assert curve.method == method
    assert not curve.extrapolated.any()
    assert curve.error_bar["test_loss"].any() == ("kernel" in method)
    plain = [ridge_losses(RELU, data, rows, 0.1) for rows in (800, 200)]
    assert curve.test_loss == pytest.approx(plain, rel=0.08)


def test_the_chosen_ridge_is_the_best():
    best = wl.learning_curve(RELU, REGRESSION, [120])
    for factor in 0.5, 2:
        other = wl.learning_curve(RELU, REGRESSION, [120], ridge=factor * best.ridge + 0.01)
        assert other.test_loss > best.test_loss


def test_the_sphere_learns_one_degree_after_another():
    p, powers = 2000, [0, 0.5, 0.3, 0.2]
    rows = [45 * p, 45 * p * p // 2]  # between the numbers of harmonics of two degrees
    curve = wl.learning_curve(RELU, wl.Sphere(10**12, p, powers), [50, *rows, 10**12])
    assert 2 * curve.test_loss == pytest.approx([1, 0.5, 0.2, 0], abs=0.03)


def test_double_descent_in_rows_and_width():
    net = wl.Network("erf", 1, width=100)
    by_rows = wl.learning_curve(net, SPHERE, [50, 99, 100, 200], kernel="ck", ridge=0)
    assert by_rows.test_loss.argsort().tolist() == [3, 0, 1, 2]
    by_width = wl.width_curve(net, SPHERE, [100, 200, 400])
    assert (by_width.method, by_width.peak_width) == ("asymptotic", 200)
    assert by_width.test_loss[:2] == pytest.approx([by_rows.test_loss[3], np.inf])


@pytest.mark.parametrize(("data", "method"), [(CLASSES, "asymptotic"), (FEW_FEATURES, "kernel")])
def test_the_width_curve_agrees_with_real_readouts(data, method, bench_module):
    curve = wl.width_curve(wl.Network("relu", 1), data, [10, 40, 600], ridge=0.1)
    assert curve.method == method
    assert curve.test_loss == pytest.approx(curve.bias + curve.variance)
    options = {"kernel": "ck", "subtract_init": True, "ridge": 0.1}
    for place, width in enumerate(curve.widths):
        net = wl.Network("relu", 1, width=width)
        truth = bench_module("described_cases").simulated(net, data, [1e9], options, 40, 300)
        assert curve.test_loss[place] == pytest.approx(truth["test_loss"][0][0], rel=0.1)
        assert curve.test_error[place] == pytest.approx(truth["test_error"][0][0], abs=0.03)


def test_orders_are_refused_for_described_data():
    with pytest.raises(wl.InputError, match="orders is for a Dataset"):
        wl.learning_curve(RELU, SPHERE, orders=2)


def test_beyond_the_formula_the_spectrum_is_a_samples():
    found = wl.spectrum(RELU, FEW_FEATURES, seed=3)
    exact = np.linalg.eigvalsh(wl.ntk(RELU, FEW_FEATURES.sample(seed=3).X))
    assert found.eigenvalues == pytest.approx(exact[::-1])


def test_assess_refuses_other_data_than_the_description():
    curve = wl.forecast(RELU, CLASSES)
    for other in SPHERE, FEW_FEATURES.sample(50), wl.GaussianClasses(150, np.eye(3, 60)):
        with pytest.raises(wl.InputError, match="other targets"):
            wl.assess(curve, other)


@pytest.mark.parametrize("call", [wl.forecast, wl.learning_curve, wl.width_curve, wl.spectrum])
def test_features_far_from_unit_scale_are_warned_of_at_the_callers_line(call):
    with pytest.warns(wl.RegimeWarning, match="mean square of 1e") as caught:
        call(wl.Network("relu", 1), wl.GaussianRegression(100, 1e4, np.ones(60)))
    assert caught[0].filename == __file__


def test_a_rare_class_leaves_the_learning_curve_its_range():
    curve = wl.learning_curve(RELU, wl.GaussianClasses(200, np.eye(2, 60), 1, [0.9, 0.1]))
    assert (curve.rows[0], curve.rows[-1], curve.method) == (13, 200, "asymptotic, kernel")
