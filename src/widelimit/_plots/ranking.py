"""The candidates of a search, as their lowest test loss against the learning rate."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from widelimit._plots import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.typing import ColorType

    from widelimit._results.ranking import Candidate

SHOWN = 3  # times the best loss
FEW_LINES = 3  # more leave no room for a legend among them


def _lowest_loss(candidate: Candidate) -> float:
    """Return the loss by which it was ranked, on all the test rows."""
    assert candidate.curve is not None
    assert candidate.curve.test_loss is not None
    return float(candidate.curve.test_loss.min())


def plot_families(families: Sequence[tuple[str, list[Candidate]]], ax: Axes | None) -> Axes:
    """Draw a line for each family: a label, and candidates that differ only in their rate.

    The rates must ascend, and the first family must hold the best candidate.
    """
    ax = style.axes(ax)
    losses: list[tuple[float, float, ColorType]] = []
    for (name, family), colour in zip(families, style.shades(len(families)), strict=True):
        alive = [each for each in family if each.curve is not None]
        rates, own = [each.recipe.lr for each in alive], list(map(_lowest_loss, alive))
        bars = [0 if each.dropped else each.error_bar for each in alive]  # rough ones would clutter
        ax.errorbar(
            rates,
            own,
            bars,
            fmt="o-",
            ms=4,
            elinewidth=0.6,
            color=colour,
            label=style.literal(name),
        )
        lost = [each.recipe.lr for each in family if each.diverged]
        ax.plot(lost, [0.98] * len(lost), "x", color=colour, transform=ax.get_xaxis_transform())
        losses += [(loss, rate, colour) for loss, rate in zip(own, rates, strict=True)]
    if any(each.diverged for _, family in families for each in family):
        ax.plot([], [], "x", color="black", label="diverged")
    ax.set(xscale="log", xlabel="learning rate", ylabel="lowest test loss")
    if losses:
        ordered = sorted(losses, key=lambda each: each[0])
        (least, rate, _), most = ordered[0], ordered[-1][0]
        ax.plot(rate, least, "*", ms=15, mfc="none", color="black", label="best")
        top = min(most, SHOWN * least)
        margin = 0.15 * (top - least) + 0.1 * least
        ax.set_ylim(max(least - margin, 0), top + margin)
        above = [each[1:] for each in losses if each[0] > top + margin]
        for rate, colour in above:
            ax.plot(rate, 0.98, "^", color=colour, transform=ax.get_xaxis_transform())
        if above:
            ax.plot([], [], "^", color="black", label="above the chart")
    style.legend(ax, beside=len(families) > FEW_LINES)
    return ax
