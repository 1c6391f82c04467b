"""A network's score beside the baselines'."""

from __future__ import annotations

from typing import TYPE_CHECKING

from widelimit._errors import InputError
from widelimit._plots import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from widelimit._results.assessment import Assessment


def plot_assessment(found: Assessment, ax: Axes | None) -> Axes:
    if found.score is None:
        raise InputError("There are no test scores to draw. Give the data test labels.")
    ax, models = style.axes(ax), found.to_frame()
    for row, (_, score, margin) in enumerate(models.to_numpy()):
        ax.errorbar(score, row, xerr=margin, fmt="o", color="grey" if row else style.COLOURS[0])
    ax.set_yticks(range(len(models)), models["model"])
    ax.set(xlabel=found.metric.replace("_", " "), ylim=(len(models) - 0.5, -0.5))
    ax.set_xlim(left=0)
    if found.metric == "test_error":
        from matplotlib.ticker import PercentFormatter

        ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_title(style.literal(found.network), fontsize="medium", wrap=True)
    return ax
