"""Train the real network, under a recipe or by full-batch gradient descent."""

from __future__ import annotations

import argparse
import functools
from collections.abc import Callable, Sequence
from typing import Any

from widelimit._api.forecast import forecast
from widelimit._api.train import train_with_outputs
from widelimit._cli import options, predictions, recipes, report, samples
from widelimit._cli.prepared import Samples
from widelimit._descriptions.network import infinitely_wide
from widelimit._methods import METHOD_NAMES, takes_infinite_width
from widelimit._results.curve import Curve
from widelimit._types import Array

DEFAULT_WIDTH = "512"
DEFAULT_STEPS = "200"
OPTIONS_FOR = {"method": "--forecast"}


def add_options(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    options.add_network(parser)
    add = options.add_training(parser, DEFAULT_STEPS, "auto")
    add("--repeats", type=int, default=1, help="runs to average")
    add(
        "--forecast",
        nargs="?",
        const="auto",
        choices=METHOD_NAMES,
        metavar="METHOD",
        help="show a forecast beside the real curve",
    )
    recipes.add_choice(parser)
    options.add_summary(parser)("--predictions", metavar="FILE", help=predictions.HELP)
    options.add_running(parser)


def _forecast(net: Any, loaded: Samples, method: str, keywords: dict[str, Any]) -> Curve:
    recipe = keywords.get("recipe")
    limit = not recipe and takes_infinite_width(method)
    settings: dict[str, Any] = keywords | {
        "dtype": "float64",
        "discrete": not recipe and method != "linearized",
    }
    run: Callable[..., Curve] = functools.partial(
        forecast, infinitely_wide(net) if limit else net, method=method, **settings
    )
    return loaded.with_other_folds(run(loaded.data), run)


def _train(
    args: argparse.Namespace, net: Any, loaded: Samples, keywords: dict[str, Any]
) -> tuple[Curve, Sequence[Array]]:
    """Return the curve, and the outputs for the file of predictions if there is one."""
    kept: list[Any] = []

    def run(data: Any, **changes: Any) -> Curve:
        own = {
            "repeats": args.repeats,
            "keep_outputs": bool(args.predictions) and data.X_test is not None,
        }
        curve, outputs = train_with_outputs(net, data, backend=None, **keywords | own | changes)
        kept.append(outputs)
        return curve

    curve = loaded.with_other_folds(run(loaded.data), run)
    if not args.predictions:
        return curve, []
    if not loaded.unlabelled:
        return curve, predictions.on_test_rows(loaded, curve, lambda i, place: kept[i][place])
    rate = {} if curve.loss else {"lr": predictions.rate_for_all_rows(args, loaded, curve)}
    run(loaded.unlabelled.data, **rate)
    return curve, [kept[-1][predictions.best_place(curve)]]


def run(args: argparse.Namespace) -> None:
    report.check_outputs(args)
    if not recipes.selected(args):
        args.width, args.steps = args.width or [DEFAULT_WIDTH], args.steps or [DEFAULT_STEPS]
    nets, keywords = recipes.chosen(args)
    recipe, keywords["steps"], loaded = (
        keywords.get("recipe"),
        options.steps(args),
        samples.load(args),
    )
    predictions.check_predictable(args, loaded)
    report.warn_if_blind(nets, loaded)
    results: list[report.Result] = []
    outputs: dict[str, Sequence[Array]] = {}
    for net in nets:
        name, expected = report.label(net), []
        if args.forecast:  # first, since it is quick and may refuse
            expected = [
                report.Result(f"{name}, forecast", _forecast(net, loaded, args.forecast, keywords))
            ]
        curve, outputs[name] = _train(args, net, loaded, keywords)
        results += [report.Result(f"{name}, trained" if expected else name, curve), *expected]
    if args.predictions:
        predictions.write(args.predictions, loaded, outputs)
    report.report(
        args,
        loaded,
        nets,
        results,
        f"real {'training' if recipe else 'gradient descent'} ({args.repeats} "
        f"run{'s' if args.repeats > 1 else ''})",
        recipe,
        can_predict=True,
    )
