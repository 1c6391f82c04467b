import numpy as np
import pytest
from scipy.integrate import quad

import widelimit as wl
from widelimit._descriptions.network import lower
from widelimit._theory.coefficients import layer_states
from widelimit._theory.recursion import BETA2, BETA3, BETA4, BETA5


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


@pytest.mark.parametrize("kernel", ["ntk", "ck"])
def test_on_a_data_set(kernel, digits):
    net, data = wl.Network("relu", 2, bias_std=0.1), digits.subset(900)
    matrix, y = getattr(wl, kernel)(net, data.X), data.y
    values, vectors = (each[..., ::-1] for each in np.linalg.eigh(matrix))
    shares = np.square(vectors.T @ y).sum(axis=1) / np.square(y).sum()
    alignment = np.trace(y.T @ matrix @ y) / np.linalg.norm(matrix) / np.linalg.norm(y @ y.T)
    places = np.geomspace(values[-1] / 3, 3 * values[0], 3000)
    for solver, count, tolerance in ("dense", 900, 1e-9), ("lanczos", 50, 0.03):
        found = wl.spectrum(net, mixture=data, kernel=kernel, solver=solver)
        known = len(found.eigenvalues)
        assert known >= count
        np.testing.assert_allclose(found.eigenvalues, values[:known], rtol=1e-6)
        np.testing.assert_allclose(found.label_share, shares[:known], atol=1e-6)
        assert found.alignment == pytest.approx(alignment, rel=1e-9)
        below = values <= places[:, None]
        np.testing.assert_allclose(found.cdf(places), below.mean(axis=1), atol=tolerance)
        np.testing.assert_allclose(found.label_cdf(places), below @ shares, atol=tolerance)
        assert found.pdf(places) @ np.gradient(places) == pytest.approx(1, abs=1e-4)
    assert found.max_lr == pytest.approx(wl.forecast(net, data, 1, kernel=kernel).max_lr)


def test_lanczos_on_a_kernel_of_low_rank(rng):
    data = wl.Dataset(rng.standard_normal((200, 3)), rng.standard_normal(200))
    found, exact = (
        wl.spectrum(wl.Network("linear", 1), data, solver=s) for s in ("lanczos", "dense")
    )
    np.testing.assert_allclose(found.eigenvalues[:3], exact.eigenvalues[:3])
    assert found.cdf(0) == pytest.approx(exact.cdf(0), abs=0.01)


def test_options_for_a_data_set_are_not_ignored_on_a_mixture():
    with pytest.raises(wl.InputError, match="solver is for a Dataset"):
        wl.spectrum(wl.Network("relu", 1), wl.GaussianMixture(99, 99, 1), solver="dense")


def cubic(x):
    return 0.8 * x + 0.245 * (x**3 - 3 * x)


def exact_eigenvalues(net, mixture, kernel="ntk", seed=0):
    return np.linalg.eigvalsh(getattr(wl, kernel)(net, mixture.sample(seed=seed).X))[::-1]


@pytest.mark.parametrize(
    ("net", "kernel", "names"),
    [
        (wl.Network("cos", 2), "ntk", ["constant", "norms"]),
        (wl.Network("cos", 2), "ck", ["constant", "norms"]),
        (wl.Network("abs", 2, centered=True, bias_std=0.03), "ck", ["constant", "norms"]),
        (wl.Network("relu", 3, centered=True, bias_std=0.03), "ntk", ["constant", "signal"]),
        (wl.Network("gelu", 5), "ck", ["constant", "signal"]),
        (wl.Network(np.sign, 2, bias_std=0.3), "ck", ["constant", "signal"]),
    ],
)
def test_the_spectrum_has_every_spike_of_the_exact_kernel(net, kernel, names):
    mixture = wl.GaussianMixture(800, 400, 2)
    found, exact = wl.spectrum(net, mixture, kernel=kernel), exact_eigenvalues(net, mixture, kernel)
    assert sorted(found.spikes, key=found.spikes.get, reverse=True)[:2] == names
    np.testing.assert_allclose([found.spikes[name] for name in names], exact[:2], rtol=0.1)
    assert exact[2] < 1.3 * found.support[1]


