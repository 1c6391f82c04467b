import numpy as np
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st
from oracles import FUNCTIONS, assert_near

import widelimit as wl
from widelimit.two_layer import risk

pytestmark = [
    pytest.mark.filterwarnings("ignore::widelimit.RegimeWarning"),
    pytest.mark.usefixtures("closed_form_anywhere"),
]


def spread(low, high):
    """Evenly in the logarithm, and often exactly 1, where the hard cases are."""
    return st.just(1.0) | st.floats(np.log(low), np.log(high)).map(lambda x: float(np.exp(x)))


def networks(names=tuple(FUNCTIONS), depth=4):
    layers = st.lists(st.sampled_from(names), min_size=1, max_size=depth)
    return st.builds(
        wl.Network,
        layers,
        weight_std=st.floats(0.7, 1.8),
        bias_std=st.just(0.0) | st.floats(0.05, 1),
        centered=st.booleans(),
    )


ratios, snrs, seeds = spread(1e-4, 1e4), st.just(0.0) | spread(1e-3, 1e3), st.integers(0, 2**32)
measures = st.builds(wl.MarchenkoPastur, ratios) | st.builds(wl.SignalMeasure, ratios, snrs)
mixtures = st.builds(wl.GaussianMixture, st.integers(1, 5000), st.integers(1, 5000), snrs)
quick_networks = networks(("linear", "relu", "abs", "erf", "sin", "cos", "tanh"))
smooth = st.sampled_from(["linear", "tanh", "sigmoid", "softplus", "erf"])
off_threshold = st.floats(0.01, 0.95) | st.floats(1.05, 100)
activations = smooth | st.just("relu")
first_layer_models = st.sampled_from(["vanishing", "lazy_paired", "lazy_iid", "mirrored"])


@given(measures)
def test_measures_have_mass_one(measure):
    assert measure.expect(np.ones_like) == pytest.approx(1, rel=1e-11)


@given(measures, st.floats(-100, 100), spread(1e-9, 1e6))
def test_stieltjes_transforms_keep_the_upper_half_plane(measure, x, y):
    value = measure.stieltjes(complex(x, y))
    assert value.imag > 0
    assert measure.stieltjes(complex(x, -y)) == pytest.approx(value.conjugate(), rel=1e-12)


@given(measures, st.floats(0, 1))
def test_cdf_inverts_ppf(measure, q):
    x = measure.ppf(q)
    assert measure.cdf(x) - measure.atoms.get(x, 0) - 1e-7 <= q <= measure.cdf(x) + 1e-7


@given(quick_networks, mixtures)
def test_training_loss_starts_right_and_never_rises(net, mixture):
    curve = wl.forecast(net, mixture)
    assert curve.train_loss[0] == pytest.approx((1 + wl.coefficients(net).tau2) / 2, rel=1e-10)
    assert np.all(np.diff(curve.train_loss) <= 1e-11 * curve.train_loss[:-1])
    assert np.array_equal(curve.terms["labels"] + curve.terms["init"], curve.train_loss)
    assert np.all((curve.ensemble_error <= curve.test_error + 1e-15) & (curve.test_error <= 0.5))


@given(quick_networks, mixtures, spread(1e-4, 10), spread(1e-3, 1e3))
def test_only_time_matters_under_flow(net, mixture, lr, factor):
    steps = np.arange(70)
    one, other = (
        wl.forecast(net, mixture, steps, lr=lr),
        wl.forecast(net, mixture, steps * factor, lr=lr / factor),
    )
    np.testing.assert_allclose(one.train_loss, other.train_loss, rtol=1e-9, atol=1e-280)
    np.testing.assert_allclose(one.test_loss, other.test_loss, rtol=1e-9)


@given(quick_networks, mixtures)
def test_discrete_steps_approach_flow(net, mixture):
    flow = wl.forecast(net, mixture, 5)
    for finer in 100, 10_000:
        descent = wl.forecast(net, mixture, finer * flow.steps, lr=flow.lr / finer, discrete=True)
        assert_near(descent.train_loss, flow.train_loss, 0.5 / finer)


@given(networks())
def test_coefficients_are_non_negative(net):
    for layer in wl.coefficients(net).layers:
        assert all(
            value is None or value >= 0 for name, value in vars(layer).items() if name != "layers"
        )
        assert layer.kappa2 >= layer.tau2


