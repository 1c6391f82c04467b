"""What the commands print and write about curves."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from widelimit import _output
from widelimit._assessment import verdict
from widelimit._cli.prepared import Samples
from widelimit._cli.spelling import flag, spelt
from widelimit._descriptions.losses import LOSS_LABELS
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._descriptions.mlp import MLP
from widelimit._descriptions.network import Network
from widelimit._descriptions.recipe import Recipe
from widelimit._errors import RegimeWarning, warn
from widelimit._plots import style
from widelimit._results.assessment import Assessment
from widelimit._results.choosing import best_choice
from widelimit._results.cost import total_cost
from widelimit._results.curve import (
    FIELDS,
    INFINITELY_WIDE,
    Curve,
    curve_columns,
    initial_output_gap,
    json_ready,
)
from widelimit._results.margins import Score, score
from widelimit._runtime.extras import import_extra
from widelimit._theory.coefficients import coefficients
from widelimit._wording import Lines, as_summary, printable

FITTED = 0.01  # the training set counts as fitted at this share of the initial loss
TABLE_ROWS = 9
FEW_TEST_ROWS = 200
BASELINE_DASHES = "-.", "--", "-"
BY_HALVES = "each half of the test rows is scored at the other half's choice of"
UNDER_A_RECIPE = {
    "scale_model": "forecast from narrow copies",
    "train": "real training, since that is cheaper than copies",
    "kernel": "forecast from the infinite-width kernel",
}


class Result(NamedTuple):
    label: str
    curve: Curve


def label(net: Network | MLP) -> str:
    return f"{net.activation[0].name} × {net.depth}"


def check_outputs(args: argparse.Namespace) -> None:
    outputs = "csv", "plot", "predictions", "store"
    names = {f"--{name}": getattr(args, name, None) for name in outputs}
    _output.check_destinations(
        names,
        [
            getattr(args, name, None)
            for name in ("file", "classes", "test", "labels", "test_labels")
        ],
    )
    if args.plot:
        import_extra("matplotlib", "plot", "--plot")


def warn_if_blind(nets: Sequence[Any], samples: Samples) -> None:
    for net in nets if isinstance(samples.data, GaussianMixture) else ():
        if isinstance(net, Network) and coefficients(net).beta1 == 0:
            warn(
                RegimeWarning,
                f"{label(net)} cannot learn the mixture's signal at infinite width: its tangent "
                "kernel has no linear part (β₁ = 0), so the test error stays at 50%. Try an "
                "activation that is not even.",
            )


def print_table(rows: Sequence[dict[str, Any]]) -> None:
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [
        names,
        *(
            [
                f"{v:.4g}" if isinstance(v, float) else str(v)
                for v in (row.get(n, "") for n in names)
            ]
            for row in rows
        ),
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (cell.rjust(width) for cell, width in zip(line, widths, strict=True))
        print(printable("  ".join(cells)))


def print_summary(lines: Lines, to_stderr: bool = False) -> None:
    if lines:
        print(as_summary(lines), file=sys.stderr if to_stderr else sys.stdout)


def _step(value: Any) -> str:
    return f"{value:.0f}" if 100 <= value < 1e9 else f"{value:.3g}"


def _step_rows(curve: Curve, rows: float) -> list[dict[str, Any]]:
    places = np.unique(np.linspace(0, len(curve.steps) - 1, TABLE_ROWS).round().astype(int))
    fields = [field for field in FIELDS if getattr(curve, field) is not None]
    return [
        ({"epoch": i} if curve.loss else {"step": _step(curve.steps[i])})
        | {field.replace("_", " "): str(score(curve, field, i, rows)) for field in fields}
        for i in places
    ]


def _unit(curve: Curve) -> str:
    return "epoch" if curve.loss else "step"


def _fitted_step(curve: Curve) -> float | None:
    fitted = curve.steps[curve.train_loss <= FITTED * curve.train_loss[curve.steps.argmin()]]
    return fitted.min() if len(fitted) else None


def answers(curve: Curve, rows: float | None) -> dict[str, str]:
    found = {"lr": f"{curve.lr:.4g}"}
    if curve.max_lr is not None:
        found["max lr"] = f"{curve.max_lr:.4g}"
    if curve.steps.min() == 0 and not curve.loss:
        step = _fitted_step(curve)
        found["fitted by"] = "not yet" if step is None else _step(step)
    if curve.test_loss is not None:
        best = int(np.argmax(curve.steps == curve.best_step))
        found[f"best {_unit(curve)}"] = str(best) if curve.loss else _step(curve.steps[best])
        choice = best_choice([curve])
        found["test loss"] = str(choice.score("test_loss", rows))
        if curve.test_error is not None:
            found["test error"] = str(choice.score("test_error", rows))
    elif curve.loss:
        found["last train loss"] = str(score(curve, "train_loss", len(curve.steps) - 1, rows))
    return found


def _sentences(curve: Curve, rows: float) -> Lines:
    found, unit, lines = answers(curve, rows), _unit(curve), []
    if "max lr" in found:
        lines.append(("lr", f"{found['lr']}; the largest stable one (max_lr) is {found['max lr']}"))
    if "fitted by" in found:
        step = _fitted_step(curve)
        when = "not within these steps" if step is None else f"by step {_step(step)}"
        lines.append(("fit", f"the training loss falls to {FITTED:.0%} of its start: {when}"))
    if f"best {unit}" in found:
        scores = ", ".join(
            f"{name} {found[name]}" for name in ("test loss", "test error") if name in found
        )
        how = f" ({BY_HALVES} {unit})" if curve.test_spread is not None else ""
        lines.append(("best", f"stop at {unit} {found[f'best {unit}']}: {scores}{how}"))
    if gap := initial_output_gap(curve):
        text = f"one network's random initial output {gap}. --subtract-init removes that"
        lines.append(("note", text + ", as would averaging many networks"))
    if curve.loss and curve.best_epoch == len(curve.steps) - 1:
        lines.append(("", "That is the last epoch, so more --epochs may do better"))
    return lines


def source_name(args: argparse.Namespace, samples: Samples) -> str:
    return Path(args.file).name if samples.from_file else repr(samples.data)


def _describe(
    args: argparse.Namespace,
    nets: Sequence[Any],
    results: Sequence[Result],
    how: str,
    recipe: Recipe | None,
) -> Lines:
    first = results[0].curve
    width_counts = args.file is None and getattr(args, "kernel", None) == "ck" and args.width
    wide = ", infinitely wide" if first.method in INFINITELY_WIDE and not width_counts else ""
    lines = [("" if i else "network", f"{net!r}{wide}") for i, net in enumerate(nets)]
    if recipe:
        how += f"; the loss is PyTorch's {LOSS_LABELS[str(first.loss)]}"
        return [*lines, ("recipe", repr(recipe)), ("method", how)]
    loss = "summed" if args.reduction == "sum" else "mean"
    how += f" on the {loss} squared error, over all the rows at once"
    how += "; learning rates are in the NTK parameterisation, and losses are half the mean square"
    return [*lines, ("method", how)]


def spelt_lines(lines: Lines, can_predict: bool = False) -> Lines:
    """Return the lines with options in place of the arguments that they mention."""
    options = {name: flag(name) for name in ("drop", "na_values", "missing")}
    options["predictions"] = (
        "--predictions" if can_predict else "the --predictions of widelimit train"
    )
    return [(heading, spelt(text, options)) for heading, text in lines]


def assessed(
    args: argparse.Namespace, samples: Samples, curves: Sequence[Curve], by_loss: bool = False
) -> Assessment:
    rescaled = bool(samples.in_own_units)
    return verdict.assessment(curves, samples.shown_folds, not args.no_trees, by_loss, rescaled)


def judgement(found: Assessment, samples: Samples, can_predict: bool) -> Lines:
    """Return the assessment's lines, with the advice that only a command can give."""
    lines = spelt_lines(found.lines(), can_predict)
    if samples.could_fold and samples.test_rows < FEW_TEST_ROWS:
        advice = ". --folds 5 would test on every row"
        lines = [(name, text + advice if name == "margins" else text) for name, text in lines]
    return lines


