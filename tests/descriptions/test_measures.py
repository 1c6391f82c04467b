import math

import numpy as np
import pytest
from scipy.integrate import quad

import widelimit as wl


def test_marchenko_pastur_at_its_atom_and_its_hard_edge():
    wide, square = wl.MarchenkoPastur(2), wl.MarchenkoPastur(1)
    assert (wide.cdf(0), wide.ppf(0.25), wide.pdf(0)) == (0.5, 0, 0)
    np.testing.assert_allclose(
        square.stieltjes([5, 1e12, -1e-9]), [-0.276393, -1e-12, 31622.28], rtol=1e-6
    )
    assert np.array_equal(square.rvs(5, random_state=3), square.rvs(5, random_state=3))


def test_expect_finds_narrow_features_and_takes_jumps():
    law = wl.MarchenkoPastur(0.5)
    for edge in np.linspace(0.1, 2.9, 40):
        mass = law.expect(lambda x, edge=edge: x <= edge, points=[edge])
        assert mass == pytest.approx(law.cdf(edge), abs=1e-12)
    peak = law.expect(lambda x: np.exp(-(((x - 1.015) / 1e-3) ** 2)))
    assert peak == pytest.approx(1e-3 * math.sqrt(math.pi) * law.pdf(1.015), rel=1e-5)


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