def test_the_density_and_the_plot_of_the_conjugate_kernel():
    from matplotlib.figure import Figure

    net, mixture = wl.Network("relu", 2, centered=True), wl.GaussianMixture(300, 600, 0)
    found, exact = wl.spectrum(net, mixture, kernel="ck"), exact_eigenvalues(net, mixture, "ck")
    assert quad(found.pdf, found.support[0], np.median(exact))[0] == pytest.approx(0.5, abs=0.02)
    ax = found.plot(Figure().subplots())
    assert ax.get_xlabel() == "eigenvalue of the CK"
    assert ax.patches[0].get_data().edges[0] == pytest.approx(exact[-1])


@pytest.mark.parametrize(
    ("net", "snr", "rtol"),
    [
        (wl.Network(cubic, 2), 2, 0.25),
        (wl.Network("cos", 3, centered=True), 24, 0.15),
        (wl.Network("abs", 1, centered=True), 24, 0.1),
        (wl.Network("abs", 2, centered=True), 2, 0.05),
        (wl.Network("abs", 1, centered=True, bias_std=0.01), 2, 0.05),
        (wl.Network("softplus", 3, bias_std=0.5), 24, 0.05),
    ],
)
def test_max_lr_is_that_of_the_exact_kernel(net, snr, rtol):
    mixture = wl.GaussianMixture(600, 300, snr)
    curve = wl.forecast(net, mixture, 5)
    exact = [2 / exact_eigenvalues(net, mixture, seed=seed)[0] for seed in range(5)]
    assert curve.lr < min(exact)
    assert curve.max_lr == pytest.approx(np.median(exact), rel=rtol)
    assert wl.sweep([net], [mixture], 5).max_lr[0, 0] == pytest.approx(curve.max_lr, rel=1e-12)


@pytest.mark.parametrize(
    "net", [wl.Network(cubic, 3), wl.Network("cos", 5, centered=True), wl.Network(np.square, 4)]
)
def test_the_default_rate_is_stable_where_samples_differ_severalfold(net):
    mixture = wl.GaussianMixture(200, 200, 2)
    lr = wl.forecast(net, mixture, 5).lr
    exact = [2 / exact_eigenvalues(net, mixture, seed=seed)[0] for seed in range(20)]
    assert lr < sorted(exact)[1] < 10 * lr
    assert wl.sweep([net], [mixture], 5).lr[0, 0] == pytest.approx(lr, rel=1e-12)


def test_the_longest_row_of_a_steep_kernel_is_a_spike():
    net, mixture = wl.Network(cubic, 2), wl.GaussianMixture(400, 2000, 2)
    tops = [exact_eigenvalues(net, mixture, seed=seed)[0] for seed in range(7)]
    assert wl.spectrum(net, mixture).spikes["row"] == pytest.approx(np.median(tops), rel=0.25)


@pytest.mark.parametrize("activation", ["leaky_relu", "erf", "sin", "cos", "softplus", "elu"])
@pytest.mark.parametrize(("centered", "bias_std"), [(False, 0), (True, 0.5), (False, 3)])
def test_second_order_terms_are_derivatives_of_the_exact_kernel(activation, centered, bias_std):
    net, h = wl.Network(activation, 3, centered=centered, bias_std=bias_std), 2e-3

    def ntk(product, first, second):
        """On two rows with this entry of G, whose ‖x‖²/p exceed 1 by `first` and `second`."""
        gram = [[1 + first, product], [product, 1 + second]]
        return wl.ntk(net, 2**0.5 * np.linalg.cholesky(gram))

    by_norms = (ntk(0, h, h) - 2 * ntk(0, h, -h) + ntk(0, -h, -h)) / (4 * h * h)
    by_product = (ntk(h, 0, 0) - 2 * ntk(0, 0, 0) + ntk(-h, 0, 0)) / (2 * h * h)
    by_norm = (ntk(0, h, 0) - ntk(0, -h, 0)) / (2 * h)
    expected = np.array([by_norms[0, 1], by_product[0, 1], *by_norm[0]])
    found = np.array(layer_states(lower(net))[-1])[[BETA2, BETA3, BETA4, BETA5]]
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


def test_no_spike_term_without_a_linear_term():
    nets = [wl.Network("cos", 2, centered=True), wl.Network(np.square, 1), wl.Network("sin", 2)]
    mixture = wl.GaussianMixture(600, 300, 4)
    grid = wl.sweep(nets, [mixture], 5)
    for curves in grid, [wl.forecast(net, mixture, 5) for net in nets]:
        assert ["spike" in curve.terms for curve in curves] == [False, False, True]
    assert grid.terms["spike"].any(axis=(1, 2)).tolist() == [False, False, True]
    assert "spike" not in wl.sweep(nets[:2], [mixture], 5).terms
