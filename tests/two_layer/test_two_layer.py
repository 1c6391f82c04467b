import numpy as np
import pytest
from oracles import reference
from scipy.optimize import minimize_scalar

import widelimit as wl
from widelimit.two_layer import _first_layer, best_ridge, best_time, risk, simulate

VALUES = reference("two_layer")


@pytest.mark.parametrize("case", VALUES["cases"])
def test_reference_risks(case):
    found = risk(
        case["model"],
        case["activation"],
        case["gamma1"],
        case["gamma2"],
        signal_var=case["r2"],
        noise_var=case["sigma2"],
        nonlinear_var=case["tau2"],
        ridge=case["ridge"],
        init_scale=case["init_scale"],
        time=case["time"] or np.inf,
    )
    expected = [case["bias"], case["variance"], case["bias"] + case["variance"]]
    np.testing.assert_allclose([found.bias, found.variance, found.total], expected, rtol=1e-10)


@pytest.mark.parametrize("case", VALUES["constants"])
def test_reference_constants(case):
    m = wl.Activation(case["activation"]).moments(case["scale"])
    found = [
        m.mean,
        m.variance,
        m.linear_variance,
        m.slope_mean**2,
        m.slope_variance,
        (case["scale"] * m.curvature_mean) ** 2,
    ]
    np.testing.assert_allclose(
        found, [case[key] for key in ("mean", "c1", "c2", "b0sq", "b1sq", "b2sq")], rtol=1e-10
    )


def test_divergences_are_infinite_and_never_nan():
    assert risk("second_layer", "relu", 0.5, 1).total == np.inf
    silent = risk("second_layer", "relu", 0.5, 1, signal_var=0, noise_var=0)
    assert (silent.bias, silent.variance) == (0, 0)
    for model, gamma1 in ("vanishing", 1), ("mirrored", 0.5), ("second_layer", 1):
        found = risk(model, "linear", gamma1, 2)
        assert (found.bias, found.variance) == (0, np.inf)
    assert risk("vanishing", "linear", 1, time=1e6).variance == pytest.approx(660, abs=0.5)


@pytest.mark.parametrize(
    "function", [lambda z: z, lambda z: 0.1 * z + 0.2 * z + 7, lambda z: np.sinh(np.arcsinh(z))]
)
def test_a_linear_callable_counts_as_linear(function):
    assert risk("second_layer", function, 0.5, 2).variance == pytest.approx(1)
    assert risk("lazy_paired", function, 1).variance == np.inf


def test_the_slightest_nonlinearity_changes_the_ridgeless_variance():
    def nearly_linear(z):
        return z + 0.001 * np.tanh(z)

    assert risk("second_layer", nearly_linear, 0.5, 2).variance == pytest.approx(2, rel=1e-3)
    assert simulate(
        "second_layer", nearly_linear, 300, 150, 600, repeats=3
    ).variance == pytest.approx(2, rel=0.06)


@pytest.mark.parametrize(
    ("model", "activation", "gammas", "options"),
    [
        ("second_layer", "linear", (2, 3), {}),
        ("second_layer", "linear", (0.5, 0.25), {}),
        ("second_layer", "relu", (0.5, 2), {}),
        ("second_layer", np.sign, (1, 0.5), {"ridge": 0.05}),
        ("second_layer", "relu", (0.5, 2), {"ridge": 0.1, "nonlinear_var": 0.5, "init_scale": 2}),
        ("vanishing", "sigmoid", (2, 1), {"noise_var": 0.25}),
        ("vanishing", "softplus", (0.5, 1), {"time": [4, 20]}),
        ("lazy_paired", "relu", (0.5, 4), {}),
        ("lazy_paired", "softplus", (0.5, 1), {"init_scale": 4, "time": [1, 4]}),
        ("lazy_iid", "softplus", (0.5, 1), {"init_scale": 4}),
        ("mirrored", "relu", (1, 1), {"noise_var": 0.25}),
    ],
)
def test_simulation_agrees(model, activation, gammas, options):
    theory = risk(model, activation, *gammas, **options)
    found = simulate(
        model,
        activation,
        320,
        *(round(320 * g) for g in gammas),
        repeats=6,
        dtype="float32",
        **options,
    )
    for name in "bias", "variance":
        expected = getattr(theory, name)
        allowed = 0.12 * expected + 3 * found.stderr[name]  # the first term is for finite size
        assert np.all(np.abs(getattr(found, name) - expected) <= allowed), name
        assert np.all(allowed < 0.4 * expected)  # so a factor of two would show


def test_independent_noise_halves_the_mirrored_variance():
    halved = simulate(
        "mirrored", "softplus", 320, 80, 100, noise="independent", noise_var=0.25, repeats=8
    )
    assert halved.variance == pytest.approx(0.125, rel=0.25)


def test_relu_teacher_acts_as_its_linear_and_nonlinear_parts():
    m = wl.Activation("relu").moments()
    shares = {
        "signal_var": m.linear_variance / m.variance,
        "nonlinear_var": m.nonlinear_variance / m.variance,
    }
    found = simulate("second_layer", "relu", 400, 200, 800, teacher="relu", ridge=0.1)
    assert found.bias == pytest.approx(
        risk("second_layer", "relu", 0.5, 2, ridge=0.1, **shares).bias, rel=0.1
    )


