"""The risk of a two-layer network against γ₁, γ₂, ridge or time."""

from __future__ import annotations

import argparse
import json
from dataclasses import replace
from typing import Any

import numpy as np

from widelimit import _checks, _output, two_layer
from widelimit._cli import options, report
from widelimit._descriptions.activation import Activation
from widelimit._errors import InputError, NotCoveredError, RegimeWarning, warn
from widelimit._plots import style
from widelimit._types import Array
from widelimit.two_layer._arguments import MODELS

AXES = ("gamma1", "gamma2", "ridge", "time")
PARTS = ("bias", "variance", "total")
SIMULATED_POINTS = 10  # along the horizontal axis
REPEATS = 10
TABLE_ROWS = 40
FEW_LINES = 3  # values of an option that make separate lines, and not the horizontal axis


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        nargs="?",
        default=MODELS[0],
        choices=MODELS,
        metavar="MODEL",
        help=f"{', '.join(MODELS)} (default: the first)",
    )
    parser.add_argument("--activation", default="relu", metavar="NAME")
    add = parser.add_argument_group(
        "grid (each takes numbers, or a range START:STOP[:COUNT[:log]])"
    ).add_argument
    add(
        "--gamma1",
        **options.SEVERAL,
        help="d/n (default: 0.5, or a range for a trained first layer)",
    )
    add("--gamma2", **options.SEVERAL, help="h/n (default: 2, or a range for second_layer)")
    add("--ridge", **options.SEVERAL, help="for second_layer; 'best' finds the best (default: 0)")
    add(
        "--time",
        **options.SEVERAL,
        help="for the other models; 'best' finds the best (default: inf)",
    )
    add = parser.add_argument_group("problem").add_argument
    add("--signal-var", type=float, default=1.0)
    add("--noise-var", type=float, default=1.0)
    add("--nonlinear-var", type=float, default=0.0)
    add("--init-scale", type=float)
    add(
        "--simulate",
        type=int,
        nargs="?",
        const=200,
        metavar="N",
        help="add simulated points with N samples (default: 200)",
    )
    add("--repeats", type=int, help=f"draws for each simulated point (default: {REPEATS})")
    options.add_output(parser)
    options.add_running(parser)


def _values(words: list[str], option: str) -> Array:
    values: list[float] = []
    for word in options.words(words):
        logarithmic = word.endswith(":log")
        fields = options.numbers(word.removesuffix(":log").split(":"), option)
        if len(fields) > 3 or (
            len(fields) > 1
            and not (np.isfinite(fields).all() and (min(fields) > 0 or not logarithmic))
        ):
            raise InputError(
                f"{option} {word} is not a range. Write START:STOP[:COUNT[:log]], with finite "
                "ends, above 0 for log."
            )
        if len(fields) > 1:
            count = _checks.integer(
                fields[2] if len(fields) > 2 else 59, f"The count of {option}", 1, 10**6
            )
            spaced = (np.geomspace if logarithmic else np.linspace)(fields[0], fields[1], count)
            fields = [float(f"{value:.12g}") for value in spaced]  # so that 1 is exactly 1
        values += fields
    return np.array(values, float)


def _grid(args: argparse.Namespace, model: str) -> dict[str, Array]:
    given = {
        name: _values(words, f"--{name}")
        for name in AXES
        if (words := getattr(args, name)) and not (words == ["best"] and name in ("ridge", "time"))
    }
    natural = "gamma2" if model == "second_layer" else "gamma1"
    if natural not in given and all(len(values) <= FEW_LINES for values in given.values()):
        given[natural] = _values(["0.1:3"], natural)
    grid = {"gamma1": np.array([0.5]), "gamma2": np.array([2.0])} | given
    varying = sorted(
        (name for name in grid if len(grid[name]) > 1), key=lambda name: len(grid[name])
    )
    return {name: values[0] for name, values in grid.items()} | dict(
        zip(
            varying,
            np.meshgrid(*(grid[n] for n in varying), indexing="ij", sparse=True),
            strict=True,
        )
    )


