"""The general formula for described data, against simulation and against its special cases."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import widelimit as wl
from widelimit._descriptions.descent import Clock, DescentOptions
from widelimit._descriptions.network import lower
from widelimit._solvers.limit import newton, resolvent
from widelimit._solvers.limit.contour import Contour
from widelimit._solvers.limit.curve import limit_curve
from widelimit._solvers.limit.scores import _chance_of_all_positive

STEPS = [0, 1, 10, 100, 1000, 1e4, np.inf]
RELU = wl.Network("relu", 2, bias_std=0.3)
NETS = RELU, wl.Network("erf", 1), wl.Network("cos", 1), wl.Network("linear", 2)
CLASSES = wl.GaussianClasses(300, 2 * np.eye(3, 80), [1, 1.2, 1.4], [0.5, 0.3, 0.2])


def formula(net, data, steps=STEPS, **options):
    return wl.forecast(net, data, steps, method="asymptotic", **options)


def scores(curve):
    return np.array([curve.train_loss, curve.test_loss, curve.ensemble_loss])


@pytest.mark.parametrize(
    "name", ["three-classes", "norms", "shapes", "power-law", "random-features", "sphere"]
)
def test_the_reference_cases(name, bench_module):
    cases = bench_module("described_cases")
    net, data, options, expected = cases.reference_cases()[name]
    curve = wl.forecast(net, data, cases.REFERENCE_STEPS, **options)
    assert curve.method == "asymptotic"
    assert curve.train_loss == pytest.approx(expected["train_loss"], rel=0.06, abs=0.003)
    assert curve.test_loss == pytest.approx(expected["test_loss"], rel=0.06, abs=0.003)
    if data.classes is not None:
        assert curve.test_error == pytest.approx(expected["test_error"], abs=0.02)


@pytest.mark.parametrize(("discrete", "ridge"), [(False, 0), (True, 0.1), (True, 0)])
@pytest.mark.parametrize("net", [wl.Network("relu", 3, centered=True), wl.Network("tanh", 2)])
def test_a_large_mixture_gives_the_closed_form(net, discrete, ridge):
    mixture = wl.GaussianMixture(2 * 10**9, 10**9, 2)
    closed = wl.forecast(net, mixture, STEPS, discrete=discrete, ridge=ridge)
    descent = DescentOptions.checked(STEPS, None, discrete, "sum", ridge, False)
    general = limit_curve(lower(net), mixture, descent, None)
    for name in "max_lr", "train_loss", "test_loss", "test_error", "ensemble_error":
        assert getattr(general, name) == pytest.approx(getattr(closed, name), abs=1e-6)


@pytest.mark.parametrize("gamma2", [0.25, 0.8, 1.5, 4])
def test_a_large_readout_gives_the_two_layer_risk(gamma2):
    n, p = 2 * 10**9, 10**9
    data, risk = (
        wl.Sphere(n, p, [0, 1], 1.0),
        wl.two_layer.risk("second_layer", "relu", 0.5, gamma2),
    )
    net = wl.Network("relu", 1, width=round(gamma2 * n))
    curve = formula(net, data, [np.inf], kernel="ck", subtract_init=True)
    assert 2 * curve.test_loss[0] - 1 == pytest.approx(risk.total, rel=1e-6)
    by_width = wl.width_curve(net, data, net.width)
    assert by_width.test_loss == pytest.approx(curve.test_loss, rel=1e-6)


@pytest.mark.parametrize("discrete", [False, True])
def test_the_contour_gives_the_residuals(discrete):
    steps, x = np.array([1.0, 2, 7, 100, 1e4]), np.r_[0, np.geomspace(1e-6, 19, 50)]
    contour = Contour(Clock(steps, 0.1, 2 / 19, discrete, 0.1, 0), 1, 1e4, 1e-9)
    found = 2 * (contour.weights(steps) @ (contour.z / (x[:, None] + contour.z)).T).real
    exact = (1 - 0.1 * x) ** steps[:, None] if discrete else np.exp(-0.1 * np.outer(steps, x))
    assert found == pytest.approx(exact, abs=1e-8)


@pytest.mark.parametrize(
    ("net", "options"),
    [
        (RELU, {"ridge": 0.3}),
        (wl.Network("erf", 1, width=150), {"kernel": "ck"}),
        (wl.Network("relu", 1, width=900), {"kernel": "ck", "ridge": 0.05}),
    ],
)
def test_classes_with_the_initial_output_agree_with_simulation(net, options, bench_module):
    curve = formula(net, CLASSES, STEPS[:-1], **options)
    truth = bench_module("described_cases").simulated(net, CLASSES, curve.time, options, 10, 500)
    assert curve.train_loss == pytest.approx(truth["train_loss"][0], rel=0.08, abs=0.003)
    assert curve.test_loss == pytest.approx(truth["test_loss"][0], rel=0.06)
    assert curve.test_error == pytest.approx(truth["test_error"][0], abs=0.02)


@pytest.mark.parametrize("net", [*NETS, wl.Network("sin", 2, weight_std=2)], ids=repr)
@pytest.mark.parametrize("data", [CLASSES, wl.Sphere(400, 25, [0, 1])], ids=repr)
def test_max_lr_is_that_of_samples(net, data, monkeypatch):
    monkeypatch.setattr("widelimit._theory.validity.MOST_SATURATION", np.inf)  # a limit for losses
    tops = [np.linalg.eigvalsh(wl.ntk(net, data.sample(seed=seed).X))[-1] for seed in range(5)]
    assert formula(net, data, 0).max_lr == pytest.approx(2 / np.median(tops), rel=0.08)


def test_discrete_steps_and_a_mean_loss_agree_with_exact_kernels():
    options = {"discrete": True, "reduction": "mean", "ridge": 1e-3, "subtract_init": True}
    options["lr"] = 0.9 * formula(RELU, CLASSES, 0, **options).max_lr
    steps = [0, 1, 2, 3, 50, 2000]
    exact = [
        wl.forecast(RELU, CLASSES, steps, method="kernel", seed=i, **options) for i in range(6)
    ]
    found = formula(RELU, CLASSES, steps, **options)
    assert scores(found) == pytest.approx(np.mean(list(map(scores, exact)), axis=0), rel=0.05)


@pytest.mark.parametrize(("power", "width"), [(2, 50), (3, None)])
def test_a_linear_network_needs_no_effective_dimensions(power, width, bench_module):
    cases, options = bench_module("described_cases"), {"kernel": "ck"}
    net, data = wl.Network("linear", 1, width=width), cases.power_law(100, 200, power)
    curve = formula(net, data, STEPS[:-1], **options)
    truth = cases.simulated(net, data, curve.time, options, 40, 200)
    assert curve.test_loss == pytest.approx(truth["test_loss"][0], rel=0.06)


def test_the_error_rate_where_the_kernel_is_nearly_diagonal(bench_module):
    """The outputs are then tiny, so that any noise too many would decide the class."""
    net, options = wl.Network("abs", 2, centered=True), {"subtract_init": True}
    data = wl.GaussianClasses(120, np.zeros((3, 100)), [0.9, 1.3, 1.3])
    curve = formula(net, data, [10, 1e4], **options)
    truth = bench_module("described_cases").simulated(net, data, curve.time, options, 20, 400)
    assert curve.test_error == pytest.approx(truth["test_error"][0], abs=0.02)


@pytest.mark.parametrize("p", [100, 10_000])
def test_no_error_rate_is_below_the_bayes_error(p):
    """With so many rows the quadratic terms are learnt, and they see the linear ones' noise."""
    data = wl.GaussianClasses(round(0.19 * p * p), 2 * np.eye(2, p))
    least = formula(wl.Network("relu", 3), data, None, subtract_init=True).test_error.min()
    assert 0.0786 < least < 0.09  # Φ(−√2)


