import numpy as np
import pytest
from helpers import traced_peak
from oracles import assert_near

import widelimit as wl

NET = wl.Network("relu", 3, weight_std=2**0.5, bias_std=0.1)


LOSSES = ("train_loss", "test_loss")


def test_equivalent_method_forms_no_square_matrix():
    curve, peak = traced_peak(
        lambda: wl.forecast(NET, wl.GaussianMixture(12000, 100, 2), 20, method="equivalent")
    )
    assert peak < 8 * 12000**2 / 8
    assert_near(
        curve.train_loss,
        wl.forecast(NET, wl.GaussianMixture(12000, 100, 2), 20, lr=curve.lr).train_loss,
        0.02,
    )


@pytest.mark.parametrize(
    "net",
    [
        wl.Network("sin", 3, centered=True),
        wl.Network("relu", 3, centered=True),
        NET,
        wl.Network("softplus", 2, bias_std=0.3),
    ],
    ids=repr,
)
def test_three_methods_agree_more_closely_as_n_grows(net):
    def gaps(n):
        mixture = wl.GaussianMixture(n, n // 2, 2)
        limit = wl.forecast(net, mixture, 0)
        steps = np.array([0, 0.1, 0.5, 2, 5]) / (limit.max_lr / 10)
        options = {"steps": steps, "lr": limit.max_lr / 10}
        limit = wl.forecast(net, mixture, **options)
        curves = [
            wl.forecast(net, mixture, method=m, seed=s, **options)
            for m in ("kernel", "equivalent")
            for s in range(3)
        ]
        return np.mean(
            [
                [np.abs(getattr(c, f) - getattr(limit, f)).max() for f in (*LOSSES, "test_error")]
                for c in curves
            ],
            axis=0,
        )

    small, large = gaps(200), gaps(1800)
    assert np.all(large < 0.7 * small)
    assert np.all(large < 0.025)


def test_sweep_over_data_sets_shares_its_steps(digits):
    nets, subsets = [NET, wl.Network("erf", 1)], [digits.subset(n) for n in (20, 200)]
    grid = wl.sweep(nets, subsets, subtract_init=True)
    assert grid.test_error.shape == (2, 2, len(grid.steps))
    assert np.all(grid.test_error[:, 1, -1] < grid.test_error[:, 0, -1])
    assert np.array_equal(
        grid[1, 0].test_loss,
        wl.forecast(nets[1], subsets[0], grid.steps, subtract_init=True).test_loss,
    )
    frame = grid.to_frame().query("net == 1 and n == 200")
    assert np.array_equal(frame["train_loss"], grid[1, -1].train_loss)
    assert np.array_equal(frame["time"], grid[1, 1].time)
