"""Forecasts on described data: how true they are, and how much quicker than samples."""

import numpy as np
from described_cases import (
    REFERENCE_STEPS,
    STEPS,
    power_law,
    random_case,
    reference_cases,
    simulated,
)
from harness import Row, check, race, ratio, sized, timed

import widelimit as wl
from widelimit._descriptions.descent import DescentOptions
from widelimit._descriptions.network import lower
from widelimit._solvers.limit.curve import limit_curve

FLOOR = 0.003  # a loss that is this near counts as right
FIRST_SEED = 4000  # the seeds below this bore on the method
NET = wl.Network("relu", 3)


def _gap(found, expected, tolerance):
    """The worst relative gap in %. Where a loss is small, FLOOR counts as the `tolerance`."""
    return 100 * np.max(np.abs(found - expected) / np.maximum(expected, FLOOR / tolerance))


def described_references():
    for name, (net, data, options, expected) in reference_cases().items():
        curve = wl.forecast(net, data, REFERENCE_STEPS, method="asymptotic", **options)
        gaps = [_gap(getattr(curve, f), expected[f], 0.06) for f in ("train_loss", "test_loss")]
        detail = "training {:.1f}%, test {:.1f}%".format(*gaps)
        yield Row(f"`{name}`: worst gap in a loss, in %", max(gaps), "<= 6", detail)
        if data.classes is not None:
            points = 100 * np.abs(curve.test_error - expected["test_error"]).max()
            yield Row(f"`{name}`: worst gap in the error rate, in points", points, "<= 2")


def described_at_random():
    gaps, by_formula, held = [], [], []
    for seed in range(FIRST_SEED, FIRST_SEED + sized(60, 3)):
        net, data, options = random_case(seed, sized(1500, 150))
        curve = wl.forecast(net, data, STEPS, **options)
        truth = simulated(net, data, curve.time, options, sized(100, 6), error=0.01)
        losses = "train_loss", "test_loss"
        gaps.append(max(_gap(getattr(curve, name), truth[name][0], 0.08) for name in losses))
        by_formula.append(curve.method == "asymptotic")
        if curve.error_bar:
            misses = np.abs(curve.test_loss - truth["test_loss"][0]) - 1e-9
            held.extend(misses <= np.hypot(curve.error_bar["test_loss"], 2 * truth["test_loss"][1]))
    gaps, by_formula = np.array(gaps), np.array(by_formula)
    yield Row(
        f"Of {len(gaps)} random cases, those within 8%", (gaps <= 8).sum(), sized(">= 57", "")
    )
    for name, own in ("the formula", gaps[by_formula]), ("samples", gaps[~by_formula]):
        if len(own):
            detail = f"the worst is {own.max():.1f}%, and {(own > 8).sum()} are above 8%"
            yield Row(f"Median gap of the {len(own)} by {name}, in %", np.median(own), "", detail)
    if held:
        yield Row("Sampled test losses within their error bar, in %", 100 * np.mean(held))


def described_special_cases():
    p, steps, worst = 10**9, [0, 1, 5, 50, 500, np.inf], 0.0
    mixture = wl.GaussianMixture(2 * p, p, 2)
    for net in wl.Network("relu", 3, centered=True), wl.Network("tanh", 2):
        for discrete, ridge in (False, 0.0), (True, 0.1):
            closed = wl.forecast(net, mixture, steps, discrete=discrete, ridge=ridge)
            descent = DescentOptions.checked(steps, None, discrete, "sum", ridge, False)
            general = limit_curve(lower(net), mixture, descent, None)
            for name in "train_loss", "test_loss", "test_error":
                worst = max(worst, np.abs(getattr(general, name) - getattr(closed, name)).max())
    yield Row("Theorem 4 from the general formula: worst gap", worst, "<= 1e-6")
    n, worst = 2 * p, 0.0
    for gamma2 in 0.25, 0.8, 1.5, 4:
        net, data = wl.Network("relu", 1, width=round(gamma2 * n)), wl.Sphere(n, p, [0, 1], 1.0)
        loss = wl.forecast(net, data, [np.inf], kernel="ck", subtract_init=True).test_loss[0]
        risk = wl.two_layer.risk("second_layer", "relu", p / n, gamma2).total
        worst = max(worst, abs((2 * loss - data.noise_var) / risk - 1))
    yield Row("`two_layer.risk` from the general formula: worst relative gap", worst, "<= 1e-6")


def _three_classes(n, p):
    rng = np.random.default_rng(0)
    variances = rng.uniform(0.5, 1.5, (3, p)) * np.array([[0.9], [1], [1.2]])
    return wl.GaussianClasses(n, rng.normal(0, 2 / p**0.5, (3, p)), variances, [0.5, 0.3, 0.2])


