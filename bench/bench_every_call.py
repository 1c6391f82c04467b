"""Every public function, estimator, command and figure, with default options.

CALLS="forecast,NTKRegressor" selects by name, and ROWS="500,5000" replaces the sizes.
"""

import contextlib
import functools
import io
import json
import math
import os
import tempfile
import warnings
from collections.abc import Callable
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import plain_ways as plain
import real_runs
from bench_theory import SINE, quad_loop
from bench_training import first_draws
from bench_two_layer import by_brentq, by_pinv
from harness import Row, Skipped, check, ratio, seconds, sized, timed
from recipe_data import first_images, load

import widelimit as wl
from widelimit._cli.main import main
from widelimit._cli.reproduce import FIGURES
from widelimit._reproduce import deep, two_layer

TINY = 60  # the size of a warm-up
MOST_DENSE_ROWS = 6000
CUBIC = {"order": 3, "most_rows": 6000}
TRAINS = {"order": 1, "most_rows": 6000}

NET = wl.Network("relu", 3, bias_std=0.5)
FINITE = wl.Network("relu", 3, bias_std=0.5, width=128)
SWEPT = [wl.Network("relu", 1, bias_std=0.5), NET]
MLP = wl.MLP("relu", 3, width=512)
RECIPES = [wl.Recipe("adam", lr=lr, epochs=3, batch_size=128) for lr in (1e-4, 1e-3, 1e-2)]


class Call(NamedTuple):
    """One of our calls, beside the plain way.

    Attributes:
        ours: Takes the input: by default a data set, or for a call without rows its size.
        plain: Takes the input and our result, from which it may read the steps or the like.
        answer: From our result, the array that `plain` gives, or a tuple of them.
        tolerance: For those, as a share of the largest value. None if they are not one quantity.
        solver_tolerance: For the first of those between solvers, if `ours` takes a `solver`.
        of_solvers: From the input and our result, what to compare between solvers instead.
        order: The power of the rows that the method's time grows by. None if it takes no rows.
        most_rows, plain_rows: The largest size of ours, and of the plain way.
        prepare: Makes the input, and is not timed.
    """

    ours: Callable
    plain: Callable | None
    answer: Callable = lambda found: found
    tolerance: float | tuple | None = 1e-6
    solver_tolerance: float | None = None
    of_solvers: Callable | None = None
    order: int | None = None
    most_rows: float = math.inf
    plain_rows: int = 2000
    prepare: Callable = lambda given: given
    data: tuple = ("images", "table")


@functools.cache
def dataset(name, n):
    """Fashion-MNIST's ten classes, or the prices of diamonds from 26 features."""
    m = min(n, 1000)
    if name == "images":
        X, y, Z, t = first_images("fashion", n)
    else:
        X, y, Z, t = load({"data": "diamonds", "rows": (n, m)})
    return wl.Dataset(X, y.ravel(), Z[:m], t.ravel()[:m])


def _curves(curve):
    return np.min(curve["ensemble_loss"]), curve["train_loss"], curve["test_loss"]


def _descent(net, data, curve):
    """The plain way, from our initial weights."""
    drawn = first_draws(net, data, curve["lr"], "float32")[1]
    layers = [(each.weights.values[0], each.bias.values[0]) for each in drawn]
    return plain.descent(net, data, layers, curve["lr"], int(curve["steps"][-1]))


def _least_real_loss(data, candidates):
    """The least test loss in one PyTorch run of each (depth, width, lr, epochs), under Adam."""
    labels = data.y, data.y_test
    y, t = (each[:, None] if data.classes is None else data.decode(each) for each in labels)
    usual = {"loss": "mse" if data.classes is None else "cross_entropy", "batch_size": 128}
    losses = []
    for depth, width, lr, epochs in candidates:
        case = {"depth": depth, "width": width, "lr": lr, "epochs": range(1, epochs + 1)}
        run = real_runs.run(real_runs.DEFAULTS | usual | case, (data.X, y, data.X_test, t), 0)
        losses.extend(run[:, 1])
    return np.nanmin(losses)


def _under_recipes(ours, recipes, curve_of=lambda found: found):
    """The plain way is a run with other random draws, so the answers are only roughly equal."""
    candidates = [(MLP.depth, MLP.width, each.lr, each.epochs) for each in recipes]
    return Call(
        ours,
        lambda data, _: _least_real_loss(data, candidates),
        lambda found: curve_of(found).test_loss[1:].min(),
        0.5,
        plain_rows=6000,
        **TRAINS,
    )


def _measured(curve):
    return np.asarray(curve["rows"])[~np.asarray(curve["extrapolated"])]


