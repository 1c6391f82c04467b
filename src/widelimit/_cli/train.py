"""Train the real network, under a recipe or by full-batch gradient descent."""

from __future__ import annotations

import argparse
import functools
from collections.abc import Callable, Sequence
from typing import Any

from widelimit._api.forecast import forecast
from widelimit._api.train import train_with_outputs
from widelimit._cli import options, recipes, report, samples
from widelimit._cli.prepared import Samples
from widelimit._descriptions.network import infinitely_wide
from widelimit._methods import METHOD_NAMES, resolve
from widelimit._results.curve import Curve
from widelimit._types import Array

DEFAULT_WIDTH = "512"
DEFAULT_STEPS = "200"
OPTIONS_FOR = {"method": "--forecast"}


def add_options(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    options.add_network(parser)
    add = options.add_training(parser, DEFAULT_STEPS, "float32")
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
    options.add_summary(parser)(
        "--predictions", metavar="FILE", help="a CSV of the mean predictions at the best step"
    )
    options.add_running(parser)


def _forecast(net: Any, loaded: Samples, method: str, keywords: dict[str, Any]) -> Curve:
    recipe = keywords.get("recipe")
    limit = not recipe and resolve(method, loaded.data).infinite_width
    settings: dict[str, Any] = keywords | {
        "dtype": "float64",
        "discrete": not recipe and method != "linearized",
    }
    run: Callable[..., Curve] = functools.partial(
        forecast, infinitely_wide(net) if limit else net, method=method, **settings
    )
    return loaded.with_other_folds(run(loaded.data), run)


def _train(net: Any, loaded: Samples, keywords: dict[str, Any]) -> tuple[Curve, list[Array]]:
    """The curve, and each fold's outputs at its best step if they are kept."""
    kept = []

    def run(data: Any, **same: Any) -> Curve:
        curve, outputs = train_with_outputs(net, data, backend=None, **keywords | same)
        kept.append(outputs)
        return curve

    curve = loaded.with_other_folds(run(loaded.data), run)
    best = curve.steps.argmax() if curve.test_loss is None else curve.test_loss.argmin()
    return curve, [outputs[best] for outputs in kept if outputs is not None]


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
    report.check_predictable(args, loaded)
    report.warn_if_blind(nets, loaded)
    results: list[report.Result] = []
    predictions: dict[str, Sequence[Array]] = {}
    for net in nets:
        name, expected = report.label(net), []
        if args.forecast:  # first, since it is quick and may refuse
            expected = [
                report.Result(f"{name}, forecast", _forecast(net, loaded, args.forecast, keywords))
            ]
        own = {"repeats": args.repeats, "keep_outputs": bool(args.predictions)}
        curve, predictions[name] = _train(net, loaded, keywords | own)
        results += [report.Result(f"{name}, trained" if expected else name, curve), *expected]
    if args.predictions:
        report.write_predictions(args.predictions, loaded, predictions)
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
