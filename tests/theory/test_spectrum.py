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
