"""The plainest NumPy, SciPy or scikit-learn way to each of widelimit's answers.

A `Network` or a `Dataset` only holds numbers here. Networks are of ReLU layers.
"""

import itertools
import math

import numpy as np
from bench_two_layer import by_brentq
from scipy import integrate, linalg, optimize, special, stats

import widelimit as wl

ACTIVATIONS = {
    "abs": np.abs,
    "cos": np.cos,
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "erf": special.erf,
    "gelu": lambda x: x * special.ndtr(x),
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "linear": np.copy,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": special.expit,
    "silu": lambda x: x * special.expit(x),
    "sin": np.sin,
    "softplus": lambda x: np.logaddexp(0, x),
    "tanh": np.tanh,
}


def _columns(y):
    return y.reshape(len(y), -1)


def _loss(outputs, y):
    return np.square(_columns(outputs) - _columns(y)).sum() / (2 * len(y))


def _relu_moments(covariance, scale):
    """E σ(u)σ(v) and E σ′(u)σ′(v), where `scale` is the product of the deviations."""
    cosine = np.clip(covariance / scale, -1, 1)
    rest = np.pi - np.arccos(cosine)
    return scale * (np.sqrt(1 - cosine**2) + rest * cosine) / (2 * np.pi), rest / (2 * np.pi)


def kernels(net, X, tangent=True):
    """The CK and, if asked for, the NTK."""
    w2, b2 = net.weight_std**2, net.bias_std**2
    ck = ntk = w2 * (X @ X.T) / X.shape[1] + b2
    for _ in range(net.depth):
        deviations = np.sqrt(np.diag(ck))
        values, slopes = _relu_moments(ck, np.outer(deviations, deviations))
        ck = w2 * values + b2
        ntk = ck + w2 * slopes * ntk if tangent else None
    return ck, ntk


def kernel(net, X, kind="ntk"):
    return kernels(net, X, kind == "ntk")[kind == "ntk"]


def _all_rows(data):
    return np.vstack([data.X, data.X_test])


def coefficients(net):
    """For the CK and the NTK, the factors of I, of XXᵀ/p and of 11ᵀ."""
    w2, b2 = net.weight_std**2, net.bias_std**2
    q = kappa = w2 + b2
    k = theta = b2
    alpha = beta = w2
    for _ in range(net.depth):
        F, D = _relu_moments(k, q)
        H = 1 / (2 * math.pi * math.sqrt(q * q - k * k))
        alpha, beta = w2 * D * alpha, w2 * (D * (alpha + beta) + H * alpha * theta)
        q, k = w2 * q / 2 + b2, w2 * F + b2
        kappa, theta = q + w2 * kappa / 2, k + w2 * D * theta
    return (q - k - alpha, alpha, k), (kappa - theta - beta, beta, theta)


def equivalent_kernels(net, X):
    gram = X @ X.T / X.shape[1]
    return tuple(a * np.eye(len(X)) + b * gram + c for a, b, c in coefficients(net))


def _forward(layers, X):
    """Each layer's input, and then the outputs."""
    values = [X]
    for W, b in layers[:-1]:
        values.append(np.maximum(values[-1] @ W + b, 0))
    return *values, values[-1] @ layers[-1][0] + layers[-1][1]


def _backward(layers, inputs, delta):
    """The derivatives by each layer's outputs, given those by the last one's."""
    deltas = [delta]
    for (W, _), H in zip(layers[:0:-1], inputs[:0:-1], strict=True):
        deltas.insert(0, deltas[0] @ W.T * (H > 0))
    return deltas


def empirical_ntk(net, X):
    rng, scales = np.random.default_rng(0), net.standard_scales(X.shape[1], 1)
    shapes = itertools.pairwise([X.shape[1], *net.width, 1])
    layers = [
        (rng.normal(0, each.weight_std, shape), rng.normal(0, each.bias_std, shape[1]))
        for each, shape in zip(scales, shapes, strict=True)
    ]
    *inputs, _ = _forward(layers, X)
    deltas = _backward(layers, inputs, np.ones((len(X), 1)))
    return sum(
        (delta @ delta.T) * (each.weight_lr * (H @ H.T) + each.bias_lr)
        for each, H, delta in zip(scales, inputs, deltas, strict=True)
    )


def descent(net, data, layers, lr, steps):
    """The training and test losses under full-batch descent, from these weights and biases."""
    X, y, Z = (_columns(each).astype(np.float32) for each in (data.X, data.y, data.X_test))
    scales, losses = net.standard_scales(data.p, lr), []
    for _ in range(steps + 1):
        *inputs, outputs = _forward(layers, X)
        losses.append([_loss(outputs, y), _loss(_forward(layers, Z)[-1], data.y_test)])
        deltas = _backward(layers, inputs, outputs - y)
        for (W, b), each, H, delta in zip(layers, scales, inputs, deltas, strict=True):
            W[...] -= each.weight_lr * (H.T @ delta)
            b[...] -= each.bias_lr * delta.sum(axis=0)
    return tuple(np.transpose(losses))


