"""Figures as plain numbers, a cache of the runs behind them, and their output as PNG and CSV."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from widelimit import _output
from widelimit._plots import style
from widelimit._plots.risk import draw_series, scale_axes
from widelimit._results.curve import json_ready
from widelimit._types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PROGRESS_FORMAT = 1  # the version of the cache files; a result in any other is computed again


class Series(NamedTuple):
    """One curve, set of points or bar in a panel."""

    label: str  # left out of the legend if it starts with an underscore
    kind: str  # "theory", "simulation", "trajectory" or "timing"
    x: Any
    y: Any
    stderr: Any = None
    colour: int = 0  # an index into `style.COLOURS`
    dashes: str = "-"  # Matplotlib's line style, which for points selects the marker


class Panel(NamedTuple):
    """One pair of axes. `x` and `y` name the quantities on them."""

    title: str
    x: str
    y: str
    series: list[Series]


class Figure(NamedTuple):
    """A row of panels. `sizes` is a subtitle that gives the sizes of the experiments."""

    title: str
    sizes: str
    panels: list[Panel]


class Lab(NamedTuple):
    """The settings of a run of `widelimit reproduce`, and its cache of results.

    Attributes:
        folder: Where figures go. Results are cached in its .progress, so that an interrupted run
            resumes.
        full: Whether to use the papers' sizes, instead of small ones.
        seed: The seed of every simulation.
    """

    folder: Path
    full: bool
    seed: int

    def remembered(self, key: str, work: Callable[[], dict[str, Any]]) -> dict[str, Array]:
        """Return the numeric results of `work`, from the cache if they are there.

        `key` must name everything that they depend on, except the seed.
        """
        key = f"{key} seed={self.seed}"
        path = self.folder / ".progress" / (re.sub(r"[^\w.=]+", "_", key)[:200] + ".json")
        try:
            saved = json.loads(path.read_text())
            if (saved["format"], saved["key"]) == (PROGRESS_FORMAT, key):
                return {name: np.array(values, float) for name, values in saved["results"].items()}
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            pass  # not there yet, or damaged
        results = work()
        _output.write_whole(
            path,
            json.dumps(
                {"format": PROGRESS_FORMAT, "key": key, "results": json_ready(results)}
            ).encode(),
        )
        return {name: np.array(values, float) for name, values in results.items()}


def _draw(ax: Axes, panel: Panel) -> None:
    ax.set_title(panel.title, fontsize="medium")
    for label, kind, x, y, stderr, colour, dashes in panel.series:
        look = {"color": style.COLOURS[colour], "label": label}
        if kind == "timing":
            ax.bar_label(ax.bar([label], y, color=look["color"], log=True), fmt="%.3g s")
        elif kind == "trajectory":
            ax.plot(x, y, color="0.6", lw=0.6)
            # Only the first trajectory's two ends are named in the legend.
            ax.plot(
                x[0],
                y[0],
                "o",
                color=style.COLOURS[0],
                ms=3,
                label="start" if len(ax.lines) < 3 else "",
            )
            ax.plot(
                x[-1],
                y[-1],
                "o",
                color=style.COLOURS[4],
                ms=3,
                label="end" if len(ax.lines) < 3 else "",
            )
        else:
            points = kind == "simulation" and panel.x != "step"
            look |= (
                {"marker": {"-": "o", "--": "s", ":": "^"}[dashes]} if points else {"ls": dashes}
            )
            draw_series(ax, x, y, stderr, points, **look)
    if panel.x.startswith("gamma"):
        scale_axes(ax, panel.x, panel.y)
        return
    ax.set(xlabel=panel.x, ylabel=panel.y)
    if panel.x == "step":
        ax.set(yscale="log", ylim=(1e-4, 1))
    style.legend(ax)


def save(figure: Figure, path: Path) -> None:
    """Write `path` with the suffixes .csv and .png."""
    rows = [
        row
        for panel in figure.panels
        for series in panel.series
        for row in _output.rows_of(
            {
                "panel": panel.title,
                "series": series.label.lstrip("_"),
                "kind": series.kind,
                "x_name": panel.x,
                "x": series.x,
                "y_name": panel.y,
                "y": series.y,
                "stderr": series.stderr,
                "sizes": figure.sizes,
            }
        )
    ]
    _output.write_csv(path.with_suffix(".csv"), rows)
    picture, axes = style.panels(len(figure.panels), f"{figure.title}\n{figure.sizes}")
    for ax, panel in zip(axes, figure.panels, strict=True):
        _draw(ax, panel)
    _output.write_figure(path.with_suffix(".png"), picture)
