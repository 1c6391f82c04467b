"""The risk of two-layer networks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from widelimit import _checks
from widelimit._errors import InputError
from widelimit._plots import style
from widelimit._types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from widelimit.two_layer._result import Risk

PARTS = ("total", "bias", "variance")
SYMBOLS = {"gamma1": "γ₁", "gamma2": "γ₂"}
AXIS_LABELS = {"gamma1": "γ₁ = d/n", "gamma2": "γ₂ = h/n"}


def draw_series(
    ax: Axes, x: Array, y: Array, stderr: Array | None, points: bool, **look: Any
) -> None:
    """A line that breaks at a divergence, or points with bars of two standard errors."""
    order = np.argsort(x)
    shown = np.where(np.isfinite(x) & np.isfinite(y), y, np.nan)[order]
    if points or len(x) == 1:
        bars = None if stderr is None else 2 * stderr[order]
        look.update(marker=look.get("marker", "o"), ms=4, elinewidth=0.8, ls="")
        ax.errorbar(x[order], shown, bars, **look)
    else:
        ax.plot(x[order], shown, **look)


def scale_axes(ax: Axes, x: str, ylabel: str) -> None:
    """Label and scale the axes. The risk axis fits typical values, so a peak is cut off."""
    lines = [np.asarray(line.get_xydata(), float) for line in ax.lines]
    xs, ys = np.concatenate(lines)[np.isfinite(np.concatenate(lines)).all(axis=1)].T
    ax.set(xlabel=AXIS_LABELS.get(x, x), ylabel=ylabel)
    if len(xs) and xs.max() > 0:
        positive = xs[xs > 0]
        if positive.max() > 8 * np.median(positive):
            ax.set_xscale("log") if len(positive) == len(xs) else ax.set_xscale(
                "symlog", linthresh=positive.min()
            )
        heights = [line[np.isfinite(line[:, 1]), 1] for line in lines]
        ceiling = max(max(3.5 * np.quantile(y, 0.6), 1.08 * y[0]) for y in heights if len(y))
        ax.set_ylim(0, min(1.08 * ys.max(), ceiling) or 1)
    style.legend(ax)


def plot_risk(risk: Risk, ax: Axes | None, x: str | None, part: str | None) -> Axes:
    shape = np.shape(risk.total)
    counts = {name: len(np.unique(values)) for name, values in risk.arguments.items()}
    x = _checks.choice(x or max(counts, key=lambda name: counts[name]), "x", counts)
    if not np.isfinite(risk.arguments[x]).any():
        raise InputError(
            f"There are no finite values of {x} to plot against. Choose another x.", argument="x"
        )
    columns = {
        name: np.broadcast_to(values, shape).ravel() for name, values in risk.arguments.items()
    }
    # Arguments that change along with x, such as the best ridge for each x, do not start new lines.
    others = [
        name
        for name in counts
        if name != x
        and counts[name] > 1
        and risk.arguments[name].shape not in (shape, risk.arguments[x].shape)
    ]
    if not others and counts[x] < len(columns[x]):
        others = [name for name in counts if name != x and counts[name] > 1]
    keys, line_of = np.unique(
        np.column_stack([0 * columns["gamma1"], *(columns[name] for name in others)]),
        axis=0,
        return_inverse=True,
    )
    parts = [_checks.choice(part, "part", PARTS)] if part else PARTS[:1] if others else PARTS
    ax = style.axes(ax)
    colours = iter(style.shades(len(keys) * len(parts)))
    for line, key in enumerate(keys):
        chosen = line_of.ravel() == line
        for name in parts:
            label = (
                ", ".join(
                    f"{SYMBOLS.get(other, other)} = {value:.3g}"
                    for other, value in zip(others, key[1:], strict=True)
                )
                or name
            )
            stderr = np.ravel(risk.stderr[name])[chosen] if risk.stderr else None
            look = {
                "color": next(colours),
                "label": label + (", simulated" if risk.simulated else ""),
            }
            draw_series(
                ax,
                columns[x][chosen],
                np.ravel(getattr(risk, name))[chosen],
                stderr,
                risk.simulated,
                **look,
            )
    scale_axes(ax, x, "risk" if len(parts) > 1 or parts[0] == "total" else parts[0])
    return ax