def test_simulated_grid_equals_its_points():
    widths, ridges = np.array([90, 20, 60, 130]), np.array([[0], [0.1], [np.inf]])
    grid = simulate("second_layer", "relu", 60, 30, widths, ridge=ridges, repeats=2)
    for i, j in np.ndindex(3, 4):
        assert grid.total[i, j] == pytest.approx(
            simulate(
                "second_layer", "relu", 60, 30, widths[j], ridge=ridges[i, 0], repeats=2
            ).total,
            rel=1e-6,
        )


def test_trajectories_show_the_two_regimes():
    small, lazy = (
        simulate(m, "softplus", 100, 50, 400, repeats=1, trajectories=True, time=20).trajectories
        for m in ("vanishing", "lazy_paired")
    )
    assert small.shape[1:] == (400, 2)
    assert small[-1, ::2].std(axis=0).max() < 0.1 * np.abs(small[-1]).max()  # they move together
    assert np.linalg.norm(lazy[-1] - lazy[0]) < 0.2 * np.linalg.norm(lazy[0])


def test_outside_the_theory_points_to_the_simulator():
    for model, activation in (
        ("vanishing", "relu"),
        ("vanishing", "cos"),
        ("mirrored", "abs"),
        ("lazy_paired", "cos"),
    ):
        with pytest.raises(wl.InputError, match="simulate"):
            risk(model, activation, 0.5)
    assert 0 < simulate("vanishing", "relu", 60, 30, 60, repeats=2, noise_var=0.25).total < 1
    for model in "vanishing", "lazy_iid":
        with pytest.raises(wl.InputError, match="does not converge within max_steps=50"):
            simulate(model, "tanh", 40, 40, 10, repeats=1, max_steps=50)


@pytest.mark.parametrize(
    ("best", "name", "model"),
    [
        (best_ridge, "ridge", "second_layer"),
        (best_time, "time", "vanishing"),
        (best_time, "time", "lazy_iid"),
    ],
)
def test_best_settings_match_scipy(best, name, model):
    gammas = np.array([0.3, 1.0])
    for gamma1, found in zip(gammas, best(model, "tanh", gammas, 1.5), strict=True):
        search = minimize_scalar(
            lambda x, g=gamma1: risk(model, "tanh", g, 1.5, **{name: np.exp(x)}).total,
            bounds=(-4, 4),
            options={"xatol": 1e-9},
        )
        assert found == pytest.approx(np.exp(search.x), rel=1e-5)
    ends = (
        best(model, "linear", 0.5, 2, noise_var=0),
        best("vanishing" if name == "time" else model, "tanh", 0.5, 2, signal_var=0),
    )
    assert ends == ((0, np.inf) if name == "ridge" else (np.inf, 0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: risk("deep", "relu", 1), "'second_layer', 'vanishing', 'lazy_paired'"),
        (lambda: risk("lazy_iid", "relu", [1, -1]), "gamma1 must hold numbers above 0"),
        (
            lambda: risk("lazy_iid", "relu", 1, noise_var=-1),
            "noise_var must hold numbers of at least 0",
        ),
        (lambda: risk("lazy_iid", "relu", np.nan), "gamma1"),
        (lambda: risk("lazy_iid", "relu", 1, ridge=1), "without a ridge"),
        (lambda: risk("second_layer", "relu", 1), "needs gamma2"),
        (lambda: risk("second_layer", "relu", 1, 2, time=1), "no training time"),
        (lambda: risk("second_layer", "relu", [1, 2], [1, 2, 3]), "do not broadcast"),
        (lambda: risk("vanishing", "tanh", 1, init_scale=1), "starts from zero"),
        (lambda: best_ridge("vanishing", "tanh", 1), "best_time"),
        (lambda: simulate("vanishing", "tanh", 10, 5, 3), "even h"),
        (lambda: simulate("mirrored", "tanh", 11, 5, 4), "even n"),
        (lambda: simulate("second_layer", "tanh", 10, 5, 4, teacher="deep"), "'linear', 'relu'"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(wl.InputError, match=message):
        call()


def test_a_long_time_does_not_change_the_plateau():
    found = wl.two_layer.simulate("vanishing", "tanh", 100, 25, 100, time=[500, np.inf], repeats=2)
    assert found.total == pytest.approx([0.519, 0.393], abs=5e-4)


@pytest.mark.parametrize("model", ["vanishing", "lazy_iid"])
def test_times_share_one_run_and_do_not_depend_on_one_another(model, monkeypatch):
    def totals(time):
        return simulate(model, "tanh", 40, 10, 60, time=time, repeats=1).total

    times = [0, 0.01, 0.51, 5, 5.01, 10, 33, 120]
    together = totals(times)
    assert together.tolist() == [totals(each) for each in times]
    monkeypatch.setattr(_first_layer, "FINE_STEP", _first_layer.FINE_STEP / 8)
    monkeypatch.setattr(_first_layer, "FINE_STEPS", _first_layer.FINE_STEPS * 8)
    assert together == pytest.approx(totals(times), rel=0.01)


def test_more_times_do_not_raise_the_limit_on_steps():
    with pytest.raises(wl.InputError, match="max_steps=40"):
        simulate("vanishing", "tanh", 20, 5, 4, time=[0, 0.1, 0.2, 4], max_steps=40)
