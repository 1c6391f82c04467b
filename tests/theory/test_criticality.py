import numpy as np
import pytest
from oracles import FUNCTIONS, gaussian_pair

import widelimit as wl


@pytest.mark.parametrize(
    ("name", "bias"),
    [
        ("tanh", 0.05**0.5),
        ("tanh", 2),
        ("erf", 0.3),
        ("sin", 0.2),
        ("elu", 0.2),
        ("sigmoid", 0),
        ("cos", 0),
        ("gelu", 1),
    ],
)
def test_the_variance_settles_where_slopes_are_critical(name, bias):
    w, q, (value, slope) = wl.critical_weight_std(name, bias), 1.0, FUNCTIONS[name]
    for _ in range(40):  # Aitken's acceleration of the layers' own map
        steps = [q]
        for _ in range(2):
            steps += [w * w * gaussian_pair(value, value, *[steps[-1] ** 0.5] * 2, 0) + bias**2]
        ratio = (steps[2] - steps[1]) / (steps[1] - q or 1)
        q = q + (steps[1] - q) / (1 - ratio) if 0 < ratio < 1 else 2 * steps[2] - steps[1]
    assert w * w * gaussian_pair(slope, slope, q**0.5, q**0.5, 0) == pytest.approx(1, abs=1e-7)


@pytest.mark.parametrize(
    ("activation", "bias", "square"),
    [
        ("relu", 0, 2),
        (wl.activations.leaky_relu(0.2), 0, 2 / 1.04),
        ("linear", 0, 1),
        ("abs", 0, 1),
        ("tanh", 0, 1),
        ("elu", 0, 1),
        ("erf", 0, np.pi / 4),
        (np.arctan, 0, 1),
        (lambda x: np.maximum(x, 0), 0, 2),
    ],
)
def test_closed_forms(activation, bias, square):
    assert wl.critical_weight_std(activation, bias) ** 2 == pytest.approx(square, rel=1e-8)


@pytest.mark.parametrize("name", ["tanh", "elu"])
def test_a_tiny_bias_is_like_none(name):
    assert wl.critical_weight_std(name, 1e-12) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    ("activation", "bias", "message"),
    [
        ("relu", 0.1, "no edge of chaos.*Use bias_std=0"),
        ("relu", 1e-7, "no edge of chaos"),
        ("linear", 1, "no edge of chaos"),
        ("softplus", 0, "no edge of chaos"),
        ("gelu", 0, "no edge of chaos.*weight_std=2,.*away"),
        (np.sign, 0, "jumps"),
    ],
)
def test_where_there_is_none(activation, bias, message):
    with pytest.raises(wl.InputError, match=message):
        wl.critical_weight_std(activation, bias)


def test_a_huge_bias_is_refused():
    with pytest.raises(wl.InputError, match="too large"):
        wl.critical_weight_std("tanh", 1e200)
