import json

import numpy as np

import widelimit as wl

NET, MIXTURE = wl.Network("relu", 2), wl.GaussianMixture(300, 200, 2)

X = np.arange(12.0).reshape(6, 2) / 6

DATA = wl.Dataset(X, X[:, 0])


def test_default_steps_wait_for_the_overshooting_mode():
    net, mixture = wl.Network("sin", 3, centered=True), wl.GaussianMixture(500, 1000, 32)
    curve = wl.forecast(net, mixture, lr=0.999 * wl.forecast(net, mixture, 1).max_lr, discrete=True)
    assert curve.train_loss[-1] < 1e-6


def test_curve_fields():
    curve = wl.forecast(NET, MIXTURE, [0, 2.5, 900, np.inf], lr=0.01)
    plain = json.loads(json.dumps(curve.to_dict(), allow_nan=False))
    assert plain["time"] == [0, 0.025, 9, "inf"]
    assert curve.best_step == curve.steps[curve.to_frame()["test_loss"].idxmin()]
    assert 0 < curve.terms["spike"][1] < curve.terms["labels"][1]
    untested = wl.forecast(NET, DATA)
    assert (untested.best_step, untested.test_loss, untested.lr) == (
        None,
        None,
        untested.max_lr / 2,
    )
    assert wl.forecast(NET, MIXTURE).train_loss[-1] < 1e-6
