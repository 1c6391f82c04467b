"""Networks on described data, and their curves from samples, in plain NumPy."""

import json
from pathlib import Path

import numpy as np

import widelimit as wl

STEPS = [0, 1, 10, 100, 1000, 10000]  # at half of the largest stable rate
ACTIVATIONS = "relu", "relu", "erf", "tanh", "sin", "cos", "gelu", "linear"
VERY_WIDE = 10**9
REFERENCE_STEPS = [0, 3, 10, 30, 100, 300, 1000, 10000]


def power_law(n, p, power, noise_var=0.1):
    variances = np.arange(1.0, p + 1) ** -power
    return wl.GaussianRegression(n, variances / variances.mean(), np.full(p, p**-0.5), noise_var)


def shapes(n, p):
    """Two classes with no means and equal norms, which differ in where their variance lies."""
    variances = np.repeat([[1.5, 0.5], [0.5, 1.5]], p // 2, axis=1)
    return wl.GaussianClasses(n, np.zeros((2, p)), variances)


def reference_cases():
    """By name: a network, its data, the options of `forecast`, and the simulated curves."""
    net, from_zero = wl.Network, {"subtract_init": True}
    readout = from_zero | {"kernel": "ck"}
    cases = {
        "three-classes": (
            net("relu", 2, weight_std=1.4, bias_std=0.3),
            wl.GaussianClasses(400, 2 * np.eye(3, 100), priors=[0.5, 0.3, 0.2]),
            {"lr": 1e-3},
        ),
        "norms": (
            net("relu", 1, bias_std=0.5),
            wl.GaussianClasses(300, np.zeros((2, 120)), [1, 1.5]),
            from_zero | {"lr": 3e-3},
        ),
        "shapes": (net("cos", 1), shapes(500, 100), from_zero | {"lr": 3e-3}),
        "power-law": (
            net("linear", 1, width=150),
            power_law(300, 600, 1.2),
            readout | {"lr": 3e-3},
        ),
        "random-features": (
            net("relu", 1, width=400),
            wl.GaussianRegression(250, np.linspace(0.3, 1.7, 120), np.full(120, 120**-0.5), 0.2),
            readout | {"lr": 1e-2},
        ),
        "sphere": (
            net("relu", 1, bias_std=0.5),
            wl.Sphere(1600, 30, [0, 0.5, 0.5], 0.05),
            from_zero | {"lr": 1e-3},
        ),
    }
    curves = json.loads((Path(__file__).parent / "data/described_curves.json").read_text())
    return {name: (*case, curves[name]) for name, case in cases.items()}


def _between(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _covariance(rng, p, kind):
    """One of mean variance near 1."""
    size = rng.uniform(0.8, 1.3)
    if kind == "number":
        return size
    values = (
        np.arange(1.0, p + 1) ** -rng.uniform(0.2, 1)
        if kind == "power law"
        else rng.uniform(0.3, 1.7, p)
    )
    values *= size / values.mean()
    if kind != "matrix":
        return values
    turn = np.linalg.qr(rng.standard_normal((p, p)))[0]
    return turn * values @ turn.T


def _data(rng, n, p):
    family, noise = rng.choice(4), rng.uniform(0.02, 0.3)
    kind = rng.choice(["number", "diagonal", "power law", "matrix"][: 3 + (p < 100)])
    if family == 0:
        return wl.Sphere(n, p, rng.dirichlet([0.5, 3, 2, 0.5]), noise)
    if family == 1:
        return wl.GaussianRegression(n, _covariance(rng, p, kind), rng.normal(0, p**-0.5, p), noise)
    count = rng.integers(2, 6)
    means = rng.normal(0, _between(rng, 0.5, 4) / p**0.5, (count, p))
    covariances = [_covariance(rng, p, kind) for _ in range(count)]
    return wl.GaussianClasses(n, means, covariances, rng.dirichlet([8] * count))


def random_case(seed, most_rows=1500):
    """A network, its data, and the options of `forecast`."""
    rng = np.random.default_rng(seed)
    data = _data(rng, round(_between(rng, 100, most_rows)), round(_between(rng, 10, 400)))
    scales = {"weight_std": rng.uniform(0.9, 1.5), "bias_std": rng.choice([0, 0.2, 0.5])}
    kernel = rng.choice(["ntk", "ntk", "ck"])
    # Right at the peak of double descent, a mean over samples never settles.
    width = round(data.n * rng.choice([0.2, 0.5, 2, 5])) if kernel == "ck" else None
    scales = {name: round(float(value), 2) for name, value in scales.items()}
    activation, depth = str(rng.choice(ACTIVATIONS)), int(rng.integers(1, 5))
    widths = width and [VERY_WIDE] * (depth - 1) + [width]
    net = wl.Network(activation, depth, width=widths, **scales)
    options = {"kernel": str(kernel), "subtract_init": bool(rng.integers(2))}
    return net, data, options | {"ridge": float(rng.choice([0, 0, 0.1]))}


def _kernels(net, X, kernel, rng):
    """The CK and the trained kernel. A readout gets real units, behind infinitely wide layers."""
    if kernel == "ntk" or net.width is None:
        pair = wl.kernels(net, X)
        return pair.ck, getattr(pair, kernel)
    if net.depth == 1:
        weights = rng.normal(0, net.weight_std / X.shape[1] ** 0.5, (X.shape[1], net.width[-1]))
        inputs = X @ weights + rng.normal(0, net.bias_std, net.width[-1])
    else:
        scales = {"weight_std": net.weight_std, "bias_std": net.bias_std}
        earlier = wl.ck(wl.Network(net.activation[0], net.depth - 1, **scales), X)
        root = np.linalg.cholesky(earlier + 1e-9 * np.eye(len(X)))
        inputs = root @ rng.standard_normal((len(X), net.width[-1]))
    units = net.activation[0].fn(inputs)
    return [net.weight_std**2 * units @ units.T / net.width[-1] + net.bias_std**2] * 2


def _one_sample(net, data, times, options, test_rows, rng):
    rows = data.sample(test_rows, seed=int(rng.integers(2**31)))
    n, y = data.n, np.concatenate([rows.y, rows.y_test]).reshape(data.n + test_rows, -1)
    ck, ntk = _kernels(net, np.r_[rows.X, rows.X_test], options["kernel"], rng)
    values, vectors = np.linalg.eigh(ntk[:n, :n])
    rates, across = np.maximum(values, 1e-12) + options["ridge"], ntk[:, :n] @ vectors
    draws = 1 if options["subtract_init"] else 64
    initial = np.zeros((len(y), draws, y.shape[1]))
    if not options["subtract_init"]:
        root = np.linalg.cholesky(ck + 1e-9 * np.eye(len(y)))
        initial = (root @ rng.standard_normal((len(y), initial[0].size))).reshape(initial.shape)
    along, found = vectors.T @ (y[:, None] - initial)[:n].reshape(n, -1), []
    for time in times:
        outputs = initial + (across * (-np.expm1(-time * rates) / rates) @ along).reshape(
            initial.shape
        )
        losses = np.square(outputs - y[:, None]).sum(axis=2).mean(axis=1) / 2
        wrong = outputs[n:].argmax(axis=2) != y[n:].argmax(axis=1)[:, None]
        wrong = outputs[n:, :, 0] * y[n:] < 0 if y.shape[1] == 1 else wrong
        guess = 1 - 1 / max(y.shape[1], 2)
        found.append([losses[:n].mean(), losses[n:].mean(), wrong.mean() if time else guess])
    return found


def simulated(net, data, times, options, samples, test_rows=1000, error=0.0):
    """By name, the mean over samples at each time, and its standard error.

    From the sixth sample on, it stops once the test loss has this relative standard `error`.
    """
    rng, found = np.random.default_rng(12345), []
    options = {"kernel": "ntk", "subtract_init": False, "ridge": 0.0} | options
    while len(found) < samples:
        found.append(_one_sample(net, data, times, options, test_rows, rng))
        means, errors = (
            np.mean(found, axis=0).T,
            np.std(found, axis=0).T / max(len(found) - 1, 1) ** 0.5,
        )
        if len(found) >= 6 and (errors[1] < error * means[1]).all():
            break
    names = "train_loss", "test_loss", "test_error"
    return {name: (means[place], errors[place]) for place, name in enumerate(names)}
