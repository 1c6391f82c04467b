import numpy as np
import pandas as pd
import pytest
from oracles import assert_near

import widelimit as wl

RELU = wl.Network("relu", 3)

X = np.arange(12.0).reshape(6, 2) / 6

NET, MIXTURE = wl.Network("relu", 2), wl.GaussianMixture(300, 200, 2)


def test_any_array_layout_gives_the_same_result(rng):
    whole = rng.integers(-3, 4, (40, 10))
    frozen = whole.astype(float)
    frozen.setflags(write=False)
    misaligned = np.frombuffer(b"\0" + frozen.tobytes(), offset=1).reshape(40, 10)
    expected = wl.ntk(RELU, frozen)
    for X in (
        whole,
        whole.astype("f4"),
        whole.astype(">f8"),
        np.asfortranarray(frozen),
        np.repeat(frozen, 2, 1)[:, ::2],
        misaligned,
        whole.tolist(),
    ):
        assert np.array_equal(wl.ntk(RELU, X), expected)
        assert np.array_equal(X, whole)


def test_all_data_frames_are_matched_by_name(rng):
    frame, net = pd.DataFrame(rng.random((9, 3)), columns=list("abc")), wl.Network("erf", 1)
    turned = frame[list("cab")]
    assert np.array_equal(wl.Dataset(frame, frame, turned, turned).y_test, frame)
    assert_near(wl.ntk(net, frame, turned), wl.ntk(net, frame), 1e-14)


def test_rounding_noise_is_not_standardised_into_a_feature():
    data = wl.Dataset([[0.1 + 0.2], [0.3]], [0.0, 2.0]).standardized()
    assert np.abs(data.X).max() < 1e-15


@pytest.mark.parametrize(
    ("y", "classes", "first"),
    [
        (list("babaab"), ["a", "b"], 1),
        ([True, False] * 3, [False, True], 1),
        ([0.0, 1.0] * 3, [0, 1], -1),
        (np.array([[-1.0], [1.0]] * 3), [-1, 1], -1),
        (pd.Series([7, 3, 5] * 2), [3, 5, 7], [-1 / 3, -1 / 3, 2 / 3]),
        ([1.0] * 6, None, 1),
        ([0.0, 1.0, 2.0] * 2, None, 0),
        (X, None, X[0]),
    ],
)
def test_labels(y, classes, first):
    data = wl.Dataset(X, y)
    assert data.task == ("regression" if classes is None else "classification")
    assert (data.classes if classes is None else data.classes.tolist()) == classes
    np.testing.assert_allclose(data.y[0], first)


def test_split_subset_and_standardize(rng):
    data = wl.Dataset(
        np.c_[np.arange(200), np.full(200, 0.1), 1e200 * rng.random(200)],
        [0] * 150 + [1] * 40 + [2] * 10,
    )
    split = data.split(0.2, seed=1)
    assert np.bincount(split.y_test.argmax(axis=1)).tolist() == [30, 8, 2]
    assert sorted(np.r_[split.X[:, 0], split.X_test[:, 0]]) == list(range(200))
    assert not np.array_equal(split.X, data.split(0.2, seed=2).X)
    assert set(split.subset(3).y.argmax(axis=1)) == {0, 1, 2}
    assert set(split.subset(20).X[:, 0]) < set(split.subset(50).X[:, 0])
    scaled = split.standardized()
    np.testing.assert_allclose(
        [scaled.X.mean(axis=0), scaled.X.std(axis=0)], [[0, 0, 0], [1, 0, 1]], atol=1e-14
    )
    assert_near(
        scaled.X_test[:, 0],
        (split.X_test[:, 0] - split.X[:, 0].mean()) / split.X[:, 0].std(),
        1e-14,
    )


def test_frames_are_matched_by_column_name():
    frame = pd.DataFrame(X, columns=["a", "b"])
    data = wl.Dataset(frame, X[:, 0], frame[["b", "a"]], X[:, 0])
    assert np.array_equal(data.X_test, X)
    assert np.array_equal(wl.predict(NET, data, frame[["b", "a"]]), wl.predict(NET, data, X))


def test_mixture_samples():
    data = wl.GaussianMixture(4000, 10, 9).sample(7, seed=0)
    assert (data.y.sum(), data.X_test.shape) == (0, (7, 10))
    assert np.square(data.y @ data.X / 4000).sum() == pytest.approx(9, abs=0.3)
    assert np.array_equal(data.X, wl.GaussianMixture(4000, 10, 9).sample(seed=0).X)
