"""Forecast training and test curves."""

from __future__ import annotations

import argparse
import functools
from collections.abc import Sequence
from typing import Any

from widelimit import _checks
from widelimit._api.forecast import forecast, predict, sweep
from widelimit._cli import options, predictions, recipes, report, samples
from widelimit._cli.prepared import Samples
from widelimit._descriptions.dataset import Dataset
from widelimit._descriptions.layers import KERNELS
from widelimit._descriptions.network import Network
from widelimit._errors import InputError
from widelimit._methods import METHOD_NAMES
from widelimit._methods.method import SOLVERS
from widelimit._results.curve import Curve
from widelimit._types import Array


def add_options(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    options.add_network(parser)
    add = options.add_training(parser, "a logarithmic grid to convergence", "float64")
    add(
        "--discrete", action="store_true", help="follow gradient descent's steps, not gradient flow"
    )
    add("--method", choices=METHOD_NAMES, default="auto")
    add("--kernel", choices=KERNELS, default="ntk", help="ck trains the readout alone")
    add("--solver", choices=SOLVERS, default="auto")
    add("--rtol", type=float, help="the accuracy wanted; under a recipe, at any cost")
    add("--seconds", type=float, help="a limit on the time, for a forecast from copies")
    recipes.add_choice(parser)
    options.add_summary(parser)("--predictions", metavar="FILE", help=predictions.HELP)
    options.add_running(parser)


def _predicted(
    args: argparse.Namespace, loaded: Samples, net: Network, curve: Curve, keywords: dict[str, Any]
) -> Sequence[Array]:
    def outputs(data: Dataset, place: int, lr: float | None = curve.lr) -> Array:
        assert data.X_test is not None
        settings: dict[str, Any] = keywords | {"lr": lr}
        return predict(net, data, data.X_test, curve.steps[place], **settings)

    if loaded.unlabelled:
        lr = predictions.rate_for_all_rows(args, loaded, curve)
        return [outputs(loaded.unlabelled.data, predictions.best_place(curve), lr)]
    return predictions.on_test_rows(loaded, curve, lambda i, place: outputs(loaded.folds[i], place))


def run(args: argparse.Namespace) -> None:
    report.check_outputs(args)
    nets, keywords = recipes.chosen(args)
    recipe = keywords.get("recipe")
    if recipe and args.predictions:
        raise InputError("A recipe's forecast has no --predictions. Get them from widelimit train.")
    steps, loaded = options.steps(args), samples.load(args)
    predictions.check_predictable(args, loaded)
    report.warn_if_blind(nets, loaded)
    own = "discrete", "method", "solver", "rtol", "kernel"
    keywords |= {name: getattr(args, name) for name in own}
    if args.seconds is not None:  # every network and fold gets an equal part
        seconds = _checks.number(args.seconds, "seconds", positive=True)
        keywords["seconds"] = seconds / len(nets) / len(loaded.folds)
    firsts = (
        list(sweep(nets, loaded.data, steps, **keywords))
        if len(nets) > 1 and not recipe and args.seconds is None
        else [forecast(net, loaded.data, steps, **keywords) for net in nets]
    )
    curves = [
        loaded.with_other_folds(first, functools.partial(forecast, net, **keywords))
        for net, first in zip(nets, firsts, strict=True)
    ]
    results = [
        report.Result(report.label(net), curve) for net, curve in zip(nets, curves, strict=True)
    ]
    if args.predictions:
        outputs = {
            name: _predicted(args, loaded, net, curve, keywords)
            for net, (name, curve) in zip(nets, results, strict=True)
        }
        predictions.write(args.predictions, loaded, outputs)
    descent = args.discrete or curves[0].method == "scale_model"
    how = f"{curves[0].method} forecast of gradient {'descent' if descent else 'flow'}"
    if args.kernel == "ck":
        how += " on the readout alone"
    if recipe:
        how = " and ".join(dict.fromkeys(report.UNDER_A_RECIPE[curve.method] for curve in curves))
    report.report(args, loaded, nets, results, how, recipe, can_predict=not recipe)