def _modes(K, y):
    """Eigenvalues on the rows with labels, eigenvectors, and the labels and other rows on those."""
    n = len(y)
    values, vectors = np.linalg.eigh(K[:n, :n])
    values = values.clip(1e-14 * values[-1])
    return values, vectors, vectors.T @ _columns(y), K[n:, :n] @ vectors


def _gains(values, time):
    return -np.expm1(-time * values) / values


def curves(net, data, times):
    """The mean prediction's least test loss, and one network's training and test losses."""
    (ck, ntk), n, m = kernels(net, _all_rows(data)), data.n, len(data.X_test)
    values, vectors, labels, test = _modes(ntk, data.y)
    inner, k = vectors.T @ ck[:n, :n] @ vectors, labels.shape[1]
    square, cross = inner * (test.T @ test), (test * (ck[n:, :n] @ vectors)).sum(axis=0)
    energy = np.square(labels).sum(axis=1) + k * np.diag(inner)
    gains = np.array([_gains(values, time) for time in times])
    mean = np.array([_loss(test @ (g[:, None] * labels), data.y_test) for g in gains])
    spread = np.trace(ck[n:, n:]) + ((gains @ square - 2 * cross) * gains).sum(axis=1)
    return mean.min(), (1 - gains * values) ** 2 @ energy / (2 * n), mean + k * spread / (2 * m)


def stopped_early(net, data):
    """The test rows' predictions, at the time that does best on a fifth of the training rows."""
    part, times = data.without_test_rows().split(0.2, seed=0), np.geomspace(1e-3, 1e7, 101)
    values, _, labels, test = _modes(kernel(net, _all_rows(part)), part.y)
    best = min(times, key=lambda t: _loss(test * _gains(values, t) @ labels, part.y_test))
    values, _, labels, test = _modes(kernel(net, _all_rows(data)), data.y)
    return (test * _gains(values, best) @ labels).reshape(data.y_test.shape)


def spectrum(net, data):
    values, _, labels, _ = _modes(kernel(net, data.X), data.y)
    return values[::-1], np.square(labels).sum(axis=1)[::-1] / np.square(labels).sum()


def posterior(net, data, found):
    """The mean and deviation at the test rows, after a search for each output's noise and scale.

    So that the answers can be compared, they are at our choice, which must be about as likely.
    """
    K, centre = kernel(net, _all_rows(data), "ck"), data.y.mean(axis=0)
    values, _, labels, test = _modes(K, data.y - centre)

    def fitted(label, ratio, scale):
        def cost(log_ratio):
            total = values + math.exp(log_ratio)
            return (math.log(np.mean(label**2 / total)) + np.log(total).mean()) * data.n / 2

        lost = cost(math.log(ratio)) - optimize.minimize_scalar(cost, bounds=(-20, 5)).fun
        assert lost < 1, f"the chosen noise is less likely than the best, by {lost:.2g}"
        left = np.diag(K)[data.n :] - test**2 @ (1 / (values + ratio))
        return test @ (label / (values + ratio)), np.sqrt(scale * left)

    chosen = np.atleast_1d(found.noise / found.scale, found.scale)
    mean, std = np.stack(list(map(fitted, labels.T, *chosen)), axis=-1)
    return (mean + centre).reshape(data.y_test.shape), std.reshape(data.y_test.shape)


def _least_left_out_error(K, y):
    """Over 41 ridges."""
    values, vectors, labels, _ = _modes(K, y)
    inverses = 1 / (values + values.mean() * np.geomspace(1e-8, 100, 41)[:, None])
    return min(
        np.square(vectors @ (g[:, None] * labels) / diagonal[:, None]).mean()
        for g, diagonal in zip(inverses, inverses @ np.square(vectors.T), strict=True)
    )


def estimate(data, model):
    """Search as the fitted model did. Then use its choices, so that the answers can be compared."""
    from sklearn.kernel_ridge import KernelRidge

    rows, n, chosen = _all_rows(data), data.n, getattr(model, "best_params_", model.get_params())
    if model.feature_offsets_ is not None:
        rows = (rows - model.feature_offsets_) * model.feature_factors_
    if some := getattr(model, "searched_rows_", 0):
        for depth, w, b in itertools.product(model.depths, model.weight_stds, model.bias_stds):
            for K in kernels(wl.Network("relu", depth, weight_std=w, bias_std=b), rows[:some]):
                _least_left_out_error(K, data.y[:some])
    net = wl.Network("relu", **{key: chosen[key] for key in ("depth", "weight_std", "bias_std")})
    K, centre = kernel(net, rows, chosen["kernel"]), getattr(model, "intercept_", 0)
    _least_left_out_error(K[:n, :n], data.y - centre)
    fit = KernelRidge(model.ridge_, kernel="precomputed").fit(K[:n, :n], data.y - centre)
    return centre + fit.predict(K[n:, :n])


