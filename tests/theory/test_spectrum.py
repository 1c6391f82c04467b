import numpy as np
import pytest
from scipy.integrate import quad

import widelimit as wl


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
    with pytest.raises(wl.InputError, match="kernel is for a Dataset"):
        wl.spectrum(wl.Network("relu", 1), wl.GaussianMixture(9, 9, 1), kernel="ck")
