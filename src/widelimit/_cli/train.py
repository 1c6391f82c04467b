"""Train the real network, under a recipe or by full-batch gradient descent."""

from __future__ import annotations

import argparse
from typing import Any

from widelimit._api.forecast import forecast
from widelimit._api.train import train_with_outputs
from widelimit._cli import options, recipes, report
from widelimit._descriptions.network import infinitely_wide
from widelimit._files.samples import Samples
from widelimit._methods import METHOD_NAMES, resolve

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
    options.add_output(parser)(
        "--predictions", metavar="FILE", help="a CSV of the mean predictions at the best step"
    )
    options.add_running(parser)


def run(args: argparse.Namespace) -> None:
    report.check_outputs(args)
    if not recipes.selected(args):
        args.width, args.steps = args.width or [DEFAULT_WIDTH], args.steps or [DEFAULT_STEPS]
    nets, keywords = recipes.chosen(args)
    recipe, steps, loaded = keywords.get("recipe"), options.steps(args), options.load_data(args)
    report.check_predictable(args, loaded)
    report.warn_if_blind(nets, loaded)
    data = loaded.data if isinstance(loaded, Samples) else loaded
    results, predictions = [], []
    for net in nets:
        name, expected = report.label(net), []
        if args.forecast:  # first, since it is quick and may refuse
            limit = not recipe and resolve(args.forecast, data).infinite_width
            seen = infinitely_wide(net) if limit else net
            settings: dict[str, Any] = keywords | {
                "dtype": "float64",
                "discrete": not recipe and args.forecast != "linearized",
            }
            curve = forecast(seen, data, steps, method=args.forecast, **settings)
            expected = [report.Result(f"{name}, forecast", curve)]
        curve, outputs = train_with_outputs(
            net,
            data,
            steps,
            repeats=args.repeats,
            backend=None,
            keep_outputs=bool(args.predictions),
            **keywords,
        )
        results += [report.Result(f"{name}, trained" if expected else name, curve), *expected]
        if outputs is not None:
            predictions.append(
                (
                    name,
                    outputs[
                        curve.steps.argmax()
                        if curve.test_loss is None
                        else curve.test_loss.argmin()
                    ],
                )
            )
    if isinstance(loaded, Samples) and predictions:
        report.write_predictions(args.predictions, loaded, predictions)
    report.report(
        args,
        loaded,
        nets,
        results,
        f"real {'training' if recipe else 'gradient descent'} ({args.repeats} "
        f"run{'s' * (args.repeats > 1)})",
        recipe,
    )
