import io

import numpy as np
import pytest
from matplotlib.figure import Figure

import widelimit as wl


def test_plots_draw_their_numbers_on_the_given_axes():
    net, mixture = wl.Network("relu", 2), wl.GaussianMixture(200, 150, 3)
    figure = Figure()
    curves, grid, spectrum, risk = figure.subplots(4)
    curve = wl.forecast(net, mixture, method="kernel", solver="lanczos")
    assert curve.plot(curves, label="_$x_$") is curves
    wl.forecast(net, mixture).plot(curves)
    assert np.array_equal(curves.lines[0].get_ydata(), curve.train_loss)
    assert (
        len(curves.collections),
        len({line.get_color() for line in curves.lines}),
        curves.get_yscale(),
    ) == (2, 2, "log")
    assert len(wl.sweep([net] * 2, [mixture] * 5, 9).plot(grid, metric="test_error").lines) == 10
    found = wl.spectrum(net, mixture)
    assert set(found.spikes.values()) <= {
        line.get_xdata()[0] for line in found.plot(spectrum).lines
    }
    assert (
        len(wl.two_layer.risk("second_layer", "relu", [[0.5], [2]], [0.5, 1, 2]).plot(risk).lines)
        == 2
    )
    figure.savefig(io.BytesIO())
    assert all(ax.get_xlabel() and ax.get_ylabel() for ax in figure.axes)


def test_a_recipes_plot_has_epochs_and_its_error_bar_as_a_band():
    recipe = wl.Recipe(lr=1e-3, epochs=4, batch_size=10)
    curve = wl.forecast(wl.MLP(width=[500]), wl.GaussianMixture(40, 5, 2), recipe=recipe, rtol=0.5)
    ax = curve.plot(Figure().subplots(), metric="test_loss")
    assert (ax.get_xlabel(), ax.lines[0].get_xdata().tolist()) == ("epoch", [0, 1, 2, 3, 4])
    top = ax.collections[0].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx((curve.test_loss + curve.error_bar["test_loss"]).max())


@pytest.mark.parametrize("subtract_init", [False, True])
def test_a_gap_from_the_initial_output_is_explained(subtract_init, digits, run):
    net, data = wl.Network("relu", 4, weight_std=2), digits.subset(200)
    curve = wl.forecast(net, data, subtract_init=subtract_init)
    assert (curve.test_error[-1] > 2 * curve.ensemble_error[-1]) != subtract_init
    assert curve.ensemble_loss[-1] == wl.forecast(net, data, subtract_init=True).test_loss[-1]
    for metric in "loss", "error":
        assert ("subtract_init" in curve.plot(metric=metric).get_xlabel()) != subtract_init
    printed = run(
        "forecast IRIS --weight-std 3" + (" --subtract-init" if subtract_init else "")
    ).out
    assert ("random initial output raises" in printed) != subtract_init


def test_a_data_spectrum_shows_the_labels_learned_by_each_step(digits):
    found = wl.spectrum(wl.Network("relu", 2), digits.subset(200))
    ax = found.plot(lr=0.5)
    eigenvalues, learned = ax.lines[0].get_data()
    np.testing.assert_allclose(learned[1:-1], 1 - found.label_cdf(eigenvalues[1:-1] * (1 - 1e-12)))
    ax.figure.canvas.draw()
    step_ten, its_eigenvalue = (
        ax.child_axes[0].transData.transform((10, 0)),
        ax.transData.transform((0.2, 0)),
    )
    assert step_ten[0] == pytest.approx(its_eigenvalue[0])
