"""What all the plots share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from widelimit._runtime.extras import import_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay distinct under colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MAX_LEGEND_ENTRIES = 14


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        ax = import_extra("matplotlib.pyplot", "plot", "Plotting").subplots(layout="constrained")[1]
    ax.grid(True, alpha=0.25)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def panels(count: int, title: str) -> tuple[Figure, list[Axes]]:
    """A figure for saving to a file, which needs no screen."""
    figure: Figure = import_extra("matplotlib.figure", "plot", "Plotting").Figure(
        figsize=(max(4.3 * count, 6.4), 4.2), layout="constrained"
    )
    figure.suptitle(literal(title), fontsize="medium", wrap=True)
    return figure, [axes(ax) for ax in figure.subplots(1, count, squeeze=False)[0]]


def literal(text: str) -> str:
    """Users' text as it is: matplotlib would read $…$ as a formula, and hide a label like _x."""
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")


def next_colour(ax: Axes) -> str:
    """A colour for each call on the same axes."""
    used = vars(ax).get("_widelimit_colours", 0) if ax.lines else 0
    vars(ax)["_widelimit_colours"] = used + 1
    return COLOURS[used % len(COLOURS)]


def shades(count: int) -> list[Any]:
    """Distinct colours for a few lines, and an ordered scale for many."""
    if count <= len(COLOURS):
        return list(COLOURS[:count])
    return list(
        import_extra("matplotlib", "plot", "Plotting").colormaps["viridis"](
            np.linspace(0, 0.9, count)
        )
    )


def legend(ax: Axes, beside: bool = False) -> None:
    """Put the legend where it covers least, or `beside` the axes."""
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if beside else {}
    handles, labels = ax.get_legend_handles_labels()
    if handles:
        stride = -(-len(handles) // MAX_LEGEND_ENTRIES)
        ax.legend(handles[::stride], labels[::stride], edgecolor="none", fontsize="small", **place)
