"""Curves against the width and against the number of rows, beside real fits."""

import json
import math
import warnings

import numpy as np
import size_data
from harness import HERE, Row, check, race, ratio, sized
from recipe_data import load
from scipy import linalg

import widelimit as wl
from widelimit.estimators import NTKRegressor

SCALES = {"weight_std": 2**0.5, "bias_std": 0.3}
WIDTHS = [30, 100, 300, 450, 550, 800, 2000]


def first_rows(name, n):
    X, y, Z, t = load({"data": name})
    return wl.Dataset(X[:n], y[:n], Z, t)


def real_fit(data, widths, ridge, rng):
    """The test loss and error rate of a readout, fitted on ReLU layers of these widths."""
    w, b = SCALES.values()
    H = np.vstack([data.X, data.X_test])
    for width in widths:
        weights = rng.standard_normal((H.shape[1], width)) * (w / math.sqrt(H.shape[1]))
        H = np.maximum(H @ weights + b * rng.standard_normal(width), 0)
    train, test = np.split(np.c_[H * (w / math.sqrt(widths[-1])), np.full(len(H), b)], [data.n])
    wide = train.shape[1] > data.n
    gram = train @ train.T if wide else train.T @ train
    gram[np.diag_indices_from(gram)] += ridge
    factor = linalg.cho_factor(gram, overwrite_a=True, check_finite=False)
    solved = linalg.cho_solve(factor, data.y if wide else train.T @ data.y)
    outputs = test @ (train.T @ solved if wide else solved)
    loss = np.square(outputs - data.y_test).sum() / (2 * len(test))
    if data.classes is None:
        return loss, 0
    return loss, np.mean(data.decode(outputs) != data.decode(data.y_test))


def _against(what, found, real, stderr):
    """A gap of 1 is 10% of the real value, or two of its standard errors if that is more."""
    gaps = np.abs(found - real) / np.maximum(0.1 * real, 2 * stderr)
    detail = f"the largest gap is {np.abs(found / real - 1).max():.1%}"
    return Row(f"{what}: worst gap / allowed", gaps.max(), "<= 1", detail)


def widths_against_reference():
    for case in json.loads((HERE / "data/by_width.json").read_text()).values():
        data, net = first_rows(case["data"], case["rows"]), wl.Network("relu", 1, **SCALES)
        found = wl.width_curve(net, data, case["widths"], ridge=case["ridge"]).test_loss
        real = (np.array(case[name]) for name in ("test_loss", "test_loss_stderr"))
        yield _against(f"{case['data']}, ridge {case['ridge']}, test loss", found, *real)


def widths_against_own_fits():
    """The earlier layers are 2,000 wide, or as wide as the last."""
    rng, fits = np.random.default_rng(0), sized(8, 2)
    for name, depth, earlier, ridge in sized(
        [
            ("fashion", 1, None, 1e-3),
            ("shirts", 1, None, 1e-2),
            ("rare-class", 1, None, 1e-2),
            ("digits", 2, 2000, 1e-3),
            ("fashion", 3, 2000, 1e-2),
            ("wine", 3, 2000, 1e-1),
            ("digits", 2, None, 1e-3),
            ("fashion", 3, None, 1e-2),
        ],
        [("digits", 1, None, 1e-3)],
    ):
        data = first_rows(name, 500)
        found = wl.width_curve(wl.Network("relu", depth, **SCALES), data, WIDTHS, ridge=ridge)
        real = np.array(
            [
                [real_fit(data, [earlier or h] * (depth - 1) + [h], ridge, rng) for h in WIDTHS]
                for _ in range(fits)
            ]
        )
        means, stderr = real.mean(axis=0).T, real.std(axis=0, ddof=1).T / fits**0.5
        what = f"{name}, depth {depth}" + (
            ", all layers narrow" if depth > 1 and not earlier else ""
        )
        yield _against(f"{what}, test loss", found.test_loss, means[0], stderr[0])
        if data.classes is not None:
            yield _against(f"{what}, error rate", found.test_error, means[1], stderr[1])


def widths_speed():
    data, net = first_rows("fashion", sized(2000, 500)), wl.Network("relu", 1, **SCALES)
    rng, most = np.random.default_rng(0), sized(8000, 2000)
    for spacing, widths in (
        ("evenly", np.linspace(0, most, 31)[1:]),
        ("in ratio", np.geomspace(30, most, 30)),
    ):
        widths, answers = widths.round().astype(int), {}  # noqa: PLW2901

        def real(widths=widths, answers=answers):
            answers["real"] = [real_fit(data, [h], 0.01, rng)[0] for h in widths]

        def ours(widths=widths, answers=answers):
            answers["ours"] = wl.width_curve(net, data, widths, ridge=0.01).test_loss

        what = f"30 widths up to {most:,}, spaced {spacing}: a real fit at each / ours"
        yield ratio(what, *race(real, ours, rounds=3), ">= 10")
        check(answers["ours"] / answers["real"], np.ones(30), 0.1)


