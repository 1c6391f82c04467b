"""The compiled core: each instruction set, and arguments that must not crash it.

CI also runs this file under AddressSanitizer and UndefinedBehaviorSanitizer.
"""

import mmap

import numpy as np
import pytest
from helpers import forced
from oracles import FUNCTIONS, assert_near, random_data

import widelimit as wl
from widelimit import _core


@pytest.mark.parametrize("instruction_set", _core.instruction_sets())
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_activations_match_numpy(name, dtype, instruction_set, rng):
    points = np.r_[0, rng.standard_normal(2001) * 10 ** rng.uniform(-8, 3, 2001)].astype(dtype)
    values, slopes, epsilon = points.copy(), np.empty_like(points), np.finfo(dtype).eps
    with forced(instruction_set):
        _core.activate(*wl.Activation(name).fn.code[:2], values, slopes, 2)
    for actual, function in zip((values, slopes), FUNCTIONS[name], strict=True):
        expected = function(points.astype(float))
        np.testing.assert_allclose(actual, expected, rtol=4 * epsilon, atol=4 * epsilon)
    small = np.abs(points) < 0.1
    np.testing.assert_allclose(
        values[small], FUNCTIONS[name][0](points[small].astype(float)), rtol=4 * epsilon
    )


@pytest.mark.parametrize("instruction_set", _core.instruction_sets())
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1, 1), (8, 32), (21, 257), (130, 7), (150, 1100)])
def test_tile_products_match_numpy(shape, dtype, instruction_set, rng):
    def whole_numbers(rows, columns):  # so that any order of summation is exact
        return rng.integers(-9, 10, (rows, columns + 3)).astype(dtype)[:, 1:-2]

    tile, size = whole_numbers(*shape), sum(shape) + 2
    matrix = np.zeros((size, size))
    matrix[2 : 2 + shape[0], 1 : 1 + shape[1]] = tile
    for count in *range(13), 53:
        vectors = whole_numbers(count, size)
        for direct, transposed in (True, True), (True, False), (False, True):
            product = direct * vectors @ matrix.T + transposed * vectors @ matrix
            for copies in 1, 2:
                tiles, result = [(tile, 2, 1, direct, transposed)] * copies, np.ones((count, size))
                with forced(instruction_set):
                    _core.multiply_tiles(tiles, vectors, result, 3)
                assert np.array_equal(result, 1 + copies * product)


@pytest.mark.parametrize("place", [(-1, 0), (0, -1), (2, 0), (0, 3), (2**62, 2**62)])
@pytest.mark.parametrize("use", [(True, False), (False, True)])
def test_a_tile_outside_the_vectors_is_refused(place, use):
    with pytest.raises(ValueError, match="outside"):
        _core.multiply_tiles([(np.ones((3, 2)), *place, *use)], np.ones((1, 4)), np.ones((1, 4)), 1)


@pytest.mark.parametrize("instruction_set", _core.instruction_sets())
def test_the_table_of_error_chances_matches_the_formula(instruction_set, rng):
    outputs, targets = rng.standard_normal((300, 6 * 7)), np.eye(7)[rng.integers(7, size=300)]
    variances = np.tile([0, 1e-300, 1e-2, 0.3, 10, 1e9], (300, 1))
    with forced(instruction_set):
        both = [_core.error_chances(outputs, targets, variances, rough, 2) for rough in (0, 1)]
    np.testing.assert_allclose(*both, rtol=0, atol=5e-7)


def everything():
    data = random_data(np.random.default_rng(0), n=37, m=9, p=3, classes=3)
    net = wl.Network(
        ["relu", "erf", "gelu", "sin", "cos", "linear", "elu"], weight_std=1.5, bias_std=0.1
    )
    exact, limit = (
        wl.forecast(net, data, 30),
        wl.forecast(net, wl.GaussianMixture(300, 200, 3), 601, discrete=True),
    )
    single = 1e-6 * np.array(wl.kernels(net, data.X, dtype="float32"), float) + 1
    return [
        *wl.kernels(net, data.X),
        exact.test_loss,
        1 + 1e-5 * exact.test_error,
        limit.test_error,
        single,
        wl.MarchenkoPastur(2).expect(np.cos),
    ]


@pytest.mark.parametrize("instruction_set", _core.instruction_sets())
@pytest.mark.parametrize("threads", [1, 5])
def test_instruction_sets_and_thread_counts_agree(instruction_set, threads):
    expected = everything()
    with forced(instruction_set), wl.config(threads=threads):
        for found, usual in zip(everything(), expected, strict=True):
            assert_near(found, usual, 1e-10)


def test_unknown_instruction_set():
    with pytest.raises(ValueError, match="does not run"):
        _core.force_instruction_set("mmx")