def _best_of_several(found: Assessment) -> Lines:
    if found.score is None or found.margin is None or not found.baseline:
        return []
    shown = Score(found.score, found.margin, found.metric == "test_error")
    return [("best", f"{found.metric.replace('_', ' ')} {shown} ({BY_HALVES} network and step)")]


def _cost(curves: Sequence[Curve]) -> Lines:
    """Return the summary line for the forecasts' cost. Plain real training is left out."""
    costs = [
        each.cost for each in curves if each.cost and (each.error_bar or each.method != "train")
    ]
    if not costs:
        return []
    text = str(total_cost(costs))
    return [
        ("cost", text.replace("one real run", "one real run of each") if len(costs) > 1 else text)
    ]


def _next_steps(samples: Samples, recipe: Recipe | None) -> Lines:
    if recipe or not samples.from_file:
        return []
    text = (
        "This is not how an ordinary MLP trains. For one under a recipe, add --optimizer adam "
        "--epochs 20, and to choose its rate and size, run widelimit tune on the same file."
    )
    return [("next", text)]


def _draw(path: str, title: str, results: Sequence[Result], found: Assessment) -> None:
    metrics = [field for field in FIELDS[:3] if getattr(results[0].curve, field) is not None]
    figure, axes = style.panels(len(metrics), title)
    for ax, metric in zip(axes, metrics, strict=True):
        levels = found.baseline if metric == found.metric else {}
        for (name, level), dashes in zip(levels.items(), BASELINE_DASHES, strict=False):
            ax.axhline(level, color="grey", ls=dashes, lw=1, label=f"baseline: {name}")
        for name, curve in results:
            if getattr(curve, metric) is not None:
                curve.plot(ax, label=name if len(results) > 1 else None, metric=metric)
    _output.write_figure(path, figure)