def rows_speed():
    from sklearn.model_selection import learning_curve

    n = sized(4000, 800)
    data = size_data.nested("mnist", n // 16, 0)[1]
    data = wl.Dataset(data.X, data.y, data.X_test[:1000], data.y_test[:1000], task="regression")
    X, y = np.vstack([data.X, data.X_test]), np.vstack([data.y, data.y_test])
    sizes, answers = np.linspace(0, n, 21)[1:].astype(int), {}
    order, test = np.random.default_rng(0).permutation(n), np.arange(n, len(X))

    def theirs():
        model = NTKRegressor("relu", 2, ridge=0.1, standardize=False, fit_intercept=False, **SCALES)
        options = {"train_sizes": sizes, "cv": [(order, test)], "scoring": "neg_mean_squared_error"}
        answers["theirs"] = -learning_curve(model, X, y, **options)[2][:, 0] * y.shape[1] / 2

    def ours():
        net = wl.Network("relu", 2, **SCALES)
        answers["ours"] = wl.learning_curve(net, data, sizes, ridge=0.1, orders=[order]).test_loss

    what = f"20 sizes up to {n:,} rows: scikit-learn's `learning_curve` / ours"
    yield ratio(what, *race(theirs, ours, rounds=1), ">= 10")
    gap = np.abs(answers["ours"] / answers["theirs"] - 1).max()
    yield Row("The same: the largest relative gap to those separate fits", gap, "<= 1e-8")


def _forecasts(cases):
    """For each score, an array of the forecast, its bar and the truth, by subset and reach."""
    found = {}
    for name, full, test_rows, seeds in cases:
        rows = sized(full, min(full, 100))
        for seed in sized(seeds, seeds[:1]):
            subset, more = size_data.nested(name, rows, seed, test_rows)
            net, sizes = size_data.network(name, seed), [4 * rows, 16 * rows]
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", wl.RegimeWarning)
                curve = wl.learning_curve(net, subset, sizes)
                order = np.arange(more.n)
                truth = wl.learning_curve(net, more, sizes, ridge=curve.ridge, orders=order)
            for score, bar in curve.error_bar.items():
                found.setdefault(score, []).append(
                    [getattr(curve, score), bar, getattr(truth, score)]
                )
    return {score: np.transpose(each, (1, 0, 2)) for score, each in found.items()}


def _judged(half, by_name):
    def joined(score):
        return np.concatenate([each[score] for each in by_name.values() if score in each], axis=1)

    value, bar, truth = joined("test_loss")
    for place, (reach, gap_target, bar_target) in enumerate([(4, 8, 20), (16, 12, 35)]):
        gaps = {
            name: 100 * np.abs(each["test_loss"][0] / each["test_loss"][2] - 1)[:, place]
            for name, each in by_name.items()
        }
        detail = ", ".join(f"{name} {np.median(own):.1f}" for name, own in gaps.items())
        what, every = f"{half}, at {reach} times the rows", np.concatenate([*gaps.values()])
        detail += f"; the worst is {every.max():.0f}"
        yield Row(
            f"{what}: median gap in the loss, in %", np.median(every), f"<= {gap_target}", detail
        )
        width = 100 * np.median((bar / value)[:, place])
        yield Row(f"{what}: median bar of the loss, in %", width, f"<= {bar_target}")
    for score in "test_loss", "test_error":
        value, bar, truth = joined(score)
        inside = np.abs(value - truth) <= bar
        yield Row(
            f"{half}: share of `{score}` inside its bar",
            inside.mean(),
            ">= 0.9",
            f"of {inside.size}",
        )
    width = np.median(bar / np.maximum(value / 2, 0.02), axis=0)
    detail = f"{width[0]:.2f} at 4 times, {width[1]:.2f} at 16"
    yield Row(
        f"{half}: median bar of the error rate / half of it or 2 points",
        width.max(),
        "<= 1",
        detail,
    )


def rows_forecast():
    for half, cases in ("Development", size_data.DEVELOPMENT), ("Held out", size_data.HELD_OUT):
        names = dict.fromkeys(case.name for case in cases)
        for kind, real in ("real", True), ("made up", False):
            found = {
                name: _forecasts([case for case in cases if case.name == name])
                for name in names
                if (name in size_data.REAL) == real
            }
            yield from _judged(f"{half}, {kind}", found)


BENCHMARKS = [
    widths_against_reference,
    widths_against_own_fits,
    widths_speed,
    rows_speed,
    rows_forecast,
]
