"""The core's products, updates, losses and dropout, against NumPy."""

import numpy as np
import pytest
from helpers import forced
from oracles import assert_near
from scipy import special

from widelimit import _core

TOLERANCES = {"float32": 1e-5, "float64": 1e-13}


@pytest.fixture(autouse=True, params=_core.instruction_sets())
def _each_instruction_set(request):
    with forced(request.param):
        yield


def operand(rng, shape, turned, dtype):
    copies, rows, columns = shape
    if turned:
        return rng.standard_normal((copies, columns, rows)).astype(dtype).swapaxes(1, 2)
    return rng.standard_normal(shape).astype(dtype)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(
    "sizes", [(1, 1, 1), (5, 3, 17), (53, 49, 131), (7, 1030, 70), (9, 70, 1100), (300, 64, 1100)]
)
def test_products_of_any_layout(sizes, dtype, rng):
    m, depth, n = sizes
    for turned_left, turned_right, shared, threads in np.ndindex(2, 2, 2, 2):
        left = operand(rng, (2 - shared, m, depth), turned_left, dtype)
        right = operand(rng, (2, depth, n), turned_right, dtype)
        bias = operand(rng, (2, 1, n), False, dtype) if shared else None
        out = np.full((2, m, n), np.nan, dtype)
        with _core.ThreadPool(2):
            _core.multiply(left, right, bias, out, 1 + 2 * threads)
        expected = left.astype(float) @ right + (bias if shared else 0)
        assert np.abs(out - expected).max() <= TOLERANCES[dtype] * 4 * depth**0.5


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("rule", _core.RULES)
def test_an_update_by_factors_equals_one_by_their_product(rule, dtype, rng):
    left, right = operand(rng, (2, 101, 33), True, dtype), operand(rng, (2, 33, 150), False, dtype)
    start = rng.random((3, 2, 101, 150)).astype(dtype)
    fused, apart, settings = start.copy(), start.copy(), (0.1, 0.5, 0.2, 0.9, 0.8, 0.7, 1e-3)
    _core.update(_core.RULES.index(rule), settings, *fused, left, right, 2)
    _core.update(_core.RULES.index(rule), settings, *apart, left @ right, None, 2)
    assert_near(fused, apart, TOLERANCES[dtype])
    assert np.abs(fused[0] - start[0]).mean() > 0.01


def test_adams_state_never_turns_denormal_and_the_caller_keeps_its_denormals():
    values, first, second, gradient = np.zeros((4, 1, 1, 64), np.float32)
    first[:] = second[:] = 2e-38
    _core.update(4, (0.1, 1, 0, 1, 0.1, 0.1, 1e-8), values, first, second, gradient, None, 1)
    assert not first.any()
    assert not second.any()
    assert np.float32(2e-38) * np.float32(0.1) > 0


@pytest.mark.parametrize("size", [1e-3, 1, 60, 1e4])
def test_cross_entropy_keeps_its_digits(size, rng):
    logits, labels = size * rng.standard_normal((1, 200, 37)), rng.integers(37, size=200)
    labels[::2] = logits[0, ::2].argmax(axis=1)
    gradient, scores, hot = logits.copy(), np.empty((2, 1, 200)), np.eye(37)[labels][None]
    _core.score(_core.LOSSES.index("softmax"), gradient, hot - 1 / 37, 0.5, scores)
    gaps = np.where(hot, -np.inf, logits - logits[hot == 1][:, None])
    expected = np.logaddexp(0, special.logsumexp(gaps, axis=2))
    np.testing.assert_allclose(scores[0], expected, rtol=1e-12, atol=1e-300)
    assert np.array_equal(scores[1, 0], logits[0].argmax(axis=1) != labels)
    assert_near(gradient, 0.5 * (special.softmax(logits, axis=2) - hot), 1e-13)


def test_dropout_masks_are_independent():
    masks = np.ones((3, 2, 300, 300))
    for number, values in enumerate(masks):
        _core.drop_out(values, np.array([7, 8]), number, 0.2)
    assert set(np.unique(masks)) == {0, 1.25}
    rows = masks.reshape(6, -1)
    rows = np.vstack([rows, np.roll(rows[0], 1), np.roll(rows[0], 300)])
    assert np.abs(rows.mean(axis=1) - 1).max() < 4 * 0.5 / 300
    assert np.abs(np.corrcoef(rows) - np.eye(8)).max() < 4 / 300