def judgement_fields(assessment: Assessment, lines: Lines) -> dict[str, Any]:
    """Return the best score, the baselines, the verdict and the cautions, as fields for JSON."""
    scores = {
        name: {assessment.metric: value, "margin": assessment.baseline_margin[name]}
        for name, value in assessment.baseline.items()
    }
    found = {"baseline": json_ready(scores), "verdict": dict(lines)["verdict"]} if scores else {}
    if scores:
        found["best"] = {assessment.metric: assessment.score, "margin": assessment.margin}
    cautions = [text for heading, text in lines if heading == "caution"]
    return found | ({"cautions": cautions} if cautions else {})


def _print_curves(results: Sequence[Result], rows: float) -> Lines:
    """Print the table of the curves, and return the summary lines that go below it."""
    first, several = results[0].curve, len(results) > 1
    print()
    print_table(
        [{"network": name} | answers(c, rows) for name, c in results]
        if several
        else _step_rows(first, rows)
    )
    print()
    if not several:
        return _sentences(first, rows)
    text = f"'fitted by' is the step at which the training loss reaches {FITTED:.0%} of its start. "
    text = "" if first.loss else text
    if first.test_loss is not None:
        how = f": {BY_HALVES} {_unit(first)}" if first.test_spread is not None else ""
        text += f"Test figures are at the best {_unit(first)}{how}."
    return [("note", text.strip())] if text else []


def report(
    args: argparse.Namespace,
    samples: Samples,
    nets: Sequence[Any],
    results: Sequence[Result],
    how: str,
    recipe: Recipe | None,
    can_predict: bool,
) -> None:
    results = [Result(name, samples.shown(curve)) for name, curve in results]
    curves = [result.curve for result in results]
    names = [{"network": name} if len(results) > 1 else {} for name, _ in results]
    if args.csv:
        tables = (
            _output.rows_of(name | curve_columns(c)) for name, c in zip(names, curves, strict=True)
        )
        _output.write_csv(args.csv, (row for table in tables for row in table))
    found = assessed(args, samples, curves)
    if args.plot:
        source = source_name(args, samples)
        title = (
            f"{source}\n{how}"
            if len(nets) > 1
            else f"{nets[0]} on {source}\n{how}, lr={curves[0].lr:.3g}"
        )
        _draw(args.plot, title, results, found)
    print_summary(samples.summary + _describe(args, nets, results, how, recipe), args.json)
    lines = [] if args.json else _print_curves(results, samples.independent_rows)
    if len(nets) > 1:
        lines += _best_of_several(found)
    lines += _cost(curves)
    lines += judgement(found, samples, can_predict)
    print_summary(lines + _next_steps(samples, recipe), args.json)
    if args.json:
        more = judgement_fields(found, lines)
        documents = [
            name | curve.to_dict() | more for name, curve in zip(names, curves, strict=True)
        ]
        print(json.dumps(documents if len(results) > 1 else documents[0], allow_nan=False))
