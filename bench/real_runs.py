"""Real PyTorch training, written without widelimit: python bench/real_runs.py [NAME ...]

It fills data/further_runs.json and data/rate_runs.json, which bench_recipes.py judges forecasts
against.  docs/benchmarks.md says which of these cases bore on the method.
"""

import json
import math
import sys

import numpy as np
from harness import HERE, Skipped, data_file, fashion_mnist, images

DEFAULTS = {
    "width": 1024,
    "depth": 2,
    "activation": "relu",
    "init": "default",
    "norm": None,
    "dropout": 0.0,
    "loss": "cross_entropy",
    "optimizer": "adam",
    "momentum": 0.0,
    "nesterov": False,
    "weight_decay": 0.0,
    "schedule": "constant",
    "warmup": 0,
    "batch_size": 64,
    "epochs": [1, 2, 4, 8],
    "one_logit": False,
    "weak": False,  # whether it is of a kind that the method is known to find hard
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
    "digits-six-layers": {"data": "digits", "width": 640, "depth": 6, "lr": 3e-4, "weak": True},
    "mnist-scatter": {"data": "mnist", "width": 2048, "depth": 1, "optimizer": "sgd", "lr": 0.1}
    | {"batch_size": 128, "weak": True},
    "mnist-he-squared": SGD
    | {"data": "mnist", "init": "he", "loss": "mse", "lr": 0.005, "batch_size": 128, "weak": True},
    "mixture": SGD
    | {"data": "mixture", "activation": "tanh", "init": "lecun", "loss": "mse", "lr": 0.01}
    | {"batch_size": 130, "epochs": [1, 3, 8, 16], "weak": True},
    # These were made after the method was last changed.
    "mnist-he-adam": {"data": "mnist", "width": 1536, "depth": 1, "init": "he", "loss": "mse"}
    | {"lr": 2e-4, "batch_size": 100, "epochs": [1, 2, 4], "weak": True},
    "digits-slow-start": SGD
    | {"data": "digits", "width": 1280, "activation": "silu", "lr": 0.01, "epochs": [1, 2, 4]},
    "mnist-warm-up": {"data": "mnist", "width": [1024, 512], "optimizer": "adamw", "lr": 2e-4}
    | {"weight_decay": 0.01, "warmup": 30, "batch_size": 100, "epochs": [1, 2, 4]},
}
RATES = {
    "digits-adam": ({"data": "digits", "epochs": [10]}, [3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2]),
    "wine-sgd": (
        SGD | {"data": "wine", "loss": "mse", "epochs": [15]},
        [3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1],
    ),
    "mnist-sgd": (SGD | {"data": "mnist", "batch_size": 128}, [3e-3, 1e-2, 3e-2, 0.1, 0.3, 1]),
}
FEWEST_RUNS, MOST_RUNS, STDERR = 10, 200, 0.025


def _every(k, X, y):
    test = np.arange(len(X)) % k == k - 1
    return X[~test], y[~test], X[test], y[test]


def _scaled(train, test, axis=0):
    mean, deviation = train.mean(axis), train.std(axis)
    return (train - mean) / deviation, (test - mean) / deviation


def load(name):
    """X, y, X_test and y_test. Classes are integers, and amounts have one column."""
    from sklearn import datasets

    if name == "digits":
        X, y = datasets.load_digits(return_X_y=True)
        return _every(4, X / 8 - 0.6, y)
    if name == "mixture":
        rng = np.random.RandomState(0)
        y = np.arange(1040) % 2
        X = rng.standard_normal((1040, 500)) + (2 * y[:, None] - 1) * math.sqrt(2 / 500)
        return X[:520], y[:520], X[520:], y[520:]
    if name == "wine":
        path = data_file("TABLES", ".", "winequality-red.csv")
        table = np.loadtxt(path, delimiter=";", skiprows=1)
        X, y, Z, t = _every(5, table[:, :-1], table[:, -1:])
    elif name == "diabetes":
        X, y = datasets.load_diabetes(return_X_y=True)
        X, y, Z, t = _every(4, X, y[:, None])
    elif name == "cancer":
        X, y, Z, t = _every(3, *datasets.load_breast_cancer(return_X_y=True))
    elif name == "mnist":
        X, y = images("MNIST", ".", "t10k")
        X, y, Z, t = X[:2000], y[:2000], X[-1000:], y[-1000:]
    else:
        X, y, Z, t = fashion_mnist(*((3072, 1000) if name == "fashion" else (8000, 4000)))
        if name == "shirts":
            own, other = np.isin(y, (0, 6)), np.isin(t, (0, 6))
            X, y, Z, t = X[own], y[own] // 6, Z[other], t[other] // 6
    X, Z = _scaled(X, Z, None if X.shape[1] == 784 else 0)
    y, t = _scaled(y, t) if y.ndim == 2 else (y.astype(int), t.astype(int))
    return X, y, Z, t