def _simulated(
    args: argparse.Namespace,
    model: str,
    activation: Activation,
    theory: two_layer.Risk,
    problem: dict[str, Any],
) -> tuple[two_layer.Risk, Array]:
    """A simulation at a few of the grid's points, and their places in the flattened grid."""
    n, shape = _checks.integer(args.simulate, "--simulate", 2), np.shape(theory.total)
    places = np.arange(np.size(theory.total)).reshape(shape or (1,))
    places = places[
        ..., np.unique(np.linspace(0, places.shape[-1] - 1, SIMULATED_POINTS).round().astype(int))
    ]
    points = {name: np.broadcast_to(theory.arguments[name], shape).ravel()[places] for name in AXES}
    unit = 1 if model == "second_layer" else 2
    d, h = (
        np.maximum(np.round(n * points["gamma1"]), 1),
        unit * np.maximum(np.round(n * points["gamma2"] / unit), 1),
    )
    repeats = REPEATS if args.repeats is None else args.repeats
    means, stderr = np.zeros((2, len(PARTS), *places.shape))
    for size in np.unique(d):
        same = d == size
        found = two_layer.simulate(
            model,
            activation,
            n,
            int(size),
            h[same],
            ridge=points["ridge"][same],
            time=points["time"][same],
            repeats=repeats,
            seed=args.seed,
            **problem,
        )
        means[:, same] = [getattr(found, part) for part in PARTS]
        stderr[:, same] = [found.stderr.get(part, 0 * found.total) for part in PARTS]
    # Arguments keep the shapes that they have in the grid, which is how the plot finds its lines.
    kept = places.reshape(-1, places.shape[-1])[0]
    arguments = {
        name: v[..., kept] if v.ndim and v.shape[-1] > 1 else v
        for name, v in theory.arguments.items()
    }
    errors = dict(zip(PARTS, stderr, strict=True)) if repeats > 1 else {}
    return replace(
        theory,
        bias=means[0],
        variance=means[1],
        total=means[2],
        stderr=errors,
        simulated=True,
        arguments=arguments,
    ), places.ravel()


def _theory(
    args: argparse.Namespace, model: str, activation: Activation, arguments: dict[str, Any]
) -> tuple[two_layer.Risk, bool]:
    """Return the risk, and whether a formula covers this activation.

    If none does, the risk is a linear network's, which serves only to lay out the grid.
    """
    try:
        return two_layer.risk(model, activation, **arguments), True
    except NotCoveredError:
        if args.simulate is None:
            raise
    warn(
        RegimeWarning, f"No formula covers {model} with {activation.name}, so it is only simulated."
    )
    return two_layer.risk(model, "linear", **arguments), False


def run(args: argparse.Namespace) -> None:
    report.check_outputs(args)
    if args.repeats is not None and args.simulate is None:
        raise InputError("--repeats is for simulated points. Add --simulate, or leave it out.")
    model, activation = args.model, options.activation(args.activation)
    problem = {
        name: getattr(args, name)
        for name in ("signal_var", "noise_var", "nonlinear_var", "init_scale")
    }
    grid = _grid(args, model)
    x = next(
        (name for name, values in grid.items() if values.ndim and values.shape[-1] > 1), "gamma1"
    )
    for name, best in ("ridge", two_layer.best_ridge), ("time", two_layer.best_time):
        if getattr(args, name) == ["best"]:
            grid[name] = best(model, activation, **grid, **problem)
    theory, covered = _theory(args, model, activation, grid | problem)
    rows = _output.rows_of(grid | {part: getattr(theory, part) for part in PARTS if covered})
    shown = (
        np.unique(np.linspace(0, len(rows) - 1, TABLE_ROWS).round().astype(int))
        if len(rows) > 3 * TABLE_ROWS
        else np.arange(len(rows))
    )
    results = [theory] if covered else []
    if args.simulate is not None:
        simulated, shown = _simulated(args, model, activation, theory, problem)
        results.append(simulated)
        columns = {f"simulated_{part}": getattr(simulated, part) for part in PARTS}
        columns |= {f"{part}_stderr": errors for part, errors in simulated.stderr.items()}
        for place, found in zip(shown, _output.rows_of(columns), strict=True):
            rows[place] |= found
    title = f"{model} with {activation.name}: " + ", ".join(
        f"{name}={value:g}"
        for name, value in (grid | problem).items()
        if value is not None and not np.ndim(value)
    )
    if args.csv:
        _output.write_csv(args.csv, rows)
    if args.plot:
        figure, (ax,) = style.panels(1, title)
        for result in results:
            result.plot(ax, x=x)
        _output.write_figure(args.plot, figure)
    if args.json:
        extra = {"simulated": results[-1].to_dict()} if args.simulate is not None else {}
        print(json.dumps((theory.to_dict() if covered else {}) | extra, allow_nan=False))
        return
    report.print_summary(
        [("risk", title)]
        + (
            [("", f"{len(shown)} of {len(rows)} points; --csv writes them all")]
            if len(shown) < len(rows)
            else []
        )
    )
    hidden = [name for name, values in grid.items() if not np.ndim(values) and len(rows) > 1] + [
        "bias_stderr",
        "variance_stderr",
    ]
    report.print_table(
        [
            {name: value for name, value in rows[place].items() if name not in hidden}
            for place in shown
        ]
    )
