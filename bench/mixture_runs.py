"""Real descent on mixtures, which the scale model is judged by: python bench/mixture_runs.py

A run takes minutes, so the curves are kept in data/mixtures.json. This adds the missing ones.
"""

import json

from harness import HERE

import widelimit as wl

PATH = HERE / "data/mixtures.json"
SETTINGS = {
    "relu, snr 0.5": ("relu", 0.5),
    "sin, snr 32": ("sin", 32),
    "sin, snr 0.5": ("sin", 0.5),
}
STEPS = [0, 1, 2, 3, *range(5, 101, 5)]
LR = 0.05
SEEDS = 2
SHORT_SEEDS, SHORT_STEPS = 16, 4  # the first steps vary most between runs, and cost little
FIELDS = "train_loss", "test_loss", "test_error"


def problem(name):
    activation, snr = SETTINGS[name]
    net = wl.Network(activation, 3, width=4000, centered=True)
    return net, wl.GaussianMixture(2080, 2000, snr), STEPS


def saved():
    """For each setting, a list of runs by seed."""
    return json.loads(PATH.read_text()) if PATH.exists() else {}


if __name__ == "__main__":
    runs = saved()
    for seed in range(SEEDS + SHORT_SEEDS):
        for name, (_, snr) in SETTINGS.items():
            if len(runs.setdefault(name, [])) == seed and (seed < SEEDS or snr > 1):
                net, mixture, steps = problem(name)
                steps = steps if seed < SEEDS else steps[:SHORT_STEPS]
                curve = wl.train(net, mixture, steps, lr=LR, seed=seed)
                runs[name].append(
                    {f: [float(f"{x:.5g}") for x in getattr(curve, f)] for f in FIELDS}
                )
                PATH.write_text(json.dumps(runs) + "\n")
