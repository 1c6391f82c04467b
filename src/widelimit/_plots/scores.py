"""The scores of a PyTorch program over its reports, and the candidates of its grid."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from widelimit import _checks
from widelimit._plots import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from widelimit._results.plan import Plan
    from widelimit._results.scores import Scores

SHOWN_CANDIDATES = 20


def plot_scores(scores: Scores, ax: Axes | None, score: str | None, label: str | None) -> Axes:
    names = [name for name in scores if "loss" in name.lower()] or list(scores)[:1]
    if score is not None:
        names = [_checks.choice(score, "score", list(scores))]
    ax, reports = style.axes(ax), scores.reports
    for name in names:
        values, bar, colour = scores[name], scores.error_bar[name], style.next_colour(ax)
        text = label or f"forecast at width {scores.width}"
        text = style.literal(f"{text}, {name}" if len(names) > 1 else text)
        ax.plot(reports, values, color=colour, label=text, marker="o" if len(reports) < 12 else "")
        low = np.maximum(values - bar, 0) if values.min() >= 0 else values - bar
        if len(reports) > 1:
            ax.fill_between(reports, low, values + bar, color=colour, alpha=0.2, lw=0)
        else:
            ax.vlines(reports, low, values + bar, color=colour)
        if name in scores.real:
            real = scores.real[name]
            ax.plot(
                np.arange(1, len(real) + 1), real, "x", color=colour, ms=9, label="the real model"
            )
    ax.set(xlabel="report", ylabel=style.literal(names[0] if len(names) == 1 else "loss"))
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    style.legend(ax)
    return ax


def plot_plan(plan: Plan, ax: Axes | None) -> Axes:
    ax, widths = style.axes(ax), list(plan.step_seconds)
    ax.loglog(widths, list(plan.step_seconds.values()), marker="o", color=style.next_colour(ax))
    ax.set_xticks(widths, map(str, widths))
    ax.set_xticks([], minor=True)
    ax.set(xlabel="width", ylabel="seconds for a step")
    return ax


def plot_grid_ranking(ranking: dict[str, Any], ax: Axes | None) -> Axes:
    """Draw each candidate's best score. `ranking` is the result of `GridRanking.to_dict()`."""
    ax, name, shown = style.axes(ax), ranking["score"], ranking["candidates"][:SHOWN_CANDIDATES]
    for row, each in enumerate(shown):
        if each["scores"] is None:
            word = "diverged" if each["diverged"] else "failed"
            ax.text(0.98, row, word, ha="right", va="center", transform=ax.get_yaxis_transform())
        elif each["dropped"]:  # a rough forecast's bar would only clutter
            ax.plot(each[name], row, "o", color=style.COLOURS[0], mfc="white")
        else:
            ax.errorbar(each[name], row, xerr=each["error_bar"], fmt="o", color=style.COLOURS[0])
    if any(each["dropped"] for each in shown):
        ax.plot([], [], "o", color=style.COLOURS[0], mfc="white", label="dropped early, and rough")
    values = [each[name] for each in shown if each["scores"] is not None]
    if values and 0 < 20 * min(values) < max(values):
        ax.set_xscale("log")
    labels = [
        ", ".join(f"{key}={value}" for key, value in each["params"].items()) for each in shown
    ]
    ax.set_yticks(range(len(shown)), list(map(style.literal, labels)))
    best = "highest" if ranking["maximize"] else "lowest"
    ax.set(xlabel=style.literal(f"{best} {name}"), ylim=(len(shown) - 0.5, -0.5))
    style.legend(ax)
    return ax
