"""What the commands print and write about curves."""

from __future__ import annotations

import argparse
import json
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from widelimit._descriptions.curve import FIELDS, Curve, curve_columns, initial_output_gap
from widelimit._descriptions.labels import class_indices
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._descriptions.mlp import MLP
from widelimit._descriptions.network import Network
from widelimit._descriptions.recipe import Recipe
from widelimit._errors import InputError, RegimeWarning, warn
from widelimit._files import output
from widelimit._files.samples import Samples
from widelimit._plots import style
from widelimit._plots.curves import LOSS_NAMES
from widelimit._runtime.extras import import_extra
from widelimit._theory.coefficients import coefficients
from widelimit._types import Array

FITTED = 0.01  # the training set counts as fitted at this share of the initial loss
TABLE_ROWS = 9
UNDER_A_RECIPE = {
    "scale_model": "forecast from narrow copies",
    "train": "real training, since copies would save nothing",
    "kernel": "forecast from the infinite-width kernel",
}


class Result(NamedTuple):
    label: str
    curve: Curve


def label(net: Network | MLP) -> str:
    return f"{net.activation[0].name} × {net.depth}"


def check_outputs(args: argparse.Namespace) -> None:
    names = {f"--{name}": getattr(args, name, None) for name in ("csv", "plot", "predictions")}
    output.check_destinations(
        names, [getattr(args, name, None) for name in ("file", "test", "labels", "test_labels")]
    )
    if args.plot:
        import_extra("matplotlib", "plot", "--plot")


def check_predictable(args: argparse.Namespace, data: GaussianMixture | Samples) -> None:
    if args.predictions and (isinstance(data, GaussianMixture) or data.data.X_test is None):
        raise InputError(
            "--predictions needs test rows from a file. Give a file, with --test or a "
            "--test-fraction above 0."
        )


def warn_if_blind(nets: Sequence[Any], data: GaussianMixture | Samples) -> None:
    for net in nets if isinstance(data, GaussianMixture) else ():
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
        print("  ".join(cell.rjust(width) for cell, width in zip(line, widths, strict=True)))


def print_summary(lines: Sequence[tuple[str, str]], to_stderr: bool = False) -> None:
    for heading, text in lines:
        wrapped = textwrap.fill(
            text,
            100,
            initial_indent=f"{heading:<10}",
            subsequent_indent=" " * 10,
            break_long_words=False,
            break_on_hyphens=False,
        )
        print(wrapped, file=sys.stderr if to_stderr else sys.stdout)


def _step(value: Any) -> str:
    return f"{value:.0f}" if 100 <= value < 1e9 else f"{value:.3g}"


def _value(curve: Curve, field: str, place: int) -> str:
    errors = (curve.error_bar if curve.loss else {}) or curve.stderr
    value, error = getattr(curve, field)[place], errors.get(field, np.zeros(place + 1))[place]
    if "error" in field:
        return f"{value:.2%}" + (f" ± {error:.2%}" if error >= 5e-5 else "")
    return f"{value:.4g}" + (f" ± {error:.1g}" if error else "")


def _step_rows(curve: Curve) -> list[dict[str, Any]]:
    places = np.unique(np.linspace(0, len(curve.steps) - 1, TABLE_ROWS).round().astype(int))
    fields = [field for field in FIELDS if getattr(curve, field) is not None]
    return [
        ({"epoch": i} if curve.loss else {"step": _step(curve.steps[i])})
        | {field.replace("_", " "): _value(curve, field, i) for field in fields}
        for i in places
    ]


def _unit(curve: Curve) -> str:
    return "epoch" if curve.loss else "step"


def answers(curve: Curve) -> dict[str, str]:
    found = {"lr": f"{curve.lr:.4g}"}
    if curve.max_lr is not None:
        found["max lr"] = f"{curve.max_lr:.4g}"
    if curve.steps.min() == 0 and not curve.loss:
        fitted = curve.steps[curve.train_loss <= FITTED * curve.train_loss[curve.steps.argmin()]]
        found["fitted by"] = _step(fitted.min()) if len(fitted) else "not yet"
    if curve.test_loss is not None:
        best = int(np.argmin(curve.test_loss))
        found[f"best {_unit(curve)}"] = str(best) if curve.loss else _step(curve.steps[best])
        found["test loss"] = _value(curve, "test_loss", best)
        if curve.test_error is not None:
            found["test error"] = _value(curve, "test_error", best)
    elif curve.loss:
        found["last train loss"] = _value(curve, "train_loss", len(curve.steps) - 1)
    return found