def _by_rows(net, data, curve):
    """The plain way's loss on all the rows, which alone does not depend on their order."""
    return plain.learning_curve(net, data, curve["ridge"], _measured(curve))[-1]


def _loss_on_all_rows(curve):
    return curve["test_loss"][len(_measured(curve)) - 1]


def _kernel(function, plain_way, answer=lambda found: found, net=NET):
    return Call(
        lambda data: function(net, data.X), lambda data, _: plain_way(net, data.X), answer, order=2
    )


def _activation(name):
    return Call(
        getattr(wl.activations, name)(),
        lambda x, _: plain.ACTIVATIONS[name](x),
        prepare=lambda size: np.linspace(-5, 5, size * size),
    )


def _configure(_):
    with wl.config():
        pass


def _ratios(size):
    return np.linspace(0.1, 0.9, size)


CURVE_TOLERANCES = 1e-4, 0.03, 0.03  # the initial output's share may be estimated, to 1%
FUNCTIONS = {
    "kernels": _kernel(wl.kernels, plain.kernels, attrgetter("ck", "ntk")),
    "ck": _kernel(wl.ck, functools.partial(plain.kernel, kind="ck")),
    "ntk": _kernel(wl.ntk, plain.kernel),
    "equivalent_kernels": _kernel(
        wl.equivalent_kernels, plain.equivalent_kernels, attrgetter("ck", "ntk")
    ),
    "empirical_ntk": _kernel(wl.empirical_ntk, plain.empirical_ntk, net=FINITE),
    "forecast": Call(
        functools.partial(wl.forecast, NET),
        lambda data, curve: plain.curves(NET, data, curve.time),
        lambda curve: _curves(curve.to_dict()),
        CURVE_TOLERANCES,
        solver_tolerance=0.01,
        order=2,
    ),
    "sweep": Call(
        functools.partial(wl.sweep, SWEPT),
        lambda data, grid: sum(map(plain.curves, SWEPT, [data] * 2, grid.time[:, 0]), ()),
        lambda grid: sum((_curves(curve.to_dict()) for curve in grid), ()),
        CURVE_TOLERANCES * 2,
        solver_tolerance=0.01,
        order=2,
        most_rows=6000,  # it is `forecast` for each network
    ),
    "predict": Call(
        lambda data, **solver: wl.predict(NET, data, data.X_test, **solver),
        lambda data, _: plain.stopped_early(NET, data),
        tolerance=0.05,  # the time is chosen on another grid
        solver_tolerance=0.05,
        order=2,
    ),
    "posterior": Call(
        functools.partial(wl.posterior, NET),
        functools.partial(plain.posterior, NET),
        attrgetter("mean", "std"),
        0.01,
        solver_tolerance=0.1,  # Lanczos estimates the noise
        order=2,
    ),
    "spectrum": Call(
        functools.partial(wl.spectrum, NET),
        lambda data, _: tuple(each[:20] for each in plain.spectrum(NET, data)),
        lambda found: (found.eigenvalues[:20], found.label_share[:20]),
        1e-4,
        solver_tolerance=1e-4,
        order=2,
    ),
    "learning_curve": Call(
        functools.partial(wl.learning_curve, NET),
        lambda data, curve: _by_rows(NET, data, curve.to_dict()),
        lambda curve: _loss_on_all_rows(curve.to_dict()),
        1e-4,
        **CUBIC,
    ),
    "width_curve": Call(
        functools.partial(wl.width_curve, NET),
        lambda data, curve: plain.width_curve(NET, data, curve.widths)[0],
        attrgetter("limit_loss"),
        1e-3,
        **CUBIC,
    ),
    "assess": Call(
        lambda pair: wl.assess(*pair),
        lambda pair, found: plain.baselines(pair[1], len(found.baseline) > 2),
        lambda found: list(found.baseline.values()),
        0.03,
        order=1,
        plain_rows=6000,
        prepare=lambda data: (wl.train(FINITE, data, 2, lr=0.1 / data.n), data),
    ),
    "train": Call(
        lambda data: wl.train(FINITE, data, 200),
        lambda data, curve: _descent(FINITE, data, curve.to_dict()),
        attrgetter("train_loss", "test_loss"),
        1e-3,
        plain_rows=6000,
        **TRAINS,
    ),
    "train:recipe": _under_recipes(
        lambda data: wl.train(MLP, data, recipe=RECIPES[1]), RECIPES[1:2]
    ),
    "forecast:recipe": _under_recipes(
        lambda data: wl.forecast(MLP, data, recipe=RECIPES[1]), RECIPES[1:2]
    ),
    "tune": _under_recipes(
        lambda data: wl.tune(MLP, data, RECIPES), RECIPES, attrgetter("best.curve")
    ),
    "forecast:mixture": Call(
        lambda mixture: wl.forecast(SINE, mixture),
        lambda mixture, curve: quad_loop(mixture, curve.time),
        attrgetter("train_loss"),
        prepare=lambda size: wl.GaussianMixture(20 * size, 10 * size, 32),
    ),
    "coefficients": Call(
        wl.coefficients,
        lambda net, _: plain.coefficients(net),
        lambda c: ((c.alpha0, c.alpha1, c.ck_constant), (c.beta0, c.beta1, c.ntk_constant)),
        prepare=lambda size: wl.Network("relu", 3, bias_std=0.4 if size == TINY else 0.5),
    ),
    "critical_weight_std": Call(
        lambda bias_std: wl.critical_weight_std("tanh", bias_std),
        lambda bias_std, _: plain.critical_tanh(bias_std),
        prepare=lambda size: 0.4 if size == TINY else 0.5,  # so that nothing is remembered
    ),
    "config": Call(_configure, None),
    **{f"activations.{name}": _activation(name) for name in plain.ACTIVATIONS},
    "two_layer.risk": Call(
        lambda gammas: wl.two_layer.risk("second_layer", "relu", gammas, 2),
        lambda gammas, _: [by_brentq(each, 2, 1e-12) for each in gammas],
        attrgetter("total"),
        prepare=_ratios,
    ),
    "two_layer.best_ridge": Call(
        lambda gammas: wl.two_layer.best_ridge("second_layer", "relu", gammas, 2),
        lambda gammas, _: [plain.best_ridge(each, 2) for each in gammas],
        tolerance=1e-4,
        prepare=_ratios,
    ),
    "two_layer.best_time": Call(
        lambda gammas: wl.two_layer.best_time("vanishing", "tanh", gammas),
        lambda gammas, _: [plain.best_time(each) for each in gammas],
        tolerance=1e-3,
        prepare=_ratios,
    ),
    "two_layer.simulate": Call(
        lambda n: wl.two_layer.simulate("second_layer", "relu", n, n // 2, [2 * n]),
        lambda n, _: by_pinv(n, n // 2, [2 * n], 10),
        attrgetter("total"),
    ),
}


def _program(size):
    """A residual network's `build`, `train` and width. The warm-up's trains for one epoch."""
    real_runs.import_torch()
    from torch_programs import resnet, train_resnet

    def train_briefly(model, lr=3e-4):
        yield next(train_resnet(model, lr))

    return resnet, train_briefly if size == TINY else sized(train_resnet, train_briefly), size


def _real_loss(program, rates=(3e-4,)):
    build, train, width = program
    return min(report["test_loss"] for lr in rates for report in train(build(width), lr))


def _with_program(ours, plain_way, answer=None):
    return Call(ours, plain_way, answer, answer and 0.2, prepare=_program)


RATES = 1e-4, 1e-3, 1e-2
NARROW_LOSSES = {128: 3.92, 256: 3.61, 512: 3.35}
FUNCTIONS |= {
    "pytorch.narrow": _with_program(
        lambda program: wl.pytorch.narrow(program[0], 8 * program[2], program[2]),
        lambda program, _: program[0](program[2]),
    ),
    "pytorch.plan": _with_program(
        lambda program: wl.pytorch.plan(*program), lambda program, _: _real_loss(program)
    ),
    "pytorch.forecast": _with_program(
        lambda program: wl.pytorch.forecast(*program),
        lambda program, _: _real_loss(program),
        lambda scores: scores["test_loss"].min(),
    ),
    "pytorch.tune": _with_program(
        lambda program: wl.pytorch.tune(*program, {"lr": RATES}),
        lambda program, _: _real_loss(program, RATES),
        lambda ranking: ranking.best.scores["test_loss"].min(),
    ),
    "pytorch.extrapolate": Call(
        lambda runs: wl.pytorch.extrapolate(runs, 3072),
        lambda *_: plain.power_law(*zip(*NARROW_LOSSES.items(), strict=True), 3072),
        itemgetter("loss"),
        0.03,
        prepare=lambda _: {width: [{"loss": loss}] for width, loss in NARROW_LOSSES.items()},
    ),
}


class Fitted(NamedTuple):
    model: object
    outputs: np.ndarray


def _estimator(name):
    """Fit and predict: the classifiers on the images, and the regressors on the table."""
    classes = "Classifier" in name

    def ours(data, **solver):
        from widelimit import estimators

        model = getattr(estimators, name)(**solver).fit(data.X, data.decode(data.y))
        return Fitted(model, (model.decision_function if classes else model.predict)(data.X_test))

    return Call(
        ours,
        lambda data, found: plain.estimate(data, found.model),
        attrgetter("outputs"),
        1e-4,
        solver_tolerance=0.2,  # each solver has its own way to choose the ridge
        of_solvers=lambda data, found: np.square(found.outputs - data.y_test).mean(),
        order=2,
        data=("images" if classes else "table",),
    )


ESTIMATORS = {
    name: _estimator(name)
    for name in ("NTKClassifier", "NTKClassifierCV", "NTKRegressor", "NTKRegressorCV")
}


def printed_by(*words):
    """Run a command in this process, which leaves Python's start-up out of its time."""
    with (
        contextlib.redirect_stdout(io.StringIO()) as printed,
        contextlib.redirect_stderr(io.StringIO()) as said,
    ):
        status = main(list(map(str, words)))
    assert status == 0, said.getvalue()
    return printed.getvalue()


class Files(NamedTuple):
    paths: list
    rows: int
    folder: tempfile.TemporaryDirectory  # which lasts for as long as it is held


@functools.cache
def _files(data):
    folder = tempfile.TemporaryDirectory()
    paths = [Path(folder.name, name) for name in ("train.csv", "test.csv")]
    header = ",".join([*(f"x{i}" for i in range(data.p)), "y"])
    for path, X, y in zip(paths, (data.X, data.X_test), (data.y, data.y_test), strict=True):
        np.savetxt(path, np.c_[X, data.decode(y)], "%.4g", ",", header=header, comments="")
    return Files(paths, data.n, folder)


def _command(name, plain_way, answer, tolerance, brief="", **settings):
    """On CSV files. The `brief` options shorten a warm-up or a quick run."""

    def ours(files, solver=None):
        options = brief.split() if sized(files.rows == TINY, True) else []
        options += ["--solver", solver] if solver else []
        train, test = files.paths
        return json.loads(printed_by(name, train, "--test", test, "--json", *options))

    def from_files(files, found):
        data = plain.read_tables(*files.paths)
        if scores := (found[0] if isinstance(found, list) else found).get("baseline"):
            plain.baselines(data, len(scores) > 2)
        return plain_way(data, found)

    return Call(ours, from_files, answer, tolerance, prepare=_files, **settings)


def _scaling(data, found):
    net = wl.Network("relu", 2, weight_std=1.4, bias_std=0.5)
    by_width = plain.width_curve(net, data, found["width_curve"]["widths"])
    return _by_rows(net, data, found["learning_curve"]), by_width[0]


def _searched(data, found):
    epochs = int(found[0]["curve"]["epochs"][-1])
    return _least_real_loss(data, [(c["depth"], c["width"], c["lr"], epochs) for c in found])


COMMANDS = {
    "forecast": _command(
        "forecast",
        lambda data, curve: plain.curves(NET, data, curve["time"]),
        _curves,
        CURVE_TOLERANCES,
        solver_tolerance=0.01,
        order=2,
    ),
    "train": _command(
        "train",
        functools.partial(_descent, wl.Network("relu", 3, bias_std=0.5, width=512)),
        itemgetter("train_loss", "test_loss"),
        1e-3,
        "--steps 5",
        **TRAINS,
    ),
    "tune": _command(
        "tune",
        _searched,
        lambda found: min(found[0]["curve"]["test_loss"]),
        0.5,
        "--width 32 --depth 1 --epochs 2",
        plain_rows=200,
        **TRAINS,
    ),
    "scaling": _command(
        "scaling",
        _scaling,
        lambda found: (
            _loss_on_all_rows(found["learning_curve"]),
            found["width_curve"]["limit_loss"],
        ),
        1e-3,
        **CUBIC,
    ),
    "risk": Call(
        lambda _: json.loads(printed_by("risk", "--json")),
        lambda *_: [by_brentq(0.5, each / 20, 1e-12) for each in range(2, 61) if each != 20],
        lambda found: [each for each in found["total"] if each != "inf"],
    ),
    "info": Call(lambda _: printed_by("info"), None),
}


def _listed(variable):
    return os.environ.get(variable, "").replace(",", " ").split()


def _chosen(names):
    return [name for name in names if name in (_listed("CALLS") or names)]


def _parts(answer):
    return answer if isinstance(answer, tuple) else (answer,)


@contextlib.contextmanager
def _noting_failure(what, rows):
    """A refusal or a wrong answer is a missed row, so that the rest of a long run goes on."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Skipped as reason:
        rows.append(Row(what, math.nan, "", f"skipped: {reason}"))
    except (AssertionError, wl.WidelimitError) as error:
        rows.append(Row(f"{what}: failures", 1, "<= 0", " ".join(str(error).split())))


def _against_plain(what, call, given, n, took, found):
    what += ": plain / ours"
    if not call.plain or n > call.plain_rows:
        why = (
            "the plain way is skipped, as too slow or large"
            if call.plain
            else "there is no plain way"
        )
        return Row(what, math.nan, "", f"ours takes {seconds(took)}; {why}")
    slow, expected = timed(call.plain, given, found)
    if call.tolerance:
        answers = _parts(call.answer(found))
        tolerances = np.broadcast_to(call.tolerance, len(answers))
        for each in zip(answers, _parts(expected), tolerances, strict=True):
            check(*each)
    return ratio(what, slow, took)


def _against_solvers(what, call, given, n, took, found):
    """A solver that the default says it used is not run again."""
    model, times = getattr(found, "model", found), {}
    used = getattr(model, "solver_", getattr(model, "solver", None))
    for solver in ("lanczos", "dense")[: 1 + (n <= MOST_DENSE_ROWS)]:
        times[solver], other = (
            (took, found) if solver == used else timed(call.ours, given, solver=solver)
        )
        compared = call.of_solvers or (lambda _, each: _parts(call.answer(each))[0])
        check(compared(given, other), compared(given, found), call.solver_tolerance)
    best = min(times, key=times.get)
    return ratio(f"{what}: default / the best solver ({best})", took, times[best], "<= 1.5")


def _at_size(what, call, make, n):
    """The rows for one size, and our time, or None if the call failed."""
    rows, took = [], None
    with _noting_failure(what, rows):
        given = call.prepare(make(n))
        took, found = timed(call.ours, given)
    if took:
        with _noting_failure(f"{what}, the plain way", rows):
            rows.append(_against_plain(what, call, given, n, took, found))
        if call.solver_tolerance and (n == TINY or took > sized(0.5, 0.05)):
            with _noting_failure(f"{what}, the named solvers", rows):
                rows.append(_against_solvers(what, call, given, n, took, found))
    return rows, took


def _by_size(what, call, make):
    asked = map(int, _listed("ROWS") or sized((200, 2000, 20_000), (100, 200)))
    times = {}
    _at_size(what, call, make, TINY)
    for n in sorted({min(n, call.most_rows) for n in asked}):
        rows, times[n] = _at_size(f"{what}, {n:,} rows", call, make, n)
        yield from rows
    if len(times) > 1 and all(times.values()):
        (few, short), (many, long) = list(times.items())[-2:]
        yield Row(
            f"{what}: the exponent of time from {few:,} rows to {many:,}",
            math.log(long / short) / math.log(many / few),
            f"<= {call.order + 0.5}",
            f"{seconds(short)} to {seconds(long)}",
        )


def _every(calls, prefix=""):
    for name in _chosen(calls):
        what, call = f"`{prefix}{name}`", calls[name]
        if call.order is None:
            _at_size(what, call, int, TINY)
            yield from _at_size(what, call, int, sized(512, 64))[0]
        else:
            for data in call.data:
                yield from _by_size(f"{what}, {data}", call, functools.partial(dataset, data))


def every_function():
    yield from _every(FUNCTIONS)


def every_estimator():
    yield from _every(ESTIMATORS)


def every_command():
    yield from _every(COMMANDS, "widelimit ")


def every_figure():
    """`reproduce` has no smaller setting, so a quick run shrinks it, and draws two figures."""
    with (
        mock.patch.dict(deep.SIZES, sized({}, {False: (40, 500, 30)})),
        mock.patch.dict(two_layer.SIZES, sized({}, {False: two_layer.Sizes(40, 2, 20, 2, (4,))})),
    ):
        for name in _chosen(FIGURES if _listed("CALLS") else sized(FIGURES, ("du-1a", "ba-1"))):
            what, rows = f"`widelimit reproduce {name}`", []
            # Each has its own folder, since figures would otherwise share their simulations.
            with _noting_failure(what, rows), tempfile.TemporaryDirectory() as folder:
                took = timed(printed_by, "reproduce", name, "--out", folder)[0]
                assert len(list(Path(folder).glob(f"{name}.*"))) == 2, "a file is missing"
                rows.append(Row(f"{what}: seconds", took))
            yield from rows


BENCHMARKS = [every_function, every_estimator, every_command, every_figure]
