import pickle

import numpy as np
import pytest

import widelimit as wl

NET, MIXTURE = wl.Network("relu", 2), wl.GaussianMixture(300, 200, 2)

X = np.arange(12.0).reshape(6, 2) / 6


def test_descriptions_are_immutable_and_picklable():
    net = wl.Network([np.tanh, "relu"], width=[3, 4])
    wl.coefficients(net)
    for value, field in (
        (net, "depth"),
        (MIXTURE, "n"),
        (net.activation[0], "name"),
        (wl.SignalMeasure(1, 2), "snr"),
    ):
        assert hash(pickle.loads(pickle.dumps(value))) == hash(value)
        with pytest.raises(AttributeError):
            setattr(value, field, 1)
    source = X.copy()
    data = wl.Dataset(source, source[:, 0])
    source[:] = 0
    copy = pickle.loads(pickle.dumps(data))
    assert np.array_equal(copy.X, X)
    assert np.array_equal(copy.y, X[:, 0])
    assert not copy.X.flags.writeable