def _sentences(curve: Curve, sampled: bool) -> list[tuple[str, str]]:
    found, unit, lines = answers(curve), _unit(curve), []
    if "max lr" in found:
        lines.append(("lr", f"{found['lr']}; the largest stable one (max_lr) is {found['max lr']}"))
    if "fitted by" in found:
        when = (
            "not within these steps"
            if found["fitted by"] == "not yet"
            else f"by step {found['fitted by']}"
        )
        lines.append(("fit", f"the training loss falls to {FITTED:.0%} of its start: {when}"))
    if f"best {unit}" in found:
        scores = ", ".join(
            f"{name} {found[name]}" for name in ("test loss", "test error") if name in found
        )
        lines.append(
            (
                "best",
                f"stop at {unit} {found[f'best {unit}']}: {scores}"
                + f" (a little optimistic, since the test set chose that {unit})" * sampled,
            )
        )
    if gap := initial_output_gap(curve):
        text = f"one network's random initial output {gap}. --subtract-init removes that"
        lines.append(("note", text + ", as would averaging many networks"))
    if curve.loss and curve.best_epoch == len(curve.steps) - 1:
        lines.append(("", "That is the last epoch, so more --epochs may do better"))
    return lines


def source_name(args: argparse.Namespace, data: GaussianMixture | Samples) -> str:
    return repr(data) if isinstance(data, GaussianMixture) else Path(args.file).name


def describe_data(data: GaussianMixture | Samples) -> list[tuple[str, str]]:
    return [("data", repr(data))] if isinstance(data, GaussianMixture) else list(data.summary)


def _describe(
    args: argparse.Namespace,
    nets: Sequence[Any],
    results: Sequence[Result],
    how: str,
    recipe: Recipe | None,
) -> list[tuple[str, str]]:
    lines = [("" if i else "network", repr(net)) for i, net in enumerate(nets)]
    if not recipe:
        loss = "summed" if args.reduction == "sum" else "mean"
        how += f" on the {loss} squared error; learning rates are in the NTK parameterisation"
        return [*lines, ("method", how)]
    how += f"; the loss is PyTorch's {LOSS_NAMES[str(results[0].curve.loss)]}"
    if any(result.curve.error_bar for result in results):
        how += ", and a forecast's ± holds the mean of real runs about 19 times in 20"
    if any(result.curve.stderr and not result.curve.error_bar for result in results):
        how += ". For the mean of some runs, ± is one standard error"
    return [*lines, ("recipe", repr(recipe)), ("method", how)]


def _draw(path: str, title: str, results: Sequence[Result]) -> None:
    metrics = [field for field in FIELDS[:3] if getattr(results[0].curve, field) is not None]
    figure, axes = style.panels(len(metrics), title)
    for ax, metric in zip(axes, metrics, strict=True):
        for name, curve in results:
            if getattr(curve, metric) is not None:
                curve.plot(ax, label=name if len(results) > 1 else None, metric=metric)
    output.write_figure(path, figure)


def report(
    args: argparse.Namespace,
    data: GaussianMixture | Samples,
    nets: Sequence[Any],
    results: Sequence[Result],
    how: str,
    recipe: Recipe | None = None,
) -> None:
    several = len(results) > 1
    if args.csv:
        output.write_csv(
            args.csv,
            (
                row
                for name, c in results
                for row in output.rows_of(({"network": name} if several else {}) | curve_columns(c))
            ),
        )
    if args.plot:
        source = source_name(args, data)
        _draw(
            args.plot,
            f"{source}\n{how}"
            if len(nets) > 1
            else f"{nets[0]} on {source}\n{how}, lr={results[0].curve.lr:.3g}",
            results,
        )
    print_summary(describe_data(data) + _describe(args, nets, results, how, recipe), args.json)
    if args.json:
        documents = (
            [{"network": name} | curve.to_dict() for name, curve in results]
            if several
            else results[0].curve.to_dict()
        )
        print(json.dumps(documents, allow_nan=False))
        return
    print()
    sampled = results[0].curve.method != "asymptotic"
    print_table(
        [{"network": name} | answers(curve) for name, curve in results]
        if several
        else _step_rows(results[0].curve)
    )
    print()
    if several:
        caveat = ", and are a little optimistic since the test set chose it" * sampled
        text = f"'fitted by' is the step at which the training loss reaches {FITTED:.0%} of its"
        text = "" if recipe else text + " start. "
        if results[0].curve.test_loss is not None:
            text += f"Test figures are at the best {_unit(results[0].curve)}{caveat}."
        print_summary([("note", text.strip())] if text else [])
    else:
        print_summary(_sentences(results[0].curve, sampled))


def write_predictions(path: str, samples: Samples, outputs: Sequence[tuple[str, Array]]) -> None:
    """A row for each test sample, in the file's order and in the user's own labels."""
    data = samples.data

    def in_labels(heading: str, values: Array) -> dict[str, Any]:
        if data.classes is None:
            names = (
                [heading]
                if len(samples.targets) == 1
                else [f"{heading} {name}" for name in samples.targets]
            )
            values = samples.target_mean + samples.target_scale * values
            return dict(zip(names, values.reshape(len(values), -1).T, strict=True))
        classes = [
            int(c) if isinstance(c, float) and c.is_integer() else c for c in data.classes.tolist()
        ]
        return {heading: np.array(classes, object)[class_indices(values)]}

    columns = {"row": samples.test_rows} | (
        {} if data.y_test is None else in_labels("actual", data.y_test)
    )
    for name, values in outputs:
        columns |= in_labels(f"predicted by {name}" if len(outputs) > 1 else "predicted", values)
    output.write_csv(path, sorted(output.rows_of(columns), key=lambda row: row["row"]))
