"""Recipes drawn at random, and their real runs: python bench/random_recipes.py KIND

KIND is "development" for the seeds that the method was developed on, or "fresh" for those that it
is judged on. The means of PyTorch's runs go to data/KIND_runs.json.
"""

import itertools
import math
import sys

import numpy as np
import real_runs
from recipe_data import load

SEEDS = {"development": range(60), "fresh": range(1000, 1060)}
CLASSES = "digits noisy-digits mnist fashion shirts cancer mixture rare-class".split()  # noqa: SIM905
AMOUNTS = "wine diabetes diamonds diamonds-raw log-normal many-outputs".split()  # noqa: SIM905
ACTIVATIONS = 5 * ["relu"] + 2 * ["gelu", "tanh", "silu"]
ACTIVATIONS += ["leaky_relu", "elu", "softplus", "sigmoid", "sin", "cos", "erf", "abs"]
# Of one real run. Cheaper ones would all be trained for real, which says nothing about copies.
FLOPS = 2.5e10, 2.5e11


def _network(pick):
    depth, width = pick(1, 2, 2, 2, 3, 3, 4, 5), pick(512, 768, 1024, 1536, 2048, 3072, 4096)
    if depth == 1:
        width *= pick(1, 2, 4)
    shrinks = depth > 1 and pick(False, False, False, True)
    norm = pick(None, None, None, "layer", "batch")
    return {
        "depth": depth,
        "width": [width // pick(1, 2, 4, 16) if i else width for i in range(depth)]
        if shrinks
        else width,
        "activation": pick(*ACTIVATIONS),
        "init": pick("default", "default", "default", "he", "lecun", "glorot", (0.8, 0.1)),
        "norm": norm,
        "norm_after": bool(norm) and pick(False, False, True),
        "dropout": pick(0.0, 0.0, 0.0, 0.1, 0.2, 0.5),
        "bias": pick(*7 * [True], False),
    }


def _recipe(pick, rng, case):
    optimizer = pick("sgd", "adam", "adam", "adamw")
    settings = {
        "optimizer": optimizer,
        "batch_size": pick(32, 64, 64, 128, 128, 256, None),
        "schedule": pick("constant", "constant", "cosine", "linear", "step"),
        "warmup": pick(0, 0, 0, 10, 30),
    }
    if optimizer == "sgd":
        momentum = pick(0.0, 0.9, 0.9)
        # The squared error's curvature grows with the width, so people lower the rate with it.
        highest = 30 / np.max(case["width"]) * (0.1 if case["loss"] == "mse" else 1)
        lr = highest * 10 ** rng.uniform(-1.5, 0)
        settings |= {"momentum": momentum, "nesterov": bool(momentum) and pick(False, False, True)}
        settings["weight_decay"] = pick(0.0, 0.0, 5e-4, 1e-2)
    else:
        lr = 10 ** rng.uniform(-4.7, -2.8)
        settings["betas"] = pick((0.9, 0.999), (0.9, 0.999), (0.9, 0.95), (0.5, 0.99))
        settings["eps"] = pick(1e-8, 1e-8, 1e-8, 1e-5)
        decays = (0.01, 0.01, 0.1, 1.0) if optimizer == "adamw" else (0.0, 0.0, 0.0, 1e-4, 1e-2)
        settings["weight_decay"] = pick(*decays)
    return settings | {"lr": float(f"{lr:.2g}")}


def draw(seed):
    """The first case from this seed whose real run has a cost within FLOPS."""
    rng = np.random.RandomState(seed)

    def pick(*options):
        return options[rng.randint(len(options))]

    data = pick(*CLASSES, *AMOUNTS)
    while True:
        case = {"data": data, "rows": (pick(512, 1024, 2048, 4096), pick(200, 500, 1000))}
        X, y, *_ = load(case)
        case["loss"] = "mse" if data in AMOUNTS else pick(*5 * ["cross_entropy"], "mse")
        two_logits = case["loss"] == "cross_entropy" and y.max() == 1
        case["one_logit"] = bool(two_logits) and pick(False, True)
        case |= _network(pick)
        case |= _recipe(pick, rng, case)
        epochs = pick(2, 3, 5, 8, 12, 20)
        case["epochs"] = list(range(1, epochs + 1))
        sizes = [X.shape[1], *np.broadcast_to(case["width"], case["depth"]).tolist()]
        flops = 6 * epochs * len(X) * sum(map(math.prod, itertools.pairwise(sizes)))
        lone_row = len(X) % (case["batch_size"] or len(X)) == 1  # which a batch norm refuses
        if FLOPS[0] <= flops <= FLOPS[1] and not lone_row:
            return case


if __name__ == "__main__":
    kind = sys.argv[1]
    for seed in SEEDS[kind]:
        if str(seed) not in real_runs.saved(kind):
            real_runs.save(kind, str(seed), real_runs.mean_of_runs(draw(seed), fewest=5, most=6))