@pytest.mark.parametrize(("net", "tolerance"), [(RELU, 0.05), (wl.Network("cos", 1), 0.08)])
def test_means_away_from_the_origin_at_the_most_rows(net, tolerance, bench_module):
    data, options = wl.GaussianClasses(840, 2 * np.eye(3, 70)), {"subtract_init": True}
    curve = formula(net, data, STEPS[2:-1], **options)
    truth = bench_module("described_cases").simulated(net, data, curve.time, options, 8, 900)
    assert curve.test_loss == pytest.approx(truth["test_loss"][0], rel=tolerance)
    assert curve.test_error == pytest.approx(truth["test_error"][0], abs=0.02)


@pytest.mark.parametrize(("activation", "width"), [("linear", None), ("relu", 100)])
def test_the_loss_grows_without_bound_at_the_peak(activation, width):
    net, p = wl.Network(activation, 1, width=width), 60 if width else 100
    data = wl.GaussianRegression(100, 1, np.full(p, 0.1), 0.1)
    losses = formula(net, data, [1e12, 1e14, 1e16, np.inf], kernel="ck").test_loss
    assert losses[1:] / losses[:-1] == pytest.approx([10, 10, np.inf], rel=0.01)
    assert wl.learning_curve(net, data, [100], kernel="ck", ridge=0).test_loss == np.inf


