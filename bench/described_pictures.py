"""Draw the pictures of docs/described.md: python bench/described_pictures.py docs/pictures"""

import sys
from pathlib import Path

import numpy as np
from described_cases import power_law, shapes, simulated
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

import widelimit as wl

FROM_ZERO = {"subtract_init": True}


def axes(title, **settings):
    ax = Figure(figsize=(6.4, 4), layout="constrained").subplots()
    ax.set_title(title, fontsize="medium")
    ax.set(xscale="log", **settings)
    return ax


def activations():
    data = shapes(1000, 100)
    title = "Classes that differ only in covariance. Lines are the formula, and dots simulations"
    ax = axes(title, xlabel="time, as lr × steps", ylabel="test loss")
    times, marked = np.geomspace(0.01, 1000, 100), np.geomspace(0.01, 1000, 11)
    for name in "tanh", "relu", "abs", "cos":
        net = wl.Network(name, 1)
        curve = wl.forecast(net, data, times / 1e-3, lr=1e-3, **FROM_ZERO)
        (line,) = ax.plot(times, curve.test_loss, label=name)
        losses = simulated(net, data, marked, FROM_ZERO, 6)["test_loss"][0]
        ax.plot(marked, losses, "o", color=line.get_color(), ms=4)
    ax.legend(frameon=False)
    return ax


def _real_readouts(data, width, times, rng):
    """Gaussian rows need only the units' covariance with each other and with the teacher."""
    weights = rng.standard_normal((data.p, width)) / (data.p * width) ** 0.5
    both = np.c_[weights, data.teacher] * np.sqrt(data.covariance)[:, None]
    covariance = both.T @ both
    rows = rng.standard_normal((data.n, width + 1)) @ np.linalg.cholesky(covariance).T
    y = rows[:, -1] + rng.normal(0, data.noise_var**0.5, data.n)
    left, values, right = np.linalg.svd(rows[:, :-1], full_matrices=False)
    readouts = (-np.expm1(-np.outer(times, values**2)) / values * (y @ left)) @ right
    misses = np.c_[readouts, -np.ones(len(times))]
    return ((misses @ covariance * misses).sum(axis=1) + data.noise_var) / 2


def width_and_time():
    data, rng = power_law(400, 20_000, 1.2), np.random.default_rng(0)
    title = "A readout on 400 rows of a power law. Dots are real readouts"
    ax = axes(title, xlabel="width", ylabel="time, as lr × steps", yscale="log")
    widths, times = np.geomspace(40, 4000, 100).round().astype(int), np.geomspace(0.01, 1e5, 100)
    nets = [wl.Network("linear", 1, width=width) for width in widths]
    grid = wl.sweep(nets, data, times / 1e-3, lr=1e-3, kernel="ck", **FROM_ZERO)
    colours = {"norm": LogNorm(0.12, 2), "cmap": "viridis"}
    mesh = ax.pcolormesh(widths, times, grid.test_loss[:, 0].T, rasterized=True, **colours)
    ax.figure.colorbar(
        mesh, label="test loss", ticks=[0.2, 0.5, 1, 2], format="%g"
    ).minorticks_off()
    marked = np.geomspace(0.03, 3e4, 7)
    for width in 50, 100, 200, 320, 400, 500, 800, 1600, 3200:
        losses = np.mean([_real_readouts(data, width, marked, rng) for _ in range(4)], axis=0)
        ax.scatter(np.full(7, width), marked, 60, losses, edgecolors="white", **colours)
    return ax


def staircase():
    net, powers, ridge = wl.Network("relu", 2, bias_std=0.5), [0, 0.5, 0.3, 0.2], 1e-3
    title = "Degrees 1, 2 and 3 on the sphere. Lines are the formula, and dots simulations"
    ax = axes(title, xlabel="training rows", ylabel="test loss")
    for p in 25, 100, 1000:
        curve = wl.learning_curve(net, wl.Sphere(10**11, p, powers), ridge=ridge)
        (line,) = ax.plot(curve.rows, curve.test_loss, label=f"p = {p:,}")
        for n in 40, 200, 1000, 4000:
            data, options = wl.Sphere(n, p, powers), FROM_ZERO | {"ridge": ridge}
            loss = simulated(net, data, [1e9], options, 20 if n > 2000 else 60, 3000, 0.01)[
                "test_loss"
            ][0]
            ax.plot(n, loss, "o", color=line.get_color(), ms=4)
    ax.legend(frameon=False)
    return ax


for name, draw in {"shapes": activations, "map": width_and_time, "staircase": staircase}.items():
    draw().figure.savefig(Path(sys.argv[1], name + ".png"), dpi=100)