def learning_curve(net, data, ridge, sizes):
    """The mean test loss of four fits at each size, after a search like that for the ridge."""
    K, rng, some = kernel(net, _all_rows(data)), np.random.default_rng(0), min(data.n, 1500)
    _least_left_out_error(K[:some, :some], data.y[:some])

    def loss(rows):
        shifted = K[np.ix_(rows, rows)] + ridge * np.eye(len(rows))
        weights = linalg.cho_solve(linalg.cho_factor(shifted), data.y[rows])
        return _loss(K[data.n :, rows] @ weights, data.y_test)

    orders = [rng.permutation(data.n) for _ in range(4)]
    return np.mean([[loss(order[:size]) for size in sizes] for order in orders], axis=0)


def width_curve(net, data, widths):
    """The test loss at infinite width, and by Jacot et al.'s formula at each of these."""
    K = kernel(net, _all_rows(data), "ck")
    d, _, labels, test = _modes(K, data.y)

    def loss(h):
        e = optimize.brentq(lambda e: np.sum(d / (d + e)) - h, 0, d.sum()) if h < data.n else 0
        size = d / (d + e) ** 2 @ np.square(labels).sum(axis=1) / (h - np.sum((d / (d + e)) ** 2))
        left = np.diag(K)[data.n :] - test**2 @ (1 / (d + e) + e / (d + e) ** 2)
        return _loss(test / (d + e) @ labels, data.y_test) + size * left.mean() / 2

    return loss(math.inf), [loss(h) for h in widths if h != data.n]


def baselines(data, trees):
    """The test scores of a constant, of a linear model and, if asked for, of boosted trees."""
    from sklearn import dummy, ensemble, linear_model, pipeline, preprocessing

    if classes := data.classes is not None:
        constant, linear = dummy.DummyClassifier(), linear_model.LogisticRegression(max_iter=1000)
        boosted = ensemble.HistGradientBoostingClassifier(early_stopping=False)
    else:
        constant, linear = dummy.DummyRegressor(), linear_model.RidgeCV(np.geomspace(1e-3, 1e3, 13))
        boosted = ensemble.HistGradientBoostingRegressor(early_stopping=False)
    models = [constant, pipeline.make_pipeline(preprocessing.StandardScaler(), linear), boosted]
    y, t = data.decode(data.y), data.decode(data.y_test)
    guesses = [model.fit(data.X, y).predict(data.X_test) for model in models[: 2 + trees]]
    return [np.mean(each != t) if classes else _loss(each, t) for each in guesses]


def read_tables(*paths):
    """A training and a test file, with each feature standardised."""
    import pandas as pd
    from sklearn.preprocessing import StandardScaler

    train, test = map(pd.read_csv, paths)
    y, t, scaler = train.pop("y"), test.pop("y"), StandardScaler().fit(train)
    X, Z = scaler.transform(train), scaler.transform(test)
    return wl.Dataset(X, y, Z.clip(X.min(0, initial=-20), X.max(0, initial=20)), t)


def critical_tanh(bias_std):
    def mean_square(f, q):
        return stats.norm.expect(lambda z: f(math.sqrt(q) * z) ** 2)

    def gain(q):
        return 1 / mean_square(lambda x: 1 - math.tanh(x) ** 2, q)

    q = optimize.brentq(lambda q: gain(q) * mean_square(math.tanh, q) + bias_std**2 - q, 0.01, 10)
    return math.sqrt(gain(q))


def _least(risk):
    """The positive argument at which a risk is least."""
    found = optimize.minimize_scalar(lambda x: risk(math.exp(x)), bounds=(-10, 10))
    return math.exp(found.x)


def best_ridge(gamma1, gamma2):
    return _least(lambda ridge: by_brentq(gamma1, gamma2, ridge))


def best_time(gamma):
    """For tanh from a vanishing start, with fewer features than rows."""
    low, high = (1 - gamma**0.5) ** 2, (1 + gamma**0.5) ** 2

    def integrand(x, t):
        density = math.sqrt((x - low) * (high - x)) / (2 * math.pi * gamma * x)
        return density * (math.exp(-2 * t * x) + gamma * math.expm1(-t * x) ** 2 / x)

    return _least(lambda t: integrate.quad(integrand, low, high, (t,))[0])


def power_law(widths, losses, width):
    """The loss at a width, from a line through its logarithm against width^−0.65."""
    line = np.polyfit(np.power(widths, -0.65), np.log(losses), 1)
    return math.exp(np.polyval(line, width**-0.65))