def test_without_noise_a_linear_network_has_no_peak():
    data = wl.GaussianRegression(100, 1, np.full(100, 0.1))
    curve = wl.learning_curve(wl.Network("linear", 1), data, [100, 300], ridge=0)
    assert curve.test_loss == pytest.approx([0, 0], abs=1e-5)
    assert not wl.learning_curve(wl.Network("linear", 1), wl.Sphere(300, 9, [0, 1])).notes


@pytest.mark.parametrize(
    ("data", "count"),
    [(wl.GaussianClasses(200, 2 * np.eye(3, 100)), 3), (wl.Sphere(200, 25, [0, 1]), 1)],
)
def test_spikes_are_told_from_the_bulk(data, count):
    found = wl.spectrum(wl.Network("relu", 2, bias_std=0.5), data)
    x = np.linspace(*found.support, 50_000)
    assert len(found.spikes) == count
    assert x[found.pdf(x).argmax()] < x[5000]


def test_the_chance_of_the_right_class(rng):
    root, means = rng.normal(size=(4, 4)), np.array([1, 2, 0.5, 3])
    draws = means + rng.normal(size=(10**6, 4)) @ root.T
    found = _chance_of_all_positive(means, root @ root.T)
    assert found == pytest.approx((draws > 0).all(axis=1).mean(), abs=0.004)


@st.composite
def random_classes(draw, p=60):
    rng, count = np.random.default_rng(draw(st.integers(0, 10**6))), draw(st.integers(2, 4))
    means = rng.normal(0, draw(st.sampled_from([0, 0.05, 0.2])), (count, p))
    variances = rng.uniform(0.7, 1.3, (count, p)) * rng.uniform(0.7, 1.3, (count, 1))
    priors = rng.dirichlet([50] * count)
    return wl.GaussianClasses(draw(st.integers(200, 400)), means, variances, priors)


TRAININGS = st.fixed_dictionaries(
    {"subtract_init": st.booleans(), "kernel": st.sampled_from(["ntk", "ck"])}
)


@given(st.sampled_from(NETS), random_classes(), TRAININGS, st.integers(20, 2000))
def test_losses_are_never_negative_and_a_flow_never_rises(net, data, options, width):
    if options["kernel"] == "ck" and net.depth == 1:
        net = wl.Network(net.activation, width=width)
    curve = formula(net, data, None, **options)
    assert scores(curve).min() >= 0
    assert np.diff(curve.train_loss).max() <= 1e-6 * curve.train_loss[0]
    assert 0 <= curve.test_error.min() <= curve.test_error.max() <= 1


@settings(max_examples=10)
@given(st.sampled_from(NETS), random_classes(), TRAININGS, st.integers(0, 99))
def test_turning_the_space_and_renumbering_the_classes_change_no_loss(net, data, options, seed):
    rng = np.random.default_rng(seed)
    turn, order = np.linalg.qr(rng.normal(size=(60, 60)))[0], rng.permutation(len(data.means))
    covariances = [turn * data.covariances[a] @ turn.T for a in order]
    turned = wl.GaussianClasses(data.n, data.means[order] @ turn.T, covariances, data.priors[order])
    one, other = (formula(net, each, **options) for each in (data, turned))
    assert scores(other) == pytest.approx(scores(one), abs=1e-5)
    assert other.test_error == pytest.approx(one.test_error, abs=2e-3)