def valid_calls():
    def square():
        return np.full((3, 3), 0.5)

    def stack():
        return np.full((2, 3, 3), 0.5)

    tanh, layers = (7, 0.0, False), np.array([[0, 8, 1.0, 1, 0], [1, 0, 1, 1, 0], [3, 0, 1, 1, 0]])
    return {
        "filter": [np.ones(3), np.ones(2), 0.1, 0.0, True],
        "asymptotic": [np.full((2, 10), 0.5), np.arange(70.0), True, 1e-6, 2],
        "error_chances": [np.arange(27.0).reshape(3, 9), square(), square(), True, 2],
        "hermite": [tanh, [0.0], np.ones((2, 2)), 4, 2],
        "pair_expectations": [tanh, np.cos, [0.0], np.array([[1, 0, 1, 1, 0, 1, 1, 0.0]]), 2],
        "integrate": [np.atleast_2d, [0.0, 1.0], 1, 1e-6],
        "integrate_measure": [np.atleast_2d, 2.0, 1.0, True, [1.0], 1, 1e-6],
        "activate": [5, 0.0, square(), square(), 2],
        "advance": [
            layers,
            np.ones((21, 6)),
            3,
            0,
            square(),
            square(),
            square(),
            square(),
            square(),
            True,
            2,
        ],
        "multiply": [stack(), stack(), np.ones((2, 1, 3)), stack(), 2],
        "update": [4, [0.5] * 7, stack(), stack(), stack(), stack(), stack(), 2],
        "score": [1, stack(), stack(), 1.0, np.ones((2, 2, 3))],
        "drop_out": [stack(), np.arange(2), 1, 0.5],
        "mirror": [square(), square()],
        "multiply_tiles": [[(square(), 0, 0, True, True)], square(), square(), 2],
        "closed_form_rows": [4, 0.0, np.ones(3)],
        "mehler_series": [
            square(),
            np.ones((3, 4)),
            np.ones((3, 2)),
            np.ones((3, 4)),
            np.ones((3, 2)),
            [2, 4],
            square(),
            square(),
            2,
        ],
    }


def spoiled(value):
    if isinstance(value, np.ndarray):
        frozen = value.copy()
        frozen.setflags(write=False)
        misaligned = np.frombuffer(bytearray(value.nbytes + 1), offset=1).reshape(value.shape)
        layouts = [
            value[:0],
            value[..., :0],
            value[:1],
            value[::-1],
            value[..., ::-1],
            value.T,
            value[None],
            value.flat[0],
            frozen,
            misaligned,
        ]
        huge = np.broadcast_to(value.flat[0], (2**28, 2**28))
        return [
            *layouts,
            huge,
            value.astype("f4"),
            value.astype(int),
            *(np.full_like(value, x) for x in (np.nan, np.inf, -1, 0, 1e300)),
            None,
            "text",
        ]
    if isinstance(value, list):
        return [[], [np.nan, np.inf], [-5, 0], [9, 1], [2**62], None]
    if callable(value) or isinstance(value, tuple):
        return [
            lambda x: 1 / 0,
            lambda x: x[:-1],
            lambda x: None,
            lambda x: "text",
            lambda x: np.nan * np.atleast_2d(x),
            (99, 0.0, False),
            (),
            3,
        ]
    return [-1, 0, 2**31 - 1, 2**63 - 1, -(2**63), np.nan, np.inf, 1e-320, None]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", valid_calls())
def test_no_argument_crashes_it(name):
    function, refused = getattr(_core, name), 0
    function(*valid_calls()[name])
    for place, value in enumerate(valid_calls()[name]):
        for replacement in spoiled(value):
            arguments = valid_calls()[name]
            arguments[place] = replacement
            try:
                function(*arguments)
            except (ValueError, TypeError, RuntimeError, MemoryError, ZeroDivisionError):
                refused += 1
    assert refused >= len(valid_calls()[name])


def test_an_error_in_a_callable_reaches_the_caller():
    def broken(x):
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        _core.hermite(broken, [], np.ones((200, 2)), 4, 3)


def test_indices_pass_two_to_the_31(tmp_path):
    stride = (
        2**31 + 8
    )  # elements between two rows of a sparse file, of which a few pages are touched
    with (tmp_path / "sparse").open("w+b") as file:
        file.truncate(4 * (stride + 2))
        with mmap.mmap(file.fileno(), 0) as memory:
            wide = np.ndarray((2, 2), np.float32, memory, strides=(4 * stride, 4))
            _core.mirror(np.array([[1, 2], [3, 4]], np.float32), wide)
            found = wide.tolist()
            del wide
    assert found == [[1, 3], [2, 4]]
