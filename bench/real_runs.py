"""Real PyTorch training, written without widelimit: python bench/real_runs.py [NAME ...]

It fills the files of further, hard and rate runs in data/, which the benchmarks judge forecasts
against. All of these cases bore on the method. The held-out ones are in random_recipes.py.
"""

import json
import math
import sys

import numpy as np
from harness import HERE, Skipped
from recipe_data import load

DEFAULTS = {
    "width": 1024,
    "depth": 2,
    "activation": "relu",
    "init": "default",
    "norm": None,
    "norm_after": False,
    "dropout": 0.0,
    "bias": True,
    "loss": "cross_entropy",
    "optimizer": "adam",
    "momentum": 0.0,
    "nesterov": False,
    "betas": (0.9, 0.999),
    "eps": 1e-8,
    "weight_decay": 0.0,
    "schedule": "constant",
    "warmup": 0,
    "batch_size": 64,
    "epochs": [1, 2, 4, 8],
    "one_logit": False,
}
SCHEDULES = {
    "constant": lambda share: 1,
    "linear": lambda share: 1 - share,
    "cosine": lambda share: (1 + math.cos(math.pi * share)) / 2,
    "step": lambda share: 1 if share < 0.5 else 0.1,
}
SGD = {"optimizer": "sgd", "momentum": 0.9}
FURTHER = {
    "mnist-gelu": {"data": "mnist", "width": 768, "activation": "gelu", "lr": 5e-4},
    "cancer-adam": {"data": "cancer", "lr": 1e-4, "batch_size": 32},
    "cancer-one-logit": SGD
    | {"data": "cancer", "width": 2048, "depth": 1, "activation": "silu", "lr": 0.01}
    | {"nesterov": True, "one_logit": True, "epochs": [1, 3, 10, 20]},
    "diabetes-elu": {"data": "diabetes", "width": 640, "depth": 3, "activation": "elu"}
    | {"loss": "mse", "optimizer": "adamw", "weight_decay": 0.05, "lr": 3e-4, "batch_size": 32}
    | {"schedule": "linear", "warmup": 20, "epochs": [1, 3, 10, 20]},
    "shirts-cosine": SGD
    | {"data": "shirts", "width": 1280, "lr": 0.01, "schedule": "cosine", "epochs": [1, 2, 4, 6]},
    "digits-unequal": {"data": "digits", "width": [1536, 768, 384], "depth": 3, "lr": 2e-4}
    | {"activation": "leaky_relu", "weight_decay": 1e-3},
    "wine-layer-norm": {"data": "wine", "width": 768, "loss": "mse", "norm": "layer"}
    | {"dropout": 0.2, "lr": 2e-4, "epochs": [1, 3, 6, 12]},
    "mnist-batch-norm": SGD
    | {"data": "mnist", "norm": "batch", "activation": "tanh", "init": "lecun", "lr": 0.003}
    | {"batch_size": 100, "epochs": [1, 2, 4, 6]},
    "digits-full-batch": {"data": "digits", "width": 768, "lr": 5e-4, "batch_size": None}
    | {"init": "glorot", "epochs": [2, 5, 10, 25]},
    "digits-six-layers": {"data": "digits", "width": 640, "depth": 6, "lr": 3e-4},
    "mnist-scatter": {"data": "mnist", "width": 2048, "depth": 1, "optimizer": "sgd", "lr": 0.1}
    | {"batch_size": 128},
    "mnist-he-squared": SGD
    | {"data": "mnist", "init": "he", "loss": "mse", "lr": 0.005, "batch_size": 128},
    "mixture": SGD
    | {"data": "mixture", "activation": "tanh", "init": "lecun", "loss": "mse", "lr": 0.01}
    | {"batch_size": 130, "epochs": [1, 3, 8, 16]},
    "mnist-he-adam": {"data": "mnist", "width": 1536, "depth": 1, "init": "he", "loss": "mse"}
    | {"lr": 2e-4, "batch_size": 100, "epochs": [1, 2, 4]},
    "digits-slow-start": SGD
    | {"data": "digits", "width": 1280, "activation": "silu", "lr": 0.01, "epochs": [1, 2, 4]},
    "mnist-warm-up": {"data": "mnist", "width": [1024, 512], "optimizer": "adamw", "lr": 2e-4}
    | {"weight_decay": 0.01, "warmup": 30, "batch_size": 100, "epochs": [1, 2, 4]},
}
# Kinds that narrow copies find hard.
HARD = {
    "digits-high-rate": {"data": "digits", "rows": (300, 449), "lr": 1e-2, "batch_size": 32}
    | {"epochs": [1, 2, 5, 10]},
    "diabetes-he-dropout": {"data": "diabetes", "width": 4096, "depth": 1, "init": "he"}
    | {"dropout": 0.5, "loss": "mse", "lr": 1e-4, "batch_size": 32, "epochs": [1, 2, 5, 10]},
    "wine-he-dropout": {"data": "wine", "rows": (400, 319), "width": 4096, "init": "he"}
    | {"dropout": 0.5, "loss": "mse", "lr": 2e-5, "epochs": [1, 2, 3]},
    "fashion-glorot-dropout": {"data": "fashion", "rows": (1024, 1000), "width": 2048}
    | {"init": "glorot", "dropout": 0.5, "lr": 1e-4, "epochs": [1, 2, 3]},
    "adam-l2-strong": {"data": "digits", "width": 2048, "weight_decay": 0.1, "lr": 1e-3}
    | {"epochs": [1, 2, 3]},
    "bottleneck": {"data": "many-outputs", "width": [1024, 16, 1024], "depth": 3}
    | {"init": "glorot", "loss": "mse", "lr": 3e-4, "epochs": [1, 2, 4, 8]},
    "log-normal": {"data": "log-normal", "loss": "mse", "lr": 1e-4, "batch_size": 256}
    | {"epochs": [1, 2]},
}
RATES = {
    "digits-adam": ({"data": "digits", "epochs": [10]}, [3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2]),
    "wine-sgd": (
        SGD | {"data": "wine", "loss": "mse", "epochs": [15]},
        [3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1],
    ),
    "diamonds": (
        {"data": "diamonds", "width": 2048, "loss": "mse", "optimizer": "adamw", "epochs": [3]}
        | {"weight_decay": 0.01, "schedule": "cosine", "batch_size": 256, "fewest_runs": 2},
        [1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3],
    ),
    "mnist-adam": ({"data": "mnist", "batch_size": 128}, [3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2]),
    "mnist-sgd": (SGD | {"data": "mnist", "batch_size": 128}, [3e-3, 1e-2, 3e-2, 0.1, 0.3, 1]),
}
FEWEST_RUNS, MOST_RUNS, STDERR = 10, 200, 0.025


