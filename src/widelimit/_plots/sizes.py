"""Test scores against the width and against the number of rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from widelimit import _checks
from widelimit._errors import InputError
from widelimit._plots import style
from widelimit._wording import named

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from widelimit._results.sizes import LearningCurve, WidthCurve

TALLEST_PEAK = 30  # times the loss at the ends, above which the peak leaves the picture
SOURCES = {
    "kernel": "measured",
    "asymptotic": "formula",
    "asymptotic, kernel": "formula or samples",
}


def _field(curve: WidthCurve | LearningCurve, metric: str) -> str:
    field = "test_" + _checks.choice(metric, "metric", ("loss", "error"))
    if getattr(curve, field) is None:
        raise InputError(
            named("metric", metric) + " is for classes, and these targets are amounts."
        )
    return field


def _tick_label(value: float, _place: float) -> str:
    """Large losses are written out, so that 100000 does not stand beside 1e+06."""
    return f"{value:,.0f}" if 1e4 <= value < 1e12 else f"{value:g}"


def _finish(ax: Axes, size: str, field: str) -> Axes:
    from matplotlib import ticker

    ax.set(xscale="log", xlabel=size, ylabel=field.replace("_", " "))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    if field == "test_error":
        ax.set_ylim(bottom=0)
        ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    else:
        low, high = ax.get_ylim()
        ax.yaxis.set_major_formatter(_tick_label)
        ax.yaxis.set_minor_formatter(_tick_label if high < 200 * low else "")
        if ax.get_yscale() == "log" and high > 8 * low:
            ax.yaxis.set_minor_locator(ticker.LogLocator(subs=(2, 5)))
    style.legend(ax)
    return ax


def plot_width_curve(curve: WidthCurve, ax: Axes | None, metric: str) -> Axes:
    field, order = _field(curve, metric), curve.widths.argsort()
    ax, widths = style.axes(ax), curve.widths[order]
    values, colour = getattr(curve, field)[order], style.next_colour(ax)
    ax.plot(widths, values, ".-", color=colour, lw=2, label="one network")
    if field in curve.error_bar:
        bars = curve.error_bar[field][order]
        ax.fill_between(widths, values - bars, values + bars, color=colour, alpha=0.2, lw=0)
    limit = curve.limit_loss if metric == "loss" else curve.limit_error
    if metric == "loss":
        ax.plot(widths, curve.bias[order], "--", color=colour, label="bias")
        ax.plot(widths, curve.variance[order], ":", color=colour, label="variance")
    ax.axhline(limit or 0, color="grey", lw=1, label="infinite width")
    marks = ("peak", curve.peak_width, 1), ("within 5%", curve.enough_width, 2)
    for name, width, shade in marks:
        if width is not None and widths[0] <= width <= widths[-1]:
            text = f"{name} at {width:,}"
            ax.axvline(width, color=style.COLOURS[shade], ls="-.", lw=1, label=text)
    finite = values[np.isfinite(values)]
    if metric == "loss" and len(finite) and finite.min() > 0:
        top = min(finite.max(), TALLEST_PEAK * max(finite[0], finite[-1]))
        ax.set(yscale="log", ylim=(finite.min() / 20, 1.5 * top))
    return _finish(ax, "width", field)


def plot_learning_curve(curve: LearningCurve, ax: Axes | None, metric: str) -> Axes:
    field, order = _field(curve, metric), curve.rows.argsort()
    ax, rows, beyond = style.axes(ax), curve.rows[order], curve.extrapolated[order]
    values, bars = getattr(curve, field)[order], curve.error_bar[field][order]
    colour = style.next_colour(ax)
    hollow: dict[str, Any] = {"ls": "--", "mfc": "white"}
    if beyond.any():
        joined = rows >= curve.n
        ax.plot(rows[joined], values[joined], "o", ms=4, color=colour, label="forecast", **hollow)
        ax.axvline(curve.n, color="grey", lw=1, label=f"your {curve.n:,} rows")
    if not beyond.all():
        marks = "-" if curve.method == "asymptotic" else "o-"
        ax.plot(
            rows[~beyond], values[~beyond], marks, ms=4, color=colour, label=SOURCES[curve.method]
        )
    low = np.maximum(values - bars, values / 3 if metric == "loss" else 0)
    ax.fill_between(rows, low, values + bars, color=colour, alpha=0.2, lw=0)
    if metric == "loss" and values.min() > 0:
        ax.set_yscale("log")
    return _finish(ax, "training rows", field)
