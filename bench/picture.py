"""Draw the README's picture: python bench/picture.py docs/pictures/forecast.png"""

import sys

import program_runs
from matplotlib.figure import Figure
from torch_programs import PROGRAMS

import widelimit as wl

RUNS, PLAIN_WIDTH = 3, 128

program = PROGRAMS["resnet"]
scores = wl.pytorch.forecast(program.build, program.train, program.width)
runs = [program_runs.run(program, seed) for seed in range(RUNS)]
plain = program_runs.run(program, 0, PLAIN_WIDTH)
figure = Figure(figsize=(9, 3.4), layout="constrained")
figure.suptitle(
    "A residual network of width 1,024 under AdamW and a one-cycle schedule, on Fashion-MNIST",
    fontsize="medium",
)
for ax, name in zip(figure.subplots(1, 2), scores, strict=True):
    scores.plot(ax, score=name, label="forecast, with its error bar")
    for run in runs:
        (dots,) = ax.plot(scores.reports, run[name], ".", color="#D55E00", ms=7)
    dots.set_label(f"{RUNS} real runs")
    label = f"the same model, simply built {PLAIN_WIDTH} wide"
    ax.plot(scores.reports, plain[name], "--", color="grey", label=label)
    ax.set(xlabel="epoch", ylabel=name.replace("_", " "), ylim=(0, None))
    ax.legend(frameon=False, fontsize="small").set_visible(name == "test_loss")
figure.savefig(sys.argv[1], dpi=100)