def import_torch():
    try:
        import torch
    except ImportError:
        raise Skipped("pip install torch") from None
    return torch


def _activation(name):
    torch = import_torch()
    modules = {"relu": "ReLU", "leaky_relu": "LeakyReLU", "gelu": "GELU", "silu": "SiLU"}
    modules |= {"elu": "ELU", "tanh": "Tanh", "sigmoid": "Sigmoid", "softplus": "Softplus"}
    if name in modules:
        return getattr(torch.nn, modules[name])()
    return torch.fx.symbolic_trace(lambda x: getattr(x, name)())


def _initialise(layer, init):
    """`init` names a scheme, or gives √fan_in × the weights' deviation and the biases' own."""
    fan_out, fan_in = layer.weight.shape
    if isinstance(init, str):
        variances = {"he": 2, "lecun": 1, "glorot": 2 * fan_in / (fan_in + fan_out)}
        init = math.sqrt(variances[init]), 0
    layer.weight.data.normal_(std=init[0] / math.sqrt(fan_in))
    if layer.bias is not None and init[1]:
        layer.bias.data.normal_(std=init[1])
    elif layer.bias is not None:
        layer.bias.data.zero_()


def build(case, p, k):
    nn = import_torch().nn
    norm = {None: None, "layer": nn.LayerNorm, "batch": nn.BatchNorm1d}[case["norm"]]
    parts = []
    for width in np.broadcast_to(case["width"], case["depth"]).tolist():
        after_linear = [_activation(case["activation"])]
        if norm:
            after_linear.insert(case["norm_after"], norm(width))
        parts += [nn.Linear(p, width, case["bias"]), *after_linear]
        if case["dropout"]:
            parts.append(nn.Dropout(case["dropout"]))
        p = width
    model = nn.Sequential(*parts, nn.Linear(p, k, case["bias"]))
    for part in model if case["init"] != "default" else ():
        if isinstance(part, nn.Linear):
            _initialise(part, case["init"])
    return model


def outputs_of(case, y):
    if y.ndim == 2:
        return y.shape[1]
    if case["one_logit"] or (case["loss"] == "mse" and y.max() == 1):
        return 1
    return int(y.max()) + 1


def optimiser_of(case, model):
    optim = import_torch().optim
    options = {"lr": case["lr"], "weight_decay": case["weight_decay"], "fused": True}
    if case["optimizer"] == "sgd":
        options |= {"momentum": case["momentum"], "nesterov": case["nesterov"]}
    else:
        options |= {"betas": tuple(case["betas"]), "eps": case["eps"]}
    kind = {"sgd": optim.SGD, "adam": optim.Adam, "adamw": optim.AdamW}[case["optimizer"]]
    return kind(model.parameters(), **options)


