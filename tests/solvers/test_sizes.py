"""Curves by width and by rows, against real fits, separate solves and the second paper."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import traced_peak
from oracles import assert_near, random_data
from sklearn.datasets import load_digits

import widelimit as wl
from widelimit._solvers.sizes.outlook import fit_spectrum

NET = wl.Network("relu", 1, weight_std=2**0.5, bias_std=0.3)
REFERENCE = json.loads((Path(__file__).parents[1] / "data/by_width.json").read_text())


@pytest.mark.parametrize("name", ["digits 0.001", "digits 0.1"])
def test_widths_against_the_reference_fits(name):
    (X, y), case = load_digits(return_X_y=True), REFERENCE[name]
    X, test = X / 8 - 0.6, np.arange(len(X)) % 4 == 3
    data = wl.Dataset(X[~test][:500], y[~test][:500], X[test], y[test])
    found = wl.width_curve(NET, data, case["widths"], ridge=case["ridge"])
    np.testing.assert_allclose(found.test_loss, case["test_loss"], rtol=0.1)


def real_outputs(data, width, ridge, rng):
    """On the test rows, from a readout on random ReLU units, with no biases."""
    weights = rng.standard_normal((data.p, width)) / np.sqrt(data.p)
    train, test = (np.maximum(X @ weights, 0) / np.sqrt(width) for X in (data.X, data.X_test))
    if ridge:
        return test @ np.linalg.solve(train.T @ train + ridge * np.eye(width), train.T @ data.y)
    return test @ np.linalg.pinv(train, 1e-10) @ data.y


@pytest.mark.parametrize(("ridge", "classes"), [(0, 2), (0, 4), (0.02, 4), (0.02, 0)])
def test_bias_variance_and_error_rate_against_simulation(ridge, classes, rng):
    data = random_data(rng, n=120, m=300, p=30, classes=classes)
    rows = np.r_[0:120, 0:20]  # repeats, which lower the rank
    data = wl.Dataset(
        data.X[rows], data.decode(data.y)[rows], data.X_test, data.decode(data.y_test)
    )
    found = wl.width_curve(wl.Network("relu", 1), data, [40, 80, 180, 400], ridge=ridge)
    assert found.peak_width == 120 or ridge
    for place, width in enumerate(found.widths):
        outputs = np.array([real_outputs(data, width, ridge, rng) for _ in range(100)])
        variance = outputs.var(axis=0, ddof=1).sum() / 600
        bias = np.square(outputs.mean(axis=0) - data.y_test).sum() / 600 - variance / 100
        assert (found.bias[place], found.variance[place]) == pytest.approx(
            (bias, variance), rel=0.1
        )
        if classes:
            error = np.mean([data.decode(each) != data.decode(data.y_test) for each in outputs])
            assert found.test_error[place] == pytest.approx(error, rel=0.1)


@pytest.mark.filterwarnings("ignore::widelimit.RegimeWarning")
@pytest.mark.parametrize("ridge", [0, 0.1])
def test_on_gaussian_inputs_it_tends_to_the_second_papers_risk(ridge, rng):
    ratios, noise, gaps = np.array([0.3, 0.7, 1.5, 4]), 0.25, []
    for n, repeats in (60, 16), (600, 4):
        totals = []
        for _ in range(repeats):
            X, beta = rng.standard_normal((n + 1000, n // 2)), rng.standard_normal(n // 2)
            y = X @ beta / np.linalg.norm(beta)
            data = wl.Dataset(X[:n], y[:n] + noise**0.5 * rng.standard_normal(n), X[n:], y[n:])
            # Its features are divided by √h, and its loss is a sum, where the paper's is a mean.
            curves = (
                wl.width_curve(wl.Network("tanh", 1), data, [round(g * n)], ridge=ridge / g)
                for g in ratios
            )
            totals.append([2 * each.test_loss[0] for each in curves])
        risk = wl.two_layer.risk("second_layer", "tanh", 0.5, ratios, noise_var=noise, ridge=ridge)
        gaps.append(np.abs(np.mean(totals, axis=0) / risk.total - 1).max())
    assert gaps[1] < min(gaps[0], 0.08)


def test_the_landmarks_of_a_curve_by_width(digits):
    data = digits.subset(200)
    found = wl.width_curve(NET, data)
    limit = wl.forecast(NET, data, [np.inf], kernel="ck", subtract_init=True)
    assert (found.limit_loss, found.limit_error) == pytest.approx(
        (limit.test_loss[0], limit.test_error[0])
    )
    assert np.isfinite(found.test_loss).all()
    widths = [200, round(0.85 * found.enough_width), found.enough_width]
    peak, short, enough = wl.width_curve(NET, data, widths).test_loss
    assert (found.peak_width, peak) == (200, np.inf)
    assert enough <= 1.05 * found.limit_loss < short
    assert f"{found.enough_width:,} comes within 5%" in repr(found)
    assert "peak at 200" in found.plot().get_legend_handles_labels()[1]
    assert wl.width_curve(NET, data, ridge="auto").limit_loss < found.limit_loss
    assert wl.width_curve(NET, data, ridge=1).peak_width is None


def test_a_kernel_of_low_rank_gives_no_nan(rng):
    data = random_data(rng, n=60, p=4)
    found = wl.width_curve(wl.Network("linear", 1, bias_std=1), data, [1, 4, 5, 6, 100])
    exact = np.c_[data.X_test, np.ones(12)] @ np.linalg.pinv(np.c_[data.X, np.ones(60)]) @ data.y
    assert_near(found.test_loss[2:], np.full(3, np.square(exact - data.y_test).sum() / 24), 1e-7)


def test_past_the_budget_the_refusal_says_how_many_rows_fit(rng):
    data = random_data(rng, n=1500, m=900, classes=3)
    with wl.config(memory="20MB"):
        with pytest.raises(wl.MemoryBudgetError, match="at most") as caught:
            wl.width_curve(NET, data)
        some = data.subset(int(re.search(r"at most (\d+)", str(caught.value))[1]))
        wl.width_curve(NET, data.subset(50))  # which loads the code that it needs
        found, peak = traced_peak(lambda: wl.width_curve(NET, some))
    assert some.n > 300
    assert peak < 20e6
    assert_near(found.test_loss, wl.width_curve(NET, some).test_loss, 1e-9)


def separate_fit(data, rows, **options):
    labels = data.decode(data.y)[rows], data.decode(data.y_test)
    some = wl.Dataset(data.X[rows], labels[0], data.X_test, labels[1], task=data.task)
    curve = wl.forecast(NET, some, [np.inf], subtract_init=True, solver="dense", **options)
    return curve.test_loss[0], 0 if curve.test_error is None else curve.test_error[0]


@pytest.mark.parametrize(
    ("classes", "kernel", "ridge"), [(0, "ntk", 0), (2, "ck", 0.1), (3, "ntk", 1)]
)
def test_rows_against_separate_fits(classes, kernel, ridge, monkeypatch, rng):
    monkeypatch.setattr("widelimit._solvers.sizes.rows.MOST_ROWS", 17)
    data, sizes = random_data(rng, n=90, m=40, classes=classes), [90, 31, 60]
    orders, options = [rng.permutation(90) for _ in range(2)], {"kernel": kernel, "ridge": ridge}
    found = wl.learning_curve(NET, data, sizes, orders=orders, **options)
    fits = [[separate_fit(data, order[:n], **options) for n in sizes] for order in orders]
    loss, error = np.mean(fits, axis=0).T
    np.testing.assert_allclose(found.test_loss, loss, rtol=1e-8)
    assert classes == 0 or found.test_error == pytest.approx(error)
    assert (found.error_bar["test_loss"] > 0).tolist() == [False, True, True]
    assert not found.extrapolated.any()


def test_past_the_budget_a_few_sizes_use_the_tiled_solver(rng):
    data, options = random_data(rng, n=1600, m=100, classes=3), {"ridge": 0.5, "orders": 2}
    wl.learning_curve(NET, data.subset(50), **options)  # which loads the code that it needs
    with wl.config(memory="12MB"):
        found, peak = traced_peak(lambda: wl.learning_curve(NET, data, **options))
    dense = wl.learning_curve(NET, data, found.rows, **options)
    assert peak < 12e6
    assert 1131 not in found.rows
    assert_near(found.test_loss[~found.extrapolated], dense.test_loss[~found.extrapolated], 1e-4)
    assert found.test_loss[-1] == pytest.approx(dense.test_loss[-1], rel=0.05)


def test_a_forecast_holds_what_more_rows_give(rng):
    inside, more = [], random_data(rng, n=1600, m=1000, p=20, classes=5)
    for seed in range(5):
        curve = wl.learning_curve(NET, more.subset(100, seed), [400, 1600])
        truth = wl.learning_curve(NET, more, curve.rows, ridge=curve.ridge, orders=1)
        assert curve.extrapolated.all()
        assert curve.test_loss == pytest.approx(truth.test_loss, rel=0.35)
        for name, bar in curve.error_bar.items():
            inside += list(np.abs(getattr(curve, name) - getattr(truth, name)) <= bar)
    assert np.mean(inside) >= 0.9


def forecast_and_truth(X, y, n, rows):
    """The last 500 rows are for testing."""
    some, more = (wl.Dataset(X[:count], y[:count], X[-500:], y[-500:]) for count in (n, rows))
    curve = wl.learning_curve(NET, some, [n, rows])
    return curve, wl.learning_curve(NET, more, [rows], ridge=curve.ridge, orders=1).test_loss[0]


@pytest.mark.parametrize(("second", "noise"), [(0.5, 0.02), (0, 0.52)])
def test_on_a_sphere_it_tells_a_second_degree_from_noise(second, noise, rng):
    X = rng.standard_normal((2900, 25))
    X *= 5 / np.linalg.norm(X, axis=1, keepdims=True)
    zonal = (X[:, 0] ** 2 - 1) / (2 * 24 / 27) ** 0.5
    y = 0.7 * X[:, 0] + second**0.5 * zonal + noise**0.5 * rng.standard_normal(len(X))
    curve, truth = forecast_and_truth(X, y, 150, 2400)
    (now, later), bar = curve.test_loss, curve.error_bar["test_loss"][1]
    assert abs(later - truth) <= bar < now / 2
    assert later < now / 3 if second else later > now * 2 / 3


def test_it_foresees_the_floor_of_noise_under_a_steep_fall(rng):
    X = rng.standard_normal((2100, 20))
    curve, truth = forecast_and_truth(X, X[:, 0] + 0.4 * rng.standard_normal(2100), 100, 1600)
    assert curve.test_loss[1] == pytest.approx(truth, rel=0.25)


def test_the_spectrum_is_found_beyond_the_samples_rank(rng):
    """300 rows, of 20 large modes and 1,500 small ones that share the trace equally."""
    modes = np.repeat([0.5 / 20, 0.5 / 1500], [20, 1500])
    features = rng.standard_normal((300, len(modes))) * modes**0.5
    grid, traces = fit_spectrum(np.linalg.eigvalsh(features @ features.T))
    for kappa in np.geomspace(1e-4, 1e-1, 7):
        learnt = (modes / (modes + kappa)).sum()
        assert (traces / (grid + kappa)).sum() == pytest.approx(learnt, rel=0.1)


def test_a_forecast_follows_the_targets_unit(rng):
    data = random_data(rng, n=80, m=60, p=20)
    scaled = wl.Dataset(data.X, 1e4 * data.y, data.X_test, 1e4 * data.y_test)
    found, expected = (wl.learning_curve(NET, each, [320]) for each in (scaled, data))
    assert found.test_loss == pytest.approx(1e8 * expected.test_loss, rel=1e-6)


@pytest.mark.filterwarnings("ignore::widelimit.RegimeWarning")
@pytest.mark.parametrize("kind", ["zero targets", "a zero row", "few distinct rows", "low rank"])
def test_rows_that_say_little_still_give_a_forecast(kind, rng):
    X, net = rng.standard_normal((120, 4)), wl.Network("relu", 1)
    if kind == "a zero row":
        X[0] = 0
    elif kind == "few distinct rows":
        X = X[np.arange(120) % 5]
    elif kind == "low rank":
        net = wl.Network("linear", 1)
    y = (X[:, 0] + rng.standard_normal(120)) * (kind != "zero targets")
    data = wl.Dataset(X[:80], y[:80], X[80:], y[80:], task="regression")
    curve = wl.learning_curve(net, data, [80, 1280], ridge=0.1)
    (now, later), bar = curve.test_loss, curve.error_bar["test_loss"][1]
    assert now / 2 <= later <= 1.1 * now
    assert 0 <= bar <= now


def test_it_says_what_doubling_buys_and_when_the_curve_is_flat(digits, rng):
    data = digits.subset(300)
    found = wl.learning_curve(NET, data, [300, 600])
    assert found.doubling_gain == pytest.approx(1 - found.test_loss[1] / found.test_loss[0])
    assert found.flattened is False
    assert re.search(r"to 600 rows, would lower the test loss by \d+% ± \d+%", repr(found))
    assert {"measured", "forecast"} <= set(found.plot().get_legend_handles_labels()[1])
    X = rng.standard_normal((1400, 2))
    noisy = wl.Dataset(X, X[:, 0] + rng.standard_normal(1400)).split(0.4)
    assert "has flattened" in repr(wl.learning_curve(NET, noisy))


@pytest.mark.parametrize("function", [wl.width_curve, wl.learning_curve])
def test_results_are_immutable_and_can_be_stored_and_shown(function, rng):
    found = function(wl.MLP("gelu", 2, width=4096), random_data(rng, n=50, classes=3))
    stored = pickle.loads(pickle.dumps(found))
    assert json.loads(json.dumps(stored.to_dict(), allow_nan=False)) == found.to_dict()
    assert stored.to_frame()["test_error"].tolist() == found.test_error.tolist()
    assert stored.plot(metric="error").get_ylabel() == "test error"
    with pytest.raises(ValueError, match="read-only"):
        stored.test_loss[0] = 0


@pytest.mark.parametrize("function", [wl.width_curve, wl.learning_curve])
def test_refusals_that_both_share(function, rng):
    data = random_data(rng, n=60)
    for given, options, message in (
        ((data.subset(49),), {}, "fewer than 50"),
        ((data.without_test_rows(),), {}, "no test labels"),
        ((data.X,), {}, "must be a Dataset"),
        ((data, [10, 0]), {}, "whole number of at least 1"),
        ((data,), {"ridge": -1}, "unless 'auto'"),
    ):
        with pytest.raises(wl.InputError, match=message):
            function(NET, *given, **options)


def test_refusals_by_rows(rng):
    data = random_data(rng, n=60)
    repeated = wl.Dataset(np.r_[data.X, data.X], np.r_[data.y, data.y], data.X_test, data.y_test)
    for given, options, message in (
        ((data, [961]), {}, "at most 960"),
        ((data,), {"orders": [[0] * 60]}, "permutations"),
        ((repeated,), {"ridge": 0}, "ridge='auto'"),
    ):
        with pytest.raises(wl.InputError, match=message):
            wl.learning_curve(NET, *given, **options)
    assert wl.learning_curve(NET, repeated).ridge > 0


def test_the_command_gives_both_curves(run):
    options = "--rows 30 120 480 --widths 10,1000 --ridge 0.01 --depth 1 --seed 2"
    found = json.loads(run(f"scaling IRIS {options} --json --csv c.csv --plot p.png").out)
    data = wl.Dataset.from_file("$x_$.csv").split(0.2, 2).standardized()
    net = wl.Network("relu", 1, weight_std=1.4, bias_std=0.5)
    by_rows = wl.learning_curve(net, data, [30, 120, 480], ridge=0.01, seed=2)
    assert found["learning_curve"] == by_rows.to_dict()
    by_width = wl.width_curve(net, data, [10, 1000], ridge=0.01)
    assert found["width_curve"] == by_width.to_dict() | {"n": 120}
    assert len(Path("c.csv").read_text().splitlines()) == 1 + 3 + 2
    text = " ".join(run("scaling IRIS --ridge auto").out.split())
    assert "Doubling the data, to 240 rows" in text
    assert "within 5% of infinite width" in text
    assert "at most 1,920" in run("scaling IRIS --rows 5000", status=2).err


@pytest.mark.parametrize(("depth", "widths"), [(1, [15, 150]), (4, [400, 900])])
def test_the_readouts_bias_and_idle_units_are_allowed_for(depth, widths, rng):
    """Without those two corrections, the first case is 30% too high, and the second too low."""
    scales = {"weight_std": 2**0.5, "bias_std": 0.5}
    data = random_data(rng, n=150, m=200, p=20, outputs=1)
    data = wl.Dataset(data.X, data.y + 2, data.X_test, data.y_test + 2)
    found = wl.width_curve(wl.Network("relu", depth, **scales), data, widths, ridge=0.003)
    rows = np.r_[data.X, data.X_test]
    factor = np.c_[rows * (2 / 20) ** 0.5, np.full(350, 0.5)]  # of the pre-activations' covariance
    if depth > 1:
        factor = np.linalg.cholesky(wl.ck(wl.Network("relu", depth - 1, **scales), rows))
    for width, expected in zip(widths, found.test_loss, strict=True):
        losses = []
        for _ in range(100):
            units = np.maximum(factor @ rng.standard_normal((factor.shape[1], width)), 0)
            gram = units @ units[:150].T * 2 / width + 0.25
            outputs = gram[150:] @ np.linalg.solve(gram[:150] + 0.003 * np.eye(150), data.y)
            losses.append(np.square(outputs - data.y_test).mean() / 2)
        assert expected == pytest.approx(np.mean(losses), rel=0.1)
    assert ("nearly idle" in repr(found)) == (depth > 1)


def test_it_claims_no_more_than_the_rows_support(rng):
    X = np.tile(rng.standard_normal((30, 3)), (4, 1))
    memorised = wl.Dataset(X, X[:, 0] ** 2, X[:30], X[:30, 0] ** 2)
    assert wl.width_curve(NET, memorised).best_width == np.inf
    assert wl.learning_curve(NET, memorised).doubling_error_bar < 1.1
    noise = wl.Dataset(rng.standard_normal((60, 2)), rng.standard_normal(60)).split(0.1)
    assert not wl.learning_curve(NET, noise).flattened
    with wl.config(memory="100kB"), pytest.raises(wl.MemoryBudgetError, match="Not even 50"):
        wl.width_curve(NET, noise)