def described_speed():
    (n, p), steps = sized((4000, 1000), (500, 200)), np.geomspace(1, 1e4, 50)

    def forecast(rows=n, **options):  # from new descriptions, since they keep what they have found
        return wl.forecast(NET, _three_classes(rows, p), steps, **options)

    curve = forecast(method="asymptotic")
    check(curve.test_loss, forecast(method="kernel", lr=curve.lr).test_loss, 0.06)
    formula, more, sample = race(
        forecast, lambda: forecast(10 * n), lambda: forecast(method="kernel"), pause=0.2
    )
    yield ratio(
        f"Three classes, n = {n:,}, p = {p:,}: one sample / formula", sample, formula, ">= 20"
    )
    yield ratio("The formula at ten times the rows / the formula", more, formula, "<= 1.2")


def _real_readout(data, width, times):
    """The features are drawn a few at a time, since all of them would not fit in memory."""
    rng, rows = np.random.default_rng(0), 2 * data.n
    units, y = np.zeros((rows, width)), rng.normal(0, data.noise_var**0.5, rows)
    for part in np.array_split(np.arange(data.p), data.p // 2000):
        X = rng.standard_normal((rows, len(part)), np.float32)
        X *= np.sqrt(data.covariance[part])
        units += X @ rng.standard_normal((len(part), width), np.float32)
        y += X @ data.teacher[part].astype(np.float32)
    units /= (data.p * width) ** 0.5

    def fit():
        own, tested = units[: data.n], units[data.n :]
        values, vectors = np.linalg.eigh(own @ own.T)
        gains = -np.expm1(-np.outer(values, times)) / values[:, None]
        outputs = tested @ (own.T @ (vectors @ (gains * (y[: data.n] @ vectors)[:, None])))
        return np.square(outputs - y[data.n :, None]).mean(axis=0) / 2

    return timed(fit)


def described_map():
    n, p = sized((2000, 10**6), (200, 10**4))
    widths, steps = np.geomspace(n / 10, 10 * n, 100).round(), np.geomspace(1, 1e7, 100)
    widths[np.abs(widths - n).argmin()] = n
    nets = [wl.Network("linear", 1, width=int(width)) for width in widths]
    options = {"kernel": "ck", "subtract_init": True, "lr": 1 / n}
    wl.forecast(nets[0], power_law(n, 1000, 1.2), steps, **options)
    ours, grid = timed(lambda: wl.sweep(nets, power_law(n, p, 1.2), steps, **options))
    whole, (fit, losses) = timed(_real_readout, power_law(n, p, 1.2), n, steps / n)
    check(grid.test_loss[widths == n][0, 0, :60], losses[:60], 0.15)  # a single draw
    what = f"One real readout / a map of 100 widths by 100 times, p = {p:,}"
    yield ratio(what, whole, ours, ">= 1")
    yield ratio("The same, if the real readout's units came free", fit, ours)


def _full_classes(n, p, count):
    rng = np.random.default_rng(p)
    turns = np.linalg.qr(rng.standard_normal((count, p, p)))[0]
    variances = rng.uniform(0.5, 1.5, (count, 1, p)) * np.linspace(1, 1.2, count)[:, None, None]
    means = rng.normal(0, 2 / p**0.5, (count, p))
    return lambda: wl.GaussianClasses(n, means, turns * variances @ turns.swapaxes(1, 2))


def described_choice():
    sizes = (20, 500), (60, 500), (100, 300), (100, 2000), (200, 2000), (400, 4000), (1000, 2000)
    for p, n in sized(sizes, sizes[1:2]):
        make = _full_classes(n, p, 3)
        wl.forecast(NET, _full_classes(100, 70, 2)(), method="asymptotic")  # loads compiled code
        took, curve = timed(wl.forecast, NET, make())
        data, options = make(), {"method": "kernel", "lr": curve.lr / 2, "steps": 2 * curve.steps}
        ten, curves = timed(
            lambda d=data, o=options: [wl.forecast(NET, d, seed=i, **o) for i in range(10)]
        )
        check(curve.test_loss, np.mean([each.test_loss for each in curves], axis=0), 0.08)
        try:
            formula = timed(wl.forecast, NET, make(), method="asymptotic")[0]
            said = f"the formula takes {formula:.3g} s"
        except (wl.InputError, wl.MemoryBudgetError):
            formula, said = np.inf, "the formula is refused"
        what = f'Full covariances, p = {p:,}, n = {n:,}: "auto" / the quicker way'
        row = ratio(what, took, min(ten, formula), "<= 1.5")
        said = f"it took {curve.method!r}; ten samples take {ten:.3g} s, and {said}"
        yield row._replace(detail=f"{row.detail}; {said}")


BENCHMARKS = [
    described_references,
    described_at_random,
    described_special_cases,
    described_speed,
    described_map,
    described_choice,
]