@given(networks(depth=3), st.integers(1, 7), st.integers(2, 9), seeds)
def test_kernels_are_symmetric_positive_and_invariant(net, n, p, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) * rng.uniform(0.3, 1.5, (n, 1))
    order, rotation = rng.permutation(n), np.linalg.qr(rng.standard_normal((p, p)))[0]
    for kernel, moved in zip(wl.kernels(net, X), wl.kernels(net, X[order] @ rotation), strict=True):
        assert np.array_equal(kernel, kernel.T)
        assert np.linalg.eigvalsh(kernel)[0] >= -1e-9 * kernel.max()
        assert_near(moved, kernel[np.ix_(order, order)], 1e-8)


@given(
    st.lists(quick_networks, min_size=1, max_size=3),
    st.lists(mixtures, min_size=1, max_size=3),
    st.booleans(),
    st.sampled_from([0, 0.1]),
    st.sampled_from([None, 7]),
)
def test_sweep_equals_a_loop(nets, data, flag, ridge, steps):
    options = {
        "discrete": flag,
        "subtract_init": flag,
        "ridge": ridge,
        "reduction": "mean" if ridge else "sum",
    }
    grid = wl.sweep(nets, data, steps, **options)
    for i, j in np.ndindex(grid.shape):
        curve = wl.forecast(nets[i], data[j], grid.steps, **options)
        assert grid[i, j].max_lr == pytest.approx(curve.max_lr, rel=1e-12)
        assert grid[i, j].terms.keys() == curve.terms.keys()
        for name in "train_loss", "test_loss", "test_error":
            np.testing.assert_allclose(
                getattr(grid[i, j], name), getattr(curve, name), rtol=1e-8, atol=1e-250
            )


@given(activations, ratios, ratios, st.just(0.0) | spread(1e-6, 1e6), spread(0.01, 100))
def test_risk_is_non_negative_and_scales(activation, gamma1, gamma2, ridge, factor):
    unit = risk("second_layer", activation, gamma1, gamma2, ridge=ridge)
    scaled = risk(
        "second_layer",
        activation,
        gamma1,
        gamma2,
        ridge=ridge,
        signal_var=factor,
        noise_var=3 * factor,
    )
    assert min(unit.bias, unit.variance) >= 0
    assert (scaled.bias, scaled.variance) == pytest.approx(
        (factor * unit.bias, 3 * factor * unit.variance), rel=1e-13
    )


@given(activations, off_threshold, off_threshold)
def test_ridge_meets_its_limits(activation, gamma1, gamma2):
    assume(abs(gamma1 / gamma2 - 1) > 0.05)
    none, tiny, huge = risk(
        "second_layer", activation, gamma1, gamma2, ridge=[0, 1e-16, 1e14]
    ).total
    assert tiny == pytest.approx(none, rel=1e-6)
    assert huge == pytest.approx(1, rel=1e-8)


@given(first_layer_models, smooth, ratios, ratios)
@example("mirrored", "relu", 0.25, 1.0)
def test_first_layer_meets_its_limit_and_ignores_width(model, activation, gamma1, gamma2):
    assume(min(abs(gamma1 - 1), abs(gamma1 - 0.5)) > 0.01)
    found = risk(model, activation, gamma1, [[gamma2], [1]], time=[0, 1, 1e12, np.inf])
    assert np.array_equal(found.total[0], found.total[1])
    assert min(found.bias.min(), found.variance.min()) >= 0
    assert found.variance[0, 0] == 0
    assert found.total[0, 2] == pytest.approx(found.total[0, 3], rel=1e-9)


@given(activations, off_threshold)
def test_corollary_5(activation, gamma2):
    found = risk("second_layer", activation, 1e12, gamma2)
    assert (found.bias, found.variance) == pytest.approx(
        np.array([max(1, gamma2), min(1, gamma2)]) / abs(1 - gamma2), rel=1e-6
    )


@given(smooth, ratios, spread(0.1, 10))
def test_corollary_9(activation, gamma1, scale):
    lazy, vanishing = (
        risk("lazy_paired", activation, gamma1, init_scale=scale),
        risk("vanishing", activation, gamma1),
    )
    assert vanishing.bias - 1e-12 <= lazy.bias <= 1
    assert lazy.variance <= vanishing.variance * (1 + 1e-12)


@given(
    activations, st.lists(ratios, min_size=1, max_size=3), ratios, st.just(0.0) | spread(1e-6, 1e3)
)
def test_a_compiled_grid_equals_a_loop(activation, gamma1s, gamma2, ridge):
    grid = risk(
        "second_layer", activation, np.array(gamma1s)[:, None], np.full(5000, gamma2), ridge=ridge
    )
    loop = [
        risk("second_layer", activation, gamma1, gamma2, ridge=ridge).total for gamma1 in gamma1s
    ]
    np.testing.assert_allclose(grid.total[:, -1], loop, rtol=1e-12)
