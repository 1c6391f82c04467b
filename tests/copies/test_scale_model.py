import numpy as np
import pytest

import widelimit as wl


@pytest.mark.parametrize(
    ("net", "options"),
    [
        (wl.Network("sin", 2, width=400, centered=True), {"lr": 0.08}),
        (
            wl.Network("sin", 2, width=400, centered=True),
            {"lr": 30, "ridge": 1e-3, "reduction": "mean"},
        ),
        # Here a constant mode that kept the copy's own pace would be four times too slow.
        (wl.Network("erf", 1, width=400, bias_std=2), {"lr": 5e-5}),
    ],
)
def test_scale_model_matches_real_training(net, options):
    mixture, steps = wl.GaussianMixture(400, 300, 1), [0, 4, 12, 30]
    real = wl.train(net, mixture, steps, repeats=150 if net.bias_std else 12, **options)
    model = wl.forecast(net, mixture, steps, method="scale_model", rtol=0.06, **options)
    for name in "train_loss", "test_loss":
        error = np.hypot(real.stderr[name], model.stderr[name])
        assert np.all(np.abs(getattr(model, name) - getattr(real, name)) < 4 * error)
        assert np.all(error < 0.15 * getattr(real, name))


@pytest.mark.parametrize(
    ("sizes", "cause"), [((60, 5000, 1), "n=60"), ((5000, 5000, 1000), "snr=1000")]
)
def test_scale_model_says_when_nothing_can_shrink(sizes, cause):
    with pytest.raises(wl.InputError, match=f"nothing to shrink.*{cause}"):
        wl.forecast(
            wl.Network("sin", 2, width=5000), wl.GaussianMixture(*sizes), 10, method="scale_model"
        )


def test_the_mixtures_error_bar_holds_real_training():
    net, mixture = wl.Network("relu", 2, width=600, centered=True), wl.GaussianMixture(312, 300, 4)
    curve = wl.forecast(net, mixture, [0, 3, 10, 30], lr=0.05, method="scale_model", rtol=0.05)
    real = wl.train(net, mixture, [0, 3, 10, 30], lr=0.05, repeats=20, seed=1)
    for name in "train_loss", "test_loss", "test_error":
        assert np.all(curve.error_bar[name] >= 2 * curve.stderr[name])
        gap = np.abs(getattr(curve, name) - getattr(real, name))
        assert np.all(gap < curve.error_bar[name] + 2 * real.stderr[name]), name


def test_a_strong_signal_is_corrected_for():
    """Uncorrected, these copies are a quarter too low after the first step."""
    net, mixture = wl.Network("sin", 2, width=600, centered=True), wl.GaussianMixture(520, 500, 16)
    real = wl.train(net, mixture, [1, 3], lr=0.1, repeats=30, seed=1)
    model = wl.forecast(net, mixture, [1, 3], lr=0.1, method="scale_model", rtol=0.04)
    np.testing.assert_allclose(model.train_loss, real.train_loss, rtol=0.1)
    assert np.all(np.abs(model.train_loss - real.train_loss) < model.error_bar["train_loss"])


def test_a_wide_error_bar_warns():
    net, mixture = wl.Network("erf", 1, width=400, bias_std=1), wl.GaussianMixture(400, 400, 20)
    with pytest.warns(wl.AccuracyWarning, match="the error bar reaches"):
        wl.forecast(net, mixture, 3, method="scale_model", rtol=0.3)
