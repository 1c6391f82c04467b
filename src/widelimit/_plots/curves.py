"""Training and test curves."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from widelimit import _checks
from widelimit._descriptions.losses import LOSS_LABELS
from widelimit._errors import InputError
from widelimit._plots import style
from widelimit._results.curve import initial_output_gap

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from widelimit._results.curve import Curve, CurveGrid

# For each metric: the label of its axis, and the fields that it draws with their names.
METRICS = {
    "loss": ("loss per sample", {"train_loss": "train", "test_loss": "test"}),
    "error": (
        "test error rate",
        {"test_error": "one network", "ensemble_error": "mean prediction"},
    ),
    "train_loss": ("training loss", {"train_loss": ""}),
    "test_loss": ("test loss", {"test_loss": ""}),
    "test_error": ("test error rate", {"test_error": ""}),
    "ensemble_error": ("error rate of the mean prediction", {"ensemble_error": ""}),
    "train_error": ("training error rate", {"train_error": ""}),
}
UNDER_A_RECIPE = METRICS | {"error": ("error rate", {"train_error": "train", "test_error": "test"})}
ONE_NETWORK_ON_TEST_ROWS = "loss", "error", "test_loss", "test_error"
DECADES_SHOWN = 4  # of a loss that falls without end


def _metric(curve: Curve, metric: str) -> tuple[str, dict[str, str]]:
    label, fields = (UNDER_A_RECIPE if curve.loss else METRICS)[
        _checks.choice(metric, "metric", METRICS)
    ]
    if curve.loss and "loss" in metric:
        label = (
            LOSS_LABELS[curve.loss] if metric == "loss" else f"{label} ({LOSS_LABELS[curve.loss]})"
        )
    return label, fields


def _draw(curve: Curve, ax: Axes, label: str | None, metric: str, colour: Any) -> None:
    fields = _metric(curve, metric)[1]
    present = {field: name for field, name in fields.items() if getattr(curve, field) is not None}
    if not present:
        raise InputError(
            f"This curve has no {metric} to plot: that needs test labels, and classes for an "
            "error rate.",
            argument="metric",
        )
    order = np.argsort(curve.steps)
    finite = order[np.isfinite(curve.steps[order])]
    for (field, name), dashes in zip(present.items(), ("-", "--"), strict=False):
        values, steps = (
            getattr(curve, field),
            (curve.steps if curve.epochs is None else curve.epochs)[finite],
        )
        text = style.literal(", ".join(filter(None, [label, name])))
        ax.plot(
            steps,
            values[finite],
            dashes,
            color=colour,
            label=text,
            marker="o" if len(steps) < 12 else "",
            mfc="white" if dashes == "--" else colour,  # in a legend, the marker hides the dashes
        )
        if field in curve.stderr:
            margin = curve.error_bar.get(field, 2 * curve.stderr[field])[finite]
            ax.fill_between(
                steps,
                np.maximum(values[finite] - margin, 0),
                values[finite] + margin,
                color=colour,
                alpha=0.2,
                lw=0,
            )
        if len(finite) < len(order) and np.isfinite(values[order[-1]]):  # the limit of training
            ax.axhline(values[order[-1]], color=colour, ls=":", lw=1)


def _scale_axes(ax: Axes, curve: Curve, metric: str) -> None:
    steps = np.unique(curve.steps[np.isfinite(curve.steps) & (curve.steps > 0)])
    if len(steps) > 1 and steps[-1] > 5 * np.median(steps):
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(steps[0])), linscale=0.6)
    ax.set(
        xlabel="epoch" if curve.loss else "step", ylabel=_metric(curve, metric)[0], xlim=(0, None)
    )
    if curve.loss:
        ax.locator_params(axis="x", integer=True)
    values = np.concatenate([np.asarray(line.get_ydata(), float) for line in ax.lines])
    values = values[np.isfinite(values) & (values > 0)]
    if len(values) and values.max() > 30 * values.min() and "loss" in metric:
        ax.set_yscale("log")
        ax.set_ylim(max(values.min() / 1.5, values.max() / 10**DECADES_SHOWN), 1.5 * values.max())
    elif len(values):
        ax.set_ylim(0, 1.05 * values.max())
    style.legend(ax)


def _explain_gap(ax: Axes, curves: Iterable[Curve], metric: str) -> None:
    gaps = (initial_output_gap(curve, in_errors="error" in metric) for curve in curves)
    if metric in ONE_NETWORK_ON_TEST_ROWS and (gap := next(filter(None, gaps), None)):
        note = f"The random initial output {gap}. subtract_init removes that."
        ax.set_xlabel(ax.get_xlabel().partition("\n")[0] + "\n" + textwrap.fill(note, 48))


def plot_curve(curve: Curve, ax: Axes | None, label: str | None, metric: str) -> Axes:
    ax = style.axes(ax)
    _draw(curve, ax, label, metric, style.next_colour(ax))
    ax.autoscale(axis="x")
    _scale_axes(ax, curve, metric)
    _explain_gap(ax, [curve], metric)
    return ax


def plot_grid(grid: CurveGrid, ax: Axes | None, metric: str) -> Axes:
    ax = style.axes(ax)
    nets = [
        repr(net).removeprefix("Network(")[:-1].replace("'", "") if len(grid.nets) > 1 else ""
        for net in grid.nets
    ]
    varying = [
        name
        for name in ("n", "p", "snr")
        if len({getattr(each, name, None) for each in grid.data}) > 1
    ]
    data = [
        ", ".join(f"{name}={getattr(each, name):g}" for name in varying if hasattr(each, name))
        or (f"data {j}" if len(grid.data) > 1 else "")
        for j, each in enumerate(grid.data)
    ]
    labels = [", ".join(filter(None, [net, each])) for net in nets for each in data]
    for curve, label, colour in zip(grid, labels, style.shades(len(labels)), strict=True):
        _draw(curve, ax, label, metric, colour)
    _scale_axes(ax, grid[0, 0], metric)
    _explain_gap(ax, grid, metric)
    return ax