def import_torch():
    try:
        import torch
    except ImportError:
        raise Skipped("pip install torch") from None
    return torch


def build(case, p, k):
    nn = import_torch().nn
    functions = {"relu": nn.ReLU, "gelu": nn.GELU, "tanh": nn.Tanh, "silu": nn.SiLU, "elu": nn.ELU}
    function = (functions | {"leaky_relu": nn.LeakyReLU})[case["activation"]]
    norm = {None: None, "layer": nn.LayerNorm, "batch": nn.BatchNorm1d}[case["norm"]]
    parts = []
    for width in np.broadcast_to(case["width"], case["depth"]).tolist():
        parts += [nn.Linear(p, width), *([norm(width)] if norm else []), function()]
        parts += [nn.Dropout(case["dropout"])] if case["dropout"] else []
        p = width
    model = nn.Sequential(*parts, nn.Linear(p, k))
    for part in model if case["init"] != "default" else ():
        if isinstance(part, nn.Linear):
            fan_out, fan_in = part.weight.shape
            variances = {"he": 2 / fan_in, "lecun": 1 / fan_in, "glorot": 2 / (fan_in + fan_out)}
            nn.init.normal_(part.weight, std=math.sqrt(variances[case["init"]]))
            nn.init.zeros_(part.bias)
    return model


def outputs_of(case, y):
    if y.ndim == 2 or case["one_logit"] or (case["loss"] == "mse" and y.max() == 1):
        return 1
    return int(y.max()) + 1


def optimiser_of(case, model):
    optim = import_torch().optim
    options = {"lr": case["lr"], "weight_decay": case["weight_decay"], "fused": True}
    if case["optimizer"] == "sgd":
        options |= {"momentum": case["momentum"], "nesterov": case["nesterov"]}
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
    shape = {
        "constant": lambda share: 1,
        "linear": lambda share: 1 - share,
        "cosine": lambda share: (1 + math.cos(math.pi * share)) / 2,
    }[case["schedule"]]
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


def further(name):
    """Means over enough runs that the test loss's standard error is below STDERR of itself."""
    case, runs = DEFAULTS | FURTHER[name], []
    data = load(case["data"])
    while len(runs) < FEWEST_RUNS or (
        len(runs) < MOST_RUNS and (_stderr(runs) / np.mean(runs, axis=0))[:, 1].max() > STDERR
    ):
        runs.append(run(case, data, len(runs)))
    found = {"case": case, "seeds": len(runs)}
    for i, field in enumerate(["train_loss", "test_loss", "test_error"][: 4 - data[1].ndim]):
        found[field] = np.mean(runs, axis=0)[:, i].round(6).tolist()
        found[f"{field}_stderr"] = _stderr(runs)[:, i].round(6).tolist()
    return found


def rates(name):
    """The lowest mean test loss at each rate, or None. Rates near the best get more runs."""
    case, grid = DEFAULTS | RATES[name][0], RATES[name][1]
    data, every = load(case["data"]), range(case["epochs"][-1] + 1)
    runs = {lr: [] for lr in grid}

    def lowest(lr, count):
        while len(runs[lr]) < count:
            runs[lr].append(run(case | {"lr": lr}, data, len(runs[lr]), every)[:, 1])
        return np.mean(runs[lr], axis=0).min() if np.isfinite(runs[lr]).all() else math.inf

    def settled(lr):
        count = FEWEST_RUNS
        while lowest(lr, count) < math.inf and count < MOST_RUNS:
            means = np.mean(runs[lr], axis=0)
            if _stderr(runs[lr])[means.argmin()] <= STDERR * means.min():
                break
            count += 1
        return lowest(lr, count)

    best = math.inf
    for lr in sorted(grid, key=lambda lr: lowest(lr, 2)):
        if lowest(lr, 2) < 1.3 * best:
            best = min(best, settled(lr))
    found = [lowest(lr, 2) for lr in grid]
    return {
        "case": case,
        "rates": grid,
        "seeds": [len(runs[lr]) for lr in grid],
        "lowest_test_loss": [round(loss, 6) if loss < math.inf else None for loss in found],
    }


def saved(kind):
    path = HERE / "data" / f"{kind}_runs.json"
    return json.loads(path.read_text()) if path.exists() else {}


if __name__ == "__main__":
    for kind, names, measure in ("further", FURTHER, further), ("rate", RATES, rates):
        for name in [name for name in names if name in (sys.argv[1:] or names)]:
            results = saved(kind) | {name: measure(name)}
            lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in results.items()]
            (HERE / "data" / f"{kind}_runs.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
            print(name, results[name]["seeds"], flush=True)