def test_covariances_that_share_no_axes(rng):
    variances, nudge = rng.uniform(0.5, 1.5, (2, 60)), 1e-6 * np.ones((60, 60))
    means, matrices = 2 * np.eye(2, 60), [np.diag(variances[0]), np.diag(variances[1]) + nudge]
    diagonal, dense = (wl.GaussianClasses(200, means, each) for each in (variances, matrices))
    assert scores(formula(RELU, dense)) == pytest.approx(scores(formula(RELU, diagonal)), abs=1e-4)


def test_merging_nearly_equal_directions_changes_little(monkeypatch, bench_module):
    net, make = wl.Network("linear", 1), bench_module("described_cases").power_law
    merged = formula(net, make(500, 4000, 1.0))
    monkeypatch.setattr("widelimit._solvers.limit.geometry.MANY_DIRECTIONS", 10**6)
    assert scores(merged) == pytest.approx(scores(formula(net, make(500, 4000, 1.0))), abs=1e-4)


def test_a_fixed_point_that_fails_is_an_error(monkeypatch):
    monkeypatch.setattr(resolvent, "compiled", lambda function: function)
    monkeypatch.setattr(newton, "MOST_ITERATIONS", 1)
    with pytest.raises(wl.InputError, match="fixed point does not converge"):
        formula(RELU, wl.Sphere(100, 30, [0, 1]))


def test_a_rate_above_max_lr_is_refused():
    lr = 1.01 * formula(RELU, CLASSES, 0).max_lr
    with pytest.raises(wl.DivergenceError, match="max_lr") as caught:
        formula(RELU, CLASSES, 5, lr=lr, discrete=True)
    assert caught.value.argument == "lr"


def test_dense_covariances_past_the_budget_are_refused_before_any_work(rng, monkeypatch):
    roots = rng.normal(size=(2, 300, 1200)) / 1200**0.5
    data = wl.GaussianClasses(200, np.eye(2, 300), roots @ roots.swapaxes(1, 2))
    monkeypatch.setattr("widelimit._solvers.limit.curve.gaussian_features", None)
    with wl.config(memory=150e6):
        with pytest.raises(wl.MemoryBudgetError, match="diagonal covariances"):
            formula(RELU, data)
        assert wl.forecast(RELU, data, [0, 10], subtract_init=True).method == "kernel"


@pytest.mark.parametrize(
    ("net", "data"),
    [
        (RELU, wl.GaussianClasses(900, 4 * np.eye(3, 200))),
        (RELU, wl.Sphere(900, 25, [0, 1])),
        (wl.Network("linear", 1), wl.GaussianRegression(900, np.linspace(1, 3, 300), np.ones(300))),
    ],
    ids=repr,
)
@pytest.mark.parametrize("kernel", ["ntk", "ck"])
def test_the_spectrum_is_that_of_a_sample(net, data, kernel):
    found = wl.spectrum(net, data, kernel=kernel)
    exact = np.linalg.eigvalsh(getattr(wl, kernel)(net, data.sample(seed=0).X))[::-1]
    spikes = list(found.spikes.values())
    assert spikes == pytest.approx(exact[: len(spikes)], rel=0.1)
    assert found.support[1] == pytest.approx(exact[len(spikes)], rel=0.1)
    assert found.max_lr == pytest.approx(2 / exact[0], rel=0.05)
    x = np.geomspace(found.support[0], found.support[1], 20_000)
    below = sum(found.atoms.values()) + np.cumsum(found.pdf(x) * np.gradient(x))
    assert below[-1] + len(spikes) / data.n == pytest.approx(1, abs=0.005)
    for share in 0.7, 0.85, 0.95:
        assert np.interp(share, below, x) == pytest.approx(np.quantile(exact, share), rel=0.1)
    assert found.plot().get_xlabel() == f"eigenvalue of the {kernel.upper()}"