def run(case, data, seed, recorded=None):
    """Rows of (training loss, test loss, test error), at the case's epochs or those `recorded`."""
    torch = import_torch()
    torch.manual_seed(seed)
    functional, k, classes = torch.nn.functional, outputs_of(case, data[1]), data[1].ndim == 1
    X, Z = (torch.tensor(rows, dtype=torch.float32) for rows in data[::2])
    y, t = map(torch.tensor, data[1::2])

    def loss(outputs, labels):
        if case["one_logit"]:
            return functional.binary_cross_entropy_with_logits(outputs[:, 0], labels.float())
        if case["loss"] == "cross_entropy":
            return functional.cross_entropy(outputs, labels)
        if classes:
            labels = 2 * labels[:, None] - 1 if k == 1 else functional.one_hot(labels, k) - 1 / k
        return functional.mse_loss(outputs, labels.float())

    model = build(case, X.shape[1], k)
    optimiser, size, epochs = (
        optimiser_of(case, model),
        case["batch_size"] or len(X),
        case["epochs"],
    )
    total = epochs[-1] * math.ceil(len(X) / size)
    shape = SCHEDULES[case["schedule"]]
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(1, (step + 1) / max(case["warmup"], 1)) * shape(step / total)
    )
    found = []
    for epoch in range(1, epochs[-1] + 1):
        model.train()
        for rows in torch.randperm(len(X)).split(size):
            optimiser.zero_grad()
            loss(model(X[rows]), y[rows]).backward()
            optimiser.step()
            scheduler.step()
        if epoch in (recorded or epochs):
            with torch.no_grad():
                scores = model.eval()(Z)
                guesses = scores[:, 0] > 0 if k == 1 else scores.argmax(1)
                error = (guesses != t).float().mean().item() if classes else math.nan
                found.append([loss(model(X), y).item(), loss(scores, t).item(), error])
    return np.array(found)


def _stderr(runs):
    return np.std(runs, axis=0, ddof=1) / math.sqrt(len(runs))


def mean_of_runs(case, fewest=FEWEST_RUNS, most=MOST_RUNS):
    """Means over enough runs that the test loss's standard error is below STDERR of itself."""
    case, runs = DEFAULTS | case, []
    data = load(case)
    while len(runs) < fewest or (
        len(runs) < most and (_stderr(runs) / np.mean(runs, axis=0))[:, 1].max() > STDERR
    ):
        runs.append(run(case, data, len(runs)))
        if not np.isfinite(runs[-1][:, :2]).all():
            return {"case": case, "seeds": len(runs), "diverged": True}
    found = {"case": case, "seeds": len(runs)}
    for i, field in enumerate(["train_loss", "test_loss", "test_error"][: 4 - data[1].ndim]):
        found[field] = [float(f"{value:.5g}") for value in np.mean(runs, axis=0)[:, i]]
        found[f"{field}_stderr"] = [float(f"{value:.3g}") for value in _stderr(runs)[:, i]]
    return found


def rates(name):
    """The lowest mean test loss at each rate, or None. Rates near the best get more runs."""
    case, grid = DEFAULTS | RATES[name][0], RATES[name][1]
    data, every = load(case), range(case["epochs"][-1] + 1)
    runs = {lr: [] for lr in grid}

    def lowest(lr, count):
        while len(runs[lr]) < count:
            runs[lr].append(run(case | {"lr": lr}, data, len(runs[lr]), every)[:, 1])
        return np.mean(runs[lr], axis=0).min() if np.isfinite(runs[lr]).all() else math.inf

    def settled(lr):
        count = case.get("fewest_runs", FEWEST_RUNS)
        while lowest(lr, count) < math.inf and count < MOST_RUNS:
            means = np.mean(runs[lr], axis=0)
            if _stderr(runs[lr])[means.argmin()] <= STDERR * means.min():
                break
            count += 1
        return lowest(lr, count)

    best, first = math.inf, min(2, case.get("fewest_runs", FEWEST_RUNS) - 1)
    for lr in sorted(grid, key=lambda lr: lowest(lr, first)):
        if lowest(lr, first) < 1.3 * best:
            best = min(best, settled(lr))
    found = [lowest(lr, first) for lr in grid]
    return {
        "case": case,
        "rates": grid,
        "seeds": [len(runs[lr]) for lr in grid],
        "lowest_test_loss": [round(loss, 6) if loss < math.inf else None for loss in found],
    }


def saved(kind):
    path = HERE / "data" / f"{kind}_runs.json"
    return json.loads(path.read_text()) if path.exists() else {}


def save(kind, name, result):
    results = saved(kind) | {name: result}
    lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in results.items()]
    (HERE / "data" / f"{kind}_runs.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(name, result["seeds"], flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or [*FURTHER, *HARD, *RATES]:
        if name in RATES:
            save("rate", name, rates(name))
        elif name in HARD:
            save("hard", name, mean_of_runs(HARD[name], most=40))
        else:
            save("further", name, mean_of_runs(FURTHER[name]))
