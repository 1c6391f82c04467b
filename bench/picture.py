"""Draw the README's picture: python bench/picture.py docs/pictures/forecast.png"""

import sys

import real_runs
from matplotlib.figure import Figure
from recipe_cases import problem

import widelimit as wl

RUNS = 4

case = real_runs.DEFAULTS | real_runs.saved("reference")["fashion-adam"]["case"]
module, data, recipe = problem(case)
curve, epochs = wl.forecast(module, data, recipe=recipe), range(1, recipe.epochs + 1)
arrays = real_runs.load(case)
runs = [real_runs.run(case, arrays, seed, epochs) for seed in range(RUNS)]
figure = Figure(figsize=(10, 3.3), layout="constrained")
figure.suptitle(
    "Three ReLU layers of 1,024 under Adam, on 3,072 Fashion-MNIST images", fontsize="medium"
)
for column, (ax, metric) in enumerate(
    zip(figure.subplots(1, 3), ["train_loss", "test_loss", "test_error"], strict=True)
):
    curve.plot(ax, metric=metric, label="forecast, with its error bar")
    for run in runs:
        (dots,) = ax.plot(epochs, run[:, column], ".", color="#D55E00", ms=5)
    dots.set_label(f"{RUNS} real PyTorch runs")
    ax.set(
        xlim=(0.7, recipe.epochs + 0.3), yscale="linear", ylim=(0, 1.2 * getattr(curve, metric)[1])
    )
    ax.legend(frameon=False, fontsize="small", loc="lower left").set_visible(column == 1)
figure.savefig(sys.argv[1], dpi=100)
